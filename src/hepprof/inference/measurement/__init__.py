"""Measurements of several quantities at once."""
