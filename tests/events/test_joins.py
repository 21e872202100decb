from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from dispatcher.errors import InvalidInput
from dispatcher.model.events.joins import Handover
from dispatcher.model.events.triggers import Trigger
from dispatcher.store.backends.address import open_store
from tests.events.pipelines import (
    DAY,
    NIGHTLY,
    after,
    diamond,
    end,
    hide_once,
    live,
    reports,
    settle,
)
from tests.platforms.ecs_rig import ROLE
from tests.rig.shell import Shell
from tests.rig.stack import Stack
from tests.rig.world import World
from tests.store.test_format_1 import old  # noqa: F401


def test_a_join_makes_one_run_once_every_upstream_has_ended(either_world):
    world = either_world
    diamond(world, parameters={"ids": ["{{ upstreams.a.id }}", "{{ upstreams.b.id }}"]})
    start = world.run(world.submit("extract"))
    end(world, "extract")
    (b,) = end(world, "b")
    assert reports(world) == []
    (a,) = end(world, "a")

    (report,) = reports(world)
    assert (report.logical_time, report.upstream_run_ids) == (start.logical_time, (a, b))
    assert report.parameters == {"ids": [a, b]}
    assert world.client.deployments.waiting_joins() == []
    assert world.client.store.check() == []


def test_an_arrival_that_shows_before_its_handover_does_still_counts(world, monkeypatch):
    diamond(world)
    world.submit("extract")
    end(world, "extract")
    end(world, "a")
    hidden = hide_once(world, monkeypatch, Handover)

    end(world, "b")

    assert hidden
    assert len(reports(world)) == 1


def test_reordering_its_list_leaves_a_waiting_join_as_it_was(world):
    diamond(world)
    world.submit("extract")
    end(world, "extract")
    end(world, "a")

    diamond(world, report=after("report", "b", "a"))
    end(world, "b")

    assert len(reports(world)) == 1


def waiting_after_a(world, *triggers):
    """`report` had joined a and b, and a has ended. Then it is deployed with these triggers."""
    world.deploy({"name": "a"}, {"name": "b"}, {"name": "c"}, after("report", "a", "b"))
    time = world.run(world.submit("a")).logical_time
    end(world, "a")
    for _ in range(2):
        world.deploy(*({"name": n} for n in "abc"), {"name": "report", "triggers": [*triggers]})

    def finish(name, **outcome):
        world.submit(name, logical_time=time)
        end(world, name, **outcome)

    return finish


@pytest.mark.parametrize("others", ["bc", "c"])
def test_a_join_with_no_name_remembers_its_upstreams_when_its_list_changes(world, others):
    finish = waiting_after_a(world, {"after": ["a", *others]})

    (join,) = world.client.deployments.waiting_joins()
    assert (join.trigger, join.arrived, join.waiting_for) == ("a+b", ("a",), tuple(others))
    for name in others:
        assert reports(world) == []
        finish(name)
    assert len(reports(world)) == 1


def test_an_ending_does_not_pass_to_a_join_that_waits_for_other_states(world):
    finish = waiting_after_a(world, {"after": ["a", "c"], "states": ["Failed"]})
    finish("c", exit_code=1)
    assert reports(world) == []


def test_a_new_join_beside_the_old_one_takes_nothing_from_it(world):
    finish = waiting_after_a(world, {"after": ["a", "c"]}, {"after": ["b", "a"]})
    finish("c")
    finish("b")
    assert [run.created_by for run in reports(world)] == ["trigger:a+b"]


def test_an_upstream_that_left_the_list_keeps_no_join_waiting(world):
    waiting_after_a(world, {"after": ["b", "c"]})
    assert world.client.deployments.waiting_joins() == []


def test_a_join_that_lost_its_last_awaited_upstream_says_how_to_release_it(world):
    finish = waiting_after_a(world, {"after": ["a", "b", "c"]})
    finish("b")
    world.deploy(*({"name": n} for n in "abc"), after("report", "a", "b"))

    ((cause,),) = (join.causes for join in world.client.deployments.waiting_joins())
    assert cause.remedy.startswith("dispatcher deployment run ")
    finish("b")
    assert len(reports(world)) == 1


def test_a_waiting_join_names_the_run_whose_retry_releases_it(either_world):
    world = either_world
    diamond(world)
    world.submit("extract")
    end(world, "extract")
    end(world, "a")
    (failed,) = end(world, "b", exit_code=1)

    (join,) = world.client.deployments.waiting_joins("report")
    assert (join.arrived, join.waiting_for, join.expired) == (("a",), ("b",), False)
    assert join.causes[0].remedy == f"dispatcher flow-run retry {failed}"
    world.client.runs.retry(failed)
    end(world, "b")
    assert len(reports(world)) == 1


