"""Uncertainty about the prior itself: model averaging, and terms that the data cannot rule out.

The best model switches off whatever the readings do not ask for, whether they refute it or cannot
see it. It gives the mean. The covariance comes from a wider prior, into which three steps put the
second kind back. They only add solutions, so samples still solve the equations.

1. *Rivals.* The priors of models with a like evidence are averaged.
2. *Reserves.* Each part of a broad reference prior, and the noise, gets the variance that the
   readings leave possible, averaged over its posterior.
3. *Blind directions.* The few functions that hold most of what is still unknown may be larger than
   anything that was read, and share a variance like the signal's.
"""
