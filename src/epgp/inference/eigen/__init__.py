"""The values of a coefficient at which homogeneous conditions have a solution."""
