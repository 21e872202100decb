"""Finding runs by the start of an id, by name and by when they ended, and what that costs."""

from datetime import timedelta

import pytest

from dispatcher.client import Client
from dispatcher.client.queries.dashboard import DashboardQueries
from dispatcher.errors import InvalidInput, NotFound
from dispatcher.model.runs import lifecycle
from dispatcher.store.backends.address import open_store
from dispatcher.store.protocol import Item
from dispatcher.store.repositories import run_search
from dispatcher.store.repositories.runs import Change
from dispatcher.store.schema import layout
from tests.rig.world import World


def plant(world, id, **fields):
    """A waiting run of "job" with an id of our choosing."""
    rt, now = world.runtime(), world.clock.now()
    config = rt.db.config.read()
    run = lifecycle.new_run(config.deployment("job"), id, "person:me", now, now, **fields)
    rt.db.runs.save_all([Change(None, run)], config)
    return id


def uuid(start):
    return start + "00000000-0000-4000-8000-000000000000"[len(start) :]


def calls_to_find(world, typed, id):
    """By a process that has read nothing yet."""
    client = Client.using(world.runtime())
    world.requests.clear()
    assert client.runs.get(typed).id == id
    return world.requests.total()


def counting_runs_read(world):
    read = []

    def around(name, call):
        answer = call()
        items = answer.values() if name == "get" else ()
        read.extend(item for item in items if isinstance(item, Item) and item.key.sort == "run")
        return answer

    return world.runtime(around), read


def lagging(world):
    """A runtime whose indexes go on giving their first answers."""
    store, answers = world.store, {}

    class Lagging:
        def __getattr__(self, name):
            return getattr(store, name)

        def read_index(self, index, span):
            return answers.setdefault((index, span), store.read_index(index, span))

    return World(Lagging(), world.clock).runtime()


def test_a_run_is_found_in_five_calls_however_many_there_are(either_world):
    world = either_world
    world.deploy({"name": "job"}, {"name": "impatient", "max_lateness_seconds": 600})
    done, active = world.submit(), world.submit(name="Été 2027")
    world.tick()
    world.finish(done)
    waiting, reviewed = world.submit(name="20270104"), world.submit("impatient")
    # The DynamoDB stand-in copies its table for each transaction.
    world.submit_many("job", 300 if hasattr(world.store, "table") else 10_000)

    for id in (done, active, waiting, reviewed):
        assert calls_to_find(world, id, id) == 1
        for typed in (id[:7], id[:9].upper(), id[:32], id[:35], world.record(id).name):
            assert calls_to_find(world, typed, id) <= 5, typed


def test_what_fits_two_runs_is_refused(either_world):
    world = either_world
    world.deploy()
    first = plant(world, uuid("abcd1"))
    second = plant(world, uuid("abcd2"), max_lateness_seconds=60)
    same_default_name = plant(world, uuid("abcd1000-1"))
    world.submit_many("job", 25, name="twin")
    world.submit(name="job-abcd2000")
    world.submit(name="abcd2")

    for typed in ("abcd", "job-abcd1000", "twin", "job-abcd2000", "abcd2"):
        with pytest.raises(InvalidInput, match="fits both"):
            world.run(typed)
    for id in (first, second, same_default_name):
        assert world.run(id[:10]).id == id


@pytest.mark.parametrize(
    "typed", ["", "abc", "abce", "other-abcd1000", "Nightly", "night", "n\x1fx", "é" * 2000]
)
def test_what_only_resembles_a_run_finds_none(either_world, typed):
    either_world.deploy()
    plant(either_world, uuid("abcd1"), name="nightly")

    with pytest.raises(NotFound, match="There is no run"):
        either_world.run(typed)


def test_the_longest_and_oddest_names_are_found(either_world):
    either_world.deploy({"name": "é" * 100})
    names = (None, "n" * 255, "no\N{NO-BREAK SPACE}break")

    for id in [either_world.submit("é" * 100, name=name) for name in names]:
        assert either_world.run(either_world.record(id).name).id == id


def test_a_run_that_starts_during_the_search_is_found(world):
    world.deploy({"name": "job", "max_lateness_seconds": 600})
    id = world.submit()

    def around(name, call):
        answer = call()
        if name == "read_index":
            world.tick()
        return answer

    assert Client.using(world.runtime(around)).runs.get(id[:8]).state == "Running"


def test_a_retried_run_keeps_its_name_past_the_time_it_would_have_been_forgotten(world):
    world.deploy()
    retried, forgotten = world.submit(name="retried"), world.submit(name="forgotten")
    world.client.runs.cancel_many([retried, forgotten])
    world.client.runs.retry("retried")

    world.advance(days=31)
    world.store.expire(int(world.clock.now().timestamp()))

    assert world.run("retried").id == world.run(retried[:8]).id == retried
    assert world.store.read(layout.under(layout.named("forgotten"))) == []
    with pytest.raises(NotFound):
        world.run("forgotten")


