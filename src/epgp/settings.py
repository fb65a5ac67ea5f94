"""The numbers that several modules share. Gains and prices are in nats.

`precision` has the tolerances of floating point.
"""

from __future__ import annotations

from dataclasses import dataclass

# Limits on the steps of an iteration that stops when it has converged. FEW_STEPS correct a solution
# that is nearly right, MANY_STEPS allow for a poor start, and MOST_STEPS bisect down to rounding.
FEW_STEPS, SOME_STEPS, USUAL_STEPS, MANY_STEPS, MOST_STEPS = 4, 8, 12, 25, 60
# An iteration has stalled if a step leaves this share of its residual.
STALLED = 0.9
# The factor by which a step or a model grows while that helps, and by which a band widens when its
# highest frequencies are in use.
GROWTH, WIDENING = 1.5, 3.0
# A band reaches this factor past the highest frequency that is in use.
BAND_MARGIN = 1.3
# A scan has so many values for each decade of a coefficient, and so many minima are followed.
PER_DECADE, STARTS = 10, 3

# A size that scales a test counts as at least this share of the largest of its kind.
LEAST_SHARE = 1e-3
# Counts of test points: the smaller ones to check a formula or estimate a size, and the larger ones
# to resolve a shape.
FEW_POINTS, SOME_POINTS, USUAL_POINTS, MANY_POINTS, MOST_POINTS = 24, 60, 200, 600, 2000
# So many random draws estimate a deviation to about a seventh.
DRAWS = 24

# Entries of an array that are worked on at a time: within a core's cache; within the shared cache,
# where fresh memory would cost more than the work; and enough for BLAS at its full speed.
CACHE_ENTRIES, TILE_ENTRIES, BLOCK_ENTRIES = 1 << 15, 1 << 20, 1 << 22
# Solved problems that a cache keeps: as a rule, and where a search of the coefficients returns to
# many. Then the names that a message lists.
KEPT_RESULTS, MANY_RESULTS, MOST_NAMED = 24, 64, 12

# In standard deviations: half of a 95% interval, a clear difference, and one that chance hardly
# ever gives.
Z95, CLEAR_DEVIATIONS, SURE_DEVIATIONS = 1.96, 3.0, 4.0
# Differences of the loss: a tie, odds of 20, and more than further optimisation would make up.
TIED_NATS, CLEAR_NATS, DECISIVE_NATS = 0.1, 3.0, 10.0
# An explanation with less than this probability is neglected.
UNLIKELY = 0.01

# Rows. Models start on FIRST_ROWS readings, and compete on up to CONTEST_ROWS. Up to HELD_ROWS stay
# in memory. A closed-form kernel costs the cube of its rows, and takes at most KERNEL_ROWS.
FIRST_ROWS, CONTEST_ROWS, HELD_ROWS, KERNEL_ROWS = 450, 2600, 6000, 2500
# A scan tries many models, each on so many readings.
SCAN_ROWS = 260
# The path of a nonlinear ODE is found from those in memory, and is then fitted to so many.
PATH_ROWS = 200_000
# Conditions that are not built in are interpolated at the first number of points. If that does not
# hold at fresh points, they are fitted at the second, with OVERSAMPLING points for each feature.
CONDITION_ROWS, OVERSAMPLING = (1200, 5400), 2.4
# The refinement of dense poles that goes with each.
POLE_REFINEMENTS = (3, 5)
# In two variables, conditions lie on curves, and fewer points are tried first.
CURVE_ROWS = 300

# Conditions alone are solved to this relative residual, unless that needs more features.
TOLERANCE_OF_CONDITIONS, GROWTH_FEATURES = 3e-11, 3400
# All the Gauss–Newton steps for inexact equations take at most about this many operations.
COLLOCATION_FLOPS = 8e11
# The more features they need, the sooner they stop: the residual that is enough at each number.
COLLOCATION_GOALS = ((600, 3e-12), (1400, 1e-8), (2000, 1e-6), (3400, 1e-5))
# Their posterior variance comes from a prior with a heavier tail: the spectral density is raised to
# this power.
COLLOCATION_TAIL = 0.75

# Fixed sensors make a long record if at least LONG_RECORD of their Fourier frequencies hold signal.
# If its fit determines RECORD_WEIGHTS weights, or its band is broad, no other model is tried.
LONG_RECORD, RECORD_WEIGHTS = 24, 300

# From so many readings on, a lattice is tried, and it is used if they determine so many weights.
LATTICE_ROWS, LATTICE_WEIGHTS = 1500, 500

# A move is tried if its expected gain exceeds TOLERANCE plus its operations over FLOPS_PER_NAT.
TOLERANCE, FLOPS_PER_NAT = 2.0, 1e9
# In nats per reading: the expected gain of a change of structure where there is no better estimate,
# and how far a new model must trail the best to get no more rows.
HOPE, HOPELESS = 0.1, 3.0

# The optimiser of the evidence stops within so many nats per reading of the optimum, which is about
# that relative change in a typical error.
ROUGH_NATS, USUAL_NATS, CLOSE_NATS = 4e-2, 8e-3, 1e-3

# Up to this many lines are real structure, and more stand for a continuum.
FEW_LINES = 16

# Features of a spectrum. Rows times features stay below the entries, or twice that on varieties of
# three dimensions, which nodes cover thinly.
FIRST_FEATURES, USUAL_FEATURES, MOST_FEATURES, DESIGN_ENTRIES = 1000, 3072, 8192, 6.5e6

# The log prior odds against a structure that always gains a little by chance: damped lines, a drift
# of the sensors, a shell of poles inside them, or the coarse quadrature of nodes never drawn again.
STRUCTURE_PRICE = 5.0
# The prior odds against evanescent waves, and against each power in a trend, which costs a
# transform.
EVANESCENT_PRICE, TREND_PRICE = 4.0, CLEAR_NATS
# A learned pole pays for the search for its place, and more where the equations were said to hold.
POLE_PRICE, INNER_POLE_PRICE = 4.5, 15.0
# Offsets are usual, and a field that imitates them is wrong everywhere, so they are kept on less
# evidence. A misfit of the law needs more.
OFFSET_PRICE, MISFIT_PRICE = 0.75, 8.0

# Model averaging tempers the evidence of n rows by the power EVIDENCE_POWER·n/(n + FEW_READINGS),
# but never discounts a difference by more than CHANCE_NATS.
EVIDENCE_POWER, FEW_READINGS, CHANCE_NATS = 0.5, 20, 15.0
# A reserve, which stands for what the model lacks, has at most RESERVE_VARIANCE times the signal's
# variance, with a prior ∝ variance^RESERVE_POWER in its logarithm. The directions that the data do
# not see share up to BLIND_VARIANCE times the signal's variance.
RESERVE_VARIANCE, RESERVE_POWER, BLIND_VARIANCE = 9.0, 0.1, 2.5
# Where fewer lines than this explain the data, the odds are that the field has nothing else.
SPARSE_LINES = 6


@dataclass(frozen=True)
class SearchBudget:
    """Limits on one search: on features, and on the operations of one move and of all."""

    features: int = MOST_FEATURES
    move_flops: float = 2e11
    flops: float = 3e12


FULL, QUICK = SearchBudget(), SearchBudget(features=1500, flops=1e10)
