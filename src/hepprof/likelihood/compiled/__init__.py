"""A small likelihood of shapes as tables, so that compiled code can evaluate it without returning to Python."""
