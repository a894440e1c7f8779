"""The values that are stored, signed or printed as JSON. Their fields are part of the format."""
