"""The policy worth/1."""
