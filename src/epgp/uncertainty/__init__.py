"""The parts of the reported uncertainty, beyond the posterior of the best model."""
