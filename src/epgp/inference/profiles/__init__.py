"""The profile evidence of a finished fit's coefficients, computed on demand."""

from epgp.inference.profiles.walking import Profile, Profiler

__all__ = ["Profile", "Profiler"]
