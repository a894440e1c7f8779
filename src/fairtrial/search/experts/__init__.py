"""Sources of suggestions."""
