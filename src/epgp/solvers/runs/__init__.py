"""Many runs under one prior. Those with the same sensors share one factorisation."""
