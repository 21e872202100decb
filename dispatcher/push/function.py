"""One invocation: read the event, call the engine, give a summary."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from dispatcher.engine import Engine, Report, Runtime
from dispatcher.engine.logs.answering import ANSWER_SECONDS, LogAnswerer
from dispatcher.errors import DispatcherError, StoreError
from dispatcher.model.auth.jobs import JOB_TOKEN
from dispatcher.model.runs import Run, State, outputs
from dispatcher.platforms.registry import observation_in
from dispatcher.push import inbox as inboxes
from dispatcher.push.access import record_access
from dispatcher.push.inbox import Event, Inbox
from dispatcher.push.queue import Wake, WakeQueue
from dispatcher.push.telemetry import Telemetry
from dispatcher.push.timers import TimerSetter
from dispatcher.secrets.redaction import MASK
from dispatcher.store import Change
from dispatcher.threads import in_background

log = logging.getLogger(__name__)

TIMEOUT = timedelta(seconds=90)
"""The Lambda timeout in both stacks. It leaves a minute for claiming, so ticks alone keep up."""
SHUTDOWN_MARGIN = timedelta(seconds=5)
MAX_EARLY_SECONDS = 2


class Function:
    """Serves one invocation at a time, as a Lambda sandbox does. Any number may share a store."""

    def __init__(self, runtime: Runtime, queue: WakeQueue | None = None) -> None:
        """With no queue there are no timers, and whatever must wait is left to the next tick."""
        self._rt, self._queue = runtime, queue
        self._engine = Engine(runtime)
        self._logs = LogAnswerer(runtime.db, runtime.gateway)
        self._telemetry = Telemetry(os.environ.get("AWS_LAMBDA_FUNCTION_NAME", "dispatcher"))
        self._access_is_recorded = False
        self._unclaimed: set[str] = set()
        """The push pools' runs that this invocation has made or retried, and has not claimed."""
        runtime.db.runs.on_move = self._note_move

    def handle(
        self, event: Any, time_left: timedelta = TIMEOUT, request_id: str | None = None
    ) -> dict[str, Any]:
        rt = self._rt
        began, before = rt.clock.now(), rt.db.runs.tally.copy()
        self._telemetry.begin(request_id)
        self._unclaimed.clear()
        inbox = inboxes.read(event)
        if self._queue:
            self._queue.hops = inbox.hops
        if inbox.stream and self._queue:
            # A shard's batches come one at a time, so a pass here would hold up all later changes.
            self._queue.send([Wake(wake="news", at=int(began.timestamp()))], began)
            return {}

        self._record_access()
        outbox_writes, deadline = rt.db.runs.outbox_writes, began + time_left - SHUTDOWN_MARGIN
        runs, failed = self._take_events(inbox.events, inbox.queued)
        report = Report()
        needs_pass = inbox.tick or inbox.stream or inbox.wakes or self._call_for_a_pass(runs)
        if needs_pass or rt.db.runs.outbox_writes != outbox_writes:
            try:
                with self._answering_for_logs(inbox, deadline):
                    report = self._pass(inbox, deadline) if needs_pass else report
                    self._notify(inbox, deadline)
            except Exception as error:
                if not inbox.queued:
                    raise
                # The messages have done their part, and the next tick does the rest.
                report.errors.append(f"The pass failed: {rt.gateway.explain(error)}")
                log.error("%s", report.errors[-1])
        moved = rt.db.runs.tally - before
        self._telemetry.publish(moved, report, began if inbox.tick else None)
        if inbox.queued:
            return {"batchItemFailures": [{"itemIdentifier": id} for id in failed]}
        return {
            "launched": sum(pool.launched for pool in report.pools.values()),
            "moved": {str(state): count for state, count in moved.items()},
            "waiting_on": {name: p.problem for name, p in report.pools.items() if p.problem},
            "errors": report.errors,
        }

    def _call_for_a_pass(self, runs: Sequence[Run]) -> bool:
        """Whether a run that an event concerned is to start, needs a timer or lets another in."""
        if any(run.state is State.SCHEDULED or outputs.are_awaited(run) for run in runs):
            return True
        if not any(attempt.slots for run in runs if run.is_final for attempt in run.attempts):
            return False
        db = self._rt.db
        pools = [pool.name for pool in db.config.cached.pools.values() if pool.is_push]
        try:
            return bool(db.waiting.pools_with_runs(pools))
        except StoreError:
            return True  # The pass reports it, and the events are not delivered again.

    def _note_move(self, change: Change) -> None:
        old, new, _ = change
        if new.state is not State.SCHEDULED:
            self._unclaimed.discard(new.id)
        elif old is None or old.attempt < new.attempt:
            pool = self._rt.db.config.cached.pools.get(new.pool)
            if pool and pool.is_push:
                self._unclaimed.add(new.id)

    def _record_access(self) -> None:
        """Once for each sandbox, since a change to the stack's options replaces them all."""
        try:
            if not self._access_is_recorded:
                record_access(self._rt)
                self._access_is_recorded = True
        except DispatcherError as error:
            log.error("Cannot record what the function may do: %s", self._rt.gateway.explain(error))

    def _take_events(
        self, events: Sequence[tuple[str, Event]], queued: bool
    ) -> tuple[list[Run], list[str]]:
        """Gives the runs concerned, and the ids of the messages that must come again."""
        try:
            return self._apply([event for _, event in events]), []
        except Exception as error:
            if not queued:
                raise
            if len(events) == 1 or isinstance(error, StoreError):
                problem = self._rt.gateway.explain(error)
                log.error("Cannot take %d events now: %s", len(events), problem)
                return [], [id for id, _ in events]
        singly = [self._take_events([event], queued) for event in events]
        return [run for runs, _ in singly for run in runs], [id for _, ids in singly for id in ids]

    def _apply(self, events: Sequence[Event]) -> list[Run]:
        seen = [observation_in(event, self._rt.gateway.installation) for event in events]
        outbox_writes = self._rt.db.runs.outbox_writes
        # ECS's events repeat a task's variables, and a trigger may store them as parameters.
        masked = [json.loads(JOB_TOKEN.sub(MASK, json.dumps(event))) for event in events]
        runs = [*self._engine.apply_events(filter(None, seen)), *self._engine.trigger(masked)]
        if self._rt.db.runs.outbox_writes != outbox_writes:
            runs += self._engine.relay()
        return runs

    def _pass(self, inbox: Inbox, deadline: datetime) -> Report:
        timers = TimerSetter(self._rt, self._queue, inbox) if self._queue else None
        if inbox.tick:
            report = self._engine.tick(deadline, timers)
        else:
            self._wait_for(inbox.wakes)
            report = self._engine.wake(deadline, lambda pool: pool.name in inbox.polls, timers)
        if timers:
            timers.finished(report, bool(self._unclaimed))
        return report

    @contextmanager
    def _answering_for_logs(self, inbox: Inbox, deadline: datetime) -> Iterator[None]:
        """Beside the pass, so that neither waits for the other's platforms."""
        may_be_asked = inbox.tick or inbox.stream or any(w.wake == "news" for w in inbox.wakes)
        try:
            requests = self._logs.waiting(lambda request: request.is_push) if may_be_asked else []
        except StoreError as error:
            log.warning("Cannot look for requests for logs: %s", error)
            requests = []
        seconds = min(ANSWER_SECONDS, (deadline - self._rt.clock.now()).total_seconds())
        answered = in_background(lambda: self._logs.answer(requests, seconds)) if requests else None
        try:
            yield
        finally:
            if answered:
                answered.result()  # Lambda freezes every thread once the handler returns.

    def _notify(self, inbox: Inbox, deadline: datetime) -> None:
        if (again := self._engine.notify(deadline, late=inbox.tick)) and self._queue:
            TimerSetter(self._rt, self._queue, inbox).expect([again])

    def _wait_for(self, wakes: Sequence[Wake]) -> None:
        """By this machine's clock a timer may be early, and its instant would then be missed."""
        now = self._rt.clock.now().timestamp()
        if early := [wake.at - now for wake in wakes if 0 < wake.at - now <= MAX_EARLY_SECONDS]:
            self._rt.clock.sleep(max(early))
