"""Make a group's runs, and count their endings towards the group's own."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from dispatcher.model.events.subscriptions import OutboxEvent
from dispatcher.model.runs import FINAL, Run, State, lifecycle
from dispatcher.model.runs.groups import Group, Items
from dispatcher.store import Change, ConfigSnapshot, Database, Stale, Write

log = logging.getLogger(__name__)

WRITES_PER_COMMIT = 90
BYTES_PER_COMMIT = 2_500_000


def expand(db: Database, deployment: str, id: str, until: datetime | None = None) -> list[Run]:
    """Make the runs that a group lacks, or as many as there is time for. Gives the first few.

    Any number of processes may do this at once. The scheduler goes on with what is left.
    """
    first: list[Run] = []
    page: Items | None = None
    while True:
        config, group = db.config.read(), db.pipelines.group(deployment, id)
        if group is None or group.is_expanded:
            return first
        if config.deployment(deployment) is None and deployment in config.unreadable:
            return first  # A deploy mends that.
        with suppress(Stale):
            if group.size and (page is None or page.first != group.page):
                page = db.pipelines.next_items(group)
            made = _make_some(db, config, group, page)
            first = first or made
        if until and db.clock.now() >= until:
            return first


def count_endings(db: Database, config: ConfigSnapshot, events: Sequence[OutboxEvent]) -> None:
    """An event only says which run to look at, so it may come late or twice. Raises Stale."""
    groups: dict[tuple[str, str], dict[int, OutboxEvent]] = {}
    for event in events:
        if event.member:
            own = groups.setdefault((event.run.deployment, event.member.group), {})
            own[event.member.index] = event
    for key, own in groups.items():
        # The group first: whoever then reads an older state of a run loses the write.
        if group := db.pipelines.group(*key):
            runs = db.outbox.runs_of(own.values())
            states = {at: _state(event, runs.get(event.run.id)) for at, event in own.items()}
            _save(db, config, group, group.counted(states, db.clock.now()))


def _state(event: OutboxEvent, run: Run | None) -> State:
    if run:
        return run.state
    return State(event.run.state) if event.run.state in FINAL else State.CANCELLED  # Deleted.


def _make_some(db: Database, config: ConfigSnapshot, group: Group, page: Items | None) -> list[Run]:
    deployment, now = config.deployment(group.deployment), db.clock.now()
    if deployment is None or (group.size and page is None):
        if not db.commit_all([[db.delete(group)]], config):
            raise Stale  # Another process has passed the page, and deleted it.
        log.error(
            "%d runs of %s are not made: the deployment or the items of group %s are gone.",
            *(group.size - group.made, group.deployment, group.id),
        )
        return []
    if page is None:
        _save(db, config, group, group.counted({}, now))
        return []
    changes: list[Change] = []
    writes: list[Write] = []
    made, size = group.made, 0
    coming = range(made, min(page.end, made + WRITES_PER_COMMIT))
    existing = db.runs.existing(map(group.run_id, coming))  # They may outlast a damaged group.
    while made in coming and len(writes) < WRITES_PER_COMMIT and size < BYTES_PER_COMMIT:
        run = lifecycle.reroute(group.run(made, page.items[made - page.first]), deployment, now)
        if run.id not in existing:
            changes.append(Change(None, run))
            own = db.runs.writes(changes[-1], config.subscriptions)
            writes += own
            size += sum(len(getattr(write, "body", "").encode()) for write in own)
        made += 1
    moved = group.but(made=made, changed_at=now)
    if made == page.end:
        moved = moved.but(page=made)
        writes.append(db.delete(page, blind=True))
    _save(db, config, group, moved, writes)
    for change in changes:
        db.runs.after_commit(change)
    return [change.new for change in changes]


def _save(
    db: Database, config: ConfigSnapshot, old: Group, new: Group, beside: Sequence[Write] = ()
) -> None:
    event = config.subscriptions.group_event(new) if new.endings != old.endings else None
    told = [db.put(event, blind=True, wake=db.runs.wakes)] if event else []
    if not db.commit_all([[db.put(new), *told, *beside]], config):
        raise Stale
    if event:
        db.runs.note_outbox_write()
