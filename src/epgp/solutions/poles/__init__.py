"""Singular solutions: for point sources, holes, corners and open space."""
