"""Sending an event to the triggers."""

from typing import Any, NamedTuple

from dispatcher.client.writes import audit
from dispatcher.engine.outbox.relay import trigger
from dispatcher.model.auth.tokens import checked_source
from dispatcher.model.events.matches import TriggerMatch
from dispatcher.model.runs import Run
from dispatcher.store import Database

RUNS_OF_A_GROUP = 100


class Sent(NamedTuple):
    event_id: str
    runs: list[Run]
    """Made now or when it was first sent. Of a group, only the first few."""
    is_new: bool
    """False if it made no run, as when it had been sent before."""


def send_event(db: Database, source: str, detail: Any, key: str | None) -> Sent:
    """The key is the event's id, from which the ids of its runs are derived."""
    id = key or db.new_id()
    event = {
        "id": id,
        "source": checked_source(source),
        "detail-type": "Hook",
        "time": db.clock.now().strftime("%Y-%m-%dT%H:%M:%SZ"),
        "detail": detail,
    }
    made = {run.id: run for run in trigger(db, [event], audit.of_runs(db, "hook"))}
    matches = db.config.cached.subscriptions.matches_on(event)
    ids = (each for m in matches if db.actor.covers(m.deployment) for each in _run_ids(db, m))
    others = db.runs.find_made([each for each in ids if each not in made])
    return Sent(id, [*made.values(), *others], bool(made))


def _run_ids(db: Database, match: TriggerMatch) -> list[str]:
    if match.trigger.for_each and (group := db.pipelines.group(match.deployment, match.run_id)):
        return [group.run_id(index) for index in range(min(group.made, RUNS_OF_A_GROUP))]
    return [match.run_id]
