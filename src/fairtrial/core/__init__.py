"""Records, addresses, keyed draws and errors: what every other layer is written in."""
