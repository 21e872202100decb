"""A decision that rests on what was read is not committed once that has changed."""

from datetime import timedelta

import pytest

from dispatcher import Client, InUse
from dispatcher.engine import Engine
from dispatcher.model.runs import State
from dispatcher.model.scheduling.timetable import Timetable
from dispatcher.store.protocol import Index
from dispatcher.store.schema import layout
from tests.events.pipelines import hide_once


def meddling(act, before, nth=0):
    """Does something once, just before the nth call of one kind to the store."""
    calls = []

    def around(name, call):
        if name == before:
            calls.append(name)
            if len(calls) == nth + 1:
                act()
        return call()

    return around


@pytest.mark.parametrize("strategy", ["CANCEL_OLD", "CANCEL_NEW"])
@pytest.mark.parametrize("nth", range(3))
def test_a_limit_raised_during_a_pass_cancels_nothing(world, strategy, nth):
    world.deploy({"name": "job", "concurrency_limit": {"limit": 1, "collision_strategy": strategy}})
    runs = [world.submit()]
    world.tick()
    world.deploy({"name": "other"})
    world.submit("other")
    world.submit(start_in=timedelta(days=1))  # So that the pass reads the limit before it rises.

    def raise_and_submit():
        world.client.deployments.set_concurrency_limit("job", 5)
        runs.append(world.submit())

    world.tick(around=meddling(raise_and_submit, "read_index", nth))
    world.tick()

    assert world.states(runs) == [State.RUNNING] * 2


def test_a_run_that_an_index_shows_twice_does_not_collide_with_itself(world, monkeypatch):
    monkeypatch.setattr("dispatcher.engine.maintenance.collisions.PAGE", 1)
    limit = {"limit": 1, "collision_strategy": "CANCEL_NEW"}
    world.deploy({"name": "job", "concurrency_limit": limit})
    run = world.submit()

    def doubling(name, call):
        found = call()
        is_review = name == "read_index" and found and found[0].startswith("pool\x1fjob\x1f")
        return found * 2 if is_review else found

    world.tick(around=doubling)

    assert world.state_of(run) is State.RUNNING


def test_a_run_submitted_just_before_an_unforced_delete_commits_is_not_cancelled(either_world):
    world = either_world
    world.deploy()
    client = Client.using(world.runtime(meddling(world.submit, "commit")))

    with pytest.raises(InUse, match="1 unfinished run"):
        client.deployments.delete("job")

    assert [run.state for run in world.runs()] == [State.SCHEDULED]


def test_nor_is_one_that_a_schedule_makes_then(world):
    world.deploy({"name": "job", "schedules": [{"cron": "* * * * *"}]})
    world.advance(minutes=1)
    client = Client.using(world.runtime(meddling(Engine(world.runtime()).fire, "commit")))

    with pytest.raises(InUse):
        client.deployments.delete("job")


def test_nor_is_one_that_the_indexes_do_not_show_yet(world):
    world.deploy()
    world.submit()
    lagging = world.runtime(lambda name, call: [] if name == "read_index" else call())
    assert lagging.db.backend.read_index(Index.STATE, layout.under("any")) == []

    with pytest.raises(InUse):
        Client.using(lagging).deployments.delete("job")


@pytest.mark.parametrize("is_retry", [False, True])
def test_nor_is_one_that_shows_later_than_its_submission(world, is_retry):
    world.deploy()
    run = world.submit()
    shown = {layout.run_key(run): None}
    if is_retry:
        world.client.runs.cancel(run)
        shown = world.store.get(list(shown))
        world.client.runs.retry(run)

    def half_applied(name, call):
        if name == "commit":
            shown.clear()
        if name == "get":
            return {key: seen for key, item in call().items() if (seen := shown.get(key, item))}
        return [] if name == "read_index" else call()

    with pytest.raises(InUse):
        Client.using(world.runtime(half_applied)).deployments.delete("job")


def test_a_key_whose_run_is_deleted_as_it_is_used_again_gives_a_new_run(world):
    world.deploy()
    first = world.client.runs.submit("job", idempotency_key="once")
    world.client.runs.cancel(first.id)
    rivals = [lambda: world.client.runs.delete(first.id)]

    def deleting(name, call):
        try:
            return call()
        finally:
            if name == "commit" and rivals:
                rivals.pop()()

    again = Client.using(world.runtime(deleting)).runs.submit("job", idempotency_key="once")

    assert again.state == world.client.runs.get(first.id).state == "Scheduled"


@pytest.mark.parametrize("what", ["pool", "deployment"])
def test_a_pause_binds_one_who_read_the_rules_in_the_middle_of_its_transaction(world, what):
    world.deploy()
    run = world.submit()
    before = {item.key: item for item in world.store.everything()}
    world.client.pools.pause("pool") if what == "pool" else world.client.deployments.pause("job")
    torn = {"get": 2, "read": 1}

    def half_applied(name, call):
        """The fences are new, and for a moment the records that changed with them are not."""
        found = call()
        if not torn.get(name) or (name == "get" and set(found) & set(layout.FENCES)):
            return found
        torn[name] -= 1
        if name == "get":
            return {key: before.get(key, item) for key, item in found.items()}
        return [before.get(item.key, item) for item in found]

    world.tick(around=half_applied)

    assert torn["read"] == 0
    assert world.state_of(run) is State.SCHEDULED


def test_a_schedule_paused_before_its_timetable_shows_does_not_fire(world, monkeypatch):
    world.deploy({"name": "job", "schedules": [{"slug": "s", "cron": "* * * * *"}]})
    hidden = hide_once(world, monkeypatch, Timetable)

    world.client.schedules.pause("job", "s")
    world.advance(minutes=2)
    world.tick()

    assert hidden
    assert world.runs() == []
