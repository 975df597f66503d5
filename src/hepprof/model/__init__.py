"""What the analyst declares, as immutable, picklable data."""
