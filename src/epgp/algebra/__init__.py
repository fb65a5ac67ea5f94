"""Exact algebra: from an operator matrix to its varieties, multipliers and charts.

`groebner` and `modules` are general tools. `primes`, `multipliers` and `decomposition` are the
steps of the Ehrenpreis–Palamodov decomposition. The other modules present the result in SymPy.
"""

from epgp.algebra.charts import ExactChart
from epgp.algebra.components import Component, find_components
from epgp.algebra.symbols import Symbols

__all__ = ["Component", "ExactChart", "Symbols", "find_components"]