def test_a_deleted_run_is_neither_found_nor_a_rival_though_an_index_still_has_it(either_world):
    world = either_world
    world.deploy()
    gone, kept = (plant(world, uuid(start), name="twin") for start in ("abcd1", "abcd2"))
    behind = Client.using(lagging(world))
    with pytest.raises(InvalidInput, match="fits both"):
        behind.runs.get("abcd")

    world.client.runs.delete(gone)

    assert behind.runs.get("abcd").id == behind.runs.get("twin").id == kept
    with pytest.raises(NotFound):
        behind.runs.get("abcd1")


def test_names_are_found_after_an_export_and_import(world, tmp_path):
    world.deploy()
    id = world.submit(name="nightly")
    world.client.store.export_to(tmp_path / "backup")
    other = World(open_store(str(tmp_path / "other.db")), world.clock)

    other.client.store.import_from(tmp_path / "backup")

    assert calls_to_find(other, "nightly", id) <= 5


def old_and_recent_failures(world):
    """Gives the recent ones, oldest first. They were scheduled before all the others."""
    world.deploy()
    recent = world.submit_many("job", 8)
    world.advance(minutes=1)
    old = world.submit_many("job", 30)
    world.tick()
    world.finish(*old, exit_code=1)
    world.advance(hours=26)
    world.finish(*recent, exit_code=1)
    return recent


def test_failures_are_counted_without_reading_any_but_those_shown(either_world):
    recent = old_and_recent_failures(either_world)
    rt, read = counting_runs_read(either_world)

    status, count = DashboardQueries(rt).status("")

    assert (count, len(status.recent_failures), len(read)) == (8, 5, 5)
    assert {run.id for run in status.recent_failures} < set(recent)


def test_a_failure_that_is_retried_or_deleted_is_no_longer_counted(either_world):
    world = either_world
    recent = old_and_recent_failures(world)
    behind = Client.using(lagging(world))
    retried, deleted, *rest = (run.id for run in behind.status().recent_failures)

    world.client.runs.retry(retried)
    world.client.runs.delete(deleted)

    assert [run.id for run in behind.status().recent_failures] == rest
    assert DashboardQueries(world.runtime()).status("")[1] == len(recent) - 2
    world.tick()
    world.advance(minutes=1)
    world.finish(retried, exit_code=1)
    status, count = DashboardQueries(world.runtime()).status("")
    assert (status.recent_failures[0].id, count) == (retried, len(recent) - 1)


@pytest.mark.parametrize(("bound", "most_read"), [(None, 16), ("PAGE", 8), ("MAX_ENDED", 38)])
def test_a_list_by_end_is_the_same_however_many_have_ended(world, monkeypatch, bound, most_read):
    recent = old_and_recent_failures(world)
    if bound:
        monkeypatch.setattr(run_search, bound, 3)
    rt, read = counting_runs_read(world)
    since = world.clock.now() - timedelta(days=1)

    listed = Client.using(rt).runs.ls(ended_since=since, limit=0)

    assert [run.id for run in listed] == recent[::-1]
    assert len(read) <= most_read
    first = DashboardQueries(rt).runs(5, ended_since=since, deployment="job")
    last = DashboardQueries(rt).runs(5, first.next, ended_since=since, deployment="job")
    assert (first.runs + last.runs, last.next) == (listed, None)
    assert world.runs(ended_since=since, states=["Completed", "Scheduled"]) == []


def test_a_failure_that_was_seen_late_is_both_counted_and_listed(world):
    world.deploy()
    id = world.submit()
    world.tick()
    world.platform.end(id, exit_code=1, ended_at=world.clock.now())
    world.advance(days=2)
    world.tick()
    since = world.clock.now() - timedelta(days=1)

    assert world.run(id).end_time < since
    assert DashboardQueries(world.runtime()).status("")[1] == 1
    assert [run.id for run in world.runs(ended_since=since)] == [id]


def test_a_run_that_expires_between_being_found_and_being_cancelled_is_not_found(world):
    world.deploy()
    key = layout.run_key(id := world.submit("job"))

    def expiring_once_read(name, call):
        answer = call()
        if name == "get" and key in answer:
            world.store.commit([layout.erase(key)], "0" * 20)
        return answer

    with pytest.raises(NotFound, match="has just expired or become unreadable"):
        Client.using(world.runtime(expiring_once_read)).runs.cancel(id)
