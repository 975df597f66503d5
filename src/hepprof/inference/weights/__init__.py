"""Weights for each event that subtract the background."""
