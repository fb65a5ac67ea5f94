"""ODEs with variable coefficients or nonlinear terms, by collocation on piecewise polynomials.

Such an equation has a finite family of solutions. A fit finds the member that meets the conditions
and the readings best, and is then linear in that member's free values and in the coefficients.
`rows/paths.py` has the schedule.
"""
