"""From what is declared and what is stored to the changes between them, all checked beforehand."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from dispatcher.errors import InvalidInput, NotFound
from dispatcher.manifest.declared import MAX_PROBLEMS, Manifest, suggestion_for_first
from dispatcher.manifest.ownership.records import Stored, Subject, is_as_stored, queue_subject
from dispatcher.manifest.ownership.resolver import OwnershipResolver
from dispatcher.manifest.renames import Renames
from dispatcher.manifest.sections.deployments import NO_POOL
from dispatcher.manifest.sections.notifications import check_count, unknown_names
from dispatcher.manifest.sections.triggers import check_triggers
from dispatcher.model.base import MAX_PARAMETERS_BYTES, checked_json
from dispatcher.model.config.deployments import Deployment, Schedule, TagLimit
from dispatcher.model.config.pools import MAX_QUEUES, Pool, Queue, no_such_pool
from dispatcher.model.config.projects import Ownership
from dispatcher.model.config.redeploy import (
    deployment_pauses,
    pool_pauses,
    redeployed,
    redeployed_pool,
)
from dispatcher.model.config.workers import Installation
from dispatcher.model.events.notifications import Notification
from dispatcher.model.jobs.placeholders import names
from dispatcher.model.jobs.variables import is_for_launch
from dispatcher.model.runs import Run, lifecycle
from dispatcher.model.runs.groups import FanOut
from dispatcher.model.values.references import References
from dispatcher.platforms.registry import deploy_warnings, refuse_logins, render

Declaration = Pool | TagLimit | Deployment | Notification | Installation | Ownership


class Edit(NamedTuple):
    """One record before and after. None means that it does not exist."""

    old: Declaration | None
    new: Declaration | None


@dataclass
class Plan:
    edits: list[Edit] = field(default_factory=list)
    """Pools before their deployments, and removals last, so that a deploy may stop part way."""
    ownerships: list[Edit] = field(default_factory=list)
    deployments: list[Deployment] = field(default_factory=list)
    """Every declared deployment as it will be stored, changed or not."""
    warnings: list[str] = field(default_factory=list)

    def in_order(self) -> list[Edit]:
        """A large plan takes several transactions, and no record is ever without its claims."""
        claims = [edit for edit in self.ownerships if edit.new]
        released = [edit for edit in self.ownerships if not edit.new]
        edits = _with_queues_removed_last(self.edits)
        _check_queue_counts(edits)
        return [*claims, *edits, *released]


def plan(
    manifest: Manifest,
    stored: Stored,
    now: datetime,
    prune: bool,
    dry_run: bool,
    take_over: bool,
    references: References | None = None,
) -> Plan:
    """A dry run warns of a missing pool, where a real one refuses."""
    manifest, left_alone = applicable(manifest, stored)
    renames = Renames(manifest, stored, take_over)
    manifest = renames.manifest()
    owners, result = OwnershipResolver(manifest, stored, take_over), Plan(warnings=left_alone)
    pools = {name: pool for name, pool in stored.pools.items() if not pool.deleted}
    for pool in manifest.pools:
        pools[pool.name] = redeployed_pool(stored.pools.get(pool.name), pool)
        for sentence in pool_pauses(stored.pools.get(pool.name), pool):
            result.warnings.append(f"{manifest.where('pool', pool.name)}: {sentence}")
    deployments = dict(stored.deployments)
    for declared in manifest.deployments:
        old = stored.deployments.get(declared.name)
        deployments[declared.name] = redeployed(old, declared, now)
        _route(declared, pools, manifest, owners, dry_run, result.warnings)
        for sentence in deployment_pauses(old, declared):
            result.warnings.append(f"{manifest.where('deployment', declared.name)}: {sentence}")
    limits = {tag: limit for tag, limit in stored.tag_limits.items() if tag not in owners.to_clear}
    for tag, value in manifest.tag_limits.items():
        if value is not None:
            limits[tag] = TagLimit(tag=tag, limit=value)
    notifications = {**stored.notifications, **{one.name: one for one in manifest.notifications}}
    if prune:
        _prune(manifest, owners, pools, limits, deployments, notifications)
    check_count(len(notifications))
    pools, limits = owners.with_project("pool", pools), owners.with_project("limit", limits)
    deployments = owners.with_project("deployment", deployments)
    notifications = owners.with_project("notification", notifications)
    result.deployments = [deployments[declared.name] for declared in manifest.deployments]
    result.warnings += [*renames.warnings(deployments), *owners.warnings()]
    result.warnings += unknown_names(manifest, set(pools), deployments)
    result.warnings += check_triggers(manifest, deployments)

    problems: dict[str, None] = {}
    references = references or References()
    changed_pools = {name for name, pool in pools.items() if _differ(stored.pools.get(name), pool)}
    for name, deployment in deployments.items():
        pool_now = pools.get(deployment.pool)
        is_changed = _differ(stored.deployments.get(name), deployment)
        if pool_now and (pool_now.name in changed_pools or is_changed):
            try:
                filled = references.pool(pool_now), references.deployment(deployment)
            except InvalidInput as error:
                problem = f"{manifest.where('deployment', name)}: {error}"
                result.warnings.append(problem)
                problems |= {} if dry_run else {problem: None}
                continue
            problems |= dict.fromkeys(_problems(*filled, now, manifest, dry_run))
            result.warnings += _warnings(*filled, now, manifest)
    if problems:
        raise InvalidInput("\n".join(list(problems)[:MAX_PROBLEMS]))
    for pool in manifest.pools:
        refuse_logins(pool)

    gone = (pool for name, pool in stored.pools.items() if name not in pools and not pool.deleted)
    edits = [*_edits(stored.tag_limits, limits), *_edits(stored.deployments, deployments)]
    edits += _edits(stored.notifications, notifications)
    result.edits = [
        *(edit for edit in _edits(stored.pools, pools) if edit.new),
        *sorted(edits, key=lambda edit: (edit.new is None, not _is_rename(edit))),
        *(Edit(pool, pool.but(deleted=True)) for pool in gone),
    ]
    changes = owners.changes(Stored(pools, limits, deployments, notifications).subjects())
    result.ownerships = [Edit(old, new) for old, new in changes]
    return result


def applicable(manifest: Manifest, stored: Stored) -> tuple[Manifest, list[str]]:
    """When flags define the deployment, the file only adds records that are missing from the store.

    Also returns a warning for each record that is left as it is.
    """
    if not manifest.flags_only:
        return manifest, []
    records = stored.subjects()
    warnings = [
        f"The file's {kind} {name!r} differs from the store's, which is left as it is. "
        "To apply it, deploy the file."
        for (kind, name), declared in manifest.subjects().items()
        if (record := records.get((kind, name))) and kind != "deployment"
        if not declared or not is_as_stored(declared, record)
    ]
    return replace(
        manifest,
        pools=tuple(pool for pool in manifest.pools if ("pool", pool.name) not in records),
        tag_limits={t: n for t, n in manifest.tag_limits.items() if t not in stored.tag_limits},
        notifications=tuple(
            n for n in manifest.notifications if n.name not in stored.notifications
        ),
    ), warnings


def check(pool: Pool, deployment: Deployment, now: datetime, references: References) -> None:
    """Refuse a deployment whose runs could never start on its pool."""
    pool, deployment = references.pool(pool), references.deployment(deployment)
    if problems := list(_problems(pool, deployment, now, Manifest(), dry_run=False)):
        raise InvalidInput("\n".join(problems))


def _problems(
    pool: Pool, deployment: Deployment, now: datetime, manifest: Manifest, dry_run: bool
) -> Iterator[str]:
    """Why its runs could not start, each at the line of the job variable that it names."""
    try:
        for schedule in (None, *(s for s in deployment.schedules if s.parameters)):
            render(pool, deployment, sample_run(deployment, now, schedule), "sample")
        deploy_warnings(pool, deployment, sample_run(deployment, now))
    except InvalidInput as error:
        variables = pool.job_variables | deployment.job_variables
        places = manifest.variable_places.get(deployment.name, {})
        for line in str(error).splitlines():
            name = next((word for word in re.findall(r"\w+", line) if word in variables), "")
            # A dry run leaves placeholders unfilled, and has warned of each.
            unfilled = name != "env" and not all(map(is_for_launch, names(variables.get(name))))
            if not (dry_run and unfilled):
                yield f"{places.get(name) or manifest.where('deployment', deployment.name)}: {line}"


def _warnings(pool: Pool, deployment: Deployment, now: datetime, manifest: Manifest) -> list[str]:
    try:
        warnings = deploy_warnings(pool, deployment, sample_run(deployment, now))
    except InvalidInput:
        return []  # That is among its problems.
    return [f"{manifest.where('deployment', deployment.name)}: {warning}" for warning in warnings]


def sample_run(deployment: Deployment, now: datetime, schedule: Schedule | None = None) -> Run:
    parameters = deployment.parameters | (schedule.parameters if schedule else {})
    checked_json(parameters, "parameters", MAX_PARAMETERS_BYTES)
    run = lifecycle.new_run(deployment, str(UUID(int=0)), "", now, now, parameters=parameters)
    if schedule and schedule.for_each:
        FanOut.of(run, schedule.for_each, now)  # Which refuses an item that is too large.
    return run


def _route(
    deployment: Deployment,
    pools: dict[str, Pool],
    manifest: Manifest,
    owners: OwnershipResolver,
    dry_run: bool,
    warnings: list[str],
) -> None:
    """See that the deployment's pool exists, and make its queue if need be."""
    where = manifest.where("deployment", deployment.name)
    pool = pools.get(deployment.pool)
    if pool is None:
        missing = f"{where}: {no_such_pool(deployment.pool, pools)}"
        if not dry_run:
            raise NotFound(missing)
        # The loader has warned of a pool that has no name yet.
        if deployment.pool != NO_POOL and not names(deployment.pool):
            warnings.append(missing)
    elif deployment.queue not in (queues := pool.all_queues()):
        pools[pool.name] = pool.with_queue(Queue(name=deployment.queue))
        owners.claim_queue(queue_subject(pool.name, deployment.queue))
        warnings.append(
            f"{where}: Pool {pool.name!r} has no queue {deployment.queue!r}, so one is made, "
            f"behind the others.{suggestion_for_first(warnings, deployment.queue, queues)}"
        )


