"""Fills the read model from a study, a comparison or a release."""
