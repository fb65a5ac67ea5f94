"""The check of a fit at fresh points, against all that should be exact: conditions, sources and
rows."""
