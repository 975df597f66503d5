"""Channels whose expectation is a sum of shapes, binned or unbinned, and envelopes of shapes."""
