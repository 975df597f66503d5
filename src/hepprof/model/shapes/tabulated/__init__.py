"""Shapes from samples and tables: histograms, kernel estimates, morphing, splines and steps."""

from hepprof.model.shapes.tabulated.histogram import Histogram
from hepprof.model.shapes.tabulated.kernels import KernelDensity, Smoothed
from hepprof.model.shapes.tabulated.steps import Piecewise, Steps

__all__ = ["Histogram", "KernelDensity", "Piecewise", "Smoothed", "Steps"]
