"""Changes that something listens for, and the messages that are queued for each destination."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from dispatcher.model.events.notifications import LateWatch, Mailbox, Message
from dispatcher.model.events.subscriptions import OutboxEvent
from dispatcher.model.runs import Run
from dispatcher.store.protocol import Check, Range
from dispatcher.store.record_store import Repository, readable
from dispatcher.store.schema import layout
from dispatcher.store.transactions import Stale


class OutboxRepository(Repository):
    def oldest_events(self, most: int) -> list[OutboxEvent]:
        return list(islice(self._records.each(OutboxEvent, Range(layout.OUTBOX, limit=most)), most))

    def messages(self, notification: str, most: int) -> list[Message]:
        """Oldest first."""
        span = layout.under(layout.MESSAGES, notification)._replace(limit=most)
        return list(islice(self._records.each(Message, span), most))

    def runs_of(self, events: Collection[OutboxEvent]) -> dict[str, Run]:
        """By id, the runs of a page of events, each as its event left it or later. Raises Stale.

        DynamoDB may show an event before the change that was written with it. A transaction never
        sees part of another, so it can prove that a run in some other state has moved on.
        """
        items = self._records.store.get(sorted({layout.run_key(e.run.id) for e in events}))
        runs = {run.id: run for run in readable(Run, items.values())}
        told = {(event.run.id, event.run.state) for event in events}
        doubted = {id for id, state in told if id not in runs or runs[id].state != state}
        keys = map(layout.run_key, sorted(doubted))
        as_read = [Check.as_read(key, items.get(key)) for key in keys]
        if as_read and not self._records.try_commit(as_read):
            raise Stale
        return runs

    def digests(self, empties: Sequence[Message]) -> dict[str, Message]:
        """By id, each as it is stored, or else as it is given."""
        return {m.id: m for m in self._records.get_all_or(empties)} if empties else {}

    def with_messages(self) -> Iterator[str]:
        """The notifications that have messages waiting, at the cost of one read for each."""
        span = Range(layout.MESSAGES, limit=1)
        while found := self._records.store.read(span):
            name = found[0].key.sort.partition(layout.SEP)[0]
            yield name
            span = span._replace(low=layout.past(name))

    def mailbox(self, notification: str) -> Mailbox:
        return self._records.get_or(Mailbox(notification=notification))

    def late_watch(self, notification: str, pool: str) -> LateWatch:
        return self._records.get_or(LateWatch(notification=notification, pool=pool))
