"""From whatever Lambda delivers to what the function is being asked to do."""

import json
import logging
from dataclasses import dataclass, field
from typing import Any

from dispatcher.errors import InvalidInput
from dispatcher.push.queue import QueuedWake

log = logging.getLogger(__name__)

Event = dict[str, Any]


@dataclass
class Inbox:
    tick: bool = False
    stream: bool = False
    """The table has changed. How does not matter, since a pass reads the table."""
    queued: bool = False
    wakes: list[QueuedWake] = field(default_factory=list)
    events: list[tuple[str, Event]] = field(default_factory=list)
    """From EventBridge, each with the id of the message that carried it."""

    @property
    def hops(self) -> int:
        return max((wake.hops for wake in self.wakes), default=0)

    @property
    def polls(self) -> set[str]:
        return {wake.poll for wake in self.wakes if wake.poll}


def read(event: Any) -> Inbox:
    match event:
        case {"Records": [{"eventSource": "aws:dynamodb"}, *_]}:
            return Inbox(stream=True)
        case {"Records": [{"eventSource": "aws:sqs"}, *_] as records}:
            return _from_queue(records)
        case {"detail-type": "Scheduled Event"}:
            return Inbox(tick=True)
        case {"detail-type": str(), "source": str()}:
            return Inbox(events=[("", event)])
        case _ if not event:
            return Inbox(tick=True)
    raise InvalidInput(
        "The function takes EventBridge events, and batches from its queue or its table's stream. "
        "For a tick, invoke it with {}."
    )


def _from_queue(records: list[Event]) -> Inbox:
    inbox = Inbox(queued=True)
    for record in records:
        try:
            match body := json.loads(record["body"]):
                case {"detail-type": str(), "source": str()}:
                    inbox.events.append((record["messageId"], body))
                case _:
                    inbox.wakes.append(QueuedWake.model_validate(body))
        except (ValueError, RecursionError):
            # Delivering it again would not help. Its text is not logged: it could hold anything.
            log.warning("Dropped message %s, which is no event and no timer.", record["messageId"])
    return inbox
