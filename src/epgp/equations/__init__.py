"""From text or SymPy to the operator matrix of a system. Text is parsed, never run."""
