"""Combine datacards: counting experiments and TH1 shapes."""

from hepprof.io.datacard.build import read_datacards

__all__ = ["read_datacards"]
