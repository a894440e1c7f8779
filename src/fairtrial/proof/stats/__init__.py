"""Statistics that are of use outside a method of proof."""
