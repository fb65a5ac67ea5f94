"""Evaluation of features, and the linear algebra on them."""
