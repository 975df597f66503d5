"""Edits of a finished model, however it was built or read."""
