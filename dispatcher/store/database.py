"""The store as the rest of dispatcher sees it: a repository for each subject."""

from copy import copy
from random import Random
from typing import Self
from uuid import UUID

from dispatcher.clock import Clock
from dispatcher.model.auth.actors import Actor
from dispatcher.store.maintenance.migration import Migration
from dispatcher.store.protocol import Store
from dispatcher.store.record_store import RecordStore
from dispatcher.store.repositories.access import AccessRepository
from dispatcher.store.repositories.auth import AuditRepository, AuthRepository
from dispatcher.store.repositories.automations import AutomationRepository
from dispatcher.store.repositories.deployments import DeploymentRepository
from dispatcher.store.repositories.logs import LogRepository
from dispatcher.store.repositories.outbox import OutboxRepository
from dispatcher.store.repositories.pipelines import PipelineRepository
from dispatcher.store.repositories.pools import PoolRepository
from dispatcher.store.repositories.reports import ReportRepository
from dispatcher.store.repositories.run_search import RunSearch
from dispatcher.store.repositories.runs import RunRepository
from dispatcher.store.repositories.timetables import TimetableRepository
from dispatcher.store.repositories.values import ValueRepository
from dispatcher.store.repositories.versions import VersionRepository
from dispatcher.store.repositories.waiting import WaitingRepository
from dispatcher.store.repositories.watches import WatchRepository
from dispatcher.store.repositories.workers import TimerRepository, WorkerRepository


class Database:
    """Repositories read. `put`, `delete` and `unchanged` make writes, which `commit` applies."""

    def __init__(self, backend: Store, clock: Clock, random: Random, wakes: bool = True) -> None:
        """`wakes` is False in the function, which must not wake itself through the stream."""
        self.backend, self.clock, self.random = backend, clock, random
        self.actor = Actor("unknown", "")
        """Whom changes are recorded for, and whose scope look-ups keep to."""
        self._records = records = RecordStore(backend, clock, random)
        """Used outside this class only by `store.maintenance`, which works on keys."""
        self.put, self.delete, self.unchanged = records.put, records.delete, records.unchanged
        self.commit, self.commit_all = records.commit, records.commit_all
        self.try_commit, self.delete_children = records.try_commit, records.delete_children

        self.config = records.config
        self.runs = RunRepository(records, wakes)
        self.waiting = WaitingRepository(records, self.runs)
        self.search = RunSearch(records, self.runs)
        self.reports = ReportRepository(records)
        self.deployments = DeploymentRepository(records)
        self.pipelines = PipelineRepository(records, self.runs)
        self.versions = VersionRepository(records)
        self.timetables = TimetableRepository(records, self.runs, self.pipelines)
        self.pools = PoolRepository(records)
        self.logs = LogRepository(records)
        self.outbox = OutboxRepository(records)
        self.automations = AutomationRepository(records)
        self.watches = WatchRepository(records)
        self.workers = WorkerRepository(records)
        self.timers = TimerRepository(records)
        self.access = AccessRepository(records)
        self.auth = AuthRepository(records)
        self.audit = AuditRepository(records)
        self.values = ValueRepository(records)
        self.migration = Migration(records)

    def acting_as(self, actor: Actor) -> Self:
        """The same connection and caches, for someone else."""
        other = copy(self)
        is_scoped = any(permission.deployments for permission in actor.permissions)
        other.actor = actor.with_aliases(self.config.read().renamed) if is_scoped else actor
        return other

    def new_id(self) -> str:
        return str(UUID(int=self.random.getrandbits(128), version=4))

    def delete_expired(self) -> None:
        self._records.store.expire(int(self.clock.now().timestamp()))
