"""The circulant solver, for long records: fixed sensors that read again and again.

The prior is stationary in time, on a period that is longer than the domain. Its Fourier transform
is one small problem for each frequency, so the cost is near-linear in the record's length.

- `rows` says whether the solver applies, and sorts the rows into series, walls and others.
- `record` lays the series out on the period. What is left of that is missing, like any gap.
- `power` learns the variances of `solutions.waves`, or between walls of `solutions.guided`, in
  bands. They make a `stationary` prior.
- `border` adds the other rows, `gaps` fills in what is missing, and `stamps` handles uneven times.
- `fit` takes turns between learning and filling.
- `field` is the posterior, and `series` predicts its readings from each other.
"""
