"""Taking, keeping and giving back the slots of global concurrency limits.

None of this is in the audit log: it is the limits' use, and changes no setting.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from dispatcher.client.queries.lookup import normalize_name
from dispatcher.client.writes import shared
from dispatcher.errors import Forbidden, InvalidInput
from dispatcher.model.auth.actors import Role
from dispatcher.model.limits.global_limits import (
    MAX_LIMITS_AT_ONCE,
    GlobalLimit,
    Holding,
    JobId,
    SlotLease,
    limit_id,
)
from dispatcher.store import Database, Write, races

NO_LEASE = str(UUID(int=0, version=4))
"""Of slots that no limit counts. It needs no write, and never ends."""
POLL_SECONDS = 2.0
_TRIES = 8
_USING = "Using a global concurrency limit"


class Taken(NamedTuple):
    limits: list[GlobalLimit]
    """Those of the names that exist, active or not."""
    lease_id: str = NO_LEASE


class Full(NamedTuple):
    names: list[str]
    retry_after_seconds: float


def take(
    db: Database,
    names: Sequence[str],
    slots: int,
    *,
    as_rate: bool = False,
    lease: timedelta | None = None,
    lease_id: str | None = None,
) -> Taken | Full:
    """From every limit or from none. As in Prefect, a name that has no limit holds nothing back.

    Asking again with a `lease_id` that holds its slots takes no more.
    """
    shared.require(db.actor, Role.OPERATOR, _USING)
    if lease:
        lease_id = lease_id or db.new_id()
    for _ in range(_TRIES):
        found, now = _named(db, names), db.clock.now()
        limits = [limit.at(now) for limit in found if limit.active]
        if not limits:
            return Taken(found)
        _refuse_endless_wait(limits, slots, as_rate)
        if lease_id:
            limits = [limit.without(lambda held: held.lease_id == lease_id) for limit in limits]
        if not all(limit.has_room(slots) for limit in limits):
            limits = without_ended_jobs(db, limits)
        if full := [limit for limit in limits if not limit.has_room(slots)]:
            waits = (limit.seconds_until_room(slots) or POLL_SECONDS for limit in full)
            return Full([limit.name for limit in full], max(waits) * db.random.uniform(1, 1.25))
        until = now + lease if lease else None
        holding = Holding(slots=slots, lease_id=lease_id, expires_at=until, job=_own_job(db))
        writes = [_counting(db, limit.taking(holding)) for limit in limits]
        if lease_id and until:
            ids = tuple(limit.id for limit in limits)
            writes.append(db.put(SlotLease(id=lease_id, limits=ids, expires_at=until), blind=True))
        if db.try_commit(writes):
            return Taken(found, lease_id or NO_LEASE)
    return Full(list(names), db.random.uniform(0.05, 0.5))  # Others are taking them just now.


def give_back(db: Database, names: Sequence[str], slots: int) -> list[GlobalLimit]:
    """For slots that were taken with no lease."""
    shared.require(db.actor, Role.OPERATOR, _USING)
    for _ in races():
        found, now = _named(db, names), db.clock.now()
        job = _own_job(db) if found else None
        writes = [_counting(db, limit.at(now).giving_back(slots, job)) for limit in found]
        if not writes or db.try_commit(writes):
            break
    return found


def release(db: Database, lease_id: str) -> list[GlobalLimit]:
    """Gives its limits. A lease that has ended has none."""
    shared.require(db.actor, Role.OPERATOR, _USING)
    for _ in races():
        if lease_id == NO_LEASE or (lease := db.values.leases.find(lease_id)) is None:
            return []
        limits = [limit.at(db.clock.now()) for limit in db.values.limits.get(lease.limits)]
        freed = (limit.without(lambda held: held.lease_id == lease_id) for limit in limits)
        if db.try_commit([db.delete(lease), *map(db.put, freed)]):
            break
    return limits


def renew(db: Database, lease_id: str, length: timedelta) -> bool:
    """False if it has ended, and so its slots may be another's."""
    shared.require(db.actor, Role.OPERATOR, _USING)
    for _ in races():
        if lease_id == NO_LEASE:
            break
        lease, now = db.values.leases.find(lease_id), db.clock.now()
        if lease is None or lease.expires_at <= now:
            return False
        limits = db.values.limits.get(lease.limits)
        kept = [new for old in limits if (new := old.at(now).renewing(lease_id, now + length))]
        if len(kept) < len(limits):
            return False
        if db.try_commit([db.put(lease.but(expires_at=now + length)), *map(db.put, kept)]):
            break
    return True


def without_ended_jobs(db: Database, limits: list[GlobalLimit]) -> list[GlobalLimit]:
    ids = {held.job.run_id for limit in limits for held in limit.holdings if held.job}
    if not ids:
        return limits
    runs = {run.id: run for run in db.runs.get(ids)}
    unreadable = db.runs.existing(ids - runs.keys()) if ids - runs.keys() else set()

    def has_ended(held: Holding) -> bool:
        if held.job is None or held.job.run_id in unreadable:
            return False
        run = runs.get(held.job.run_id)
        return run is None or not run.is_active or run.attempt != held.job.attempt

    return [limit.without(has_ended) for limit in limits]


def _counting(db: Database, limit: GlobalLimit) -> Write:
    """Slots with no lease have no id, so only the store can tell a repeat from another taker."""
    return replace(db.put(limit), once=True)


def _named(db: Database, names: Sequence[str]) -> list[GlobalLimit]:
    if len(names) > MAX_LIMITS_AT_ONCE:
        raise InvalidInput(f"Up to {MAX_LIMITS_AT_ONCE} limits can be used at once. Name fewer.")
    return db.values.limits.get(limit_id(normalize_name(name)) for name in names)


def _own_job(db: Database) -> JobId | None:
    if db.actor.run_id is None:
        return None
    run = db.runs.find(db.actor.run_id)
    if run is None or not run.is_active:
        raise Forbidden("This job's run has ended, so it can hold no slots. Retry the run.")
    return JobId(run_id=run.id, attempt=run.attempt)


def _refuse_endless_wait(limits: list[GlobalLimit], slots: int, as_rate: bool) -> None:
    for limit in limits:
        update = f"dispatcher gcl update {limit.name!r}"
        if slots > limit.limit:
            raise InvalidInput(
                f"The limit {limit.name!r} has {limit.limit} slots, and {slots} were asked for. "
                f"Ask for fewer, or run: {update} --limit {slots}"
            )
        if as_rate and not limit.slot_decay_per_second:
            raise InvalidInput(
                f"The slots of {limit.name!r} do not decay, so it cannot limit a rate. "
                f"Run: {update} --slot-decay-per-second RATE"
            )
