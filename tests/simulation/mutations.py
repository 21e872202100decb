"""The product with one guard taken out, to show that the simulation can fail."""

from dataclasses import replace
from datetime import timedelta
from unittest.mock import patch

from dispatcher.engine import scheduler
from dispatcher.engine.dispatch import launch
from dispatcher.model.events.joins import Arrival, Join
from dispatcher.model.runs import Run, lifecycle, observations, outputs
from dispatcher.model.runs.groups import Group
from dispatcher.model.scheduling.timetable import Timetable
from dispatcher.store.protocol import ANY, Check
from dispatcher.store.record_store import RecordStore
from dispatcher.store.repositories.config import ConfigRepository
from dispatcher.store.repositories.outbox import OutboxRepository
from dispatcher.store.repositories.pipelines import PipelineRepository
from dispatcher.store.schema import layout
from tests.simulation import event_mutations, project_mutations, store_mutations
from tests.simulation.adapters import mutations as adapter_mutations
from tests.simulation.mutation import Mutation, written_blind
from tests.simulation.outputs import DECLARED
from tests.simulation.profile import TORN, Focus
from tests.simulation.scheduler import EPOCH


def _replayed_under_a_new_name(run, *lease, real=lifecycle.retake_lease):
    run, submission = real(run, *lease), run.submission + 1
    attempts = (*run.attempts[:-1], run.current.but(submission=submission))
    return run.but(submission=submission, attempts=attempts)


def _unbounded(
    record_store, units, fence, guards=(), bounds=None, summary=None, real=RecordStore.commit_some
):
    return real(record_store, units, fence, guards, None, summary)


def _without_lag(run, asked, seen, traits, *times, real=observations.apply_poll):
    return real(run, asked, seen, replace(traits, lag=timedelta()), *times)


def _unfenced(repository, config):
    return Check(layout.FENCES[0], ANY)


def _never_counted(repository, join, handover):
    vars(handover)["revision"] = ANY
    return repository._records.get_or(join), False


def _as_first_read(repository, events):
    keys = sorted({layout.run_key(event.run.id) for event in events})
    return {run.id: run for run in repository._records.get_many(Run, keys)}


def _focus(rates, pool_type="cloud-run:push", actions=("submit",), seconds=120, **deployment):
    return Focus(rates, seconds, pool_type, actions, deployment)


def _pipeline(rates, *actions):
    unlimited = {"concurrency_limit": None, "tags": [], "timeout_seconds": None}
    return Focus(rates, 120, "cloud-run:push", actions or ("submit",), unlimited, "pipelines")


_OFTEN = {"interval": 20, "anchor_date": EPOCH.isoformat(), "parameters": {"line": "a"}}
_ONE_TAG = {"concurrency_limit": None, "tags": ["db"]}
_PLAIN = {"concurrency_limit": None, "tags": [], "schedules": []}
MUTATIONS = {
    "a join's version": Mutation(
        written_blind(Join),
        _pipeline({"slow store": 0.1}, "submit_empty"),
        "report .* (has no run|ran twice)",
    ),
    "a join's record of each ending": Mutation(
        patch.object(PipelineRepository, "join", _never_counted),
        _pipeline({"slow store": 0.1}, "submit_empty"),
        "report .* ran twice",
    ),
    "the start that a branch came from": Mutation(
        patch.object(Arrival, "agrees_with", lambda *_: True), _pipeline({"death": 0.001}), "mixed"
    ),
    "a group's version": Mutation(
        written_blind(Group),
        _pipeline({"slow store": 0.1}, "fan_out"),
        "summary .* (has no run|ran twice)|are not made",
    ),
    "the finishing of a group that was cut short": Mutation(
        patch.object(scheduler, "_expand_all", lambda *_: True),
        _pipeline({"death": 0.03}, "fan_out"),
        "each .* has no run",
    ),
    "the wait for an ending's run to show": Mutation(
        patch.object(OutboxRepository, "runs_of", _as_first_read),
        _pipeline({TORN: 1}, "fan_out_and_watch"),
        "summary .* has no run",
    ),
    "the wait for a group's items to show": Mutation(
        patch.object(RecordStore, "get_expected", RecordStore.get_many),
        _pipeline({TORN: 1}, "fan_out"),
        "are not made|each .* has no run",
    ),
    "the wait for an arrival's handover to show": Mutation(
        patch.object(RecordStore, "get_expected", RecordStore.get_many),
        _pipeline({TORN: 1}, "submit_empty"),
        "report .* has no run",
    ),
    "the wait for a log to settle": Mutation(
        patch.object(outputs, "CLOUD_LAG", timedelta(microseconds=1)),
        _focus({"lost event": 0.1}, "ecs:push", **DECLARED),
        "has the outputs",
    ),
    "a write's condition": Mutation(
        written_blind(Run),
        _focus({"slow store": 0.2, "cancel racing a launch": 0.5}),
        "was changed|was claimed while|was being cancelled|counters say|list of active",
    ),
    "the fencing token": Mutation(
        patch.object(lifecycle, "new_token", lambda bits: "same"),
        _focus(
            {"slow platform": 0.6, "failing job": 0.9}, retries=3, retry_delay_seconds=0, **_PLAIN
        ),
        "gave up its slots|gave back its slots|is said to have ended",
    ),
    "the launch identity": Mutation(
        patch.object(lifecycle, "retake_lease", _replayed_under_a_new_name),
        _focus({"lost launch reply": 0.5}, start_timeout_seconds=1800),
        "launched twice",
    ),
    "the slot bound": Mutation(
        patch.object(RecordStore, "commit_some", _unbounded),
        replace(_pipeline({"slow store": 0.3}), pool_type="kubernetes", deployment=_ONE_TAG),
        "takes the .* limit",
    ),
    "the cursor's version": Mutation(
        written_blind(Timetable),
        _focus(
            {"slow store": 0.9, "clock skew": 1},
            actions=("redeploy", "ask_why"),
            schedules=[_OFTEN],
        ),
        "fired twice|has no run",
    ),
    "the configuration's fence": Mutation(
        patch.object(ConfigRepository, "unchanged", _unfenced),
        _focus({"slow store": 0.3}, actions=("submit", "pause_or_resume", "change_a_limit")),
        "during a pause|takes the .* limit",
    ),
    "the last look at the lease": Mutation(
        patch.object(launch, "CLOCK_SKEW", -timedelta(days=9)),
        _focus({"pause": 0.015}, "modal:push", seconds=600, **_PLAIN),
        "gave back its slots|gave up its slots|did start",
    ),
    "the wait for a hidden job": Mutation(
        patch.object(observations, "apply_poll", _without_lag),
        _focus({"late visibility": 1, "lost launch reply": 0.5}, "azure-container-instance:push"),
        "gave up its slots|did start|given up on",
    ),
    "the keeping of a job's name": Mutation(
        patch.object(observations, "may_remove", lambda *_: True),
        _focus({"frozen sender": 0.3}, start_timeout_seconds=1800, **_PLAIN),
        "launched twice",
    ),
}
MUTATIONS |= store_mutations.MUTATIONS
MUTATIONS |= project_mutations.MUTATIONS
MUTATIONS |= adapter_mutations.MUTATIONS
MUTATIONS |= event_mutations.MUTATIONS
