"""Waiting runs, found from the indexes alone. What these give may be out of date."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import Literal

from dispatcher.model.limits.launch_rate import CLOCK_JUMP
from dispatcher.model.runs import Waiting
from dispatcher.store.protocol import Index, Range
from dispatcher.store.record_store import RecordStore, Repository
from dispatcher.store.repositories.runs import RunRepository
from dispatcher.store.schema import layout
from dispatcher.store.schema.indexes import lane_of, parse_waiting, waiting_key
from dispatcher.store.schema.layout import SEP

Skip = Literal["run", "lane", "tags"]
"""What a page starts after: one run, the rest of its lane, or every lane with the same tags."""


class WaitingRepository(Repository):
    def __init__(self, records: RecordStore, runs: RunRepository) -> None:
        self._records, self._runs = records, runs

    def all(self, pool: str, *queue: str) -> Iterator[Waiting]:
        """The waiting runs of a pool or queue, by queue and then age."""
        keys = self._records.entries(Index.STATE, layout.under(layout.waiting_in(pool), *queue))
        return (parse_waiting(Index.STATE, key) for key in keys)

    def pools_with_runs(self, pools: Collection[str]) -> set[str]:
        """Those that have a waiting run, for one request and one more for each long backlog."""
        if not self._records.config.cached.is_migrated:
            return {pool for pool in pools if self.by_age(pool, 1)}
        left, found = sorted(map(layout.pool_mark, pools)), set[str]()
        while left:
            span = Range(layout.LANES, left[0], layout.past(left[-1]), min(len(left), 100))
            keys = self._records.store.read_index(Index.LANE, span)
            found.update(key.partition(SEP)[0] for key in keys)
            left = [mark for mark in left if mark > keys[-1]] if len(keys) == span.limit else []
        return {pool for pool in pools if layout.pool_mark(pool) in found}

    def by_age(self, pool: str, limit: int, start: str = "", after: str = "") -> list[Waiting]:
        """One page, by queue and then age: from the `start` of a queue, or `after` one."""
        low = layout.join(start, "") if start else layout.past(after) if after else "\x01"
        span = Range(layout.waiting_in(pool), low, limit=limit)
        keys = self._records.store.read_index(Index.STATE, span)
        return [parse_waiting(Index.STATE, key) for key in keys]

    def by_lane(
        self, pool: str, queue: str, limit: int, after: tuple[Waiting, Skip] | None = None
    ) -> list[Waiting]:
        """One page of a queue, by lane and then age."""
        span = layout.under(pool, queue)._replace(limit=limit)
        return self._lane_page(span._replace(low=_past(*after)) if after else span)

    def lanes(self, pool: str) -> Iterator[Waiting]:
        """The oldest run of each lane, at the cost of one request for a long lane."""
        span = Range(pool, limit=200)
        while page := self._lane_page(span):
            yield from {entry.lane: entry for entry in reversed(page)}.values()
            if len(page) < span.limit:
                return
            span = span._replace(low=_past(page[-1], "lane"))

    def in_lane_of(self, pool: str, entry: Waiting) -> Iterator[Waiting]:
        span = layout.under(pool, *lane_of(entry))
        while page := self._lane_page(span):
            yield from page
            if len(page) < span.limit:
                return
            span = span._replace(low=_past(page[-1], "run"))

    def due_by(
        self, pool: str, queue: str, time: datetime, cursor: str | None
    ) -> Iterator[tuple[str, Waiting]]:
        """The runs past a cursor that were due by `time`, oldest first, each with its cursor."""
        low = (cursor or layout.join(queue, "")) + "\x01"
        span = Range(layout.waiting_in(pool), low, layout.past(queue, layout.stamp(time)))
        keys = self._records.entries(Index.STATE, span) if span.low < span.high else ()
        entries = ((key, parse_waiting(Index.STATE, key)) for key in keys)
        # The cursor's own run has a later key once it is a retry, or has other tags.
        last = cursor and parse_waiting(Index.STATE, cursor)
        seen = last and (last.due, last.run_id)
        return ((key, entry) for key, entry in entries if (entry.due, entry.run_id) != seen)

    def is_in_the_future(self, cursor: str) -> bool:
        return parse_waiting(Index.STATE, cursor).due >= self._records.clock.now() + CLOCK_JUMP

    def due_for_review(self, pool: str, now: datetime) -> dict[str, Iterable[str]]:
        """By deployment, the ids of the waiting runs that a policy may end by now, oldest first.

        Past their first page, a deployment's ids are read only as they are needed.
        """
        config, until = self._records.config.cached, layout.stamp(now)
        found: defaultdict[str, list[str]] = defaultdict(list)
        if not config.is_migrated:
            span = Range(layout.format_1_review_in(pool), high=layout.past(until))
            for run in self._runs.get(islice(self._runs.awaiting_review(span), 20_000)):
                found[run.deployment].append(run.id)
        rest: dict[str, Iterable[str]] = {}
        span = layout.under(layout.REVIEW, pool)._replace(limit=200)
        while config.format > 1 and (page := self._records.store.read_index(Index.TIMER, span)):
            for _, name, at, id in (key.split(SEP) for key in page):
                if at <= until:
                    found[name].append(id)
            if len(page) < span.limit:
                break
            high = layout.past(pool, name, until)
            rest[name] = self._runs.awaiting_review(span._replace(low=page[-1] + "\x01", high=high))
            span = span._replace(low=layout.past(pool, name))
        return {name: chain(ids, rest.get(name, ())) for name, ids in found.items()}

    def _lane_page(self, span: Range) -> list[Waiting]:
        """The span's partition is a pool's name, which is where format 1 has its lanes."""
        store, mark = self._records.store, layout.join(layout.pool_mark(span.partition), "")
        # A migration moves entries, so the place that they leave is read first.
        old = [] if self._records.config.cached.is_migrated else store.read_index(Index.LANE, span)
        shared = Range(layout.LANES, mark + span.low, mark + span.high, span.limit)
        keys = [key.removeprefix(mark) for key in store.read_index(Index.LANE, shared)]
        return [parse_waiting(Index.LANE, key) for key in sorted({*old, *keys})[: span.limit]]


def _past(entry: Waiting, skip: Skip) -> str:
    if skip == "run":
        return waiting_key(Index.LANE, entry) + "\x01"
    return layout.past(*lane_of(entry)[: 2 if skip == "tags" else 3])
