"""Reading and writing runs. Everything that must move with a run's state is derived here."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from dispatcher.model.base import Json, Record
from dispatcher.model.config.deployments import LatestSubmission
from dispatcher.model.events.subscriptions import Subscriptions
from dispatcher.model.limits.concurrency import (
    ActiveRun,
    FlaggedRun,
    active_fields,
    is_flagged,
    spans_pools,
)
from dispatcher.model.runs import LogTail, Run, RunName, State, lifecycle, transitions
from dispatcher.store.config_snapshot import ConfigSnapshot
from dispatcher.store.protocol import MAX_WRITES, Add, Index, Key, Range, Write
from dispatcher.store.record_store import RecordStore, Repository
from dispatcher.store.schema import encoding, layout
from dispatcher.store.schema.layout import SEP
from dispatcher.store.transactions import Stale, Unit, races

log = logging.getLogger("dispatcher.runs")


class Change(NamedTuple):
    old: Run | None
    new: Run
    beside: Sequence[Record] = ()
    """Records to write in the same transaction."""


Describe = Callable[[Sequence[Change]], Write]
"""Makes the audit entry for changes that share a transaction, a deployment and a former state."""


class Saved(NamedTuple):
    runs: list[Run]
    lost: list[Change]
    untried: Sequence[Change]


class RunRepository(Repository):
    def __init__(self, records: RecordStore, wakes: bool) -> None:
        super().__init__(records)
        self.wakes = wakes
        self.tally: Counter[State] = Counter()
        """How many runs this process has moved into each state."""
        self.outbox_writes = 0
        """How many events this process has put in the outbox."""
        self.on_outbox_write: Callable[[], None] = lambda: None
        self.on_move: Callable[[Change], None] = lambda change: None

    def get(self, ids: Iterable[str]) -> list[Run]:
        return self._records.get_many(Run, [layout.run_key(id) for id in dict.fromkeys(ids)])

    def find(self, id: str) -> Run | None:
        """Raises Corrupt for a run that `get` leaves out."""
        return self._records.get(Run, layout.run_key(id))

    def find_made(self, ids: Sequence[str]) -> Iterator[Run]:
        """Runs that are known to have been made, less any deleted since. Raises Corrupt."""
        for start in range(0, len(ids), MAX_WRITES):
            keys = [layout.run_key(id) for id in ids[start : start + MAX_WRITES]]
            for _ in races():
                with suppress(Stale):
                    items = self._records.expected_items(keys)
                    break
            yield from (encoding.decode(Run, item) for item in items)

    def existing(self, ids: Iterable[str]) -> set[str]:
        """The ids that have a record, even one that cannot be read."""
        keys = {layout.run_key(id): id for id in ids}
        return {keys[key] for key in self._records.store.get(list(keys))}

    def log_tail(self, id: str, attempt: int) -> LogTail | None:
        return self._records.get(LogTail, layout.log_key(id, attempt))

    def awaiting_review(self, span: Range) -> Iterator[str]:
        return (key.rpartition(SEP)[2] for key in self._records.entries(Index.TIMER, span))

    def active(self, pool: str | None = None) -> list[ActiveRun]:
        """One for each active run. Unlike an index, this is never stale."""
        span = layout.under(layout.ACTIVE_RUNS, pool) if pool else Range(layout.ACTIVE_RUNS)
        return self._records.read(ActiveRun, span)

    def flagged(self) -> list[ActiveRun]:
        """At least the active runs that are being cancelled or await their outputs.

        One that has not changed since the store was in format 1 may be missing.
        """
        if not self._records.config.cached.is_migrated:
            return self.active()
        return [*self._records.each(FlaggedRun, Range(layout.FLAGGED_RUNS))]

    def counts(self, scopes: Collection[str]) -> dict[str, int]:
        items = self._records.store.get([layout.counter_key(scope) for scope in scopes])
        return dict.fromkeys(scopes, 0) | {key.sort: item.total for key, item in items.items()}

    def writes(self, change: Change, subscriptions: Subscriptions | None = None) -> list[Write]:
        """The run, its ActiveRun, its slots and its outbox event, to be written together."""
        old, new, beside = change
        if old is not None:
            transitions.check_history(old, new)
        was, now = active_fields(old), active_fields(new)
        held, holds = was.get("slots", ()), now.get("slots", ())
        writes: list[Write] = [
            self._records.put(new, wake=self.wakes and self._wakes_function(old, new))
        ]
        if now != was:
            writes += self._summaries(was, now)
        if holds != held:
            writes += [Add(layout.counter_key(slot), 1) for slot in holds if slot not in held]
            writes += [Add(layout.counter_key(slot), -1) for slot in held if slot not in holds]
        for record in beside:
            writes.append(self._records.put(record, blind=True))
        # The migration passes over a run that has been written since it began.
        if (name := RunName.of(new)) and (
            old is None
            or name != RunName.of(old)
            or self._records.config.cached.installation.migrating
        ):
            writes.append(self._records.put(name, blind=True))
        subscriptions = subscriptions or self._records.config.cached.subscriptions
        if event := subscriptions.outbox_event(old, new):
            writes.append(self._records.put(event, blind=True, wake=self.wakes))
        return writes

    def _summaries(self, was: Json, now: Json) -> Iterator[Write]:
        """The writes that follow a change in a run's active fields."""
        if now:
            yield self._records.put(ActiveRun(**now), blind=True)
        else:
            yield layout.erase(layout.active_run_key(was["pool"], was["run_id"]))
        # A program of format 1 would end the run and leave its flag behind.
        if is_flagged(now) and self._records.config.cached.format > 1:
            yield self._records.put(FlaggedRun(**now), blind=True)
        elif is_flagged(was):
            yield layout.erase(layout.flagged_run_key(was["run_id"]))

    def save_some(
        self,
        changes: Sequence[Change],
        config: ConfigSnapshot,
        guards: Unit = (),
        bounds: Mapping[str, int] | None = None,
        audit: Describe | None = None,
    ) -> Saved:
        """Save as many as one transaction holds. Raises Stale if `config` is out of date.

        The guards and bounds are those of `RecordStore.commit_some`.
        """
        limits = {layout.counter_key(scope): most for scope, most in (bounds or {}).items()}
        return self._save(changes, config.subscriptions, config, guards, limits, audit)

    def save_all(self, changes: Sequence[Change], config: ConfigSnapshot) -> None:
        """In as many transactions as it takes. A change that loses a race is dropped."""
        while changes:
            changes = self.save_some(changes, config).untried

    def update(
        self,
        runs: Sequence[Run],
        edit: Callable[[Run], Run],
        beside: Callable[[Run], Sequence[Record]] = lambda run: (),
        audit: Describe | None = None,
    ) -> list[Run]:
        """Apply an edit that depends on the run alone, redoing it where another writer won.

        Gives each run as it now stands, whether or not the edit changed it.
        """
        latest: dict[str, Run] = {}
        for _ in races():
            latest |= {run.id: run for run in runs}
            edited = ((run, edit(run)) for run in runs)
            changes: Sequence[Change] = [
                Change(old, new, beside(new)) for old, new in edited if new is not old
            ]
            again = []
            while changes:
                saved, lost, changes = self._save_edited(changes, audit)
                latest |= {run.id: run for run in saved}
                again += [change.new.id for change in lost]
            runs = self.get(again)
            if not runs:
                break
        return list(latest.values())

    def _save_edited(self, changes: Sequence[Change], audit: Describe | None) -> Saved:
        some, rest = changes[:MAX_WRITES], changes[MAX_WRITES:]
        for tries in races():
            # Read afresh for a change of state, so that no new trigger or notification misses it.
            moves = any(old and old.state is not new.state for old, new, _ in some)
            config = self._records.config.read() if moves or tries else self._records.config.cached
            routed = [self._routed(change, config) for change in some]
            # A waiting run's route, and its index entries in format 1, rest on the configuration.
            fenced = config.format == 1 or any(_goes_back_to_waiting(change) for change in some)
            with suppress(Stale):
                fence = config if fenced else None
                saved = self._save(routed, config.subscriptions, fence, audit=audit)
                return saved._replace(untried=[*some[len(some) - len(saved.untried) :], *rest])
        raise AssertionError

    def _routed(self, change: Change, config: ConfigSnapshot) -> Change:
        """A retry waits where its deployment now is, which may have moved while the job ran."""
        if not _goes_back_to_waiting(change):
            return change
        deployment, now = config.deployment(change.new.deployment), self._records.clock.now()
        if change.new.deployment in config.unreadable:
            return change
        return change._replace(new=lifecycle.reroute(change.new, deployment, now))

    def _save(
        self,
        changes: Sequence[Change],
        subscriptions: Subscriptions,
        fence: ConfigSnapshot | None,
        guards: Unit = (),
        limits: Mapping[Key, int] | None = None,
        audit: Describe | None = None,
    ) -> Saved:
        units: list[Unit] = []
        own_writes = 0
        submissions: dict[str, Write] = {}
        for change in changes:
            if audit and _audit_group(change) != _audit_group(changes[0]):
                break
            old, new, _ = change
            unit = self.writes(change, subscriptions)
            own_writes += len([write for write in unit if not isinstance(write, Add)])
            if (old is None or old.is_final) and not new.is_final:
                if new.deployment not in submissions:
                    submissions[new.deployment] = self._submission(new)
                unit.append(submissions[new.deployment])
            units.append(unit)
            if own_writes >= MAX_WRITES:
                break
        summary = (lambda won: audit([changes[at] for at in won])) if audit else None
        version, won, lost = self._records.commit_some(units, fence, guards, limits, summary)
        for at in won:
            self.after_commit(changes[at])
        saved = [changes[at].new.but(revision=version) for at in won]
        return Saved(saved, [changes[at] for at in lost], changes[len(won) + len(lost) :])

    def _submission(self, run: Run) -> Write:
        shard = self._records.random.randrange(len(layout.FENCES))
        now = self._records.clock.now()
        latest = LatestSubmission(deployment=run.deployment, shard=shard, run_id=run.id, at=now)
        return self._records.put(latest, blind=True)

    def after_commit(self, change: Change) -> None:
        """Count and log a change that has been committed."""
        old, new, _ = change
        if old is not None and old.state is new.state:
            return
        self.tally[new.state] += 1
        self.on_move(change)
        if self._records.config.cached.subscriptions.listens_to(old, new):
            self.note_outbox_write()
        if log.isEnabledFor(logging.INFO):
            facts = {"run_id": new.id, "deployment": new.deployment, "pool": new.pool}
            facts |= {"state": new.state, "attempt": str(new.attempt)}
            detail = f": {new.message}" if new.message else ""
            log.info("Run %s is %s%s", new.name, new.state, detail, extra=facts)

    def note_outbox_write(self) -> None:
        self.outbox_writes += 1
        self.on_outbox_write()

    def _wakes_function(self, old: Run | None, new: Run) -> bool:
        """Whether the function has anything to do about this change."""
        if (pool := self._records.config.cached.pools.get(new.pool)) and pool.is_push:
            requeued = _goes_back_to_waiting(Change(old, new)) and old and old.pool == new.pool
            return new.state in (State.SCHEDULED, State.CANCELLING) and not requeued
        freed = old.slots if old and not new.is_active else ()
        return any(map(spans_pools, freed))


def _audit_group(change: Change) -> tuple[str, State | None]:
    return change.new.deployment, change.old.state if change.old else None


def _goes_back_to_waiting(change: Change) -> bool:
    return change.new.state is State.SCHEDULED and change.old is not None and change.old.is_active
