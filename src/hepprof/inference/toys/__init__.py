"""Pseudo-experiments, and the studies of bias and coverage that are built on them."""
