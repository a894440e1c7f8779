"""Tests by betting and their confidence sequences."""
