"""Equations that the prior cannot hold: variable coefficients and nonlinear terms.

The prior solves the other equations. Each of these is linearised, and read at collocation points
as one more measurement, whose error is a random source that shrinks as the Gauss–Newton steps go
on.
"""
