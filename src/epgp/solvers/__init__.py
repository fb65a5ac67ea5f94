"""Linear algebra: a model conditioned on rows, its evidence, and its posterior field."""
