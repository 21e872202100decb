"""What a user feels, through each side's own process worker: a real flow, and plain jobs a second.

    python -m benchmarks.flows --prefect PYTHON [--flows COUNT] [--jobs COUNT]

Both sides deploy the same prefect.yaml, run their jobs with PYTHON, and have a worker that is
already up, with the same limit. Prefect's server is the one in benchmarks/prefect.py.

A flow is timed from its submission to the time on its Completed state, with the sides taking turns.
Prefect's flow sets that time itself; ours is set once the job's process has ended.

Plain jobs are timed from the first one's command. Ours are timed until the last is recorded as
Completed. Prefect records no end for a command that is no flow, so it is timed to the last one.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks import prefect
from benchmarks.prefect import running, wait
from benchmarks.support import Figures, in_turns, sealed
from dispatcher.client import Client
from tests.steps.jobs import job_of

LIMIT = 25
SETTLE_SECONDS = 2
"""For one side to finish exiting and recording before the other's turn."""

FLOW = """
from prefect import flow, get_run_logger, task

@task
def extract():
    return list(range(1000))

@task
def transform(rows, factor):
    return [row * factor for row in rows]

@task
def load(parts):
    return sum(map(sum, parts))

@flow
def etl():
    rows = extract()
    total = load([transform.submit(rows, factor) for factor in (1, 2, 3)])
    get_run_logger().info("Loaded %s", total)
    assert total == 2_997_000

if __name__ == "__main__":
    etl()
"""
PROJECT = """
pull: [{{prefect.deployments.steps.set_working_directory: {{directory: {folder}}}}}]
deployments:
  - {{name: flow, entrypoint: "etl.py:etl", work_pool: {{name: processes}}}}
  - name: plain
    entrypoint: etl.py:etl
    pull: []
    work_pool: {{name: processes, job_variables: {{command: "mktemp {folder}/done/XXXXXXXX"}}}}
"""


def quietly(*command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


@contextmanager
def serving(program, folder, env):
    """The two command lines take the same words."""
    options = {"cwd": folder, "env": env}
    quietly(program, "work-pool", "create", "processes", "--type", "process", **options)
    quietly(program, "--no-prompt", "deploy", "--all", **options)
    with running([program, "worker", "start", "-p", "processes", "--limit", str(LIMIT)], **options):
        yield


class Ours:
    def __init__(self):
        self._client = Client()
        wait(self._client.workers)

    def submit(self, deployment):
        return self._client.runs.submit(f"etl/{deployment}").id

    def completed_at(self, id):
        run = self._client.runs.get(id)
        assert run.state not in ("Failed", "Crashed"), run.message
        return run.state == "Completed" and run.history[-1].at.timestamp()

    def pause(self, paused):
        (self._client.pools.pause if paused else self._client.pools.resume)("processes")


class Theirs:
    def __init__(self, call):
        self._call = call
        self._ids = {one["name"]: one["id"] for one in call("/deployments/filter", {})}
        wait(lambda: call("/work_pools/processes/workers/filter", {}))

    def submit(self, deployment):
        path = f"/deployments/{self._ids[deployment]}/create_flow_run"
        return self._call(path, {"state": {"type": "SCHEDULED"}})["id"]

    def completed_at(self, id):
        state = self._call(f"/flow_runs/{id}")["state"]
        assert state["type"] not in ("FAILED", "CRASHED"), state["message"]
        at = datetime.fromisoformat(state["timestamp"])
        return state["type"] == "COMPLETED" and at.timestamp()

    def pause(self, paused):
        self._call("/work_pools/processes", {"is_paused": paused}, "PATCH")


def flow_seconds(side):
    time.sleep(SETTLE_SECONDS)
    began = time.time()
    return wait(partial(side.completed_at, side.submit("flow"))) - began


def plain_jobs(side, done, count):
    """The runs, and the time at which each one's command made its file."""
    side.pause(True)
    ids = [side.submit("plain") for _ in range(count)]
    time.sleep(SETTLE_SECONDS)
    done.mkdir()
    side.pause(False)
    wait(lambda: len(os.listdir(done)) >= count)
    times = sorted(file.stat().st_mtime for file in done.iterdir())
    done.rename(done.with_name(ids[0]))
    assert len(times) == count
    return ids, times


def seconds(command, folder, env):
    began = time.perf_counter()
    quietly(*command, cwd=folder, env=env)
    return time.perf_counter() - began


def compare_flows(figures, ours, theirs, rounds):
    sides = partial(flow_seconds, ours), partial(flow_seconds, theirs)
    in_turns(*sides, 1)  # To compile bytecode.
    our, their, ratio = in_turns(*sides, rounds)
    figures.show("A flow of five tasks, from submission to recorded end", our, "s")
    figures.show("  on Prefect", their, "s")
    figures.show("  as a share of Prefect's time", ratio, at_most=2 / 3)


def compare_jobs(figures, ours, theirs, done, count, rounds=3):
    def our_rate():
        ids, times = plain_jobs(ours, done, count)
        return count / (max(wait(partial(ours.completed_at, id)) for id in ids) - times[0])

    def their_rate():
        _, times = plain_jobs(theirs, done, count)
        return count / (times[-1] - times[0])

    our, their, ratio = in_turns(our_rate, their_rate, rounds)
    figures.show(f"A burst of {count:,} plain jobs, {LIMIT} at a time", our, "jobs/s")
    figures.show("  on Prefect", their, "jobs/s")
    figures.show("  faster than Prefect by", ratio, "times")


def compare_with_by_hand(figures, python, folder, env, rounds):
    job = job_of(entrypoint="etl.py:etl")
    as_our_job = partial(seconds, job.command, folder, os.environ | job.env)
    our, their, _ = in_turns(as_our_job, partial(seconds, [python, "etl.py"], folder, env), rounds)
    figures.show("The flow as our job, with no worker", our, "s")
    figures.show("  by hand, against Prefect's warm server", their, "s")
    figures.show("  our cost", our - their, "s", at_most=0.5)


def main(python, flows, jobs):
    with sealed() as folder, Figures() as figures:
        os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
        (folder / "etl.py").write_text(FLOW)
        (folder / "prefect.yaml").write_text(PROJECT.format(folder=folder))
        with (
            prefect.server(python) as (_, env, call),
            serving(python.with_name("prefect"), folder, env),
            serving(Path(sys.executable).with_name("dispatcher"), folder, os.environ),
        ):
            ours, theirs = Ours(), Theirs(call)
            compare_flows(figures, ours, theirs, flows)
            compare_with_by_hand(figures, python, folder, env, flows)
            compare_jobs(figures, ours, theirs, folder / "done", jobs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    prefect.add_option(parser, required=True)
    parser.add_argument("--flows", type=int, default=5, metavar="COUNT")
    parser.add_argument("--jobs", type=int, default=200, metavar="COUNT")
    given = parser.parse_args()
    main(given.prefect, given.flows, given.jobs)
