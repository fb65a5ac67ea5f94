"""The loop of a fit, the refinements that repeat it, and its result."""
