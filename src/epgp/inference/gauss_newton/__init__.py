"""Gauss–Newton steps for inexact equations: those with variable coefficients or nonlinear terms.

The prior solves the other equations. Each inexact one is linearised about the last iterate, and
read at collocation points with an error that shrinks from step to step. `rows/laws.py` has the
schedule.
"""
