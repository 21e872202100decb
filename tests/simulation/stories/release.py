"""A model of version 0.1.0: today's engine, made to treat the store as that version does.

It stamps its commits with no version, writes only the kinds of record that it knows, and does not
fence a change to a run. It cannot read a record of format 2, and refuses a store of that format.
The model has none of that version's own faults. tests/store/test_release.py runs the real one.
"""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from dispatcher.errors import StoreError
from dispatcher.model.config.workers import Tick
from dispatcher.store.backends.retrying import RetryingStore
from dispatcher.store.protocol import Put
from dispatcher.store.schema import layout, versions

FIELDS = json.loads(Path(__file__).with_name("release_fields.json").read_text())
"""For each kind of record, its fields and theirs. `*` stands for each item of a list or mapping,
and a value with no fields is not looked into. A test compares this with the real release."""
EACH = "*"
_WITH_NO_RECORD = {"fence", "slots"}


def kind_of(key):
    partition, sort = (part.partition(layout.SEP)[0] for part in key)
    return next((kind for kind in (f"{partition} {sort}", partition) if kind in FIELDS), None)


def unknown_fields(value, known):
    """Any one of them makes the record corrupt in that version's eyes."""
    if not known or not isinstance(value, dict | list):
        return []
    if EACH in known:
        items = value.values() if isinstance(value, dict) else value
        return [name for item in items for name in unknown_fields(item, known[EACH])]
    within = (unknown_fields(value[name], known[name]) for name in value if name in known)
    return [name for name in value if name not in known] + [n for names in within for n in names]


def is_format_2(body):
    return body.startswith('{"format":2')


def is_old(process):
    return hasattr(process.runtime.random, "is_old")


def new_stamp(random, real=versions.new_stamp):
    return real(random).rpartition("-")[2] if hasattr(random, "is_old") else real(random)


def make_old(runtime, stall):
    """`stall` is called just before a write that no fence guards."""
    db, records = runtime.db, runtime.db._records
    runtime.random.is_old = True
    records.store = RetryingStore(_OldConnection(db.backend), runtime.clock, runtime.random)
    db.migration = SimpleNamespace(raise_format=lambda: None, run=lambda *_: 0)
    db.workers.older_tick = lambda: None
    db.workers.record_tick = lambda at: db.commit([db.put(Tick(at=at), blind=True)])

    def save_unfenced(changes, audit):
        moves = any(old.state is not new.state for old, new, _ in changes)
        config = db.config.read() if moves else db.config.cached
        stall()
        return db.runs._save(changes, config.subscriptions, None)

    db.runs._save_edited = save_unfenced
    return runtime


class _OldConnection:
    def __init__(self, connection):
        self._connection = connection
        self.read_index, self.expire = connection.read_index, connection.expire

    def get(self, keys):
        return {key: _as_read(item) for key, item in self._connection.get(keys).items()}

    def read(self, span):
        items = [] if span.partition == layout.OWNERSHIPS else self._connection.read(span)
        return list(map(_as_read, items))

    def commit(self, writes, version):
        if known := [_as_written(write) for write in writes if _is_known(write.key)]:
            self._connection.commit(known, version)


def _as_read(item):
    if not is_format_2(item.body):
        return item
    if item.key == layout.INSTALLATION:
        raise StoreError("The store has format 2, and this version reads up to format 1.")
    return item._replace(body="a field that it does not know")


def _as_written(write):
    """Its fences list nothing."""
    is_fence = isinstance(write, Put) and write.key in layout.FENCES
    return replace(write, body="") if is_fence else write


def _is_known(key):
    return kind_of(key) or key.partition.partition(layout.SEP)[0] in _WITH_NO_RECORD
