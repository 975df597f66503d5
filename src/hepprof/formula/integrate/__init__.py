"""Integrals of formulas, and the quadrature rules behind them."""
