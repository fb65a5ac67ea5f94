"""Poles outside the data: a few learned ones, or a shell of many."""
