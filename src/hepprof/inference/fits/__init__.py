"""Fits, scans and contours, and the Asimov data that they can run on."""
