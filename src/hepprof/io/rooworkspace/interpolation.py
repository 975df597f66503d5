"""The names that the datacard reader takes from `formula/interpolation.py`."""

from hepprof.formula.interpolation import norm_factor, shift

__all__ = ["norm_factor", "shift"]
