"""Typed reads and batched conditional writes over either store."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from random import Random

from dispatcher.clock import Clock
from dispatcher.model.base import Record
from dispatcher.store.backends.retrying import RetryingStore
from dispatcher.store.config_snapshot import ConfigSnapshot
from dispatcher.store.protocol import (
    ANY,
    MAX_WRITES,
    Add,
    Check,
    Conflict,
    Delete,
    Index,
    Item,
    Key,
    Put,
    Range,
    Store,
    Write,
)
from dispatcher.store.repositories.config import ConfigRepository
from dispatcher.store.schema import encoding, layout, versions
from dispatcher.store.schema.kinds import children_of, key_of
from dispatcher.store.schema.layout import R
from dispatcher.store.transactions import Outcome, Stale, Unit, fitting, merged, races

log = logging.getLogger(__name__)


class RecordStore:
    def __init__(self, store: Store, clock: Clock, random: Random) -> None:
        self.store: Store = RetryingStore(store, clock, random)
        self.clock, self.random = clock, random
        self.config = ConfigRepository(self)

    # Reading

    def get(self, kind: type[R], key: Key) -> R | None:
        item = self.store.get([key]).get(key)
        return encoding.decode(kind, item) if item else None

    def get_readable(self, kind: type[R], key: Key) -> R | None:
        """As `get`, but a corrupt record counts as missing."""
        return next(iter(self.get_many(kind, [key])), None)

    def get_many(self, kind: type[R], keys: Collection[Key]) -> list[R]:
        """The records that exist and can be read, in the order asked for."""
        items = self.store.get(keys)
        return list(readable(kind, (items[key] for key in keys if key in items)))

    def get_expected(self, kind: type[R], keys: Collection[Key]) -> list[R]:
        """As `get_many`, by way of `expected_items`."""
        return list(readable(kind, self.expected_items(keys)))

    def expected_items(self, keys: Collection[Key]) -> list[Item]:
        """Up to MAX_WRITES items that were written with one that has been read. Raises Stale.

        DynamoDB may show that one first. A transaction never sees part of another, so it can prove
        that those which are missing have really gone.
        """
        items = self.store.get(keys)
        missing = [Check(key, None) for key in keys if key not in items]
        if missing and not self.try_commit(missing):
            raise Stale
        return [items[key] for key in keys if key in items]

    def read(self, kind: type[R], span: Range) -> list[R]:
        return list(self.each(kind, span))

    def each(self, kind: type[R], span: Range) -> Iterator[R]:
        """As `read`, but no page is read before it is needed."""
        return readable(kind, self.items(span))

    def items(self, span: Range) -> Iterator[Item]:
        """Every item in a range, in ascending order, `span.limit` at a time."""
        while True:
            page = self.store.read(span)
            yield from page
            if len(page) < span.limit:
                return
            span = span._replace(low=page[-1].key.sort + "\x01")

    def entries(self, index: Index, span: Range) -> Iterator[str]:
        """Every index entry in a range, `span.limit` at a time."""
        last = None
        while True:
            page = self.store.read_index(index, span)
            yield from (entry for entry in page if entry != last)
            if len(page) < span.limit:
                return
            last = page[-1]
            span = span._replace(high=last) if span.reverse else span._replace(low=last)
            span = span._replace(limit=max(span.limit, 2))

    # Writing

    def put(self, record: Record, *, blind: bool = False, wake: bool = False) -> Put:
        """A write that holds only if the record is as it was when read, unless `blind`."""
        config, expected = self.config.cached, ANY if blind else record.revision
        return encoding.encode(record, expected, config.retention, wake, config.format)

    def delete(self, record: Record, *, blind: bool = False) -> Delete:
        return Delete(key_of(record), ANY if blind else record.revision)

    def unchanged(self, record: Record) -> Check:
        return Check(key_of(record), record.revision)

    def delete_children(self, record: Record) -> None:
        """Delete whatever belonged to a record that has been deleted."""
        items = (item for span in children_of(record) for item in self.items(span))
        while some := list(islice(items, MAX_WRITES)):
            self.commit([layout.erase(item.key) for item in some])

    def commit(self, writes: Sequence[Write]) -> str:
        version = versions.new_stamp(self.random)
        self.store.commit(writes, version)
        return version

    def try_commit(self, writes: Sequence[Write]) -> bool:
        """False, with nothing written, if a condition did not hold."""
        with suppress(Conflict):
            return bool(self.commit(writes))
        return False

    def commit_some(
        self,
        units: Sequence[Unit],
        fence: ConfigSnapshot | None,
        guards: Unit = (),
        bounds: Mapping[Key, int] | None = None,
        summary: Callable[[Sequence[int]], Write] | None = None,
    ) -> Outcome:
        """Commit the first units that fit one transaction, leaving out any that lose a race.

        `fence` is the configuration that the writes were decided on, if any. Raises Stale if that
        has changed, a guard fails or a counter would pass its bound. `summary` gives one more
        write, about exactly the units at the positions that are committed.
        """
        guards = [self.config.unchanged(fence), *guards] if fence else guards
        room = [*guards, layout.erase(Key(layout.AUDIT, "summary"))] if summary else guards
        trying, lost = list(range(fitting(units, room))), list[int]()
        while trying:
            writes = merged([write for at in trying for write in units[at]], bounds or {})
            writes += [summary(trying)] if summary else []
            try:
                return Outcome(self.commit([*writes, *guards]), trying, lost)
            except Conflict as conflict:
                shared = {write.key for write in writes if isinstance(write, Add)}
                if conflict.keys & (shared | {guard.key for guard in guards}):
                    raise Stale from None
                lost += [at for at in trying if any(w.key in conflict.keys for w in units[at])]
                trying = [at for at in trying if at not in lost]
        return Outcome("", [], lost)

    def commit_all(self, units: Sequence[Unit], fence: ConfigSnapshot | None) -> set[int]:
        """In as many transactions as it takes. Gives the positions of the units that won."""
        won, start = set[int](), 0
        while start < len(units):
            outcome = self.commit_some(units[start : start + MAX_WRITES], fence)
            won.update(start + at for at in outcome.won)
            start += len(outcome.won) + len(outcome.lost)
        return won

    def change(self, empty: R, edit: Callable[[R], R]) -> R:
        """Read, edit and write one record of the engine's own, starting afresh if it is corrupt."""
        for _ in races():
            old = self.get_or(empty)
            new = edit(old)
            with suppress(Conflict):
                return new if new == old else new.but(revision=self.commit([self.put(new)]))
        raise AssertionError

    def get_or(self, empty: R) -> R:
        return self.get_all_or([empty])[0]

    def get_all_or(self, empties: Sequence[R]) -> list[R]:
        """The empty record stands in for one that is missing, and will overwrite a corrupt one."""
        found = {key_of(empty): empty for empty in empties}
        for key, item in self.store.get(list(found)).items():
            read = readable(type(found[key]), [item])
            found[key] = next(read, None) or found[key].but(revision=item.version)
        return list(found.values())


class Repository:
    def __init__(self, records: RecordStore) -> None:
        self._records = records


def readable(kind: type[R], items: Iterable[Item]) -> Iterator[R]:
    for item in items:
        try:
            yield encoding.decode(kind, item)
        except encoding.Corrupt as error:
            log.error("%s", error)
