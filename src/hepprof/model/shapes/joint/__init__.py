"""Densities of several observables together: on regions, grids and simulated samples, and of complex amplitudes."""
