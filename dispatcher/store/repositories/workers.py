"""What the workers and the function record of themselves: heartbeats, ticks and timers."""

from collections.abc import Callable
from datetime import datetime

from dispatcher.model.config.workers import TICK_OVERDUE, Tick, TickBesideOlder, Timers, Worker
from dispatcher.store.record_store import Repository
from dispatcher.store.schema import layout, versions


class WorkerRepository(Repository):
    def all(self, pool: str | None = None) -> list[Worker]:
        """The workers seen in the past day. One too old for the store's format is stopped."""
        found = self._records.read(Worker, layout.under(layout.WORKERS, *[pool] if pool else []))
        is_too_new = self._records.config.cached.format > 1
        return [w.but(stopped=True) if is_too_new and versions.is_older(w) else w for w in found]

    def online(self) -> list[Worker]:
        now = self._records.clock.now()
        return [worker for worker in self.all() if worker.is_online(now)]

    def older(self) -> list[Worker]:
        """The workers that read only format 1."""
        return list(filter(versions.is_older, self.all()))

    def last_tick(self) -> datetime | None:
        ticks = self._records.get_many(Tick, [layout.TICK, layout.TICK_BESIDE_OLDER])
        return max((tick.at for tick in ticks), default=None)

    def function_version(self) -> str | None:
        """Of the program that made the last tick, unless an older one is ticking as well."""
        ticks = self._records.get_many(Tick, [layout.TICK, layout.TICK_BESIDE_OLDER])
        tick = self.older_tick() or max(ticks, key=lambda tick: tick.at, default=None)
        return versions.written_by(tick) if tick else None

    def version_of(self, worker: Worker) -> str:
        return versions.written_by(worker)

    def older_tick(self) -> Tick | None:
        """The latest tick, if it is recent and was made by a program that reads only format 1."""
        return next(filter(self._is_older, self._records.get_many(Tick, [layout.TICK])), None)

    def record_tick(self, at: datetime) -> None:
        """Never over an older program's tick, which is all that shows it to be running."""
        records, tick = self._records, Tick(at=at)
        if records.config.cached.format == 1:
            last = records.get_or(tick)
            if not self._is_older(last) and records.try_commit([records.put(last.but(at=at))]):
                return
            tick = TickBesideOlder(at=at)
        records.commit([records.put(tick, blind=True)])

    def _is_older(self, tick: Tick) -> bool:
        is_recent = self._records.clock.now() - tick.at <= TICK_OVERDUE
        return tick.revision is not None and is_recent and versions.is_older(tick)


class TimerRepository(Repository):
    def get(self) -> Timers:
        return self._records.get_or(Timers())

    def change(self, edit: Callable[[Timers], Timers]) -> None:
        self._records.change(Timers(), edit)
