"""A table that behaves as DynamoDB may, behind the faults that it and a network add."""

from contextlib import suppress

from dispatcher.store.protocol import Check, Conflict, Put, Transient
from dispatcher.store.schema import layout
from tests.simulation.profile import INDEX_LAG, TORN, TORN_FOR
from tests.simulation.table import Indexes, Table

READ, WRITE = 0.3, 3

# DynamoDB's own limits, written out so that a change to the product cannot move them.
MAX_ACTIONS, MAX_ITEM_BYTES, MAX_TRANSACTION_BYTES = 100, 400 * 1024, 4 * 1024 * 1024
MAX_PARTITION_KEY_BYTES, MAX_SORT_KEY_BYTES = 2048, 1024
OTHER_ATTRIBUTES_BYTES = 200
"""The names of an item's attributes, its version and its expiry."""


class Database:
    def __init__(self, sim):
        self.sim = sim
        self.table = Table()
        """The truth. A transaction reaches it whole, at the moment that it is decided."""
        self.applied = set()
        self._lagging, self._unindexed = Indexes(), []
        self._lag = sim.random.choice([0.5, 5, INDEX_LAG])
        self._unshown = {}
        """For each key whose last write readers do not see yet: until when, and the old item."""

    def commit(self, writes, version, author):
        """Gives the seconds until all of it shows, which is when DynamoDB would reply."""
        sim, now = self.sim, self.sim.scheduler.now
        self._check_limits(writes)
        if (unshown := self._still_unshown()) and any(write.key in unshown for write in writes):
            sim.paths["transaction met another under way"] += 1
            raise Transient("TransactionConflict")
        changes = [write for write in writes if not isinstance(write, Check)]
        is_torn = len(changes) > 1 and sim.strikes(TORN, 1, author.name)
        before = self.table.get([write.key for write in changes]) if is_torn else {}
        try:
            self.table.commit(writes, version)
        except Conflict as conflict:
            for kind in {key.partition.partition(layout.SEP)[0] for key in conflict.keys}:
                sim.paths[f"race lost on: {kind}"] += 1
            raise
        self.applied.add(version)
        seconds = is_torn and sim.random.choice([0.1, 0.3, 1]) * TORN_FOR
        for write in changes if is_torn else ():
            until = now + sim.random.choice([0, 0, 1, sim.random.random()]) * seconds
            self._unshown[write.key] = until, before.get(write.key)
        if is_torn and sim.function and sim.random.random() < 0.5:
            sim.function.wake()  # So that someone reads meanwhile.
        for write in changes if "stale index" in sim.profile.rates else ():
            entries = write.indexes if isinstance(write, Put) else {}
            self._unindexed.append((now + sim.random.random() * self._lag, write.key, entries))
        sim.promises.committed(writes, author)
        return seconds

    def get(self, keys):
        found = self.table.get(keys)
        if unshown := self._still_unshown():
            return self._as_shown(found, [key for key in keys if key in unshown])
        return found

    def read(self, span):
        late = [
            key
            for key in self._still_unshown()
            if key.partition == span.partition and span.low <= key.sort <= span.high
        ]
        if not late:
            return self.table.read(span)
        found = self.table.read(span._replace(limit=span.limit + len(late)))
        shown = self._as_shown({item.key: item for item in found}, late)
        return sorted(shown.values(), reverse=span.reverse)[: span.limit]

    def everything(self, after):
        late = [key for key in self._still_unshown() if not after or key > after]
        found = {item.key: item for item in self.table.everything(after)}
        return sorted(self._as_shown(found, late).values())

    def read_index(self, index, span):
        now, due = self.sim.scheduler.now, self._unindexed
        # One item's writes keep their order. Those of different items need not.
        self._unindexed, behind = [], set()
        for at, key, entries in due:
            if at > now or key in behind:
                behind.add(key)
                self._unindexed.append((at, key, entries))
            else:
                self._lagging.set(key, entries)
        if behind and self.sim.strikes("stale index"):
            return self._lagging.read(index, span)
        return self.table.read_index(index, span)

    def hides(self, key):
        """Whether the item exists, and readers do not see that yet."""
        return key in self._still_unshown() and self._unshown[key][1] is None

    def all_shown_at(self):
        """When readers will see all that has been decided so far."""
        return max([self.sim.scheduler.now, *(until for until, _ in self._unshown.values())])

    def _still_unshown(self):
        if self._unshown:
            now = self.sim.scheduler.now
            self._unshown = {key: old for key, old in self._unshown.items() if now < old[0]}
        return self._unshown

    def _as_shown(self, found, late):
        self.sim.paths["read part of a transaction"] += bool(late)
        shown = found | {key: self._unshown[key][1] for key in late}
        return {key: item for key, item in shown.items() if item}

    def _check_limits(self, writes):
        require, total = self.sim.require, 0
        count = len({write.key for write in writes})
        require(0 < count == len(writes) <= MAX_ACTIONS, "DynamoDB would refuse a transaction")
        for put in (write for write in writes if isinstance(write, Put)):
            size = OTHER_ATTRIBUTES_BYTES + len(put.body.encode())
            for key in (put.key, *put.indexes.values()):
                partition, sort = len(key.partition.encode()), len(key.sort.encode())
                if not (
                    0 < partition <= MAX_PARTITION_KEY_BYTES and 0 < sort <= MAX_SORT_KEY_BYTES
                ):
                    require(False, f"DynamoDB would refuse a key of {partition} and {sort} bytes")
                size += partition + sort
            if size > MAX_ITEM_BYTES:
                require(False, f"DynamoDB would refuse {layout.label(put.key)}, of {size} bytes")
            total += size
        require(total <= MAX_TRANSACTION_BYTES, "DynamoDB would refuse a transaction so large")


