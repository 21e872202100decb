"""The one way that pools, deployments and limits are changed."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from dispatcher.client.writes import audit, versions
from dispatcher.engine import Runtime
from dispatcher.engine.maintenance.rerouting import reroute_pool
from dispatcher.engine.maintenance.upgrade import require_latest_format, upgrade_when_safe
from dispatcher.errors import InUse
from dispatcher.manifest.plan import Edit
from dispatcher.model.base import Record
from dispatcher.model.config.deployments import Deployment, Rename
from dispatcher.model.config.pools import Pool
from dispatcher.model.events import expectations
from dispatcher.model.events.automations.listeners import Automations
from dispatcher.model.events.notifications import Notification
from dispatcher.model.events.subscriptions import Triggers
from dispatcher.model.jobs.api import as_changed_by
from dispatcher.model.scheduling import timetable
from dispatcher.model.scheduling.timetable import Timetable
from dispatcher.store import ConfigSnapshot, Database, Stale, WatchAsRead, Write, races

Adjust = Callable[[Timetable, Deployment], Timetable]


def change_config(
    rt: Runtime,
    decide: Callable[[ConfigSnapshot], Sequence[Edit]],
    guard: Callable[[], Sequence[Write]] = tuple,
    adjust: Adjust = lambda table, deployment: table,
    source: versions.Source = versions.UNKNOWN,
) -> None:
    """Decide from the configuration as it stands, and decide again if it changes before the write.

    `guard` may refuse, or give further conditions. It is called once the timetables are read, so
    the write also fails if one of the deployments has fired since. `adjust` may change each
    timetable once it is in line with its deployment. `source` is for the deployments' histories.
    """
    upgrade_when_safe(rt.db, rt.host)
    for _ in races():
        config = rt.db.config.read()
        edits = [_with_api_scope(rt, edit) for edit in decide(config)]
        if any(isinstance(new, Deployment) and new.api_role for _, new in edits):
            require_latest_format(rt.db, rt.host, "Deployments with an 'api_role'")
        if any(isinstance(new, Deployment) and new.automations for _, new in edits):
            require_latest_format(rt.db, rt.host, "Prefect's event triggers")
        if config.format == 1 and any(_has_a_pipeline(new) for _, new in edits):
            require_latest_format(rt.db, rt.host, "Joins, for_each and upstreams' outputs")
        if any(isinstance(new, Deployment) and new.expect for _, new in edits):
            require_latest_format(rt.db, rt.host, "Deployments with 'expect'")
        if any(isinstance(new, Notification) and not new.fits_format_1 for _, new in edits):
            require_latest_format(rt.db, rt.host, "Missed, 'log_lines' and 'group_seconds'")
        tables, watches = _timetables(rt.db, edits), _watches(rt.db, edits)
        checks = guard()
        units = [
            [*_writes(rt.db, config, edit, tables, watches, adjust), *kept]
            for edit, kept in versions.numbered(rt.db, config, edits, source)
        ]
        with suppress(Stale):
            rt.db.config.write(config, [[*checks, *unit] for unit in units[:1]] + units[1:])
            break
    for old, new in edits:
        if old and new is None:
            rt.db.delete_children(old)


def reroute_waiting(db: Database) -> None:
    """Move waiting runs after deployments that have moved, and end those of deleted ones."""
    for _ in races():
        config = db.config.read()
        with suppress(Stale):
            for pool in config.pools:
                reroute_pool(db, config, pool)
            return


def _with_api_scope(rt: Runtime, edit: Edit) -> Edit:
    old, new = edit
    if not isinstance(new, Deployment):
        return edit
    return Edit(old, as_changed_by(rt.db.actor, old if isinstance(old, Deployment) else None, new))


def _has_a_pipeline(record: Record | None) -> bool:
    return isinstance(record, Deployment) and (
        any(trigger.needs_format_2 for trigger in record.triggers)
        or any(schedule.for_each for schedule in record.schedules)
    )


def _timetables(db: Database, edits: Sequence[Edit]) -> dict[str, Timetable]:
    subjects = (edit.new or edit.old for edit in edits)
    names = [subject.name for subject in subjects if isinstance(subject, Deployment)]
    return db.timetables.get_all(names)


def _watches(db: Database, edits: Sequence[Edit]) -> dict[str, WatchAsRead]:
    sides = (side for edit in edits for side in edit)
    names = {side.name for side in sides if isinstance(side, Deployment) and side.expect}
    return db.watches.get_to_change(names)


def _writes(
    db: Database,
    config: ConfigSnapshot,
    edit: Edit,
    tables: dict[str, Timetable],
    watches: dict[str, WatchAsRead],
    adjust: Adjust,
) -> list[Write]:
    # The fence guards these, so they need no version check. That also repairs a corrupt record.
    old, new = edit
    new = new.keeping_unknown(old) if new and old else new
    subject: Record | None = new or old
    assert subject is not None
    writes: list[Write] = [db.put(new, blind=True) if new else db.delete(subject, blind=True)]
    if isinstance(old, Pool) and isinstance(new, Pool):
        _refuse_type_change(db, old, new)
    if isinstance(subject, Deployment):
        table = tables[subject.name]
        was = old if isinstance(old, Deployment) else None
        synced = timetable.sync(table, subject if new else None, db.clock.now(), was)
        synced = adjust(synced, subject)
        if synced is not table:
            writes.append(db.timetables.put(table, synced))
        elif subject.schedules or (was and was.schedules):
            writes.append(db.unchanged(table))  # DynamoDB may show a deployment before its table.
        if read := watches.get(subject.name):
            watch = expectations.sync(read.watch, was, subject if new else None, db.clock.now())
            writes.append(db.watches.change(read, watch))
        writes += _rename_writes(db, config, subject) if new else []
        writes += _automation_writes(db, config, subject if new else subject.but(automations=()))
        if new and subject.triggers:
            listening = Triggers(deployment=subject.name, triggers=subject.triggers)
            writes.append(db.put(listening, blind=True))
        elif subject.name in config.subscriptions.triggers:
            writes.append(db.delete(Triggers(deployment=subject.name, triggers=()), blind=True))
    return writes + audit.of_edit(db, Edit(old, new))


def _rename_writes(db: Database, config: ConfigSnapshot, deployment: Deployment) -> list[Write]:
    name, shown = deployment.name, deployment.shown_name
    writes: list[Write] = []
    if shown != config.shown_name(name):
        rename = Rename(deployment=name, shown_name=shown)
        writes.append((db.put if deployment.is_renamed else db.delete)(rename, blind=True))
    if (deleted := config.stored_name(shown)) not in (name, shown):
        writes.append(db.delete(Rename(deployment=deleted, shown_name=shown), blind=True))
    return writes


def _automation_writes(db: Database, config: ConfigSnapshot, deployment: Deployment) -> list[Write]:
    old = config.subscriptions.automations.by_deployment.get(deployment.name)
    new = (old or Automations(deployment=deployment.name)).redeployed(deployment, config.epoch)
    if deployment.automations:
        return [db.put(new, blind=True)]
    return [db.delete(new, blind=True)] if old else []


def _refuse_type_change(db: Database, old: Pool, new: Pool) -> None:
    if old.type != new.type and (active := db.runs.active(old.name)):
        raise InUse(
            f"Pool {old.name!r} cannot change from {old.type} to {new.type} while "
            f"{len(active)} of its runs are active. Wait for them, or use a new name."
        )
