"""The entry point, from DynamoDB to ECS and back."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import boto3
import pytest

from dispatcher.errors import InvalidInput, StoreError
from dispatcher.model.runs import Reason, State
from dispatcher.platforms.ecs import observation_from_event as read
from dispatcher.push import handler
from dispatcher.push.queue import WakeQueue
from tests.rig.ecs import POOL_VARIABLES
from tests.rig.stack import STREAM_EVENT, from_queue, function_of
from tests.rig.world import Died, Fuse

pytestmark = pytest.mark.usefixtures("in_lambda")


@pytest.fixture
def world(ecs_world):
    return ecs_world


def context(seconds):
    return SimpleNamespace(aws_request_id="r-1", get_remaining_time_in_millis=lambda: seconds * 1e3)


def stopped_events(ecs):
    return [event for event in ecs.take_events() if event["detail"]["lastStatus"] == "STOPPED"]


def printed(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.system
def test_invocations_take_200_runs_to_their_final_states(world, ecs):
    runs = world.submit_many("job", 200)
    ends = [ecs.end, lambda task: ecs.end(task, 3), ecs.crash, ecs.end]

    for _ in range(5):
        handler({}, None)
        assert len(ecs.live()) <= 60
        for task in ecs.live():
            ends[list(ecs.tasks).index(task["taskArn"]) % 4](task)
        world.advance(minutes=1)

    outcomes = Counter(
        (run.state, run.current.exit_code, run.reason) for run in world.runtime().db.runs.get(runs)
    )
    assert outcomes == {
        (State.COMPLETED, 0, None): 100,
        (State.FAILED, 3, None): 50,
        (State.CRASHED, 137, Reason.OUT_OF_MEMORY): 50,
    }
    assert {len(ecs.tasks_of(run)) for run in runs} == {1}
    assert (world.slots_taken(), ecs.throttles) == ({}, {})


@pytest.mark.system  # It needs only Python, but is slow. The engine's own such tests are not.
@pytest.mark.parametrize("phase", ["launching", "polling", "taking events"])
def test_death_at_any_step_leaves_each_run_launched_once_and_every_slot_free(world, ecs, phase):
    deaths = []
    for step in count():
        runs, event = world.submit_many("job", 2), {}
        if phase != "launching":
            handler({}, None)
            for task in ecs.live():
                ecs.end(task)
            event = from_queue(*stopped_events(ecs)) if phase == "taking events" else {}
        fuse = Fuse(step)
        with suppress(Died):
            function_of(world, around=fuse).handle(event)

        world.outlast_the_lease()
        handler({}, None)
        for task in ecs.live():
            ecs.end(task)
        handler({}, None)

        assert [len(ecs.tasks_of(run)) for run in runs] == [1, 1], fuse.blown
        assert (set(world.states(runs)), world.slots_taken()) == ({State.COMPLETED}, {}), fuse.blown
        ecs.take_events()
        if not fuse.blown:
            break
        deaths.append(fuse.blown)

    call = {"launching": "start", "polling": "observe", "taking events": "commit"}[phase]
    assert {f"before {call}", f"after {call}", "before commit", "after commit"} <= set(deaths)


def test_many_invocations_at_once_launch_each_run_once_within_the_limit(world, ecs):
    world.deploy(pool={"job_variables": POOL_VARIABLES, "concurrency_limit": 7})
    runs = world.submit_many("job", 12)
    functions = [function_of(world) for _ in range(6)]

    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda function: function.handle({}), functions))

    assert sum(reply["launched"] for reply in replies) == len(ecs.tasks) == 7
    assert max(len(ecs.tasks_of(run)) for run in runs) == 1


def test_claiming_stops_in_time_for_the_deadline(world, ecs, clock):
    runs, began = world.submit_many("job", 60), clock.now()

    reply = handler({}, context(31))

    assert 16 < reply["launched"] < 60
    assert clock.now() - began <= timedelta(seconds=1)
    assert Counter(world.states(runs))[State.SCHEDULED] == 60 - reply["launched"]
    assert handler({}, context(10))["launched"] == 0


def test_a_bare_task_event_ends_its_run_and_the_slot_is_filled_at_once(world, ecs):
    world.deploy(pool={"job_variables": POOL_VARIABLES, "concurrency_limit": 1})
    first, second = world.submit_many("job", 2)
    handler({}, None)
    ecs.end(*ecs.live(), exit_code=2)

    reply = handler(*stopped_events(ecs), None)

    assert reply["moved"] == {"Failed": 1, "Pending": 1}
    assert world.states([first, second]) == [State.FAILED, State.PENDING]
    assert ecs.calls["DescribeTasks"] == 0


def test_duplicate_reordered_foreign_and_malformed_messages_are_harmless(world, ecs):
    run = world.submit()
    handler({}, None)
    ecs.end(*ecs.live())
    events = ecs.take_events()
    last = events[-1]
    strays = [
        *("", "not json", "[" * 100_000, "null", [], {}, {"wake": "timer", "at": 1e99, "hops": 1}),
        last | {"detail": None},
        last | {"detail": last["detail"] | {"startedBy": "dispatcher/another-stack"}},
        last | {"source": "aws.s3"},
    ]

    assert handler(from_queue(*strays), None) == {"batchItemFailures": []}
    assert world.state_of(run) is State.PENDING
    for batch in (events[::-1] + strays, events, events[:1]):
        assert handler(from_queue(*batch), None) == {"batchItemFailures": []}
        assert (world.state_of(run), world.slots_taken()) == (State.COMPLETED, {})


@pytest.mark.parametrize(("hops", "state"), [({"hops": 1}, State.PENDING), ({}, State.SCHEDULED)])
def test_a_timer_brings_a_pass_only_if_it_counts_its_hops(world, ecs, hops, state):
    run = world.submit()

    handler(from_queue({"wake": "timer", "at": 0} | hops), None)

    assert world.state_of(run) is state


def test_only_the_events_that_could_not_be_recorded_are_delivered_again(world, ecs):
    def store_is_down(name, call):
        raise StoreError("The store is down.")

    run = world.submit()
    handler({}, None)
    ecs.end(*ecs.live())
    batch = from_queue({"wake": "timer", "at": 0, "hops": 1}, *stopped_events(ecs), "junk")

    reply = function_of(world, around=store_is_down).handle(batch)

    assert reply == {"batchItemFailures": [{"itemIdentifier": "1"}]}
    handler(batch, None)
    assert world.state_of(run) is State.COMPLETED


def test_an_event_that_breaks_the_function_fails_alone(world, ecs, monkeypatch):
    runs = world.submit_many("job", 2)
    handler({}, None)
    for run in runs:
        ecs.end(*ecs.tasks_of(run))
    events = stopped_events(ecs)
    monkeypatch.setattr(
        "dispatcher.platforms.ecs.observation_from_event",
        lambda detail, own: 1 / 0 if detail == events[0]["detail"] else read(detail, own),
    )

    assert handler(from_queue(*events), None) == {"batchItemFailures": [{"itemIdentifier": "0"}]}
    assert world.states(runs) == [State.PENDING, State.COMPLETED]


def test_news_from_the_stream_goes_through_the_queue_and_launches(world, ecs, monkeypatch):
    sqs = boto3.client("sqs")
    url = sqs.create_queue(QueueName="wake")["QueueUrl"]
    monkeypatch.setenv("DISPATCHER_QUEUE", url)
    run = world.submit()

    handler(STREAM_EVENT, None)
    (message,) = sqs.receive_message(QueueUrl=url)["Messages"]
    handler(from_queue(message["Body"]), None)

    assert len(ecs.tasks_of(run)) == 1


@pytest.mark.parametrize(("region", "polled"), [("us-east-1", False), ("eu-west-1", True)])
def test_a_full_ecs_pool_is_polled_only_if_its_events_cannot_arrive(world, region, polled):
    sent = []
    queue = WakeQueue("queue")
    queue.send = lambda wakes, now: sent.extend(wakes)
    variables = POOL_VARIABLES | {"region": region}
    world.deploy(pool={"job_variables": variables, "concurrency_limit": 1})
    world.submit_many("job", 2)

    assert function_of(world, queue).handle({})["launched"] == 1

    assert bool(sent) == polled


def test_logs_are_json_with_run_ids_and_metrics_say_how_late_runs_are(world, capsys):
    world.deploy(pool={"job_variables": POOL_VARIABLES, "concurrency_limit": 1})
    first, _ = world.submit_many("job", 2)
    world.advance(seconds=40)

    handler({}, context(90))

    *lines, metrics = printed(capsys)
    assert [(line["run_id"], line["state"], line["request_id"]) for line in lines] == [
        (first, "Pending", "r-1")
    ]
    assert (metrics["Launched"], metrics["LateSeconds"]) == ([1], [40])


def test_an_idle_tick_prints_nothing_to_be_billed_for(world, capsys):
    assert handler(None, None) == {"launched": 0, "moved": {}, "waiting_on": {}, "errors": []}

    assert printed(capsys) == []


def test_an_unknown_event_and_a_missing_store_are_refused_with_the_remedy(world, monkeypatch):
    with pytest.raises(InvalidInput, match=r"For a tick, invoke it with \{\}"):
        handler({"key1": "value1"}, None)
    monkeypatch.delenv("DISPATCHER_STORE")
    with pytest.raises(InvalidInput, match="Set DISPATCHER_STORE"):
        handler({}, None)
