"""Adapters for other libraries: `epgp.interop.sklearn`, `.gpytorch` and `.torch`.

Each needs the extra of the same name.
"""