def _prune(
    manifest: Manifest,
    owners: OwnershipResolver,
    pools: dict[str, Pool],
    limits: dict[str, TagLimit],
    deployments: dict[str, Deployment],
    notifications: dict[str, Notification],
) -> None:
    """Drop what this project alone deployed and no longer declares, unless it is still in use."""
    if manifest.partial or manifest.project is None:
        raise InvalidInput(
            "--prune needs a whole project to compare with. Deploy a file, and leave out --name."
        )
    for name in [name for name in deployments if owners.release(("deployment", name))]:
        del deployments[name]
    for tag in [tag for tag in limits if owners.release(("limit", tag))]:
        del limits[tag]
    for name in [name for name in notifications if owners.release(("notification", name))]:
        del notifications[name]
    used: set[Subject] = {("pool", deployment.pool) for deployment in deployments.values()}
    used |= {queue_subject(d.pool, d.queue) for d in deployments.values()}
    for name, pool in list(pools.items()):
        if any(owners.may_be_anothers(queue_subject(name, queue.name)) for queue in pool.queues):
            used.add(("pool", name))
        if owners.release(("pool", name), used):
            del pools[name]
        else:
            kept = (q for q in pool.queues if not owners.release(queue_subject(name, q.name), used))
            pools[name] = pool.but(queues=tuple(kept))


