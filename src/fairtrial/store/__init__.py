"""The journal, the results by address, and the ledger of looks at tasks."""

from fairtrial.store.database import (
    FORMAT,
    ROLLOUT,
    Look,
    Result,
    Store,
    database_file,
    existing_store,
    store_exists,
)
from fairtrial.store.journal import Entry, Journal

__all__ = [
    "FORMAT",
    "ROLLOUT",
    "Entry",
    "Journal",
    "Look",
    "Result",
    "Store",
    "database_file",
    "existing_store",
    "store_exists",
]
