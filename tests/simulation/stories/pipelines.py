"""People with a pipeline, and which runs it owes them, worked out from parameters alone."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from unittest.mock import patch

from dispatcher.engine import Engine
from dispatcher.errors import StoreError
from dispatcher.model.runs import State
from dispatcher.store.repositories.outbox import OutboxRepository
from tests.simulation.process import Process
from tests.simulation.scheduler import EPOCH
from tests.simulation.users import Users

_PASSED = {"start": "{{ upstream.parameters.start }}"}
TRIGGERS = {
    "extract": [],
    "prices": [{"after": "extract", "parameters": _PASSED}],
    "rates": [{"after": "extract", "parameters": _PASSED}],
    "sync": [
        {
            "after": "extract",
            "parameters": _PASSED,
            "for_each": {"item": "{{ upstream.parameters.items }}"},
        }
    ],
    "report": [
        {
            "after": ["prices", "rates", "sync"],
            "parameters": {
                "start": "{{ upstreams.prices.parameters.start }}",
                "other": "{{ upstreams.sync.parameters.start }}",
                "third": "{{ upstreams.rates.parameters.start }}",
            },
        }
    ],
    "each": [],
    "summary": [{"after": "each", "parameters": _PASSED}],
}


class PipelineUsers(Users):
    """They change no trigger and delete nothing, so that what is owed is exact."""

    acts = (1, 6)
    actions = ("submit", "submit", "submit", "fan_out", "retry", "retry", "cancel", "ask_joins")

    def __init__(self, sim):
        super().__init__(sim)
        self.names = list(TRIGGERS)
        plain = {"schedules": [], "max_lateness_seconds": None}
        self.file["deployments"] = [
            self._deployment(name) | plain | {"triggers": triggers}
            for name, triggers in TRIGGERS.items()
        ]
        self._starts, self._items, self._acknowledged = count(), {}, set()
        self._seen, self._rivals, self._is_watched = {}, 0, False
        self._made = defaultdict(dict)
        """For each deployment and start, the id of each item's run."""

    def act(self, action=None, *details):
        super().act(action or self.pick(*self.sim.focus.actions or self.actions), *details)

    def submit(self, client, size=None):
        """Starts often share a logical time, as when a chain is run again."""
        start, day = self._start(size), EPOCH - timedelta(days=self.pick(1, 1, 2))
        parameters = {"start": start, "items": self._items[start]}
        client.runs.submit("extract", parameters=parameters, logical_time=day)

    def submit_empty(self, client):
        """Its group ends at once, so the join's last two upstreams often end together."""
        self.submit(client, 0)

    def fan_out(self, client):
        start = self._start()
        client.runs.submit_each("each", {"item": self._items[start]}, parameters={"start": start})
        self._acknowledged.add(start)

    def fan_out_and_watch(self, client):
        """From now on a quick relay reads the outbox as each run ends, and no old event."""
        self._is_watched = True
        self.sim.profile = replace(self.sim.profile, latency=0.01)
        self.fan_out(client)

    def retry(self, client):
        """Once for each run, and never a Completed one, which would be followed again."""
        asked = self.sim.promises.retries_asked
        if run := self._some_run(
            lambda run: run.is_final and run.state is not State.COMPLETED and not asked[run.id]
        ):
            asked[run] += 1
            client.runs.retry(run)

    def ask_joins(self, client):
        client.deployments.waiting_joins()

    def patches(self):
        yield patch.object(OutboxRepository, "oldest_events", lambda *a: self._some_events(*a))

    def _some_events(self, repository, most, real=OutboxRepository.oldest_events):
        """Clocks differ and commits are late, so no relay can count on its page or its order.

        One that was frozen also holds events that others have long since finished with.
        """
        events = real(repository, most)
        if not events or self._is_watched:
            return events
        if len(events) > 1 and self._rivals < 2 and self.sim.faulty:
            self._rivals += 1
            self.sim.scheduler.spawn(self._relay_beside)
        self._seen |= {event.id: event for event in events}
        page = self.random.sample(events, self.random.randint(1, len(events)))
        old = self.pick(*list(self._seen.values())[-10:])
        return page if old in page or self.random.random() < 0.7 else [*page, old]

    def _relay_beside(self):
        try:
            with suppress(StoreError):
                Engine(Process(self.sim, "relay").runtime).relay()
        finally:
            self._rivals -= 1

    def moved(self, old, new):
        if self._is_watched and new.is_final and self.sim.faulty:
            self._rivals += 1
            self.sim.scheduler.spawn(self._relay_beside)

    def made(self, run):
        name, start, item = run.deployment, run.parameters["start"], run.parameters.get("item")
        made, require = self._made[name, start], self.sim.require
        self.sim.paths[f"pipeline: {name}"] += 1
        require(
            {run.parameters.get(key, start) for key in ("other", "third")} == {start},
            "A join mixed two starts",
        )
        require(item not in made, f"{name} of start {start} ran twice for item {item}")
        made[item] = run.id
        require(item in self._owed(name, start), f"{name} of start {start} ran before its time")
        if TRIGGERS[name] and name != "summary":
            first = self.sim.promises.runs[self._made["extract", start][None]]
            require(run.logical_time == first.logical_time, f"{name} lost its logical time")

    def unmade(self):
        for start in self._items:
            for name in TRIGGERS:
                if lacking := set(self._owed(name, start)) - self._made[name, start].keys():
                    yield f"{name} of start {start} has no run for {sorted(lacking)}"

    def _start(self, size=None):
        start = next(self._starts)
        self._items[start] = list(range(self.pick(0, 1, 2, 3, 5) if size is None else size))
        return start

    def _owed(self, name, start):
        """The items that are owed a run by now. A run that is in no group has the item None."""
        items = self._items[start]
        match name:
            case "extract":
                return self._made[name, start]
            case "each":  # Once any of a group is there, all of it is owed.
                return items if start in self._acknowledged or self._made[name, start] else []
            case "summary":
                is_asked = start in self._acknowledged or self._made[name, start] or items
                return [None] if is_asked and self._completed("each", start, items) else []
            case _ if not self._completed("extract", start):
                return []
            case "report":
                ready = self._completed("prices", start) and self._completed("rates", start)
                ready = ready and self._completed("sync", start, items)
                return [None] if ready else []
        return items if name == "sync" else [None]

    def _completed(self, name, start, items=(None,)):
        runs, made = self.sim.promises.runs, self._made[name, start]
        return all(item in made and runs[made[item]].state is State.COMPLETED for item in items)
