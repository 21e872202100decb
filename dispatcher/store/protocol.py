"""What a database backend must do. Both backends pass one conformance suite."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from dispatcher.errors import StoreError

MAX_WRITES = 100
MAX_COMMIT_BYTES = 3_800_000
MAX_BODY_BYTES = 390_000
"""DynamoDB's limits, less room for keys. SQLite keeps them too, so that any store can move."""

ANY = "*"
"""As an expected version: no condition. None expects that there is no such item."""


class Key(NamedTuple):
    partition: str
    sort: str


class Index(StrEnum):
    STATE = "state"
    LANE = "lane"
    HISTORY = "history"
    TIMER = "timer"


class Item(NamedTuple):
    key: Key
    version: str
    body: str
    total: int = 0
    """The sum of every Add."""
    expires_at: int | None = None


class Range(NamedTuple):
    """Up to `limit` sort keys of one partition, from `low` to `high` inclusive."""

    partition: str
    low: str = "\x01"
    high: str = "\U0010ffff\U0010ffff"
    limit: int = 1000
    reverse: bool = False


@dataclass(slots=True)  # A frozen one takes four times as long to make.
class Put:
    key: Key
    expected: str | None
    body: str
    indexes: Mapping[Index, Key] = field(default_factory=dict)
    expires_at: int | None = None
    """Seconds since the epoch. The item may be readable for days after."""
    wake: bool = False
    """Lets this write through the stream's filter, to wake the function."""
    may_compress: bool = False
    """Lets a backend keep the body in a form that a program of format 1 cannot read."""
    once: bool = False
    """Its edit would count twice if redone. A repeat must succeed, even if overwritten since."""


@dataclass(frozen=True, slots=True)
class Delete:
    key: Key
    expected: str | None


@dataclass(frozen=True, slots=True)
class Check:
    key: Key
    expected: str | None

    @classmethod
    def as_read(cls, key: Key, item: Item | None) -> "Check":
        """That the item is still as it was read, or still absent."""
        return cls(key, item.version if item else None)


@dataclass(frozen=True, slots=True)
class Add:
    """Add to a counter, which starts at 0, unless that takes it above `at_most`."""

    key: Key
    amount: int
    at_most: int | None = None
    expected: str | None = ANY


Write = Put | Delete | Check | Add


class Conflict(Exception):
    """Nothing was written, because the conditions on these keys did not hold."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self.keys = frozenset(keys)
        super().__init__(sorted(self.keys))


class Transient(StoreError):
    """Worth trying again. A commit that raised this may or may not have been applied."""


class Unreachable(Transient):
    """No answer came. That is as often a wrong address as an outage, so it is tried less."""


class Store(Protocol):
    """Safe to call from several threads. Sort keys order as their UTF-8 bytes do."""

    def get(self, keys: Collection[Key]) -> dict[Key, Item]:
        """The latest version of those items that exist."""

    def read(self, span: Range) -> list[Item]:
        """The latest version of the items in a range. Fewer than the limit means no more."""

    def read_index(self, index: Index, span: Range) -> list[str]:
        """Sort keys from an index. They may be stale: they suggest, and a commit decides."""

    def commit(self, writes: Sequence[Write], version: str) -> None:
        """Apply every write or none. Each Put takes `version`, which no other commit uses."""

    def everything(self, after: Key | None = None) -> Iterator[Item]:
        """Every item, or those that follow one, in an order of the backend's own.

        For export, checks and migration.
        """

    def expire(self, now: int) -> None:
        """Delete some expired items, unless the database does that by itself."""
