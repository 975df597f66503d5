"""Weights that were estimated from the events themselves, such as sWeights."""
