"""The search for the terms of a model, which the evidence decides."""
