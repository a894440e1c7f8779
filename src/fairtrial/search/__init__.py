"""Which configs to try on which tasks. Pure: values in, decisions out."""
