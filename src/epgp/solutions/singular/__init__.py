"""Solutions in the plane with exponents of their own: at corners, junctions and slits."""
