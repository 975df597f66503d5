"""The minimum nearest a start: Newton steps, then MIGRAD."""
