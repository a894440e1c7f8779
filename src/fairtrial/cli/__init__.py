"""The fairtrial command."""
