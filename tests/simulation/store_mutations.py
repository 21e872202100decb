"""The guards of the store, of upgrades and sizes, and of one run against its neighbours."""

from dataclasses import replace
from unittest.mock import patch

from dispatcher.engine import scheduler
from dispatcher.engine.dispatch.backlog import Backlog
from dispatcher.engine.dispatch.backoff import Failures
from dispatcher.engine.maintenance import collisions, upgrade
from dispatcher.model.runs import LaunchSpec, Reason, Run, lifecycle
from dispatcher.store import record_store, transactions
from dispatcher.store.maintenance import check
from dispatcher.store.maintenance.migration import Migration
from dispatcher.store.protocol import ANY, Check
from dispatcher.store.repositories.config import ConfigRepository
from dispatcher.store.repositories.deployments import DeploymentRepository
from dispatcher.store.repositories.runs import RunRepository
from dispatcher.store.repositories.timetables import TimetableRepository
from dispatcher.store.repositories.workers import WorkerRepository
from dispatcher.store.schema import encoding, kinds
from tests.simulation.mutation import Mutation
from tests.simulation.profile import TORN, Focus
from tests.simulation.scheduler import EPOCH


def _story(story, *actions, rates=None, pool_type="cloud-run:push", **deployment):
    return Focus(rates or {"slow store": 0.02}, 120, pool_type, actions, deployment, story)


def _kind(model, **changes):
    return patch.dict(kinds._BY_MODEL, {model: replace(kinds._BY_MODEL[model], **changes)})


# The store and outcomes


def _collision_unfenced(db, config, *details, real=collisions._apply_strategy):
    save_all = db.runs.save_all
    with patch.object(db.runs, "save_all", lambda changes, _: save_all(changes, db.config.read())):
        return real(db, config, *details)


def _taken_for_stopped(run, seen, now, real=lifecycle.end_attempt):
    if run.current.stopping and seen.reason is Reason.OUTCOME_UNKNOWN:
        seen = replace(seen, reason=None, message="")
    return real(run, seen, now)


def _unchecked(deployments, names, real=DeploymentRepository.latest_submissions):
    return real(deployments, names)[0], []


_UNLIMITED = {"concurrency_limit": None, "tags": [], "schedules": []}
_OFTEN = {"interval": 30, "anchor_date": EPOCH.isoformat(), "parameters": {"line": "a"}}
_STORE = {
    "the fence's list of written records": Mutation(
        patch.object(ConfigRepository, "_mismatches", lambda *_: []),
        _story("runs", "pause_or_resume", rates={TORN: 1}, **_UNLIMITED | {"schedules": [_OFTEN]}),
        "during a pause|from an earlier deployment|does not settle|had no instant",
    ),
    "the wait for a counter to stand still": Mutation(
        patch.object(check, "TRANSACTION_SECONDS", 0),
        _story("runs", "submit", "check_the_store", rates={TORN: 1}, concurrency_limit=2),
        "The counters say|The check of a sound store",
    ),
    "the check's confirming of what it read": Mutation(
        patch.object(check, "_as_it_is", lambda db, key: Check(key, ANY)),
        _story("runs", "submit", *["check_the_store"] * 2, rates={TORN: 1}, **_UNLIMITED),
        "The check of a sound store|list of active",
    ),
    "a collision's fence": Mutation(
        patch.object(collisions, "_apply_strategy", _collision_unfenced),
        _story(
            "runs",
            *["submit", "change_a_limit", "change_a_limit"],
            rates={"slow store": 0.5},
            concurrency_limit={"limit": 1, "collision_strategy": "CANCEL_NEW"},
        ),
        "lost a collision",
    ),
    "a deletion's look at the latest submission": Mutation(
        patch.object(DeploymentRepository, "latest_submissions", lambda *_: ([], [])),
        _story("runs", "submit", "delete", rates={"stale index": 1}, **_UNLIMITED),
        "was deleted, unforced",
    ),
    "a deletion's check that no submission follows": Mutation(
        patch.object(DeploymentRepository, "latest_submissions", _unchecked),
        _story("runs", "submit", "delete", rates={"slow store": 0.9}, **_UNLIMITED),
        "was deleted, unforced",
    ),
    "the doubt that a job has stopped": Mutation(
        patch.object(lifecycle, "end_attempt", _taken_for_stopped),
        Focus(
            {"job that never starts": 1, "death": 0.01, "long absence of a worker": 1},
            1200,
            "docker",
            ("submit", "cancel"),
            _UNLIMITED | {"start_timeout_seconds": 300},
        ),
        "gave up its slots",
    ),
}


# Upgrades


def _rewritten_blind(migration, items, real=Migration._units):
    return ([replace(put, expected=ANY) for put in unit] for unit in real(migration, items))


