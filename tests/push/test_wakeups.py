"""Runs start within seconds, by the stream and by timers, and nothing wakes without cause."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import pytest

from dispatcher.errors import Busy
from dispatcher.model.limits.launch_rate import Rate
from dispatcher.model.runs import State
from dispatcher.platforms.protocol import Traits
from dispatcher.push.inbox import Inbox
from dispatcher.push.queue import MAX_HOPS
from dispatcher.push.timers import TimerSetter
from tests.rig.stack import STREAM_EVENT, Stack, from_queue, function_of


@pytest.fixture
def stack(sqlite_store, clock):
    return Stack(sqlite_store, clock)


@pytest.fixture
def world(stack):
    return stack.world


def waits(world):
    """For each run that was claimed, the seconds since its scheduled time."""
    runs = world.runtime().db.runs.get(world.platform.order())
    return [(run.attempts[0].claimed_at - run.scheduled_time).total_seconds() for run in runs]


def wakes_in(stack, seconds):
    before = stack.invocations.copy()
    stack.run(seconds)
    return (stack.invocations - before).total() - (stack.invocations - before)["tick"]


def test_a_submitted_run_starts_without_a_tick(stack, world):
    world.deploy()
    stack.run(10)

    run = world.submit()
    stack.run(0)

    assert (world.state_of(run), stack.invocations["tick"]) == (State.RUNNING, 1)


def test_a_cancelled_job_is_stopped_without_a_tick(stack, world):
    world.deploy()
    run = world.submit()
    stack.run(10)

    world.client.runs.cancel(run)
    stack.run(0)

    assert world.platform.live() == []


def test_a_raised_limit_is_used_without_a_tick(stack, world):
    world.deploy(pool={"concurrency_limit": 0})
    world.submit()
    stack.run(10)

    world.deploy(pool={"concurrency_limit": 1})
    stack.run(0)

    assert len(world.platform.live()) == 1


@pytest.mark.parametrize(
    ("schedule", "runs"),
    [({"cron": "* * * * *"}, 20), ({"interval": 7}, 171), ({"interval": 100}, 12)],
    ids=["each minute", "every 7 s", "every 100 s"],
)
def test_each_instant_is_launched_on_its_second_by_a_short_chain(stack, world, schedule, runs):
    world.deploy({"name": "job", "schedules": [schedule]})

    stack.run(20 * 60 + 2)

    assert len(waits(world)) == runs
    assert max(waits(world)) <= 1
    assert stack.longest_chain <= 2
    assert stack.invocations["queue"] <= runs + 2


def test_a_schedule_for_every_second_deployed_between_ticks_misses_none(stack, world):
    stack.run(5)
    world.deploy({"name": "job", "schedules": [{"interval": 1}]})

    stack.run(130)

    assert waits(world) == [0] * 130
    assert stack.longest_chain <= 2


def test_runs_due_later_each_start_on_time(stack, world):
    world.deploy()
    stack.run(1)
    for seconds in [*range(3, 43, 2), 200]:
        world.submit(start_at=stack.clock.now() + timedelta(seconds=seconds))

    stack.run(205)

    assert waits(world) == [0] * 21
    assert stack.longest_chain <= 2


def test_a_timer_that_comes_early_by_this_clock_still_fires_its_instant(stack, world):
    stack.delay = lambda route: -0.4 if route == "queue" else 0
    world.deploy({"name": "job", "schedules": [{"cron": "* * * * *"}]})

    stack.run(35)

    assert waits(world) == [0]


def test_a_run_that_the_index_shows_late_does_not_wait_for_the_tick(sqlite_store, clock):
    def lagging(name, call):
        stale = name == "read_index" and clock.now() < visible_at
        return [] if stale else call()

    visible_at = clock.now()
    stack = Stack(sqlite_store, clock, around=lagging)
    stack.world.deploy()
    stack.run(10)

    visible_at = clock.now() + timedelta(seconds=0.5)
    stack.world.submit()
    stack.run(2)

    assert waits(stack.world) == [1]


def test_a_triggered_run_that_the_index_shows_late_does_not_wait_for_the_tick(sqlite_store, clock):
    def lagging(name, call):
        stale = name == "read_index" and clock.now() < visible_at
        return [] if stale else call()

    visible_at = clock.now()
    stack = Stack(sqlite_store, clock, around=lagging)
    stack.world.deploy({"name": "job", "triggers": [{"event": {"source": ["aws.s3"]}}]})
    stack.run(10)

    visible_at = clock.now() + timedelta(seconds=0.5)
    stack.enqueue({"source": "aws.s3", "detail-type": "Object Created", "id": "1"})
    stack.run(2)

    assert waits(stack.world) == [1]


def test_invocations_at_once_set_each_timer_once(stack, world):
    world.deploy({"name": "job", "schedules": [{"interval": 10}]}, pool={"concurrency_limit": 1})
    world.submit_many("job", 2)
    functions = [function_of(world, stack.queue) for _ in range(6)]

    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda function: function.handle({}), functions))

    timers = [(wake["at"], wake.get("poll")) for wake in stack.sent]
    assert not any(reply["errors"] for reply in replies)
    assert len(set(timers)) == len(timers) == 14 + 35


def test_a_slot_freed_with_no_event_is_filled_within_two_seconds(stack, world):
    world.deploy(pool={"concurrency_limit": 1})
    stack.run(7)
    runs = world.submit_many("job", 8)

    for run, seconds in zip(runs, (3, 41, 17, 200, 59, 1, 95), strict=False):
        stack.run(seconds)
        world.platform.end(run)
        stack.run(2)
        assert world.platform.live() == [runs[runs.index(run) + 1]]

    assert stack.longest_chain <= 3
    stack.run(75)
    assert wakes_in(stack, 300) == 0  # The last still runs, and nothing waits for it.


def test_a_tags_slot_freed_in_one_pool_is_filled_from_another(stack, world):
    pools = [{"name": n, "type": "ecs:push", "job_variables": {"image": "job:1"}} for n in "ab"]
    jobs = [{"name": n, "command": "true", "tags": ["db"], "work_pool": {"name": n}} for n in "ab"]
    world.client.deploy({"work_pools": pools, "deployments": jobs, "concurrency_limits": {"db": 1}})
    first = world.submit("b")
    stack.run(5)
    second = world.submit("a")
    stack.run(5)

    world.platform.end(first)
    stack.run(3)

    assert world.platform.live() == [second]


@pytest.mark.parametrize("hold", [{"paused": True}, {"concurrency_limit": 0}])
def test_runs_that_no_free_slot_would_help_cause_no_polling(stack, world, hold):
    world.deploy({"name": "job"}, {"name": "held", **hold}, pool={"concurrency_limit": 1})
    world.submit("job")
    world.submit("held")
    stack.run(5)

    assert wakes_in(stack, 300) == 0


def test_a_poll_recorded_with_the_clock_a_year_ahead_holds_up_no_other(stack, world):
    far = int(world.clock.now().timestamp()) + 365 * 86400
    world.runtime().db.timers.change(lambda t: t.but(polls={"pool": far}))
    world.deploy(pool={"concurrency_limit": 1})
    first, second = world.submit_many("job", 2)
    stack.run(5)

    world.platform.end(first)
    stack.run(3)

    assert world.platform.live() == [second]


def test_a_platform_that_cannot_be_asked_is_left_to_the_tick(stack, world):
    world.deploy(pool={"concurrency_limit": 1})
    world.submit_many("job", 2)
    stack.run(5)
    asked = []
    world.platform.fails["observe"] = lambda launches: asked.append(1) or TimeoutError()

    stack.run(50)
    assert len(asked) == 1
    stack.run(30)
    assert wakes_in(stack, 300) == 0


def test_an_idle_system_is_woken_by_the_tick_alone(stack, world):
    world.deploy({"name": "job", "schedules": [{"cron": "0 1 * * *"}]})
    run = world.submit()
    stack.run(5)
    world.platform.end(run)

    assert wakes_in(stack, 600) == 0
    assert world.state_of(run) is State.COMPLETED


def test_a_throttled_pool_is_retried_quickly_and_then_goes_quiet(stack, world):
    world.deploy()
    stack.run(5)
    world.platform.fails["start"] = Busy("Rate exceeded")
    runs = world.submit_many("job", 30)

    assert 3 <= wakes_in(stack, 50) <= 8
    assert wakes_in(stack, 600) <= 5
    world.platform.fails.clear()
    stack.run(120)
    assert set(world.states(runs)) == {State.RUNNING}


def test_a_backlog_larger_than_an_invocation_drains_at_the_full_rate(stack, world):
    world.platform.traits = Traits(replay_safe=True, rate=Rate(2, 4))
    world.deploy()
    stack.run(20)

    world.submit_many("job", 300)
    stack.run(160)

    assert len(waits(world)) == 300
    assert max(waits(world)) <= 300 / 2 + 5


def test_a_slow_rate_is_kept_by_timers_and_not_by_sleeping(stack, world):
    world.platform.traits = Traits(replay_safe=True, rate=Rate(1 / 4, 1))
    world.deploy()
    world.submit_many("job", 100)
    began = stack.clock.now()

    stack.run(0)
    assert stack.clock.now() == began
    stack.run(40)
    assert waits(world) == list(range(0, 41, 4))
    stack.run(300)
    assert stack.longest_chain == MAX_HOPS < 16


@pytest.mark.parametrize(("hops", "sent"), [(4, [5]), (MAX_HOPS, [])])
def test_a_thread_left_from_a_tick_adds_to_the_chain_that_it_wakes_in(stack, world, hops, sent):
    left = TimerSetter(world.runtime(), stack.queue, Inbox(tick=True))
    stack.function.handle(from_queue({"wake": "timer", "at": 0, "hops": hops}))

    left.expect([world.clock.now()])

    assert [message["hops"] for message in stack.sent] == sent


def test_of_two_invocations_waiting_for_the_rate_one_goes_home(stack, world, monkeypatch):
    world.platform.traits = Traits(replay_safe=True, rate=Rate(1, 1))
    world.deploy()
    world.submit_many("job", 20)

    def a_rival_is_quicker(seconds):
        stack.clock.advance(seconds=seconds)
        rival = world.runtime()
        rival.change_status("pool", lambda s: s.after_launching(1, Rate(1, 1), rival.clock.now()))

    monkeypatch.setattr(stack.clock, "sleep", a_rival_is_quicker)
    began = stack.clock.now()
    stack.function.handle({})

    assert stack.clock.now() - began == timedelta(seconds=1)
    assert stack.sent == []


def test_a_hanging_pool_delays_neither_the_stream_nor_another_pools_timers(stack, world):
    pools = [{"name": n, "type": "ecs:push", "job_variables": {"image": "job:1"}} for n in "ab"]
    jobs = [{"name": n, "command": "true", "work_pool": {"name": n}} for n in "ab"]
    world.client.deploy({"work_pools": pools, "deployments": jobs})
    world.submit("a")
    world.submit("b", start_at=stack.clock.now() + timedelta(seconds=5))
    timer_set, seen_while_hanging = Event(), []
    world.platform.fails["start"] = lambda launch: seen_while_hanging.append(timer_set.wait(30))

    stack.function.handle(STREAM_EVENT)
    assert seen_while_hanging == []
    stack.delay = lambda route: timer_set.set() or 0
    reply = stack.function.handle(from_queue(*stack.sent))

    assert (seen_while_hanging, reply) == ([True], {"batchItemFailures": []})


def test_a_timer_that_could_not_be_set_is_set_by_the_next_pass(stack, world):
    world.deploy({"name": "job", "schedules": [{"cron": "* * * * *"}]})
    run = world.submit()

    stack.queue_is_down = True
    stack.function.handle({})
    assert world.state_of(run) is State.RUNNING
    stack.queue_is_down = False
    stack.run(31)

    assert waits(world) == [0, 0]
