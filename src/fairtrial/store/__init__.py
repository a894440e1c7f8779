"""The journal and the results by address."""
