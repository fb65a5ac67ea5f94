"""The check at fresh points of all that should be exact: conditions, sources and exact rows."""
