"""Deliver queued messages. Each destination has its own thread, lease and back-off."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from dispatcher.engine.gateway import Gateway
from dispatcher.engine.outbox.log_ends import LogEnds
from dispatcher.engine.report import earliest
from dispatcher.model.events import digests
from dispatcher.model.events.notifications import MAX_NOTIFICATIONS, Mailbox, Message, Notification
from dispatcher.secrets.vault import Vault
from dispatcher.store import Conflict, Database, Write, races

log = logging.getLogger(__name__)

PAGE = 48
"""One transaction removes these, and writes a digest for each."""
LEASE = timedelta(seconds=60)
TIME_PER_PAGE = timedelta(seconds=5)
"""With one slow log and one slow send on top, this is well within the lease."""
LEAST_SECONDS = 2
SKIP_FOR = timedelta(minutes=2)
"""How long a sender that lacks a secret or a permission leaves a destination to the others."""


class Notifier:
    def __init__(self, db: Database, gateway: Gateway, vault: Vault) -> None:
        self._db, self._gateway, self._vault = db, gateway, vault
        self._skip_until: dict[str, datetime] = {}
        self._log_ends = LogEnds(db, gateway)

    def deliver(self, deadline: datetime, wait: bool) -> datetime | None:
        """Send a page at least. Gives the time to come back for the messages that are left."""
        db, until = self._db, deadline - 3 * TIME_PER_PAGE
        timeout = max((deadline - db.clock.now()).total_seconds() if wait else 0, LEAST_SECONDS)
        listening = db.config.cached.subscriptions.notifications
        names = list(db.outbox.with_messages()) if listening else []

        def serve(name: str) -> datetime | None:
            for _ in races():
                with suppress(Conflict):  # Another sender took the lease, and may have finished.
                    return self._serve(name, until)
            raise AssertionError

        return earliest(*self._gateway.parallel(serve, names, MAX_NOTIFICATIONS, timeout))

    def _serve(self, name: str, until: datetime) -> datetime | None:
        db = self._db
        while True:
            box = db.outbox.mailbox(name)
            now = db.clock.now()
            opens = max(box.opens_at(now), self._skip_until.get(name, now))
            if opens > now:
                # A sender reads again after giving up its lease, so it finds what came meanwhile.
                return opens
            queued = db.outbox.messages(name, PAGE)
            if not (messages := [message for message in queued if message.is_due(now)]):
                return queued[0].at if queued else None
            # The end of the last lease may show before the removal of the messages that it sent.
            lease = db.put(box.but(leased_until=now + LEASE))
            box = box.but(revision=db.commit([lease, *map(db.unchanged, messages)]))
            counting: list[Write] = []
            if notification := db.config.read().subscriptions.notifications.get(name):
                box, messages, counting = self._group(notification, box, messages, now)
                if messages:
                    box, messages = self._send(notification, box, messages)
            removals = (db.delete(message, blind=True) for message in messages)
            db.commit([db.put(box.but(leased_until=None)), *removals, *counting])
            if db.clock.now() >= until:
                return (box.retry_at or db.clock.now()) if db.outbox.messages(name, 1) else None

    def _group(
        self, notification: Notification, box: Mailbox, messages: list[Message], now: datetime
    ) -> tuple[Mailbox, list[Message], list[Write]]:
        """Gives the mailbox, the messages to send, and writes that put the others in digests."""
        db = self._db
        period = notification.group_period if db.config.cached.format > 1 else timedelta()
        box, to_send, to_count = digests.sort_out(box, messages, period, now)
        grown = db.outbox.digests([empty for _, empty in to_count])
        for failure, empty in to_count:
            grown[empty.id] = digests.added(grown[empty.id], failure)
        removals = (db.delete(failure, blind=True) for failure, _ in to_count)
        return box, to_send, [*removals, *map(db.put, grown.values())]

    def _send(
        self, notification: Notification, box: Mailbox, messages: list[Message]
    ) -> tuple[Mailbox, list[Message]]:
        """Gives the mailbox as it should now be, and the messages that are finished with."""
        from dispatcher.notifications.delivery import Undelivered, send

        gateway, now = self._gateway, self._db.clock.now
        name, began, size = notification.name, now(), notification.channel.batch_size
        if old := [message for message in messages if box.gives_up_on(message)]:
            log.error("Notification %s gives up %d message(s): %s", name, len(old), box.problem)
            return box.but(dropped=box.dropped + len(old)), old
        # Each retry starts with another message, so one that is rejected holds up no others.
        first = box.failures % len(messages)
        left, done = messages[first:] + messages[:first], list[Message]()
        web_url = self._db.access.web_url()
        while left and now() - began < TIME_PER_PAGE:
            batch, left = left[:size], left[size:]
            whole = [self._log_ends.added_to(each, notification.log_lines) for each in batch]
            try:
                send(notification, whole, self._vault, web_url)
                box = box.after_delivery(now())
            except Undelivered as error:
                problem = gateway.explain(error)
                if not error.for_good:
                    log.warning("Notification %s will be tried again: %s", name, problem)
                    return box.after_failure(problem, now() + box.back_off(error.wait)), done
                log.error("Notification %s gives up a message: %s", name, problem)
                box = box.but(dropped=box.dropped + len(batch), problem=problem)
            except Exception as error:
                problem = gateway.explain(error)
                log.error("Cannot send notification %s from here: %s", name, problem)
                self._skip_until[name] = now() + SKIP_FOR
                return box.after_failure(f"On {gateway.host}: {problem}", now()), done
            done += batch
        return box, done
