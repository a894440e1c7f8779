"""The store: each study's journal, results by address, and which tasks have been looked at."""

from fairtrial.store.database import CHECK, FORMAT, ROLLOUT, Store, existing_store
from fairtrial.store.journal import Journal, JournalEntry
from fairtrial.store.location import database_file, local_path, store_exists
from fairtrial.store.rows import StoredLook, StoredResult

__all__ = [
    "CHECK",
    "FORMAT",
    "ROLLOUT",
    "Journal",
    "JournalEntry",
    "Store",
    "StoredLook",
    "StoredResult",
    "database_file",
    "existing_store",
    "local_path",
    "store_exists",
]