@pytest.mark.parametrize("again", ["submitted", "retried"])
def test_running_the_start_again_runs_the_chain_once_more(world, again):
    diamond(world)
    start = world.run(world.submit("extract"))
    settle(world)
    if again == "retried":
        world.client.runs.retry(start.id)
    else:
        world.submit("extract", logical_time=start.logical_time)
    end(world, "extract")
    (a,) = end(world, "a")
    assert len(reports(world)) == 1
    (b,) = end(world, "b")
    assert len(reports(world)) == 2
    assert (a, b) in [report.upstream_run_ids for report in reports(world)]


def test_the_branches_of_two_starts_are_never_mixed(world):
    diamond(world)
    world.submit_many("extract", 2)
    end(world, "extract")
    end(world, "a")
    for run in live(world, "b"):
        world.finish(run)

    starts = [{world.run(id).upstream_run_ids for id in r.upstream_run_ids} for r in reports(world)]
    assert [len(start) for start in starts] == [1, 1]
    assert starts[0] != starts[1]


def test_per_day_joins_separate_starts_once_in_its_zone(world):
    hourly = {"name": "prices", "schedules": [{"cron": "0 * * * *", "active": False}]}
    world.deploy(
        {"name": "a"}, hourly, after("report", "a", "prices", per="day", timezone="Asia/Tokyo")
    )
    midnight = datetime(2026, 12, 1, 15, tzinfo=UTC)
    world.submit("a", logical_time=midnight + timedelta(hours=20))
    world.client.schedules.backfill("prices", midnight - timedelta(hours=1), midnight)
    settle(world)
    world.client.schedules.backfill("prices", midnight, midnight + timedelta(hours=3))
    settle(world)
    assert [report.logical_time for report in reports(world)] == [midnight]

    world.submit("a", logical_time=midnight)  # One start alone is enough, the second time.
    settle(world)
    assert len(reports(world)) == 2


@pytest.mark.parametrize(
    ("per", "start"),
    [
        ("hour", "2026-10-25T01:00Z"),  # The second 02:30 of that night.
        ("day", "2026-10-24T22:00Z"),
        ("week", "2026-10-18T22:00Z"),
        ("month", "2026-09-30T22:00Z"),
    ],
)
def test_periods_follow_the_clock_on_the_wall(per, start):
    trigger = Trigger(name="t", after="a", per=per, timezone="europe/paris")
    assert trigger.period(datetime.fromisoformat("2026-10-25T01:30Z")) == datetime.fromisoformat(
        start
    )


def test_an_expired_join_says_so_and_a_late_arrival_leaves_a_skipped_run(world):
    diamond(world, max_wait_seconds=3600)
    start = world.run(world.submit("extract"))
    end(world, "extract")
    end(world, "a")
    world.advance(hours=2)
    assert [join.expired for join in world.client.deployments.waiting_joins()] == [True]
    end(world, "b")
    assert [(run.state, "expired" in run.message) for run in reports(world)] == [("Skipped", True)]

    world.submit("extract", logical_time=start.logical_time)
    settle(world)
    assert [run.state for run in reports(world)] == ["Skipped", "Completed"]


