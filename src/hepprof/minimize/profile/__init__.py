"""Conditional minima along the values of held parameters."""
