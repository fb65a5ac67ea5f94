"""Flat walls that every solution in a prior meets exactly (B-EPGP)."""
