"""S-EPGP: a fast inner solver that proposes lines to the search."""
