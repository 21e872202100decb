"""Timers: delayed messages that bring the next pass when it is needed, not at the next minute.

Lambda cuts a chain of invocations through a queue at about 16 hops, so timers do not hand on to
each other. The tick, which begins a chain, sets all that it can foresee; another invocation adds
only what has come up since. A timer that is lost costs time until the next tick, and nothing else.
"""

import logging
from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from math import ceil
from threading import Lock

from dispatcher.engine import PoolReport, Report, Runtime
from dispatcher.engine.scheduler import instants_until
from dispatcher.model.config.workers import Timers
from dispatcher.model.limits.concurrency import spans_pools
from dispatcher.model.limits.launch_rate import CLOCK_JUMP
from dispatcher.model.runs import State
from dispatcher.platforms.registry import driver_for
from dispatcher.push.inbox import Inbox
from dispatcher.push.queue import Wake, WakeQueue

log = logging.getLogger(__name__)

TICK_HORIZON = timedelta(seconds=140)
HORIZON = timedelta(seconds=70)
"""Over a minute, so the next tick is in time for the rest. And over a minute less than the tick's,
so whatever could be foreseen has its timer already."""
QUICK_RETRY = timedelta(seconds=10)
"""A pool that backs off for longer is left to the tick, so that it goes quiet."""
POLL_SECONDS = 2
JOBS_PER_POLL = 25
"""A pool with more active jobs is polled less often, to keep within its platform's read quota."""
FEW_POOLS = 10
"""Their statuses cost less to read than a few hundred active runs, and often make that needless."""


class TimerSetter:
    """Sets one invocation's timers."""

    def __init__(self, rt: Runtime, queue: WakeQueue, inbox: Inbox) -> None:
        self._rt, self._queue, self._inbox = rt, queue, inbox
        self._horizon = TICK_HORIZON if inbox.tick else HORIZON
        self._lock = Lock()
        self._has_handed_over = False

    def fired(self, next_instant: datetime | None) -> None:
        until = self._rt.clock.now() + self._horizon
        if next_instant is None or next_instant > until:
            return
        if self._inbox.tick or self._seconds([next_instant]) - self._rt.db.timers.get().seconds:
            self.expect([next_instant, *instants_until(self._rt.db, until)])

    def served(self, pool: PoolReport) -> None:
        times = list(pool.due_later)
        horizon = QUICK_RETRY if pool.problem else self._horizon
        if pool.out_of_time and pool.launched:
            self._hand_over()
        elif pool.next_at and pool.next_at <= self._rt.clock.now() + horizon:
            times.append(pool.next_at)
        self.expect(times)
        for name, jobs in self._pools_to_poll(pool.awaited).items():
            self._poll(name, POLL_SECONDS * ceil(jobs / JOBS_PER_POLL))

    def expect(self, times: Iterable[datetime]) -> None:
        if wanted := self._seconds(times):
            self._send(lambda timers: [_timer(at) for at in sorted(wanted - timers.seconds)])

    def finished(self, report: Report, unseen: bool) -> None:
        """Look once more in a moment, if the pass may have come too early to see something.

        `unseen` says that the invocation's own runs still wait: an index shows them after a delay.
        """
        moved = report.moved
        news = any(wake.wake == "news" for wake in self._inbox.wakes)
        found = moved or any(pool.blocked for pool in report.pools.values())
        # Pools are served side by side, so one may free a tag's slot just after another looked.
        shared = any(spans_pools(s) for pool in report.pools.values() for s in pool.awaited)
        freed = moved.keys() - {State.PENDING, State.RUNNING, State.CANCELLING}
        if unseen or (news and not found) or (shared and freed):
            self.expect([self._rt.clock.now()])

    def _hand_over(self) -> None:
        """With no delay, since the launch rate that goes unused meanwhile cannot be made up."""
        if not self._has_handed_over:
            self._has_handed_over = True
            self._send(lambda _: [_timer(int(self._rt.clock.now().timestamp()))])

    def _pools_to_poll(self, awaited: Collection[str]) -> dict[str, int]:
        """The push pools that will free an awaited slot with no event, and their active jobs."""
        pools = {pool.name for pool in self._rt.db.config.cached.pools.values() if pool.is_push}
        if not awaited or (len(pools) <= FEW_POOLS and not self._without_events(pools)):
            return {}
        active_runs = [active for active in self._rt.db.runs.active() if not active.unseen]
        names = {active.pool for active in active_runs if any(map(active.is_in, awaited))}
        return {
            name: sum(active.pool == name for active in active_runs)
            for name in self._without_events(names & pools)
        }

    def _without_events(self, pools: Collection[str]) -> list[str]:
        return [
            name
            for name, status in self._rt.db.pools.statuses(sorted(pools)).items()
            if not all(driver_for(used.platform).sends_events(used.place) for used in status.places)
        ]

    def _poll(self, pool: str, every: int) -> None:
        now = int(self._rt.clock.now().timestamp())
        until = now + int(self._horizon.total_seconds()) // 2

        def missing_polls(timers: Timers) -> list[Wake]:
            last = timers.polls.get(pool, 0)
            last = last if _is_pending(last, self._rt.clock.now()) else 0
            if last > now and not self._inbox.tick:
                return []  # A new timer at each poll would add a hop at each poll.
            first = max(last, now) + every
            return [_timer(at, pool) for at in range(first, until + 1, every)]

        self._send(missing_polls)

    def _send(self, missing: Callable[[Timers], list[Wake]]) -> None:
        """Of the invocations that want a timer, the one that records it sends it."""
        if self._queue.is_at_hop_limit:
            return
        rt, won = self._rt, list[Wake]()

        def record(timers: Timers) -> Timers:
            won[:] = missing(timers)
            return _with_wakes(timers, won, rt.clock.now()) if won else timers

        with self._lock:
            rt.db.timers.change(record)
            try:
                self._queue.send(won, rt.clock.now())
            except Exception as error:
                problem = rt.gateway.explain(error)
                log.error("Cannot set a timer, so work waits for a tick: %s", problem)
                # Some may have gone, but a timer set twice is better than one never set.
                rt.db.timers.change(lambda t: Timers(revision=t.revision))

    def _seconds(self, times: Iterable[datetime]) -> set[int]:
        """Always in the future: a timer that has gone off stands for no further pass."""
        now = self._rt.clock.now()
        near = (time for time in times if time <= now + self._horizon)
        return {max(ceil(time.timestamp()), int(now.timestamp()) + 1) for time in near}


def _timer(at: int, poll: str | None = None) -> Wake:
    return Wake(wake="timer", at=at, poll=poll)


def _with_wakes(timers: Timers, wakes: Collection[Wake], now: datetime) -> Timers:
    seconds = timers.seconds | {wake.at for wake in wakes if not wake.poll}
    polls = timers.polls | {wake.poll: wake.at for wake in wakes if wake.poll}
    return timers.but(
        seconds=frozenset(at for at in seconds if _is_pending(at, now)),
        polls={pool: at for pool, at in polls.items() if _is_pending(at, now)},
    )


def _is_pending(at: int, now: datetime) -> bool:
    """A timer that is further off than any is ever set was recorded by a wrong clock."""
    return 0 < at - now.timestamp() < (TICK_HORIZON + CLOCK_JUMP).total_seconds()
