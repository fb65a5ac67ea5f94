"""The fit of a long record."""
