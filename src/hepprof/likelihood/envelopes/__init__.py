"""The likelihood of channels with a discrete choice of function."""
