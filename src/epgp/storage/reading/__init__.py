"""A document of the current schema as a fit. Parts that do not fit together raise a ValueError."""