def _without_names(migration, items, real=Migration._units):
    return (unit[:1] for unit in real(migration, items))


def _as_if_all_won(store, units, fence, real=record_store.RecordStore.commit_all):
    real(store, units, fence)
    return set(range(len(units)))


def _with_no_fence(runs, changes, subscriptions, fence, *rest, real=RunRepository._save, **more):
    """`update` is the one caller that gives no guards."""
    return real(runs, changes, subscriptions, fence if rest else None, *rest, **more)


_BUSY = ("submit", "submit", "force_upgrade")
_UPGRADES = {
    "the wait for an old program": Mutation(
        patch.object(upgrade, "_older_programs", lambda *_: []),
        _story("upgrade", "submit", "upgrade"),
        "The format was raised while",
    ),
    "the old function's own tick": Mutation(
        patch.object(
            WorkerRepository,
            "record_tick",
            lambda workers, at: workers._records.commit(
                [workers._records.put(kinds.Tick(at=at), blind=True)]
            ),
        ),
        _story("upgrade", "submit", "upgrade"),
        "The format was raised while the function",
    ),
    "the fields that format 1 lacks": Mutation(
        _kind(Run, added=None),
        _story("upgrade", "submit", "cancel", rates={"job that ignores SIGTERM": 1}),
        "Version 0.1.0 would refuse",
    ),
    "the migration's condition": Mutation(
        patch.object(Migration, "_units", _rewritten_blind),
        _story("upgrade", *_BUSY, rates={"slow store": 0.2}),
        "was changed|went back|counters say|list of active|fired twice|gave up|was claimed",
    ),
    "the migration's second try": Mutation(
        patch.object(record_store.RecordStore, "commit_all", _as_if_all_won),
        _story("upgrade", *_BUSY, rates={"slow store": 0.2}),
        "The migration ended with",
    ),
    "the fence on a write of format 1": Mutation(
        patch.object(RunRepository, "_save", _with_no_fence),
        _story("upgrade", "submit", rates={"slow platform": 0.8}),
        "went back to format 1",
    ),
    "the migration of a run's name": Mutation(
        patch.object(Migration, "_units", _without_names),
        _story("upgrade", "submit_named"),
        "is not found by its name",
    ),
}


# Sizes

_SIZES = {
    "the shrinking of a run": Mutation(
        _kind(Run, shrink=lambda run: run),
        _story("oversized", "submit_huge"),
        "does not settle|met a bug",
    ),
    "a record's size": Mutation(
        _kind(Run, max_bytes=10**9),
        _story("oversized", "submit_huge"),
        "DynamoDB would refuse run",
    ),
    "a transaction's size": Mutation(
        patch.object(transactions, "MAX_COMMIT_BYTES", 10**9),
        _story("oversized", "submit_a_crowd", pool_type="process"),
        "DynamoDB would refuse a transaction",
    ),
    "a request's size": Mutation(
        patch.object(LaunchSpec, "checked", lambda spec: spec),
        _story("oversized", "submit_huge"),
        "does not settle|met a bug",
    ),
    "a timetable's room to grow": Mutation(
        patch.object(TimetableRepository, "put", lambda tables, _, new: tables._records.put(new)),
        _story("oversized", "deploy_huge_schedules"),
        "met a bug|cannot fire",
    ),
}


# Neighbours


def _for_the_whole_pool(failures, runs, problems, hung, real=Failures.add):
    real(failures, runs, problems, hung)
    failures.whole_pool = bool(problems)


def _unless_any_is_corrupt(kind, items):
    return (encoding.decode(kind, item) for item in items)


_STARVED = "A healthy run has waited"
_NEIGHBOURS = {
    "each deployment's own back-off": Mutation(
        patch.object(Failures, "add", _for_the_whole_pool),
        _story("neighbours", "denied", "denied", "unprepared"),
        _STARVED,
    ),
    "the turns at a slow launch rate": Mutation(
        patch.object(Failures, "giving_way", lambda _: set()),
        replace(
            _story("neighbours", *["denied"] * 9, pool_type="azure-container-instance:push"),
            seconds=600,
        ),
        _STARVED,
    ),
    "the search past blocked runs": Mutation(
        patch.object(Backlog, "_read_lanes", lambda *_: ()),
        _story("neighbours", "paused", "tagged"),
        _STARVED,
    ),
    "the passing over of a corrupt record": Mutation(
        patch.object(record_store, "readable", _unless_any_is_corrupt),
        _story("neighbours", "corrupt-runs"),
        _STARVED,
    ),
    "the schedules that are on time going first": Mutation(
        patch.object(scheduler, "_on_time_first", lambda db, due, now: due),
        _story("neighbours", "behind"),
        "A healthy schedule",
    ),
}

MUTATIONS = _STORE | _UPGRADES | _SIZES | _NEIGHBOURS
