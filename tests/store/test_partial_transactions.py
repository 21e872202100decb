"""DynamoDB may show part of a transaction before the rest, and a deploy may stop between two."""

from dataclasses import replace
from random import Random

import pytest

from dispatcher import Client
from dispatcher.engine import Runtime
from dispatcher.store.protocol import Add, Transient
from dispatcher.store.repositories import config
from dispatcher.store.schema import layout
from tests.rig.world import Died, Fuse


class Lagging:
    """Shows one partition as it was, and lets no transaction touch it, for two seconds."""

    def __init__(self, world, partition):
        self._store, self._clock, self._partition = world.store, world.clock, partition
        self._old = [item for item in world.store.everything() if item.key.partition == partition]
        self._began = world.clock.now()

    def __getattr__(self, name):
        return getattr(self._store, name)

    def _lags(self, partition):
        return partition == self._partition and (self._clock.now() - self._began).seconds < 2

    def get(self, keys):
        found = self._store.get([key for key in keys if not self._lags(key.partition)])
        old = (item for item in self._old if item.key in keys and self._lags(self._partition))
        return found | {item.key: item for item in old}

    def read(self, span):
        return self._old if self._lags(span.partition) else self._store.read(span)

    def everything(self, after=None):
        shown = [item for item in self._store.everything() if not self._lags(item.key.partition)]
        return shown + self._old * self._lags(self._partition)

    def commit(self, writes, version):
        if any(self._lags(write.key.partition) for write in writes):
            raise Transient("TransactionConflict")
        self._store.commit(writes, version)


@pytest.mark.parametrize("late", [layout.ACTIVE_RUNS, layout.COUNTERS])
@pytest.mark.parametrize("change", ["claim", "ending"])
def test_a_repair_in_the_middle_of_a_transaction_finds_nothing(world, late, change):
    world.deploy({"name": "job", "concurrency_limit": 2})
    world.submit()
    if change == "ending":
        world.tick()
    lagging = Lagging(world, late)
    world.finish()
    slots = world.slots_taken()
    checker = Client.using(Runtime(lagging, clock=world.clock, random=Random(1000)))

    assert checker.store.check(repair=True) == []
    assert world.slots_taken() == slots


def test_a_wrong_counter_that_never_stands_still_is_reported_and_left(world, monkeypatch):
    world.deploy({"name": "job", "concurrency_limit": 2})
    leak = Add(layout.counter_key("deployment:job"), 1)
    world.store.commit([leak], "leak")

    def sleep_while_it_moves(seconds, real=world.clock.sleep):
        real(seconds)
        world.store.commit([replace(leak, amount=0)], str(world.clock.now()))

    monkeypatch.setattr(world.clock, "sleep", sleep_while_it_moves)
    (problem,) = world.client.store.check(repair=True)

    assert "counts 1 slot(s) in use, and its runs hold 0. It is too busy" in problem.message
    assert not problem.repairable


def test_a_deploy_that_stops_part_way_leaves_no_deployment_without_its_queue(world, monkeypatch):
    def move_to(queue, client=world.client):
        monkeypatch.setattr(world, "client", client)
        world.deploy(
            {"name": "job", "queue": queue}, pool={"queues": [{"name": queue}]}, prune=True
        )

    def queues():
        return {queue.name for queue in world.runtime().db.config.read().pools["pool"].queues}

    move_to("first")
    move_to("second")
    assert queues() == {"second"}

    monkeypatch.setattr(config, "fitting", lambda *_: 1)
    deaths = 0
    for step in range(1, 20, 2):
        move_to("first")
        try:
            move_to("second", Client.using(world.runtime(Fuse(step))))
        except Died:
            deaths += 1
        assert world.runtime().db.deployments.find("job").queue in queues()
    assert deaths > 3
    assert queues() == {"second"}


@pytest.mark.parametrize(
    ("first", "second", "arguments"),
    [("pause", "resume", []), ("resume", "pause", []), ("resume", "set_concurrency_limit", [1])],
)
def test_a_change_in_the_middle_of_another_leaves_the_watch_right(world, first, second, arguments):
    world.deploy({"name": "job", "expect": {"every": "1h"}, "paused": first == "resume"})
    world.advance(days=1)
    lagging, began = Lagging(world, layout.watch_key("job").partition), world.clock.now()
    getattr(world.client.deployments, first)("job")
    late = Client.using(Runtime(lagging, clock=world.clock, random=Random(1000)))

    getattr(late.deployments, second)("job", *arguments)

    watch = world.runtime().db.watches.get(["job"]).get("job")
    assert watch is None if second == "pause" else watch.began >= began


@pytest.mark.parametrize("late", [layout.timetable_key("job"), layout.watch_key("job")])
def test_a_check_in_the_middle_of_a_deploy_finds_nothing(world, late):
    world.deploy()
    lagging = Lagging(world, late.partition)
    world.deploy({"name": "job", "schedules": [{"interval": 60}], "expect": {"every": "1h"}})
    checker = Client.using(Runtime(lagging, clock=world.clock, random=Random(1000)))

    assert checker.store.check() == []
