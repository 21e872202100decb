"""The calls that start, find and stop tasks in one cluster."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import Any

from botocore.exceptions import ClientError, ConnectionClosedError, SSLError

from dispatcher.model.base import Json
from dispatcher.model.runs import LaunchKey, Observation, Phase
from dispatcher.platforms.ecs.errors import Problem, Wait, explained
from dispatcher.platforms.ecs.region import Region
from dispatcher.platforms.ecs.request import identity
from dispatcher.platforms.ecs.tasks import Task, started_by, task_id

DESCRIBED_AT_ONCE = 100
RESEND_WITHIN = timedelta(seconds=5)
"""Any later, a second send that timed out would outlast the time that a launch is given."""
SEARCHED_AT_MOST = 1000
"""Of running tasks, and of stopped ones, so that a search cannot use up ECS's rate for reads."""
SEARCH_LIFE = timedelta(seconds=1)
SUBMISSIONS_SEARCHED = 100
"""A run with an idempotency key numbers its submissions from a random start.
A task with a much lower number is that of a deleted run which had the same key."""

TaskKeys = Mapping[str, LaunchKey | None]
"""By ARN, each task's key, or None if the task is someone else's."""


class Cluster:
    def __init__(self, region: Region, name: str) -> None:
        self.region, self.name = region, name
        self._ecs = region.client("ecs")
        self._where = f"cluster {name!r} in {region.name}"

    def run(self, key: LaunchKey, request: Json) -> str:
        """The ARN of the key's task, whether this call started it or an earlier one did."""
        began = self.region.clock.now()
        try:
            return self._run(key, request)
        except Problem as problem:
            dropped = isinstance(problem.__cause__, ConnectionClosedError | SSLError)
            if not dropped or self.region.clock.now() - began > RESEND_WITHIN:
                raise
        # The connection may only have been stale, and the token makes a second send safe.
        try:
            return self._run(key, request)
        except Problem as problem:
            # Neither Busy nor Refused, since the first send may have arrived.
            raise Problem(problem.cause, problem.fix, problem.code) from problem

    def _run(self, key: LaunchKey, request: Json) -> str:
        with explained(f"start a task on {self._where}"):
            try:
                reply = self._ecs.run_task(cluster=self.name, **request, **identity(key))
            except ClientError as error:
                # The token is in use with another request, and its task is this launch.
                response: Json = dict(error.response)
                if response.get("resourceIds"):
                    return str(response["resourceIds"][0])
                raise
        if reply.get("tasks"):
            return str(reply["tasks"][0]["taskArn"])
        if not reply.get("failures"):
            raise Problem(
                f"ECS named no task and no failure on {self._where}", "It is asked again."
            )
        # A task has been known to start in spite of a failure. If it cannot be seen yet,
        # `started_earlier` looks again before the next send.
        with suppress(Problem):
            if started := self.running(key):
                return started[0]
        raise Wait(
            f"ECS cannot place the task on {self._where}: {_said(reply['failures'][0])}",
            "The run waits. If it lasts, add capacity or raise the account's vCPU quota.",
        )

    def started_earlier(self, key: LaunchKey) -> str | None:
        """The ARN of a task that an earlier, refused submission of this attempt did start."""
        if key.submission == 1:
            return None

        def search() -> dict[LaunchKey, str]:
            return {
                found: task.taskArn
                for status in ("RUNNING", "STOPPED")
                for task in self.tasks(status, SEARCHED_AT_MOST)
                if not task.is_abandoned and (found := task.key(key.installation))
            }

        # Refused runs come back together, and one search serves them all.
        tasks = self.region.cached(f"tasks {self.name}", search, SEARCH_LIFE)
        numbers = range(1, key.submission)[-SUBMISSIONS_SEARCHED:]
        earlier = (key._replace(submission=number) for number in numbers)
        return next((tasks[each] for each in earlier if each in tasks), None)

    def observe(self, arns: Sequence[str]) -> dict[str, Observation]:
        """An observation for each ARN. One failed call leaves the others' answers standing."""
        found: dict[str, Observation] = {}
        otherwise = Observation(Phase.UNKNOWN, message="ECS left it out.")
        for batch in _batches(arns):
            try:
                reply = self._describe(batch)
            except Problem as problem:
                unknown = Observation(Phase.UNKNOWN, message=str(problem))
                if not problem.code:  # No answer: the other batches would time out too.
                    otherwise = unknown
                    break
                found |= dict.fromkeys(map(task_id, batch), unknown)
                continue
            for failure in reply.get("failures", []):
                phase = Phase.MISSING if failure.get("reason") == "MISSING" else Phase.UNKNOWN
                found[task_id(failure.get("arn", ""))] = Observation(phase, message=_said(failure))
            for task in map(Task.model_validate, reply["tasks"]):
                found[task_id(task.taskArn)] = task.observation()
        return {arn: found.get(task_id(arn), otherwise) for arn in arns}

    def running(self, key: LaunchKey) -> list[str]:
        return self._list(startedBy=started_by(key))

    def find(self, keys: Sequence[LaunchKey]) -> dict[LaunchKey, str]:
        """The ARN of each key's task, if ECS knows of one."""
        # Running tasks come first: one that stops in between is then in the second list.
        found = {key: arn for key in keys for arn in self.running(key)}
        if rest := {started_by(key): key for key in keys if key not in found}:
            # ECS does not take startedBy together with a status, so each task must be read.
            stopped = self.tasks("STOPPED")
            found |= {rest[t.startedBy]: t.taskArn for t in stopped if t.startedBy in rest}
        return found

    def keys(self, installation: str, known: TaskKeys) -> TaskKeys:
        """Of the tasks that are meant to be running. Those already known are not read again."""
        arns = self._list(desiredStatus="RUNNING")
        new = self._read([arn for arn in arns if arn not in known])
        found = {task.taskArn: task.key(installation) for task in new if not task.has_stopped}
        return {arn: known[arn] for arn in arns if arn in known} | found

    def tasks(self, desired_status: str, limit: int | None = None) -> Iterator[Task]:
        return self._read(self._list(limit, desiredStatus=desired_status))

    def stop(self, arn: str) -> None:
        try:
            with explained(f"stop a task on {self._where}"):
                self._ecs.stop_task(cluster=self.name, task=arn, reason="Stopped by dispatcher")
        except Problem as problem:
            if "not found" not in problem.cause:
                raise

    def _read(self, arns: Sequence[str]) -> Iterator[Task]:
        for batch in _batches(arns):
            yield from map(Task.model_validate, self._describe(batch)["tasks"])

    def _describe(self, arns: Sequence[str]) -> Any:
        with explained(f"read the tasks of {self._where}"):
            return self._ecs.describe_tasks(cluster=self.name, tasks=arns)

    def _list(self, limit: int | None = None, **filters: str) -> list[str]:
        pages = self._ecs.get_paginator("list_tasks").paginate(cluster=self.name, **filters)
        no_cluster = suppress(self._ecs.exceptions.ClusterNotFoundException)
        with explained(f"list the tasks of {self._where}"), no_cluster:
            return list(islice((arn for page in pages for arn in page["taskArns"]), limit))
        return []


def _batches(arns: Sequence[str]) -> Iterator[Sequence[str]]:
    return (arns[at : at + DESCRIBED_AT_ONCE] for at in range(0, len(arns), DESCRIBED_AT_ONCE))


def _said(failure: Json) -> str:
    return " ".join(filter(None, (failure.get("reason"), failure.get("detail"))))
