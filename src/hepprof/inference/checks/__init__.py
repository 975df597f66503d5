"""Checks of a model and of its agreement with the data."""
