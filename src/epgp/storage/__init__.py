"""The model file, and its migrations."""
