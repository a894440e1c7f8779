"""The parts of the read model that only a page shows, with one module for each panel."""
