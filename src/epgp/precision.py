"""The limits of floating point, and the relative sizes below which a number counts as zero.

The more operations lie behind a number, the larger its tolerance. Every module takes one of these,
unless it gives a reason for a tolerance of its own.
"""

import sys

EPSILON = sys.float_info.epsilon
# The relative rounding error after a few operations; of a sum whose terms cancel; and of a root or
# a solution that is well conditioned.
ROUNDOFF, CANCELLED, ROUNDING = 1e-15, 1e-14, 1e-13
# A singular value below this is zero, and computed directions or places that agree to it are equal.
NUMERICAL_ZERO = 1e-12
# Even after an ill-conditioned step, this is no part of the answer. It also floors scaled divisors.
NEGLIGIBLE = 1e-9
# The relative error to which an equation, an integral or a condition is solved numerically.
SOLVED = 1e-11
# About √EPSILON, which is how far rounding splits a double root. It is also the step of a one-sided
# difference.
HALF_DIGITS = 1e-7
# Far above rounding, and far below what a measurement shows: about the digits of a typed number.
SLIGHT = 1e-6

# The cube root of EPSILON balances the truncation and the rounding of a central difference.
DIFFERENCE_STEP = 1e-5
# After so many e-folds, an exponential is below rounding.
DECAYED = 36.0

# Added to a divisor or under a logarithm, this changes only an exact zero.
TINY = 1e-300
# The variance of rounding, which floors scaled variances.
ROUNDED_VARIANCE = ROUNDOFF**2
# The range in which squares and their reciprocals are still finite.
VANISHING, HUGE = 1e-100, 1e100
