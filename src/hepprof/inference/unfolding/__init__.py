"""Unfolding: the spectrum before the detector, as a fit with a strength for each of its bins."""
