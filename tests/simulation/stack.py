"""The function's real handler, and what wakes it: the tick, the table's stream and the queue."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from dispatcher.errors import DispatcherError
from dispatcher.push import function, timers
from dispatcher.push.queue import WakeQueue
from dispatcher.store.protocol import Put
from tests.rig.stack import STREAM_EVENT
from tests.simulation.process import Process
from tests.simulation.profile import MINUTE
from tests.simulation.scheduler import Event

TIMEOUT = 90
BATCH, CONSUMERS = 10, 5
VISIBILITY = 100
"""Until a message that was not dealt with comes again. The stacks' nine minutes only cost steps."""
MAX_HOPS = 10
DELIVERY = (0.2, 0.4)
"""The seconds that the stream takes with no fault, and then the queue."""
SILENT = SimpleNamespace(begin=lambda *_: None, publish=lambda *_: None)


@dataclass
class Queued:
    id: str
    body: str
    hops: int
    """How many invocations led to it by way of the queue, as Lambda counts them."""
    deleted: bool = False


class Stack:
    """Unless it keeps `real_time`, ticks come at the seed's pace and most timers never do."""

    def __init__(self, sim, real_time=False):
        self.sim, self.scheduler, self.real_time = sim, sim.scheduler, real_time
        self.off_until = 0
        self.observations = []
        self._warm, self._ready, self._ids = [], [], count()
        self._consumers, self._is_streaming = 0, False

    def keep_ticking(self):
        sim = self.sim
        self.scheduler.sleep(sim.random.uniform(0, MINUTE) if self.real_time else 0)
        while True:
            for _ in range(sim.random.choice([1, 1, 2]) if sim.faulty else 1):
                self.scheduler.spawn(lambda: self._is_on() and self._invoke("tick", {}))
            self.scheduler.sleep(MINUTE if self.real_time else sim.rest(0))

    def wake(self):
        """Users need not: the stream does."""

    def committed(self, writes):
        wakes = any(isinstance(write, Put) and write.wake for write in writes)
        if wakes and not self._is_streaming and not self._is_lost():
            self._is_streaming = True
            self.scheduler.spawn(self._stream, self._delay())

    def hear(self, event):
        """An ECS task event. It carries a number, by which the handler finds what it shows."""
        self.observations.append(event)
        self.put_event("aws.ecs", f"task-{len(self.observations)}", len(self.observations) - 1)

    def put_event(self, source, id, number):
        event = {"source": source, "id": id, "detail-type": "Event", "detail": {"number": number}}
        self._enqueue(json.dumps(event), 0, 0)

    def send(self, sandbox, entries):
        sim, process, hops = self.sim, sandbox.process, sandbox.hops
        process.step("before queueing", 1)
        fails = sim.strikes("queue refuses", 1, process.name)
        for entry in entries[: sim.random.randint(0, len(entries))] if fails else entries:
            sim.require(0 <= entry["DelaySeconds"] <= 900, f"SQS would refuse {entry}")
            sim.require(hops < MAX_HOPS, f"A chain of invocations passed {MAX_HOPS} hops")
            if not self._is_lost(is_poll="poll" in entry["MessageBody"]):
                self._enqueue(entry["MessageBody"], entry["DelaySeconds"], hops + 1)
        process.step("after queueing", 1)
        return {"Failed": [{"Code": "InternalError"}]} if fails else {}

    def _is_on(self):
        return self.scheduler.now >= max(self.off_until, self.sim.asleep_until)

    def _is_lost(self, is_poll=False):
        if self.real_time:
            return self.sim.strikes("lost message", 1, "queue")
        kept = 0.04 if is_poll else 0.7 if self.sim.faulty else 0.3
        return self.sim.random.random() >= kept

    def _delay(self):
        is_late = self.sim.strikes("late message", 1, "queue")
        return self.sim.random.uniform(*(1, 2 * MINUTE) if is_late else DELIVERY)

    def _stream(self):
        self._is_streaming = False
        if self._is_on():
            self._invoke("stream", STREAM_EVENT)

    def _enqueue(self, body, seconds, hops):
        for _ in range(1 + self.sim.strikes("duplicate message")):
            message = Queued(str(next(self._ids)), body, hops)
            self.scheduler.after(seconds + self._delay(), lambda m=message: self._show(m))

    def _show(self, message):
        if not message.deleted:
            self._ready.append(message)
            if self._consumers < CONSUMERS:
                self._consumers += 1
                self.scheduler.spawn(self._consume, self.sim.random.random() * 0.05)

    def _consume(self):
        try:
            while not self._is_on():
                until = max(self.off_until, self.sim.asleep_until)
                self.scheduler.sleep(until - self.scheduler.now + 1e-3)
            while batch := self._ready[:BATCH]:
                del self._ready[:BATCH]
                self._deliver(batch)
        finally:
            self._consumers -= 1

    def _deliver(self, batch):
        for message in batch:
            self.scheduler.after(VISIBILITY, lambda message=message: self._show(message))
        records = [{"eventSource": "aws:sqs", "messageId": m.id, "body": m.body} for m in batch]
        if reply := self._invoke("queue", {"Records": records}, max(m.hops for m in batch)):
            failed = {each["itemIdentifier"] for each in reply["batchItemFailures"]}
            self.sim.paths["function: message handed back"] += len(failed)
            for message in batch:
                message.deleted |= message.id not in failed

    def _invoke(self, route, event, hops=0):
        """Gives None if the handler failed."""
        self._warm = [sandbox for sandbox in self._warm if not sandbox.process.dead]
        sandbox = self._warm.pop(0) if self._warm else Sandbox(self)
        self.sim.paths[f"function: {route}"] += 1
        if self.real_time:
            bodies = (record.get("body", "") for record in event.get("Records", ()))
            self.sim.note(sandbox.process.name, " ".join([route, *bodies]))
        reply = sandbox.handle(event, hops)
        self._warm.append(sandbox)
        return reply


class Sandbox:
    """Also its own client of SQS."""

    def __init__(self, stack):
        self.stack, self.process, self.hops = stack, Process(stack.sim, "function"), 0
        self.process.runtime.db.runs.wakes = False
        queue = WakeQueue("queue")
        queue._client = self
        self._function, self._finished = function.Function(self.process.runtime, queue), 0

    def handle(self, event, hops):
        self.hops, number = hops, self._finished
        self.process.scheduler.after(TIMEOUT, lambda: self._time_out(number))
        try:
            with suppress(DispatcherError):
                return self._function.handle(event)
        finally:
            self._finished += 1

    def send_message_batch(self, QueueUrl, Entries):
        return self.stack.send(self, Entries)

    def _time_out(self, number):
        if self._finished == number and not self.process.dead:
            self.process.sim.note(self.process.name, "times out")
            self.process.sim.paths["function: timed out"] += 1
            self.process.dead = True


class _Lock:
    """`threading.Lock`, for virtual threads."""

    def __init__(self, scheduler):
        self._scheduler, self._turns = scheduler, []

    def __enter__(self):
        self._turns.append(turn := Event(self._scheduler))
        if len(self._turns) > 1:
            turn.wait()

    def __exit__(self, *_):
        self._turns.pop(0)
        if self._turns:
            self._turns[0].set()


def handler_patches(sim):
    def observation_in(event, installation):
        is_ecs = event["source"] == "aws.ecs"
        return sim.function.observations[event["detail"]["number"]] if is_ecs else None

    yield patch.object(function, "observation_in", observation_in)
    yield patch.object(function, "Telemetry", lambda name: SILENT)
    yield patch.object(timers, "Lock", lambda: _Lock(sim.scheduler))
