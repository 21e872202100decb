from datetime import timedelta
from uuid import uuid4

import pytest

from dispatcher import Client, InvalidInput, StoreError
from dispatcher.model.runs import State
from dispatcher.store.backends.address import open_store
from dispatcher.store.protocol import ANY, Add, Delete, Key, Put
from dispatcher.store.schema import layout
from tests.rig.world import Died, Fuse, World


def busy(world):
    """A store with a finished, an active and a waiting run, and a schedule that has fired."""
    job = {"name": "job", "tags": ["db"], "parameters": {"big": 10**40, "é": 0.1}}
    world.deploy(job | {"schedules": [{"cron": "* * * * *"}]}, limits={"db": 1})
    world.submit_many("job", 2)
    world.advance(minutes=1)
    world.tick()
    world.finish(log_tail="done\n")
    return [run.id for run in world.runs()]


def seen_by(client):
    """A queue's status tells whether a tick has reached this store, which no export carries."""
    queues = [queue.model_dump(exclude={"status"}) for queue in client.queues.ls()]
    return client.runs.ls(limit=0), client.deployments.ls(), client.limits.ls(), queues


def damage(world, *writes):
    world.store.commit(writes, uuid4().hex)


def codes(world, **options):
    return [problem.code for problem in world.client.store.check(**options)]


@pytest.fixture
def backup(world, tmp_path):
    busy(world)
    world.client.store.export_to(path := tmp_path / "backup.jsonl")
    return path


@pytest.fixture
def empty(tmp_path, clock):
    return World(open_store(str(tmp_path / "empty.db")), clock)


def test_everything_moves_to_dynamodb_and_back_and_carries_on(
    world, backup, dynamodb_store, empty, tmp_path
):
    cloud = World(dynamodb_store, world.clock)
    cloud.client.store.import_from(backup)
    cloud.client.store.export_to(tmp_path / "back.jsonl")
    empty.client.store.import_from(tmp_path / "back.jsonl")

    for moved in (cloud, empty):
        assert seen_by(moved.client) == seen_by(world.client)
        assert moved.slots_taken() == {"tag:db": 1, "active": 1}
        assert moved.client.runs.logs(world.runs()[0].id) == "done\n"
        assert codes(moved) == []
    cloud.platform = world.platform
    cloud.advance(minutes=1)
    for _ in range(3):
        cloud.finish()
    assert [run.state for run in cloud.runs()] == [State.COMPLETED] * 4
    assert len(world.platform.started) == 4


def test_an_interrupted_import_is_completed_by_running_it_again(world, backup, tmp_path):
    for step in range(50):
        target = World(open_store(str(tmp_path / f"{step}.db")), world.clock)
        try:
            Client.using(target.runtime(Fuse(step))).store.import_from(backup)
            break
        except Died:
            if not target.client.pools.ls():
                target.client.store.import_from(backup)
        assert seen_by(target.client) == seen_by(world.client)
        assert target.slots_taken() == world.slots_taken()
    assert 4 < step < 49


def test_an_import_never_overwrites(world, backup):
    with pytest.raises(InvalidInput, match="not empty"):
        world.client.store.import_from(backup)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: data.index(b"\n", len(data) // 2) - 1], "not one JSON object"),
        (lambda data: data.rsplit(b"\n", 2)[0], "cut short"),
        (lambda data: data + data, "lines added"),
        (
            lambda data: data.replace(b'"state":"Running"', b'"state":"Jogging"'),
            r":\d+: This is not",
        ),
        (lambda data: data.replace(b'export":2', b'export":3'), "Upgrade dispatcher"),
        (lambda data: data.decode().encode("utf-16"), "not UTF-8"),
        (lambda data: b"[" * 100_000, "not one JSON object"),
        (lambda data: b"", "not an export"),
    ],
)
def test_a_spoilt_export_is_refused_before_anything_is_written(backup, empty, spoil, cause):
    backup.write_bytes(spoil(backup.read_bytes()))
    before = list(empty.store.everything())

    with pytest.raises(InvalidInput, match=cause):
        empty.client.store.import_from(backup)

    assert list(empty.store.everything()) == before


