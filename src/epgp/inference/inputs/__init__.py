"""What the log of an input leaves open: its course between samples, its gaps and its noise."""
