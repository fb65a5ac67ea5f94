"""From a prior and observations to a posterior."""