class Connection:
    """One process's `Store`."""

    def __init__(self, database, process):
        self._database, self._process, self._sim = database, process, database.sim

    def get(self, keys):
        return self._read("get", lambda: self._database.get(keys))

    def read(self, span):
        return self._read("read", lambda: self._database.read(span))

    def read_index(self, index, span):
        return self._read("read_index", lambda: self._database.read_index(index, span))

    def everything(self, after=None):
        return self._read("everything", lambda: self._database.everything(after))

    def expire(self, now):
        self._database.table.expire(now)

    def commit(self, writes, version):
        sim, database, name = self._sim, self._database, self._process.name
        danger = WRITE if len(writes) > 1 else READ
        self._reach("before commit", danger)
        if sim.strikes("transaction conflict"):
            raise Transient("TransactionConflict")
        if sim.strikes("delayed commit", 1, name):
            sim.scheduler.after(sim.random.uniform(0, 5), lambda: self._arrive(writes, version))
            raise Transient("The request timed out")
        try:
            # DynamoDB knows a repeat by its token. The product must not depend on that.
            is_tried = version not in database.applied or sim.random.random() < 0.5
            if is_tried and (seconds := database.commit(writes, version, self._process)):
                self._process.sleep(seconds)
        finally:
            if not sim.broken:
                self._process.step("after commit", danger)
        if sim.strikes("lost commit reply", 1, name):
            raise Transient("The reply was lost")

    def _arrive(self, writes, version):
        if version not in self._database.applied:
            with suppress(Conflict, Transient):
                self._database.commit(writes, version, self._process)

    def _read(self, name, call):
        self._reach(name, READ)
        answer = call()
        self._process.step(name, READ)
        return answer

    def _reach(self, where, danger):
        self._process.step(where, danger)
        if self._sim.scheduler.now < self._process.cut_off_until:
            self._process.sleep(5)
            raise Transient("The store is out of reach")
        if self._sim.strikes("slow store"):
            self._process.sleep(self._sim.random.uniform(0, 5))
        if self._sim.strikes("store throttling"):
            raise Transient("ThrottlingException")
