"""Fits of several runs, and the operator that takes a new run's readings to its field."""
