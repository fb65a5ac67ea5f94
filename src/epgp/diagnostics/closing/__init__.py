"""The closing check: whatever a fit was told is exact is measured, and its misses are owned."""
