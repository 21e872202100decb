"""Every version must open what format 1 stored. The files in format-1/ are never to be changed."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from dispatcher import Client, InUse
from dispatcher.errors import InvalidInput, NotFound, StoreError
from dispatcher.model.config.workers import TICK_OVERDUE
from dispatcher.model.runs import State
from dispatcher.store.backends.address import open_store
from dispatcher.store.maintenance import migration
from dispatcher.store.protocol import ANY, Key, Put
from dispatcher.store.schema import encoding, layout
from dispatcher.store.schema.kinds import kind_at
from tests.rig.clock import FakeClock
from tests.rig.shell import Shell
from tests.rig.world import Died, Fuse, World
from tests.store.samples import FORMS, Sample, like, shown

SAMPLE = Sample(1)
NOW = datetime(2027, 1, 4, 12, 3, 30, tzinfo=UTC)
from_sql = SAMPLE.as_sqlite


@pytest.fixture
def old(tmp_path):
    """Its function ticked half a minute ago."""
    return World(open_store(from_sql(tmp_path / "old.db")), FakeClock(NOW))


@pytest.fixture(params=FORMS)
def sample(request):
    return SAMPLE.world(request, NOW)


def assert_whole(sample):
    expected = SAMPLE.read("shown.json")

    assert like(shown(sample.client, expected), expected) == expected
    assert sample.client.runs.logs(sample.runs(states=["Completed"])[0].id) == "done\n"
    assert sample.client.store.check() == []


@pytest.mark.parametrize("stage", ["as it is", "half migrated", "migrated"])
def test_its_runs_are_found_by_prefix_name_and_end_at_each_stage_of_an_upgrade(sample, stage):
    named = sample.submit(name="by hand", idempotency_key="a")
    twins = sample.submit_many("job", 2, name="twin", idempotency_key="b")
    runs, record_store = sample.runs(), sample.runtime().db._records
    if stage != "as it is":
        migration.Migration(record_store).raise_format()
    if stage == "migrated":
        migration.Migration(record_store).run()

    for run in runs:
        assert sample.run(run.id[:8]).id == run.id
        assert run.id in twins or sample.run(run.name).id == run.id
    assert sample.run("by hand").id == named
    with pytest.raises(InvalidInput, match="fits both"):
        sample.run("twin")
    with pytest.raises(NotFound):
        sample.run("nobody")
    failed = {run.id for run in runs if run.state in (State.FAILED, State.CRASHED)}
    assert {run.id for run in sample.client.status().recent_failures} == failed != set()
    assert sample.runs(ended_since=NOW - timedelta(days=1)) == [r for r in runs if r.is_final]
    assert sample.runs(ended_since=NOW + timedelta(seconds=1)) == []


def test_a_named_run_that_changes_before_the_migration_reaches_it_keeps_its_name(old):
    run, record_store = old.submit(name="by hand"), old.runtime().db._records
    # The release keeps no record of a name.
    old.store.commit([layout.erase(Key(layout.named("by hand"), run))], "release")
    migration.Migration(record_store).raise_format()

    Client.using(old.runtime()).runs.reschedule(run)
    migration.Migration(record_store).run()

    assert old.run("by hand").id == run


def left_to_migrate(world):
    items = (item for item in world.store.everything() if (k := kind_at(item.key)) and k.migrate)
    return [item.key for item in items if not encoding.is_current(item)]


def test_it_opens_whole_before_and_after_an_upgrade(sample):
    assert_whole(sample)

    sample.client.store.upgrade(force=True)

    assert (sample.client.store.format, left_to_migrate(sample)) == (2, [])
    assert_whole(sample)
    assert sample.client.store.upgrade() == 0


def test_reading_it_writes_nothing(old):
    old.advance(days=1)
    before = list(old.store.everything())

    shown(old.client, SAMPLE.read("shown.json")), old.client.status(), old.client.store.check()

    assert list(old.store.everything()) == before


def test_a_migrated_record_keeps_its_expiry(old):
    before = {item.key: item.expires_at for item in old.store.everything() if item.expires_at}

    old.client.store.set_retention_days(1)
    old.client.store.upgrade(force=True)

    assert before
    assert before.items() <= {item.key: item.expires_at for item in old.store.everything()}.items()


def test_the_format_rises_by_itself_once_the_older_function_has_stopped(old):
    cli = Shell(old)
    for _ in range(2):
        old.tick()
        cli("deployment pause job")
        assert old.client.store.format == 1
        with pytest.raises(InUse, match=r"0\.1\.0: the function.* until 12:0"):
            old.client.store.upgrade()
    assert "add --yes" in cli.run("store upgrade").err
    assert old.client.status().last_tick == NOW

    old.advance(TICK_OVERDUE, seconds=1)
    old.tick()

    assert (old.client.store.format, left_to_migrate(old)) == (2, [])
    assert cli("store upgrade") == "The store has format 2. Migrated 0 records.\n"


def test_a_migration_that_the_store_refuses_stops_no_pass(old, caplog):
    def denying(name, call):
        if name == "everything":
            raise StoreError("Not authorized to Scan.")
        return call()

    old.advance(minutes=10)
    old.tick(around=denying)

    assert "not fully upgraded: Not authorized" in caplog.text
    assert old.running()


def test_a_corrupt_record_stops_no_migration(old):
    old.store.commit([Put(key := layout.run_key("broken"), ANY, "{")], "planted")

    old.client.store.upgrade(force=True)

    assert left_to_migrate(old) == [key]
    assert old.runtime().db.config.read().is_migrated


@pytest.mark.parametrize("is_used_meanwhile", [False, True])
def test_an_upgrade_that_is_killed_at_any_step_is_finished_later(
    tmp_path, monkeypatch, is_used_meanwhile
):
    monkeypatch.setattr(migration, "BATCH", 8)
    for step in range(100):
        world = World(open_store(from_sql(tmp_path / f"{step}.db")), FakeClock(NOW))
        with suppress(Died):
            Client.using(world.runtime(fuse := Fuse(step))).store.upgrade(force=True)
        if is_used_meanwhile:
            assert_its_work_carries_on(world)
        else:
            assert_whole(world)
            world.client.store.upgrade(force=True)
            assert_whole(world)
        assert left_to_migrate(world) == []
        if not fuse.blown:
            break
    assert 10 < step < 99


def test_runs_that_change_between_the_steps_of_a_migration_lose_nothing(old, monkeypatch):
    monkeypatch.setattr(migration, "BATCH", 8)
    unfinished, cancelled = [run.id for run in old.runs() if not run.is_final], []

    def cancelling(name, call):
        if name == "commit" and unfinished and old.client.store.format == 2:
            cancelled.append(old.client.runs.cancel(unfinished.pop()).id)
        return call()

    Client.using(old.runtime(cancelling)).store.upgrade(force=True)

    assert cancelled
    assert set(old.states(cancelled)) <= {State.CANCELLING, State.CANCELLED}
    assert (left_to_migrate(old), old.client.store.check()) == ([], [])


def test_its_work_carries_on(sample):
    assert_its_work_carries_on(sample)


def assert_its_work_carries_on(sample):
    pending, retrying = (
        sample.runs(states=[s], deployment="job")[0] for s in ("Pending", "Scheduled")
    )
    sample.client.queues.resume("held")
    sample.advance(minutes=10)
    for _ in range(4):
        sample.finish()

    assert sample.states([pending.id, retrying.id]) == [State.COMPLETED] * 2
    assert sample.runs(deployment="timed")[-1].scheduled_time == sample.clock.now().replace(
        second=0
    )
    assert [run.id for run in sample.runs() if not run.is_final] == []
    assert sample.slots_taken() == {}


def test_it_takes_no_export_whose_settings_it_would_lose(old, world, tmp_path):
    world.deploy({"name": "job", "api_role": "none"})
    world.client.store.export_to(tmp_path / "export")

    with pytest.raises(InvalidInput, match="store upgrade"):
        old.client.store.import_from(tmp_path / "export")


def test_history_starts_only_once_no_older_program_could_deploy_uncounted(old):
    deployments = old.client.deployments
    name = deployments.ls()[0].name
    deployments.set_concurrency_limit(name, 7)
    assert (deployments.history(name), old.client.status().function_version) == ([], "0.1.0")
    with pytest.raises(ValueError, match="Rollbacks need the store in format 2"):
        deployments.rollback(name)

    old.client.store.upgrade(force=True)
    deployments.set_concurrency_limit(name, 8)

    assert [version.at is None for version in deployments.history(name)] == [False, True]
    assert deployments.rollback(name).deployments[0].concurrency_limit == 7


def test_waiting_runs_are_found_by_lane_whichever_format_each_is_indexed_in(old):
    old.submit_many("job", 3)
    db = old.runtime().db
    pool = db.config.read().deployment("job").pool

    def assert_all_are_found():
        db.config.read()
        by_lane = [
            e for first in db.waiting.lanes(pool) for e in db.waiting.in_lane_of(pool, first)
        ]
        assert sorted(by_lane) == sorted(db.waiting.all(pool)) != []
        assert db.waiting.pools_with_runs([pool, "absent"]) == {pool}

    assert_all_are_found()
    db.migration.raise_format()
    assert_all_are_found()
    old.submit_many("job", 3)
    assert_all_are_found()
    db.migration.run()
    assert_all_are_found()


def test_a_tick_of_the_release_that_comes_just_before_ours_still_holds_back_the_upgrade(old):
    old.clock.advance(2 * TICK_OVERDUE)
    theirs = [Put(layout.TICK, ANY, f'{{"at":"{old.clock.now():%Y-%m-%dT%H:%M:%SZ}"}}')]

    def around(name, call):
        if name == "commit" and theirs:
            old.store.commit([theirs.pop()], "0" * 20)
        return call()

    db = old.runtime(around).db
    db.config.read()
    db.workers.record_tick(old.clock.now())

    with pytest.raises(InUse, match="the function"):
        old.client.store.upgrade()
