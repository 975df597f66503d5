"""Searches for a peak: the choice of background functions, mass scans and the look-elsewhere effect."""
