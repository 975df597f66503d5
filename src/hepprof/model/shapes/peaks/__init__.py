"""Peaks in closed form: Gaussians with tails, resonances and skewed shapes."""
