"""The names of `likelihood.entry`."""

from hepprof.likelihood.entry import Call, Entry

__all__ = ["Call", "Entry"]
