"""Priors on solutions: spectra, lines, closed-form kernels, walls and sources."""
