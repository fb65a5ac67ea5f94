"""Learning the unknown coefficients of the equations."""
