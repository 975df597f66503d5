"""Combine datacards: counting experiments, templates, and shapes in RooWorkspaces."""

from hepprof.io.datacard.build import read_datacards

__all__ = ["read_datacards"]
