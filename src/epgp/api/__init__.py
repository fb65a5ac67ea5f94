"""`fit`, `Prior` and `Posterior`, as users see them."""
