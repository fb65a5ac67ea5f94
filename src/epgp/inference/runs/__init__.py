"""Independent runs that share their coefficients, their prior and their sensors."""
