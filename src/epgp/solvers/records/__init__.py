"""Long records: fixed sensors that read at even times, for many periods.

The prior is stationary in time, on a period that is longer than the domain. Its Fourier transform
is one small problem for each frequency, so the cost is near-linear in the record's length.

1. `record` lays the readings out on the period. What is left of that is missing, like any gap.
2. `solutions.waves` finds the solutions at each frequency, on the charts where time is free.
3. `power` cuts the spectrum into bands, and learns each wave's variance in each band.
4. `circulant` fills in what is missing. Steps 3 and 4 take turns.
5. `field` predicts, and `fitting` ties the steps together.
"""
