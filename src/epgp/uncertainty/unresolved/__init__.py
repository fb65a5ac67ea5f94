"""Unresolved field: detail that the readings show, and that the prior is too coarse to hold."""
