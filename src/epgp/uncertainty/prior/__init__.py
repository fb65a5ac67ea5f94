"""Uncertainty about the prior itself: model averaging, and terms that the data cannot rule out.

Maximising the evidence switches off the terms that the readings refute, and also those that they
cannot see. The best model gives the mean. The covariance comes from a wider prior, to which three
steps restore the unseen terms. They only add solutions, so samples still solve the equations.

1. *Rivals.* The priors of models with a like evidence are averaged.
2. *Reserves.* Each part of a broad reference prior, and the noise, gets the variance that the
   readings leave possible, averaged over its posterior.
3. *Blind directions.* The few functions that hold most of what is still unknown may be larger than
   anything that was read, and share a variance like the signal's.
"""
