"""Histograms for templates, filled from the events in TTrees and RNTuples."""

from hepprof.io.ntuples.declarations import Region, Sample, Systematic, Truth, Variation
from hepprof.io.ntuples.filling import fill

__all__ = ["Region", "Sample", "Systematic", "Truth", "Variation", "fill"]
