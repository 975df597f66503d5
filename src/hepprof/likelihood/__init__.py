"""A model laid out as arrays and kernels: value, gradient, curvature, expected data, random data."""
