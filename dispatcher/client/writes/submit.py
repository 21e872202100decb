"""Making runs by hand."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

from pydantic import AwareDatetime, Field

from dispatcher.client.queries.lookup import find_deployment, utc
from dispatcher.client.writes import audit
from dispatcher.engine import Runtime
from dispatcher.engine.groups import expand
from dispatcher.engine.maintenance.upgrade import require_latest_format
from dispatcher.errors import Forbidden, InvalidInput
from dispatcher.model.auth.actors import Actor, Role
from dispatcher.model.base import Frozen, Json, LongName, Parameters, Tags, Variables, derived_id
from dispatcher.model.config.deployments import Deployment
from dispatcher.model.config.pools import Pool
from dispatcher.model.jobs.api import scope_for
from dispatcher.model.jobs.for_each import ForEach
from dispatcher.model.jobs.run_names import uses_run_name
from dispatcher.model.runs import Run, lifecycle
from dispatcher.model.runs.groups import FanOut
from dispatcher.platforms.registry import render
from dispatcher.store import Change, ConfigSnapshot, Database, Stale, races

MAX_COUNT = 100_000
AT_ONCE = 1000
KEYED_SUBMISSIONS = 90_000
"""Five digits, with room to count on: a job's name on Cloud Run may have 49 characters."""
_sequence = count()


class Submission(Frozen):
    count: int = Field(default=1, ge=1, le=MAX_COUNT)
    parameters: Parameters = Field(default_factory=dict)
    job_variables: Variables = Field(default_factory=dict)
    tags: Tags = ()
    name: LongName | None = None
    start_at: AwareDatetime | None = None
    start_in: timedelta | None = Field(default=None, ge=timedelta(), le=timedelta(days=36600))
    for_each: ForEach | None = None
    logical_time: AwareDatetime | None = None
    idempotency_key: str | None = Field(default=None, min_length=1, max_length=1000)


class Submitted(NamedTuple):
    run: Run
    is_new: bool
    """False if an earlier submission with the same key made it."""


def submit(
    rt: Runtime, name: str, asked: Submission, inherit_parameters: bool = True
) -> Iterator[Submitted]:
    """Runs are made as this is iterated. A key that was used before gives its earlier runs."""
    if asked.start_at and asked.start_in is not None:
        raise InvalidInput("Both a start time and a delay were given. Give only one.")
    if asked.for_each and asked.count > 1:
        raise InvalidInput("Both a count and for_each were given. Give only one.")
    if asked.for_each:
        require_latest_format(rt.db, rt.host, "Groups of runs")
    if asked.logical_time:
        require_latest_format(rt.db, rt.host, "Logical times")
    now = rt.clock.now()
    when = utc(asked.start_at or now + (asked.start_in or timedelta()))
    for start in range(0, asked.count, AT_ONCE):
        numbers = range(start, min(start + AT_ONCE, asked.count))
        ids: list[str] = []
        made: dict[str, Submitted] = {}
        is_new = False
        for _ in races():
            config = rt.db.config.read()
            deployment = find_deployment(rt.db, name)
            pool = config.pool(deployment.pool)
            _check_role(rt.db.actor, pool, deployment, asked)
            ids = ids or [_id(rt.db, deployment, asked, number) for number in numbers]
            defaults = deployment if inherit_parameters else deployment.but(parameters={})
            first = draft(rt.db, defaults, asked, ids[0], when)
            if asked.job_variables or (asked.name and uses_run_name(pool, deployment)):
                first = first.but(api_scope=scope_for(rt.db.actor, deployment))
            if asked.name and not rt.db.actor.may(Role.DEPLOYER, deployment.name):
                first = first.but(named_by_operator=True)
            render(
                *rt.db.values.references().for_launch(pool, deployment, first),
                rt.gateway.installation,
            )
            runs = [_copy(rt.db, first, id, asked) for id in ids if id not in made]
            with suppress(Stale):
                if asked.for_each:
                    is_new = _insert_group(rt.db, runs[0], asked.for_each, config)
                    break
                for each in _insert(rt.db, runs, config):
                    made[each.run.id] = each
                break
        if asked.for_each:
            yield from (Submitted(run, is_new) for run in _members(rt.db, deployment.name, ids[0]))
        yield from (made[id] for id in ids if id in made)


def _check_role(actor: Actor, pool: Pool, deployment: Deployment, asked: Submission) -> None:
    """Only a deployer may send what could change the code that runs."""
    if actor.may(Role.DEPLOYER, deployment.name):
        return
    if asked.job_variables:
        raise Forbidden(
            "Only a deployer may set job variables. Leave them out, and use parameters instead."
        )
    if asked.name and uses_run_name(pool, deployment):
        raise Forbidden(
            f"The job of {deployment.name!r} is made with {{{{ flow_run.name }}}}, so only a "
            "deployer may name its runs. Leave out the name."
        )


def _insert(db: Database, runs: list[Run], config: ConfigSnapshot) -> Iterator[Submitted]:
    """Yields each run once it is stored, or else the run that already has its id.

    Raises Corrupt if that one cannot be read, and Stale if it has just been deleted.
    """
    changes: Sequence[Change] = [Change(None, run) for run in runs]
    while changes:
        saved, lost, changes = db.runs.save_some(changes, config, audit=audit.of_runs(db, "submit"))
        yield from (Submitted(run, True) for run in saved)
        earlier = list(db.runs.find_made([change.new.id for change in lost]))
        yield from (Submitted(run, False) for run in earlier)
        if len(earlier) < len(lost):
            raise Stale


def _insert_group(db: Database, template: Run, for_each: Json, config: ConfigSnapshot) -> bool:
    """False if an earlier submission with the same key made it."""
    writes = db.pipelines.writes(FanOut.of(template, for_each, db.clock.now()))
    [(name, items)] = for_each.items()
    asked = audit.inputs_of(template) | {"group_id": template.id, "for_each": name}
    noted = audit.entry(
        db, "submit", "flow_run", f"{len(items)} runs", None, asked, template.deployment
    )
    return bool(db.commit_all([[*writes, noted]], config))


def _members(db: Database, deployment: str, id: str) -> Iterator[Run]:
    expand(db, deployment, id)
    if group := db.pipelines.group(deployment, id):
        yield from db.runs.find_made([group.run_id(index) for index in range(group.size)])


def draft(db: Database, deployment: Deployment, asked: Submission, id: str, when: datetime) -> Run:
    whole = asked.edited(
        parameters=deployment.parameters | asked.parameters, tags=(*deployment.tags, *asked.tags)
    )
    return lifecycle.new_run(
        deployment,
        id,
        f"job:{db.actor.run_id}" if db.actor.run_id else db.actor.id,
        when,
        db.clock.now(),
        max_lateness_seconds=deployment.max_lateness_seconds,
        parameters=whole.parameters,
        job_variables=whole.job_variables,
        tags=whole.tags,
        logical_at=asked.logical_time and utc(asked.logical_time),
    )


def _id(db: Database, deployment: Deployment, asked: Submission, number: int) -> str:
    if asked.idempotency_key is None:
        return db.new_id()
    return derived_id(
        deployment.name, "key", asked.idempotency_key, "group" if asked.for_each else str(number)
    )


def _copy(db: Database, first: Run, id: str, asked: Submission) -> Run:
    name = asked.name or lifecycle.run_name(first.deployment, id)
    # A deleted run may have had this key, and so this id. Its job must not be taken for ours.
    submission = db.random.randrange(1, KEYED_SUBMISSIONS) if asked.idempotency_key else 1
    return first.but(id=id, name=name, submission=submission, sequence=next(_sequence) % 16**6)
