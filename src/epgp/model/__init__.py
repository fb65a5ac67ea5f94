"""A model is a value: a sum of terms, and a noise."""
