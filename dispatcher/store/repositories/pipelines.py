"""Joins and groups."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice

from dispatcher.model.events.joins import Handover, Join
from dispatcher.model.runs.groups import FanOut, Group, Items
from dispatcher.store.protocol import Index, Key, Range, Write
from dispatcher.store.record_store import RecordStore, Repository
from dispatcher.store.repositories.runs import RunRepository
from dispatcher.store.schema import layout

PAGE = 100


class PipelineRepository(Repository):
    def __init__(self, records: RecordStore, runs: RunRepository) -> None:
        self._records, self._runs = records, runs

    def join(self, join: Join, handover: Handover) -> tuple[Join, bool]:
        """The join as stored, or else as given; and whether it has counted that ending."""
        # In this order, an ending that is counted in between fails the write of the join.
        found = self._records.get_or(join)
        return found, self._records.get_or(handover).revision is not None

    def handovers(self, deployment: str, ids: Iterable[str]) -> dict[str, Handover]:
        """Those of a join's arrivals that have not gone. Raises Stale."""
        keys = [layout.pipeline_key(deployment, "handover", id) for id in ids]
        return {each.id: each for each in self._records.get_expected(Handover, keys)}

    def waiting_joins(self, deployment: str) -> Iterator[Join]:
        """The latest logical time first."""
        span = Range(layout.waiting_joins(deployment), limit=PAGE, reverse=True)
        entries = self._records.entries(Index.HISTORY, span)
        while keys := [layout.pipeline_key(deployment, "join", e) for e in islice(entries, PAGE)]:
            yield from (join for join in self._records.get_many(Join, keys) if join.waiting)

    def group(self, deployment: str, id: str) -> Group | None:
        return self._records.get_readable(Group, layout.pipeline_key(deployment, "group", id))

    def groups(self, deployment: str, since: datetime | None = None) -> Iterator[Group]:
        """The latest scheduled time first."""
        span = Range(layout.groups_of(deployment), limit=PAGE, reverse=True)
        span = span._replace(low=layout.stamp(since)) if since else span
        ids = (entry.split(layout.SEP)[1] for entry in self._records.entries(Index.HISTORY, span))
        while keys := [layout.pipeline_key(deployment, "group", id) for id in islice(ids, 25)]:
            yield from self._records.get_many(Group, keys)

    def existing_groups(self, ids: Sequence[tuple[str, str]]) -> set[str]:
        """Of these deployments and ids, the ids that have a record."""
        keys: dict[Key, str] = {layout.pipeline_key(name, "group", id): id for name, id in ids}
        return {keys[key] for key in self._records.store.get(list(keys))} if keys else set()

    def next_items(self, group: Group) -> Items | None:
        """None if they have gone. Raises Stale."""
        key = layout.pipeline_key(group.deployment, "items", group.id, str(group.page))
        return next(iter(self._records.get_expected(Items, [key])), None)

    def writes(self, fan_out: FanOut) -> list[Write]:
        """They hold only if there is no such group yet."""
        pages = (self._records.put(page, blind=True) for page in fan_out.pages)
        return [self._records.put(fan_out.group, wake=self._runs.wakes), *pages]
