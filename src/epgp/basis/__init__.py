"""Exponential polynomials, and the solutions that sit at points of a variety."""