@pytest.mark.parametrize(
    ("trigger", "complaint"),
    [
        ({"after": ["a", "extrac"]}, "no such deployment. Did you mean 'extract'"),
        ({"after": ["a", "report"]}, "for ever"),
        ({"after": ["a", "a"]}, "twice"),
        ({"after": []}, "from 1 to 20"),
        ({"after": ["a", "extract"], "per": "fortnight"}, "'hour', 'day'"),
        ({"after": ["a", "extract"], "per": "day", "timezone": "Paris"}, "Europe/Paris"),
        ({"after": ["a", "extract"], "timezone": "UTC"}, "Add 'per'"),
        ({"after": ["a", "extract"], "parameters": {"x": "{{ upstream.id }}"}}, "upstreams.a"),
        ({"after": ["a", "extract"], "parameters": {"x": "{{ upstreams.c.id }}"}}, "a, extract"),
        ({"after": "a", "parameters": {"x": "{{ upstream.outputs.path }}"}}, "does not declare"),
        ({"after": "a", "for_each": {"x": "{{ upstreams.a.outputs.xs }}"}}, "does not declare"),
        ({"after": "a", "for_each": {"x": "a, b"}}, "needs a list"),
        ({"after": "a", "for_each": {"x": [1], "y": [2]}}, "one parameter"),
        ({"after": "a", "for_each": [1, 2]}, "a parameter and its list"),
    ],
)
def test_a_trigger_that_cannot_work_is_refused_at_deploy(world, trigger, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        world.deploy({"name": "extract"}, {"name": "a"}, {"name": "report", "triggers": [trigger]})


@pytest.mark.parametrize("strategy", ["CANCEL_NEW", "CANCEL_OLD", "KEEP_LATEST"])
def test_a_backfill_and_what_follows_it_queue_whatever_the_policy(world, strategy):
    strict = {
        "concurrency_limit": {"limit": 1, "collision_strategy": strategy},
        "max_lateness_seconds": 60,
    }
    diamond(world, NIGHTLY, strict)
    now = world.clock.now()
    assert world.client.schedules.backfill("extract", now - 3 * DAY, now) == 3
    for name in ("extract", "a", "b"):
        end(world, name)
    world.tick()
    world.submit("report")  # Which must not push out the one that is running.
    world.advance(minutes=5 if strategy == "CANCEL_NEW" else 0)
    settle(world)
    assert [run.state for run in reports(world) if run.upstream_run_ids] == ["Completed"] * 3


def test_a_rerun_carries_the_whole_chain_once_more(world):
    diamond(world, NIGHTLY)
    period = world.clock.now() - 2 * DAY, world.clock.now()
    for rerun, made, total in [(False, 2, 2), (False, 0, 2), (True, 2, 4), (True, 2, 6)]:
        assert world.client.schedules.backfill("extract", *period, rerun=rerun) == made
        settle(world)
        assert len(reports(world)) == total
    assert len({run.logical_time for run in reports(world)}) == 2


def test_why_takes_the_name_of_a_deployment_whose_join_has_no_run(world):
    diamond(world)
    world.submit("extract")
    end(world, "extract")
    shell = Shell(world)
    assert "It starts when a and b are Completed." in shell("deployment why report")
    end(world, "a")
    assert "for b.\n  The run of b is Running." in shell("flow-run why report")
    assert "no run" in shell.refused("flow-run why nothing").lower()


@pytest.mark.parametrize("trigger", [{"per": "day"}, {"for_each": {"n": [1]}}])
def test_pipelines_are_refused_while_the_release_still_works_on_the_store(old, trigger):  # noqa: F811
    with pytest.raises(InvalidInput, match="need the store in format 2"):
        old.deploy({"name": "a"}, after("b", "a", **trigger), take_over=True)


def test_a_join_makes_one_run_wherever_its_relay_dies(tmp_path, clock):
    for step in count():
        world = World(open_store(str(tmp_path / f"{step}.db")), clock)
        diamond(world)
        world.submit("extract")
        end(world, "extract")
        world.tick()
        for run in world.platform.live():
            world.platform.end(run)
        died = world.tick(dying_at=step)
        world.tick()
        assert len(reports(world)) == 1
        if not died:
            break
    assert step > 6


def test_waiting_joins_cost_an_idle_pass_nothing(world):
    def idle_requests():
        world.tick()
        world.requests.clear()
        world.tick()
        return dict(world.requests)

    world.deploy({"name": "a", **NIGHTLY}, {"name": "b"}, after("report", "a", "b"))
    world.submit("a")
    world.submit("b")
    settle(world)
    assert world.client.deployments.waiting_joins() == []
    with_none = idle_requests()
    world.client.schedules.backfill("a", world.clock.now() - 120 * DAY, world.clock.now())
    settle(world)

    assert len(world.client.deployments.waiting_joins(limit=0)) == 120
    assert idle_requests() == with_none


def test_an_output_that_is_a_whole_value_keeps_its_type(world):
    logged = {"image": "job:1", "configure_cloudwatch_logs": True, "execution_role_arn": ROLE}
    given = {"n": "{{ upstreams.a.outputs.n }}", "text": "n is {{ upstreams.a.outputs.n[0] }}"}
    world.deploy(
        {"name": "a", "outputs": ["n"]},
        {"name": "b"},
        after("report", "a", "b", parameters=given),
        pool={"job_variables": logged},
    )
    run, _ = world.submit("a"), world.submit("b")
    world.tick()
    world.platform.say(run, '::output::{"n": [1.5, null, "{{ upstreams.b.id }}"]}')
    world.finish()
    world.advance(minutes=1)  # Its log is given time to arrive.
    world.tick()
    assert [report.parameters for report in reports(world)] == [
        {"n": [1.5, None, "{{ upstreams.b.id }}"], "text": "n is 1.5"}
    ]


def test_the_function_launches_a_join_in_the_pass_that_sees_its_upstreams_end(sqlite_store, clock):
    stack = Stack(sqlite_store, clock)
    world = stack.world
    world.deploy({"name": "a"}, {"name": "b"}, after("report", "a", "b"))
    upstreams = world.submit("a"), world.submit("b")
    stack.run(5)
    for run in upstreams:
        world.platform.end(run)
    stack.run(60)
    (report,) = reports(world)
    assert report.attempts[0].claimed_at == world.record(upstreams[0]).changed_at
