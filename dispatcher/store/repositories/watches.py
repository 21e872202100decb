"""How expectations stand. One index lists those that are missed, and then the rest by next look."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from dispatcher.model.events.expectations import Watch
from dispatcher.store.protocol import Check, Delete, Index, Range, Write
from dispatcher.store.record_store import Repository, readable
from dispatcher.store.schema import layout
from dispatcher.store.schema.indexes import WatchEntry


class WatchAsRead(NamedTuple):
    watch: Watch | None
    """None if it is missing or corrupt."""
    unchanged: Check


class WatchRepository(Repository):
    def get(self, deployments: Iterable[str]) -> dict[str, Watch]:
        """Without any that is missing or corrupt."""
        keys = [layout.watch_key(name) for name in deployments]
        found = self._records.get_many(Watch, keys) if keys else []
        return {watch.deployment: watch for watch in found}

    def get_or(self, fresh: Sequence[Watch]) -> list[Watch]:
        """A fresh one stands in for one that is missing, and will overwrite a corrupt one."""
        return self._records.get_all_or(fresh)

    def get_to_change(self, deployments: Iterable[str]) -> dict[str, WatchAsRead]:
        keys = {layout.watch_key(name): name for name in deployments}
        items = self._records.store.get(list(keys)) if keys else {}
        found = {watch.deployment: watch for watch in readable(Watch, items.values())}
        return {
            name: WatchAsRead(found.get(name), Check.as_read(key, items.get(key)))
            for key, name in keys.items()
        }

    def change(self, old: WatchAsRead, new: Watch | None) -> Write:
        """A check if nothing changes, since DynamoDB may show a deployment before its watch."""
        if new is old.watch:
            return old.unchanged
        key, version = old.unchanged.key, old.unchanged.expected
        return self._records.put(new.but(revision=version)) if new else Delete(key, version)

    def missed_or_due(self, now: datetime) -> Iterator[WatchEntry]:
        """In one request, however many others there are. An entry may be out of date."""
        return self._entries(Range(layout.WATCHES, high=layout.past(layout.stamp(now))))

    def missed(self) -> Iterator[WatchEntry]:
        return self._entries(layout.under(layout.WATCHES, layout.MISSED_FIRST))

    def _entries(self, span: Range) -> Iterator[WatchEntry]:
        return map(WatchEntry.parse, self._records.entries(Index.TIMER, span))
