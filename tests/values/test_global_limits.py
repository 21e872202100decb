from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from dispatcher.client.writes.slots import Full, Taken, give_back, release, renew, take
from dispatcher.errors import Forbidden, InvalidInput
from dispatcher.store.backends.address import open_store
from dispatcher.store.protocol import Transient
from tests.rig.world import World
from tests.values.conftest import as_job, as_token, client_of

MINUTE = timedelta(minutes=1)


def taken(world, name="db"):
    return world.client.global_limits.get(name).active_slots


def test_the_command_line_takes_prefects_flags(cli):
    cli("gcl create db -l 3 --active-slots 2 --disable")
    cli("global-concurrency-limit update db --enable --limit 4 --active-slots 1")

    [found] = cli.json("gcl ls")
    assert (found["limit"], found["active"], found["active_slots"]) == (4, True, 1)
    for line in ("create db -l 1", "create x -l -1", "update db", "inspect no", "delete db"):
        assert cli.run(f"gcl {line}").status != 0
    cli("gcl delete db --yes")
    assert [entry["action"] for entry in cli.json("audit ls")] == ["delete", "update", "create"]


def test_a_rival_who_takes_the_last_slot_between_a_read_and_its_write_wins(either_world):
    world = either_world
    world.client.global_limits.create("db", 1)
    rivals = [world.runtime().db]

    def around(name, call):
        if name == "commit" and rivals:
            assert isinstance(take(rivals.pop(), ["db"], 1), Taken)
        return call()

    assert isinstance(take(world.runtime(around).db, ["db"], 1, lease=MINUTE), Full)
    assert taken(world) == 1


@pytest.mark.system
@pytest.mark.parametrize(("change", "held"), [(take, 4), (give_back, 2)])
def test_slots_with_no_lease_count_once_when_a_reply_is_lost(ministack, clock, change, held):
    world = World(open_store(f"dynamodb://slots-{change.__name__}", create=True), clock)
    world.client.global_limits.create("db", 9, active_slots=2)
    rivals = [world.runtime().db]

    def around(name, call):
        answer = call()
        if name == "commit" and rivals:
            take(rivals.pop(), ["db"], 1)
            raise Transient("The reply was lost")
        return answer

    change(world.runtime(around).db, ["db"], 1)

    assert taken(world) == held


def test_threads_never_exceed_a_limit(world):
    world.client.global_limits.create("db", 5)
    stores = [world.runtime().db for _ in range(16)]

    with ThreadPoolExecutor(16) as threads:
        answers = list(threads.map(lambda db: take(db, ["db"], 1, lease=MINUTE), stores))

    assert sum(isinstance(answer, Taken) for answer in answers) == taken(world) == 5


def test_slots_come_from_every_limit_or_none(world):
    db = world.runtime().db
    world.client.global_limits.create("db", 2)
    world.client.global_limits.create("full", 1, active_slots=1)
    world.client.global_limits.create("off", 0, active=False)

    assert take(db, ["db", "full"], 1).names == ["full"]
    assert taken(world) == 0
    assert [each.name for each in take(db, ["db", "db", "off", "no"], 1).limits] == ["db", "off"]
    assert taken(world) == 1


def test_a_lease_holds_while_it_is_renewed_and_frees_only_its_own_slots(world):
    db = world.runtime().db
    world.client.global_limits.create("db", 1)
    first = take(db, ["db"], 1, lease=MINUTE).lease_id
    world.advance(seconds=50)
    assert renew(db, first, MINUTE)
    world.advance(seconds=50)
    assert isinstance(take(db, ["db"], 1), Full)

    world.advance(seconds=11)
    second = take(db, ["db"], 1, lease=MINUTE).lease_id

    assert not renew(db, first, MINUTE)
    release(db, first)
    give_back(db, ["db"], 1)
    assert taken(world) == 1
    release(db, second)
    assert taken(world) == 0


@pytest.mark.parametrize("lease", [None, timedelta(days=1)])
def test_the_slots_of_a_job_that_has_ended_are_free(world, lease):
    world.deploy()
    world.client.global_limits.create("db", 1)
    first, second = as_job(world).db, as_job(world).db
    take(first, ["db"], 1, lease=lease)
    assert isinstance(take(second, ["db"], 1), Full)

    world.finish(first.actor.run_id, exit_code=137)

    assert isinstance(take(second, ["db"], 1), Taken)
    assert world.client.global_limits.get("db").run_ids == (second.actor.run_id,)


def test_a_rate_holds_however_often_it_is_asked_and_outlasts_its_job(world):
    world.deploy()
    world.client.global_limits.create("api", 2, slot_decay_per_second=0.5)
    db, granted = as_job(world).db, 0
    for _ in range(41):
        granted += isinstance(answer := take(db, ["api"], 1, as_rate=True), Taken)
        world.advance(seconds=0.25)
    world.finish()

    assert granted == 2 + 5
    answer = take(world.runtime().db, ["api"], 1, as_rate=True)
    assert 1.75 <= answer.retry_after_seconds <= 2.2


def test_a_wait_that_could_never_end_is_refused(world):
    world.client.global_limits.create("db", 1)

    with pytest.raises(InvalidInput, match="--limit 2"):
        take(world.runtime().db, ["db"], 2)
    with pytest.raises(InvalidInput, match="do not decay"):
        take(world.runtime().db, ["db"], 1, as_rate=True)


def test_an_operator_takes_slots_and_cannot_change_the_limit(world):
    world.client.global_limits.create("db", 1)

    with pytest.raises(Forbidden):
        take(as_token(world, "viewer").db, ["db"], 1)
    assert isinstance(take(as_token(world, "operator").db, ["db"], 1), Taken)
    with pytest.raises(Forbidden):
        client_of(as_token(world, "operator")).global_limits.update("db", limit=2)
