"""A check as it runs: its tasks, its journal, its phase and its result."""
