"""`client.runs`: submit, find, follow, cancel and retry runs."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from dispatcher.client import views
from dispatcher.client.queries import logs
from dispatcher.client.queries.follow import follow
from dispatcher.client.queries.lookup import find_deployment, find_run, run_filter, utc
from dispatcher.client.queries.why import why
from dispatcher.client.resources import Resource
from dispatcher.client.writes import audit, bulk_runs
from dispatcher.errors import DispatcherError, InUse, InvalidInput, NotFound
from dispatcher.model.base import Json, clip
from dispatcher.model.runs import Run, State, lifecycle
from dispatcher.platforms.registry import driver_for
from dispatcher.store import Change, Stale, races

STOP_SECONDS = 180
"""Time for a tick to stop a job, for its grace period, and for another tick to see it gone."""


class Runs(Resource):
    """Wherever a run is named, its id, the start of its id or its name will do."""

    def submit(
        self,
        deployment: str,
        *,
        parameters: Json | None = None,
        job_variables: Json | None = None,
        tags: Iterable[str] = (),
        name: str | None = None,
        start_at: datetime | None = None,
        start_in: timedelta | None = None,
        idempotency_key: str | None = None,
        logical_time: datetime | None = None,
    ) -> views.FlowRun:
        """A key that was used before gives the same run again, for as long as that run is kept."""
        return self.submit_many(
            deployment,
            1,
            parameters=parameters,
            job_variables=job_variables,
            tags=tags,
            name=name,
            start_at=start_at,
            start_in=start_in,
            idempotency_key=idempotency_key,
            logical_time=logical_time,
        )[0]

    def submit_many(self, deployment: str, count: int, **options: Any) -> list[views.FlowRun]:
        """Several runs alike. The options are those of `submit`."""
        return list(bulk_runs.create(self._rt, deployment, count, options))

    def submit_each(self, deployment: str, for_each: Json, **options: Any) -> list[views.FlowRun]:
        """A group of one run for each item, as in `{"customer": ["a", "b"]}`.

        The options are those of `submit`. If this is interrupted, the next pass makes the rest.
        """
        return list(bulk_runs.create(self._rt, deployment, 1, options | {"for_each": for_each}))

    def get(self, run: str) -> views.FlowRun:
        return self._view(find_run(self._db, run))

    def ls(
        self,
        *,
        states: Iterable[str] = (),
        deployment: str | None = None,
        flow_name: str | None = None,
        pool: str | None = None,
        queue: str | None = None,
        tag: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        ended_since: datetime | None = None,
        limit: int = 15,
    ) -> list[views.FlowRun]:
        """Newest first, by scheduled time. A limit of 0 means all."""
        wanted = run_filter(
            self._db, states, deployment, flow_name, pool, queue, tag, since, before, ended_since
        )
        return list(bulk_runs.newest(self._db, wanted, limit))

    def watch(
        self, run: str, *, timeout: float | None = None, interval: float = 1.0
    ) -> Iterator[views.FlowRun]:
        """The run now, and each time it changes, until it has finished. Raises TimeoutError."""
        clock, latest = self._rt.clock, self.get(run)
        began = clock.now()
        yield latest
        while not latest.is_final:
            left = interval if timeout is None else timeout - (clock.now() - began).total_seconds()
            if left <= 0:
                raise TimeoutError(f"Run {latest.id} is still {latest.state} after {timeout:g} s.")
            clock.sleep(min(interval, left))
            if (newer := self.get(latest.id)) != latest:
                yield (latest := newer)

    def wait(self, run: str, *, timeout: float | None = None) -> views.FlowRun:
        *_, last = self.watch(run, timeout=timeout)
        return last

    def why(self, run: str) -> views.Why:
        found = why(self._db, find_run(self._db, run))
        if not self._db.actor.is_scoped:
            return found
        others = self._db.runs.get(id for cause in found.causes for id in cause.run_ids[:200])
        shown = {other.id for other in others if self._db.actor.covers(other.deployment)}
        causes = (c.but(run_ids=tuple(filter(shown.__contains__, c.run_ids))) for c in found.causes)
        return found.but(causes=tuple(causes))

    def logs(self, run: str, *, attempt: int | None = None) -> str:
        """The output of the latest attempt, or of the one given; empty if it has not started."""
        return logs.read(self._rt, find_run(self._db, run), attempt)

    def follow(self, run: str, *, interval: float = 1.0) -> Iterator[str]:
        """The output so far, then each new part, over any retries, until the run has finished."""
        yield from follow(self._rt, find_run(self._db, run), interval)

    def request(self, run: str) -> Json | None:
        """What the latest attempt sent to its platform."""
        found = find_run(self._db, run)
        return found.current.plan.request if found.attempts else None

    def console_url(self, run: str) -> str | None:
        """The job's page in its cloud's console."""
        found = find_run(self._db, run)
        if not found.attempts:
            return None
        return driver_for(found.current.platform).console_url(self._rt.gateway.launch_of(found))

    def cancel(self, run: str, *, note: str = "") -> views.FlowRun:
        """A waiting run ends at once. An active one is Cancelling until its job has stopped."""
        found = find_run(self._db, run)
        if found.is_final and found.state is not State.CANCELLED:
            raise InvalidInput(
                f"Run {found.id} is already {found.state}: there is nothing to stop."
            )
        if cancelled := next(bulk_runs.cancel(self._db, [found.id], note), None):
            return cancelled
        raise NotFound(
            f"Run {found.id} has just expired or become unreadable, so it was not cancelled. "
            "`dispatcher flow-run inspect` says which."
        )

    def cancel_many(self, ids: Iterable[str]) -> list[views.FlowRun]:
        """By full id. Runs that have finished meanwhile are given back as they are."""
        return list(bulk_runs.cancel(self._db, ids))

    def reschedule(
        self, run: str, start_at: datetime | None = None, *, note: str = ""
    ) -> views.FlowRun:
        """Make a waiting run due now, or at the time given."""
        due = utc(start_at) if start_at else self._rt.clock.now()
        message = f"Rescheduled by {self._db.actor} for {due.isoformat(timespec='seconds')}. {note}"
        found = find_run(self._db, run)
        [after] = self._db.runs.update(
            [found],
            lambda r: lifecycle.reschedule(r, due, clip(message.strip())),
            audit=audit.of_runs(self._db, "reschedule"),
        )
        if after.state is not State.SCHEDULED:
            raise InvalidInput(f"Run {after.id} is {after.state}. Only a waiting run can be moved.")
        return self._view(after)

    def retry(self, run: str, *, start_at: datetime | None = None, note: str = "") -> views.FlowRun:
        """Give a finished run a new attempt, with the deployment as it is now."""
        asked = latest = find_run(self._db, run)
        if not asked.is_final:
            raise InvalidInput(f"Run {asked.id} is still {asked.state}. Wait for it, or cancel it.")
        if asked.skipped_through:
            raise InvalidInput(f"Run {asked.id} stands for skipped instants. {asked.message}")
        if asked.unfilled:
            raise InvalidInput(
                f"Run {asked.id} never got its trigger's values, so a retry would run without "
                f"them. Run what it follows again, once this is put right: {asked.message}"
            )
        for _ in races():
            config, now = self._db.config.read(), self._rt.clock.now()
            new = lifecycle.retry_by_hand(
                latest, f"Retried by {self._db.actor}. {note}".strip(), now
            )
            new = new.but(due=max(utc(start_at), now)) if start_at else new
            new = lifecycle.reroute(new, find_deployment(self._db, latest.deployment), now)
            with suppress(Stale):
                self._db.runs.save_some(
                    [Change(latest, new)], config, audit=audit.of_runs(self._db, "retry")
                )
            # Only the run can say: a write whose reply was lost looks like one that was refused.
            latest = find_run(self._db, asked.id)
            if latest.history != asked.history:
                break
        return self._view(latest)

    def delete(self, run: str, *, force: bool = False) -> None:
        """Raises InUse if the run is active. `force` cancels it and waits for its job to stop."""
        for _ in races():
            found = find_run(self._db, run)
            if found.is_active and not force:
                raise InUse(f"Run {found.id} is {found.state}. Deleting it also stops its job.")
            if found.is_active:
                self._stop(found.id)
                continue
            if found.member and not found.is_final:
                self.cancel_many([found.id])  # Or its group would wait for it for ever.
                continue
            if self._db.try_commit([self._db.delete(found), audit.of_deleted_run(self._db, found)]):
                break
        self._db.delete_children(found)

    def _stop(self, id: str) -> None:
        """The record holds the job's slots and its handle, so it must outlast the job."""
        self.cancel_many([id])
        kept = f"Run {id} is Cancelling, and is kept until its job has stopped."
        for cause in self.why(id).causes:
            if cause.code in ("no-worker", "no-tick"):
                raise DispatcherError(f"{kept} {cause.message} Then delete the run again.")
        try:
            self.wait(id, timeout=STOP_SECONDS)
        except TimeoutError:
            raise DispatcherError(f"{kept} Delete it again then.") from None

    def _view(self, run: Run) -> views.FlowRun:
        return views.FlowRun.of(run, self._rt.clock.now(), self._db.config.cached.renamed)