def _edits(before: Mapping[str, Declaration], after: Mapping[str, Declaration]) -> Iterator[Edit]:
    for name in {**after, **before}:
        old, new = before.get(name), after.get(name)
        if _differ(old, new):
            yield Edit(old, new)


def _with_queues_removed_last(edits: list[Edit]) -> list[Edit]:
    """A pool is written twice if it loses a queue that a deployment has yet to leave."""
    routes = {(old.pool, old.queue) for old, _ in edits if isinstance(old, Deployment)}
    first, last = [], []
    for old, new in edits:
        if isinstance(old, Pool) and isinstance(new, Pool):
            gone = (queue for queue in old.queues if queue.name not in new.all_queues())
            if in_use := [queue for queue in gone if (old.name, queue.name) in routes]:
                last.append(Edit(meanwhile := new.but(queues=(*new.queues, *in_use)), new))
                new = meanwhile
        first.append(Edit(old, new))
    return first + last


def _check_queue_counts(edits: list[Edit]) -> None:
    for _, new in edits:
        if isinstance(new, Pool) and len(new.queues) > MAX_QUEUES:
            raise InvalidInput(
                f"Pool {new.name!r} would hold {len(new.queues)} queues, counting those that it "
                f"has now, and the most is {MAX_QUEUES}. Change fewer in each deploy, with --prune."
            )


def _is_rename(edit: Edit) -> bool:
    """These go first, so that no trigger or notification is stored before the name it uses."""
    old, new = (getattr(side, "shown_name", None) for side in edit)
    return old is not None and old != new


def _differ(old: Declaration | None, new: Declaration | None) -> bool:
    if old is None or new is None or old is new:
        return old is not new
    # As text, since Python holds 1, 1.0 and true to be equal and a job does not.
    return old.model_dump_json() != new.model_dump_json()
