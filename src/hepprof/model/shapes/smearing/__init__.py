"""Shapes seen through a resolution: convolutions and decays."""
