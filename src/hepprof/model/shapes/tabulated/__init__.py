"""Shapes from samples and tables: histograms, kernel estimates, splines and steps."""

from hepprof.model.shapes.tabulated.univariate import Histogram, KernelDensity, Piecewise, Smoothed, Steps

__all__ = ["Histogram", "KernelDensity", "Piecewise", "Smoothed", "Steps"]
