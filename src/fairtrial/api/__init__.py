"""The front door: `Study`, `compare`, and results that can show themselves."""
