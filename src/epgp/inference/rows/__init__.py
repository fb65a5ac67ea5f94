"""The kinds of rows of a fit. Each checks a fit, and says what the next pass should be."""
