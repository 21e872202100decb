"""Senders of events in Prefect's form, to triggers that count and combine them.

Each batch is such that the runs it is owed do not depend on the order in which it is counted.
"""

from itertools import count
from uuid import UUID

from tests.simulation.profile import HOUR, SKEW
from tests.simulation.scheduler import moment
from tests.simulation.stories.api import ApiUsers
from tests.simulation.stories.outbox import Owed

THRESHOLD, WITHIN = 3, 600
_OWN = {"batch": "{{ event.payload.batch }}"}
_PAIR = {"batch": "{{ events[1].payload.batch }}", "other": "{{ events[2].payload.batch }}"}
_EACH = {"within": WITHIN, "for_each": ["prefect.resource.id"]}
TRIGGERS = {
    "each": {"expect": ["single"], "parameters": _OWN},
    "third": {"expect": ["counted"], "threshold": THRESHOLD, "parameters": _OWN} | _EACH,
    "crossed": {
        "type": "compound",
        "require": "any",
        "triggers": [
            {"after": ["ping"], "expect": ["pong"]} | _EACH,
            {"after": ["pong"], "expect": ["ping"]} | _EACH,
        ],
        "parameters": _OWN,
    },
    "both": {
        "type": "compound",
        "require": "all",
        "triggers": [{"expect": ["left"]}, {"expect": ["right"]}],
        "parameters": _PAIR,
    },
    "ordered": {
        "type": "sequence",
        "triggers": [{"expect": ["first"]}, {"expect": ["second"]}],
        "parameters": _PAIR,
    },
}


class EventSenders(ApiUsers):
    actions = (
        *["send_one", "send_some", "send_some", "send_slowly"],
        *["send_pair", "send_crossed", "send_sequence"],
    )
    pace = 60

    def __init__(self, sim):
        super().__init__(sim, {name: {"triggers": [t]} for name, t in TRIGGERS.items()})
        # The runs are left waiting until the end, which costs far fewer steps.
        self.file["work_pools"][0]["concurrency_limit"] = 0
        self._ids, self._batches, self._owed, self._sending = count(), count(), Owed(sim), set()

    def submit(self, client):
        getattr(self, self.pick(*self.sim.focus.actions or self.actions))(client)

    def send_one(self, client):
        batch = self._batch("each")
        self._send(self._event("single", batch))
        self._require_run("each", batch)

    def send_some(self, client):
        """All in one window, in which the trigger fires once however many come."""
        size = self.pick(THRESHOLD - 1, THRESHOLD, THRESHOLD, 2 * THRESHOLD)
        batch = self._batch("third" if size >= THRESHOLD else None)
        events = [self._event("counted", batch) for _ in range(size)]
        self.together(*(lambda at=at: self._send(*events[at::3]) for at in range(min(size, 3))))
        self._require_run("third", batch)

    def send_slowly(self, client):
        """The last is too late for the window of the others."""
        batch = self._batch(None)
        self._send(*(self._event("counted", batch) for _ in range(THRESHOLD - 1)))
        self._send(self._event("counted", batch, WITHIN + 1))

    def send_pair(self, client):
        if "both" not in self._sending:
            self._sending.add("both")
            batch = self._batch("both")
            left, right = self._event("left", batch), self._event("right", batch)
            self.together(lambda: self._send(left), lambda: self._send(right))
            self._require_run("both", batch)
            self._sending.remove("both")

    def send_crossed(self, client):
        """Each opens the window in which the other counts, so the later of the two fires."""
        batch = self._batch("crossed")
        ping, pong = self._event("ping", batch), self._event("pong", batch)
        self.together(lambda: self._send(ping), lambda: self._send(pong))
        self._require_run("crossed", batch)

    def send_sequence(self, client):
        """They are further apart than the clocks that time their arrival."""
        if "ordered" not in self._sending:
            self._sending.add("ordered")
            batch = self._batch(None)
            for name in self.pick(["first"], ["second", "first"]):
                self._send(self._event(name, batch))
                self.sim.scheduler.sleep(SKEW + 1)
            self._owed.add("ordered", batch)
            self._send(self._event("second", batch))
            self._require_run("ordered", batch)
            self.sim.scheduler.sleep(SKEW + 1)
            self._sending.remove("ordered")

    def let_everything_finish(self, client):
        client.runs.cancel_many(list(self.sim.promises.runs))

    def made(self, run):
        batch = run.parameters.get("batch", f"nothing: {run.message}")
        self.sim.paths[f"trigger: {run.deployment}"] += 1
        self._owed.settle(run.deployment, batch)
        is_whole = run.parameters.get("other", batch) == batch
        self.sim.require(is_whole, f"{run.deployment} mixed the events of two batches")

    def _batch(self, owed):
        batch = f"batch-{next(self._batches)}"
        if owed:
            self._owed.add(owed, batch)
        return batch

    def _event(self, name, batch, later=0):
        return {
            "id": str(UUID(int=next(self._ids))),
            "event": name,
            "occurred": moment(later - HOUR).isoformat(),
            "resource": {"prefect.resource.id": batch},
            "payload": {"batch": batch},
        }

    def _send(self, *events):
        while not (reply := self.web.call(self.tokens["ops"], "/events", events)).is_final:
            self.web.back_off()
        self.sim.require(reply.status == 204, f"Events were answered with {reply}")

    def _require_run(self, name, batch):
        """The answer comes only once the runs are made."""
        self.sim.require((name, batch) not in self._owed.left(), f"{name} has no run for {batch}")
