"""The journal, the results by address, and the ledger of looks at tasks."""

from fairtrial.store.database import (
    FORMAT,
    ROLLOUT,
    Store,
    StoredLook,
    StoredResult,
    database_file,
    existing_store,
    store_exists,
)
from fairtrial.store.journal import Journal, JournalEntry

__all__ = [
    "FORMAT",
    "ROLLOUT",
    "Journal",
    "JournalEntry",
    "Store",
    "StoredLook",
    "StoredResult",
    "database_file",
    "existing_store",
    "store_exists",
]
