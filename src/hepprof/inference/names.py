"""The names of `hepprof.model.names`, until their users import them from there."""

from hepprof.model.names import Names, grouped, is_per_bin, matches, selected

__all__ = ["Names", "grouped", "is_per_bin", "matches", "selected"]
