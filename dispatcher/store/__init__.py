"""Where everything is kept. Only this package knows keys, indexes and encodings.

The rest of dispatcher imports only the names below, and works through `Database`.
"""

from dispatcher.store.backends.address import (
    address_of,
    before_remote_writes,
    is_set_up,
    open_store,
)
from dispatcher.store.config_snapshot import ConfigSnapshot
from dispatcher.store.database import Database
from dispatcher.store.maintenance.backup import export, is_export, restore
from dispatcher.store.maintenance.check import audit
from dispatcher.store.protocol import Conflict, Store, Write
from dispatcher.store.repositories.run_search import PAGE, Entry, Position, RunFilter
from dispatcher.store.repositories.runs import Change, Describe
from dispatcher.store.repositories.waiting import Skip
from dispatcher.store.repositories.watches import WatchAsRead
from dispatcher.store.schema.encoding import Corrupt
from dispatcher.store.schema.layout import FORMAT
from dispatcher.store.schema.versions import FORMAT_1_VERSION
from dispatcher.store.transactions import MAX_RACES, Stale, Unit, races
