"""Channels of histograms: samples and their systematic variations."""
