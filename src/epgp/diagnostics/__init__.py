"""Tests of a fit: residuals at fresh points, held-out readings, and outliers."""
