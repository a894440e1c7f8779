"""The journal, the results by address, and the ledger of looks at tasks."""

from fairtrial.store.database import FORMAT, Look, Result, Store, database_file, existing_store
from fairtrial.store.journal import Entry, Journal

__all__ = [
    "FORMAT",
    "Entry",
    "Journal",
    "Look",
    "Result",
    "Store",
    "database_file",
    "existing_store",
]