def test_an_export_that_was_saved_on_windows_reads_the_same(world, backup, empty):
    backup.write_bytes(b"\xef\xbb\xbf" + backup.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    empty.client.store.import_from(backup)

    assert seen_by(empty.client) == seen_by(world.client)


def test_an_export_replaces_only_an_export_and_only_when_it_is_whole(world, backup):
    with pytest.raises(InvalidInput, match="already exists"):
        world.client.store.export_to(world.store.path, overwrite=True)
    good, files = backup.read_bytes(), set(backup.parent.iterdir())
    damage(world, Put(layout.run_key(world.runs()[0].id), ANY, "{"))

    with pytest.raises(StoreError, match="store check"):
        world.client.store.export_to(backup, overwrite=True)

    assert (backup.read_bytes(), set(backup.parent.iterdir())) == (good, files)


DAMAGE = {
    "leaked slot": (lambda runs: [Add(layout.counter_key("tag:db"), 2)], ["slots"]),
    "lost counter": (lambda runs: [Delete(layout.counter_key("tag:db"), ANY)], ["slots"]),
    "lost holder": (
        lambda runs: [Delete(Key(layout.ACTIVE_RUNS, layout.join("pool", runs[1])), ANY)],
        ["holder"],
    ),
    "lost run": (lambda runs: [Delete(layout.run_key(runs[1]), ANY)], ["holder", "slots"]),
    "corrupt run": (
        lambda runs: [Put(layout.run_key(runs[1]), ANY, "{")],
        ["corrupt", "holder", "slots"],
    ),
    "corrupt cursor": (
        lambda runs: [Put(layout.timetable_key("job"), ANY, "{")],
        ["corrupt", "schedule"],
    ),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_check_finds_damage_and_repair_mends_it(either_world, fault):
    world, (writes, expected) = either_world, DAMAGE[fault]
    runs = busy(world)
    assert codes(world) == []
    damage(world, *writes(runs))

    before = list(world.store.everything())
    assert codes(world)[0] == expected[0]
    assert list(world.store.everything()) == before
    assert codes(world, repair=True) == expected

    assert codes(world) == []
    world.advance(minutes=1)
    for _ in range(4):
        world.finish()
    assert world.runs()[-1].scheduled_time == world.clock.now().replace(second=0)
    assert ({run.state for run in world.runs()}, world.slots_taken()) == ({State.COMPLETED}, {})


def test_a_run_whose_deployment_has_vanished_is_an_orphan(world):
    world.deploy(pool={"paused": True})
    run = world.submit()
    damage(world, Delete(layout.deployment_key("job"), ANY))
    world.client.limits.set("any", 1)

    assert codes(world, repair=True) == ["orphan"]
    assert world.state_of(run) is State.CANCELLED


def test_a_check_of_a_store_in_use_raises_no_false_alarm(world):
    world.deploy(pool={"concurrency_limit": 3})
    world.submit_many("job", 200)
    world.tick()

    def while_runs_come_and_go(name, call):
        world.finish(*world.platform.live()[:2])
        return call()

    assert Client.using(world.runtime(while_runs_come_and_go)).store.check(repair=True) == []
    assert world.slots_taken() == {"pool:pool": 3, "active": 3}


def test_finished_runs_are_kept_for_the_retention_and_others_for_ever(world):
    world.client.store.set_retention_days(2)
    _, active, waiting = busy(world)
    world.client.schedules.pause("job")
    world.advance(timedelta(days=2, seconds=-1))
    world.tick()
    assert len(world.runs()) == 3

    world.advance(seconds=1)
    world.tick()

    assert [run.id for run in world.runs()] == [active, waiting]


def test_an_import_keeps_finished_runs_for_the_retention_of_the_export(world, tmp_path):
    world.client.store.set_retention_days(365)
    world.deploy()
    world.client.runs.cancel(run := world.submit())
    world.advance(days=100)
    world.client.store.export_to(backup := tmp_path / "backup.jsonl")
    restored = World(open_store(str(tmp_path / "restored.db")), world.clock)

    restored.client.store.import_from(backup)
    restored.tick()

    assert [kept.id for kept in restored.runs()] == [run]
    world.advance(days=265)
    restored.tick()
    assert restored.runs() == []
