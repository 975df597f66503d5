"""Integrals over several variables, as sums over weighted points."""
