"""The solver for large fields: a lattice of frequencies, conditioned without its matrix."""
