"""ROOT files: their histograms, and formulas in ROOT's spelling."""
