"""Checks that what is derived from the runs agrees with them. Safe while the store is in use."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from dispatcher.model.config.deployments import Deployment
from dispatcher.model.events import expectations
from dispatcher.model.limits.concurrency import ActiveRun
from dispatcher.model.runs import Run, State, lifecycle
from dispatcher.model.scheduling import timetable
from dispatcher.store.database import Database
from dispatcher.store.protocol import Add, Check, Delete, Item, Key, Put, Range
from dispatcher.store.repositories.runs import Change
from dispatcher.store.schema import encoding, layout
from dispatcher.store.schema.kinds import Kind, Role, kind_at

TRANSACTION_SECONDS = 3
"""How long DynamoDB is taken, at worst, to show part of a transaction without the rest."""
COUNTER_LOOKS = 4


class Fault(NamedTuple):
    code: str
    message: str
    repair: Callable[[], bool] | None = None
    """Returns whether the repair worked. Writes nothing if what was seen has changed since."""


def audit(db: Database) -> Iterator[Fault]:
    """Each fault is found from a fresh read, so repair one before asking for the next."""
    now = db.clock.now()
    suspects: dict[str, None] = {}
    deployments: list[str] = []
    config = db.config.read()
    for item in db._records.store.everything():
        if (kind := kind_at(item.key)) is None:
            continue
        try:
            record = encoding.decode(kind.model, item)
        except encoding.TooNew as error:
            yield Fault("too-new", str(error))
            continue
        except encoding.Corrupt:
            yield _corrupt(db, kind, item)
            continue
        if isinstance(record, ActiveRun):
            suspects[record.run_id] = None
        elif isinstance(record, Deployment):
            deployments.append(record.name)
        elif isinstance(record, Run) and not record.is_final:
            routed = record.pool in config.pools and lifecycle.reroute(
                record, config.deployment(record.deployment), now
            )
            if record.is_active or routed is not record:
                suspects[record.id] = None
    pools = {active.run_id: active.pool for active in db.runs.active()}
    for run_id in suspects:
        yield from _run_faults(db, run_id, pools.get(run_id), now)
    for name in deployments:
        yield from _deployment_faults(db, name)
        yield from _expectation_faults(db, name)
    yield from _counter_faults(db)


def _as_it_is(db: Database, key: Key) -> Check:
    """A read may see part of a transaction. Another transaction never does, so it confirms."""
    item = db._records.store.get([key]).get(key)
    return Check.as_read(key, item)


def _corrupt(db: Database, kind: Kind[Any], item: Item) -> Fault:
    message = f"The record of {layout.label(item.key)} cannot be read."
    if kind.role is Role.DECLARED:
        return Fault("corrupt", f"{message} Deploy it again, or restore a backup.")
    # Its text is kept, under a key that nothing reads, for whoever wants to look into it.
    aside = Put(Key(layout.SET_ASIDE, item.version + layout.label(item.key)), None, item.body)
    repair = partial(db.try_commit, [Delete(item.key, item.version), aside])
    return Fault("corrupt", message, repair)


def _run_faults(db: Database, run_id: str, pool: str | None, now: datetime) -> Iterator[Fault]:
    key = layout.run_key(run_id)
    config, item = db.config.read(), db._records.store.get([key]).get(key)
    run = next(iter(db.runs.get([run_id])), None)
    if item and (run is None or run.revision != item.version):
        return
    expected = ActiveRun.of(run) if run else None
    active_run_key = layout.active_run_key(pool or (run.pool if run else ""), run_id)
    listed = _as_it_is(db, active_run_key)
    held = db._records.get_readable(ActiveRun, active_run_key)
    agrees = held.matches(run) if held and run else not held and not expected
    unchanged = Check.as_read(key, item)
    if not agrees and db.try_commit([unchanged, listed]):
        if expected:
            repair = partial(db.try_commit, [unchanged, db.put(expected, blind=True)])
            yield Fault("holder", f"Run {run_id} is active and missing from the list.", repair)
        else:
            gone = map(layout.erase, (active_run_key, layout.flagged_run_key(run_id)))
            repair = partial(db.try_commit, [unchanged, *gone])
            yield Fault("holder", f"Run {run_id} is listed as active, and is not.", repair)
    if run is None or run.is_final or run.deployment in config.unreadable:
        return
    moved = lifecycle.reroute(run, config.deployment(run.deployment), now)
    if run.state is State.SCHEDULED and moved is not run:
        writes = [*db.runs.writes(Change(run, moved)), db.config.unchanged(config)]
        message = f"Run {run_id} waits in {run.pool}/{run.queue}, which its deployment has left."
        yield Fault("orphan", message, partial(db.try_commit, writes))
    elif run.pool not in config.pools:
        message = f"Run {run_id} is in pool {run.pool!r}, which is gone. Create it again."
        yield Fault("orphan", message)


def _deployment_faults(db: Database, name: str) -> Iterator[Fault]:
    config = db.config.read()
    if (deployment := config.deployment(name)) is None:
        return
    # The time is read last, or a check that was slow would take the timetable for ahead of it.
    table, now = db.timetables.get(name), db.clock.now()
    if table.is_ahead_of(now):
        rewound = timetable.sync(timetable.rewind(table, now), deployment, now)
        message = (
            f"The schedules of {name!r} are silent until {table.watermark:%Y-%m-%d %H:%M} UTC, as "
            "a clock was ahead. If this machine's is right, a repair starts them again from now. "
            "An instant that already has a run gets no other, unless that run is deleted."
        )
        repair = partial(db.try_commit, [db.put(rewound), db.config.unchanged(config)])
        yield Fault("clock", message, repair)
        return
    try:
        db.put(timetable.fire(table, deployment, now, table.next_at or now, 100).timetable)
    except Exception as error:
        yield Fault("schedule", f"The schedules of {name!r} cannot fire. {error}")
        return
    synced = timetable.sync(table, deployment, now)
    as_read = [Check(layout.timetable_key(name), table.revision), db.config.unchanged(config)]
    if len(synced.spans) > len(table.spans) and db.try_commit(as_read):
        repair = partial(db.try_commit, [db.put(synced), db.config.unchanged(config)])
        message = f"A schedule of {name!r} has lost its cursor. Backfill what it has missed."
        yield Fault("schedule", message, repair)


def _expectation_faults(db: Database, name: str) -> Iterator[Fault]:
    config = db.config.read()
    if not (deployment := config.deployment(name)) or not deployment.expect or deployment.paused:
        return
    as_read = [_as_it_is(db, layout.watch_key(name)), db.config.unchanged(config)]
    watch, now = db.watches.get([name]).get(name), db.clock.now()
    is_sound = watch and watch.check_at - now <= expectations.LONGEST_WAIT + timetable.MAX_AHEAD
    if not is_sound and db.try_commit(as_read):
        fresh = expectations.start(name, deployment.expect, now)
        repair = partial(db.try_commit, [db.put(fresh, blind=True), db.config.unchanged(config)])
        cause = "a clock was ahead" if watch else "its record is lost"
        message = f"The expectation of {name!r} is not being checked, as {cause}."
        yield Fault("clock" if watch else "schedule", message, repair)


class _Miscount(NamedTuple):
    total: int
    held: int
    version: str | None


def _counter_faults(db: Database) -> Iterator[Fault]:
    """DynamoDB may show a claim's counter before its active run, or after.

    So a difference is sure only once the counter has stood still for longer than that can last.
    """
    suspects = _miscounts(db)
    for _ in range(COUNTER_LOOKS):
        if not suspects:
            return
        db.clock.sleep(TRANSACTION_SECONDS)
        earlier, suspects = suspects, {}
        for scope, found in _miscounts(db).items():
            key, was = layout.counter_key(scope), earlier.get(scope)
            if found == was and db.try_commit([Check(key, found.version)]):
                correction = Add(key, found.held - found.total, expected=found.version)
                yield Fault("slots", _describe(scope, found), partial(db.try_commit, [correction]))
            elif was and found.total - found.held == was.total - was.held:
                suspects[scope] = found
    for scope, found in suspects.items():
        remedy = "It is too busy to repair. Pause what uses it, and check again."
        yield Fault("slots", f"{_describe(scope, found)} {remedy}")


def _miscounts(db: Database) -> dict[str, _Miscount]:
    def counters() -> dict[str, Item]:
        return {item.key.sort: item for item in db._records.items(Range(layout.COUNTERS))}

    # A counter can be compared with the active runs only if it did not move as they were read.
    before = counters()
    held = Counter(slot for active in db.runs.active() for slot in active.slots)
    after, found = counters(), {}
    for scope in sorted(held.keys() | after.keys()):
        total, version = (item.total, item.version) if (item := after.get(scope)) else (0, None)
        if before.get(scope) == item and total != held[scope]:
            found[scope] = _Miscount(total, held[scope], version)
    return found


def _describe(scope: str, found: _Miscount) -> str:
    return f"{scope} counts {found.total} slot(s) in use, and its runs hold {found.held}."
