"""A small likelihood as tables, so that compiled code can evaluate it without returning to Python."""
