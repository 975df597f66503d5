"""Hypothesis tests, and the limits and intervals that invert them."""
