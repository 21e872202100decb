from contextlib import suppress
from itertools import count

import pytest

from dispatcher.client import Client
from dispatcher.engine import Engine
from dispatcher.errors import InvalidInput
from dispatcher.model.runs import Run, groups
from dispatcher.store.backends.address import open_store
from dispatcher.store.schema import layout
from tests.events.pipelines import DAY, after, end, hide_once, live, reports, settle
from tests.events.support import UPLOADS, upload
from tests.rig.world import Died, Fuse, World

EACH = {"customer": "{{ upstream.parameters.customers }}"}


def fan(world, customers, sync=None, **report):
    world.deploy(
        {"name": "extract"},
        after("sync", "extract", for_each=EACH, parameters={"day": 7}) | (sync or {}),
        after("report", "sync", **report),
    )
    world.submit("extract", parameters={"customers": customers})
    end(world, "extract")


def customers(world):
    return [run.parameters["customer"] for run in world.runs(deployment="sync")]


def test_each_item_has_a_run_and_what_follows_fires_once(either_world):
    world, items = either_world, ["a", "a", 3, None, {"id": "{{ upstream.id }}"}]
    fan(world, items, parameters={"day": "{{ upstream.parameters.day }}"})
    settle(world)

    members, (report,) = world.runs(deployment="sync"), reports(world)
    assert customers(world) == items
    assert len({(run.group_id, run.logical_time) for run in members}) == 1
    assert report.upstream_run_ids == tuple(run.id for run in members)
    assert (report.parameters, report.logical_time) == ({"day": 7}, members[0].logical_time)
    assert world.client.store.check() == []


def test_an_empty_list_is_a_completed_group(world):
    fan(world, [])
    assert (customers(world), len(reports(world))) == ([], 1)


def test_a_value_that_is_no_list_leaves_a_crashed_run(world):
    fan(world, "a,b")
    (run,) = world.runs(deployment="sync")
    assert (run.state, "'customer' needs a list" in run.message) == ("Crashed", True)


def test_a_group_fails_once_and_completes_when_its_failures_are_retried(world):
    fan(world, [1, 2, 3], states=["Failed", "Completed"], parameters={"as": "{{ upstream.state }}"})
    settle(world, fails=lambda run: run.parameters.get("customer", 1) > 1)
    for run in world.runs(deployment="sync")[::-1]:
        world.client.runs.retry(run.id)
        settle(world)
    assert sorted(run.parameters["as"] for run in reports(world)) == ["Completed", "Failed"]


def test_the_deployments_limit_bounds_a_group_and_cancels_none_of_it(world):
    fan(
        world,
        list(range(5)),
        {"concurrency_limit": {"limit": 2, "collision_strategy": "CANCEL_NEW"}},
    )
    world.tick()
    assert len(live(world, "sync")) == 2
    settle(world)
    assert [run.state for run in world.runs(deployment="sync")] == ["Completed"] * 5


def test_deleting_a_waiting_run_cancels_its_group_rather_than_hanging_it(world):
    fan(world, [1, 2], {"concurrency_limit": 1}, states=["Cancelled"])
    world.client.runs.delete(world.runs(deployment="sync")[1].id)
    settle(world)
    assert len(reports(world)) == 1


def test_a_schedule_fans_out_at_each_instant_and_in_a_backfill(either_world):
    world, schedule = either_world, {"cron": "0 1 * * *", "for_each": {"customer": ["a", "b"]}}
    world.deploy({"name": "sync", "schedules": [schedule]}, after("report", "sync"))
    now = world.clock.now()
    assert world.client.schedules.backfill("sync", now - 5 * DAY, now) == 10
    world.advance(DAY)
    settle(world)
    assert customers(world) == ["a", "b"] * 6
    assert len({run.logical_time for run in reports(world)}) == len(reports(world)) == 6


def test_an_event_that_is_delivered_twice_fans_out_once(world):
    trigger = {"event": UPLOADS, "for_each": {"customer": ["{{ event.id }}", "b"]}}
    world.deploy({"name": "sync", "triggers": [trigger]})
    event = upload()
    for _ in range(2):
        Engine(world.runtime()).trigger([event])
    assert customers(world) == [event["id"], "b"]


def test_a_key_gives_the_same_group_again(world):
    world.deploy({"name": "sync"})
    twice = [
        world.client.runs.submit_each("sync", {"customer": [1, 2]}, idempotency_key="k")
        for _ in range(2)
    ]
    assert twice[0] == twice[1] == world.runs()


def test_a_submission_gives_a_run_that_shows_later_than_its_group(world, monkeypatch):
    world.deploy({"name": "sync"})
    hidden = hide_once(world, monkeypatch, Run)

    given = world.client.runs.submit_each("sync", {"customer": [1, 2]})

    assert hidden
    assert [run.parameters["customer"] for run in given] == [1, 2]


def test_a_key_gives_what_is_left_of_its_group(either_world):
    world, runs = either_world, either_world.client.runs
    world.deploy({"name": "sync"})
    *gone, kept = runs.submit_each("sync", {"customer": list(range(102))}, idempotency_key="k")
    erasures = [layout.erase(layout.run_key(run.id)) for run in gone]
    world.store.commit(erasures[:100], "as many as fit")
    world.store.commit(erasures[100:], "one more")

    assert runs.submit_each("sync", {"customer": [0]}, idempotency_key="k") == [kept]


def test_a_submission_cut_short_anywhere_gives_all_its_runs_or_none(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(groups, "PAGE_BYTES", 8)
    outcomes = set()
    for step in count():
        world, fuse = World(open_store(str(tmp_path / f"{step}.db")), clock), Fuse(step)
        world.deploy({"name": "sync"}, after("report", "sync"))
        with suppress(Died):
            Client.using(world.runtime(fuse)).runs.submit_each("sync", {"customer": [*range(10)]})
        settle(world)
        outcomes.add((tuple(customers(world)), len(reports(world))))
        if not fuse.blown:
            break
    assert outcomes == {((), 0), (tuple(range(10)), 1)}


@pytest.mark.parametrize(
    ("items", "complaint"),
    [
        ([0] * 20_001, "limit is 20,000"),
        (["x" * 1000] * 2001, "2,000,000 bytes"),
        (["x", "x" * 33_000], "32,768 bytes"),
        ("abc", "needs a list"),
    ],
    ids=["many", "large", "one large", "no list"],
)
def test_a_list_beyond_the_limits_makes_no_run(world, items, complaint):
    world.deploy({"name": "sync"})
    with pytest.raises(InvalidInput, match=complaint):
        world.client.runs.submit_each("sync", {"customer": items})
    assert world.runs() == []


def test_an_ending_that_shows_before_its_run_does_is_still_counted(world, monkeypatch):
    fan(world, ["a"])
    world.tick()
    (run,) = live(world, "sync")
    key = layout.run_key(run)
    lagging = [world.store.get([key])]
    world.platform.end(run)
    engine = Engine(world.runtime())
    engine.observe(engine.rt.db.config.read().pools["pool"], engine.rt.db.runs.active())

    def get(keys, real=world.store.get):
        return real(keys) | (lagging.pop() if lagging and key in keys else {})

    monkeypatch.setattr(world.store, "get", get)
    engine.relay()

    assert (len(reports(world)), lagging) == (1, [])


def test_a_group_that_shows_before_its_items_do_still_gets_its_runs(world, monkeypatch):
    hidden = hide_once(world, monkeypatch, groups.Items)

    fan(world, ["a", "b"])

    assert hidden
    assert customers(world) == ["a", "b"]
