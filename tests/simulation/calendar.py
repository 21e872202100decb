"""Which instants were owed a run, worked out by arithmetic from what was deployed and when."""

from collections import defaultdict
from math import ceil, floor, inf
from typing import NamedTuple

from tests.simulation.actors import PREFETCH
from tests.simulation.profile import SKEW
from tests.simulation.scheduler import seconds_of


class Version(NamedTuple):
    """A change takes effect at some time between its author's start and its commit."""

    earliest: float
    latest: float
    periods: dict[str, float]
    """By line, for the active schedules."""


class Calendar:
    def __init__(self, sim):
        self.sim = sim
        self._backfills = []
        self._versions = defaultdict(lambda: [Version(-inf, -inf, {})])
        self._deleted_at = {}
        self._runs, self._skips = defaultdict(set), defaultdict(list)
        self._furthest_ahead = SKEW / 2 + PREFETCH

    def declared(self, name, deployment, author):
        live = deployment.schedules if deployment and not deployment.paused else ()
        periods = {s.parameters["line"]: s.timing.interval for s in live if s.active is not False}
        self._furthest_ahead = max(self._furthest_ahead, author.skew)
        latest = self.sim.scheduler.now + self._furthest_ahead
        self._versions[name].append(Version(author.began + author.skew, latest, periods))
        if deployment is None:  # What it was owed goes with it.
            self._deleted_at[name] = latest

    def backfilling(self, name, start, end, author):
        """It fires whatever is due by its author's clock, and no new schedule starts before."""
        self._backfills.append((name, start, end))
        self._furthest_ahead = max(self._furthest_ahead, author.skew)

    def fired(self, run, deployment):
        name, line, at = run.deployment, run.parameters["line"], seconds_of(run.scheduled_time)
        runs, skips, require = self._runs[name, line], self._skips[name, line], self.sim.require
        last = seconds_of(run.skipped_through or run.scheduled_time)
        # A backfill may run what was skipped, or what ran under another slug.
        if not any(n == name and start <= last and at <= end for n, start, end in self._backfills):
            again = any(at <= instant <= last for instant in runs)
            again |= any(low <= last and at <= high for low, high in skips)
            require(not again, f"The instant {at:g} of {name}/{line} was fired twice")
            require(any(self._owed(name, line, at)), f"{name}/{line} had no instant {at:g}")
        if run.skipped_through:
            allowed = deployment.catchup != "all" or deployment.max_lateness_seconds
            require(allowed, f"The instant {at:g} of {name}/{line} was skipped against its policy")
            skips.append((at, last))
        else:
            runs.add(at)

    def unfired(self):
        for name, versions in self._versions.items():
            for line, period in sorted({pair for v in versions for pair in v.periods.items()}):
                first = ceil(max(0, self._deleted_at.get(name, 0)) / period)
                for n in range(first, floor(versions[-1].latest / period) + 1):
                    at = n * period
                    done = at in self._runs[name, line]
                    done |= any(low <= at <= high for low, high in self._skips[name, line])
                    if not done and all(self._owed(name, line, at)):
                        yield f"the instant {at:g} of {name}/{line} has no run"

    def _owed(self, name, line, at):
        """The verdict of each version that may have been in force at that time."""
        versions = self._versions[name]
        ends = [version.latest for version in versions[1:]] + [inf]
        return [
            line in version.periods and at % version.periods[line] == 0
            for version, end in zip(versions, ends, strict=True)
            if version.earliest <= at <= end
        ]
