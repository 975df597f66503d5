"""Random models with known truths, for scripts/calibrate.py."""
