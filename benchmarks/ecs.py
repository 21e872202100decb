"""How near to Fargate's launch rate the function gets, against a stand-in with 200 ms latency.

python -m benchmarks.ecs
"""

import io
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from queue import LifoQueue
from threading import Event

from benchmarks.support import Figures, sealed
from dispatcher.client import Client
from dispatcher.clock import Clock
from dispatcher.engine import Runtime
from dispatcher.push.function import Function
from dispatcher.push.queue import WakeQueue
from dispatcher.store.backends.address import open_store
from tests.rig.ecs import POOL_VARIABLES, Ecs
from tests.rig.servers import serving
from tests.rig.stack import STREAM_EVENT, from_queue

RUNS, SANDBOXES = 2000, 6
BURST, PER_SECOND = 100, 20
"""Fargate's quota on tasks."""
CALLS_BURST = 20
"""Its quota on calls to RunTask, which has the same rate. Each run needs a call of its own."""
MAX_SECONDS = 180


class Lambda:
    """Invokes the function in real time, side by side, and stands for its queue."""

    def __init__(self, address):
        queue = WakeQueue("queue")
        queue._client = self
        self._idle, self._stopped = LifoQueue(), Event()  # A warm sandbox is used first.
        self._threads, self._invocations = ThreadPoolExecutor(100), []
        for _ in range(SANDBOXES):
            self._idle.put(Function(runtime := Runtime(open_store(address)), queue))
            runtime.db.runs.wakes = False

    def invoke(self, event, after=0):
        self._invocations.append(self._threads.submit(self._handle, event, after))

    def send_message_batch(self, QueueUrl, Entries):
        for entry in Entries:
            self.invoke(from_queue(entry["MessageBody"]), entry["DelaySeconds"] + 0.1)
        return {}

    def stop(self):
        self._stopped.set()
        for invocation in self._invocations:
            invocation.result()

    def _handle(self, event, after):
        if not self._stopped.wait(after):
            function = self._idle.get()
            assert not function.handle(event).get("errors")
            self._idle.put(function)


def main():
    ecs, launches = Ecs(Clock(), latency=0.2), []
    ecs.after.append(lambda name, _: name == "RunTask" and launches.append(time.perf_counter()))
    with sealed() as folder, serving(ecs) as os.environ["AWS_ENDPOINT_URL"], Figures() as figures:
        client = Client(address := str(folder / "store.db"))
        pool = {"name": "pool", "type": "ecs:push", "job_variables": POOL_VARIABLES}
        job = {"name": "job", "work_pool": {"name": "pool"}}
        client.deploy({"work_pools": [pool], "deployments": [job]})
        client.runs.submit_many("job", RUNS)

        with redirect_stdout(io.StringIO()):
            function, began = Lambda(address), time.perf_counter()
            function.invoke(STREAM_EVENT)
            for seconds in range(0, MAX_SECONDS, 60):
                function.invoke({}, seconds)
            while len(launches) < RUNS and time.perf_counter() - began < MAX_SECONDS:
                time.sleep(0.5)
            function.stop()
        assert len(ecs.live()) == RUNS

        seconds = launches[-1] - launches[0]
        share = 100 * (RUNS - BURST) / PER_SECOND / seconds
        throttled = 100 * ecs.throttles.total() / ecs.calls.total()
        figures.show(f"{RUNS:,} launches, from the first to the last", seconds, "s")
        figures.show("  of the permitted rate, burst included", share, "%", at_least=95)
        whole = share * seconds / (launches[-1] - began)
        figures.show("  the same, from the function's cold start", whole, "%")
        reachable = 100 * (RUNS - CALLS_BURST) / PER_SECOND / seconds
        figures.show("  of what the quota on calls leaves of that", reachable, "%")
        figures.show("  calls throttled", throttled, "%", at_most=1)


if __name__ == "__main__":
    main()
