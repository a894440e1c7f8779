"""Where deciding meets doing."""
