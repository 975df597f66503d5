"""Pseudo-experiments, and the tests and intervals that are built on them."""
