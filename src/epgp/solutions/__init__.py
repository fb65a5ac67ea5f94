"""The exact solutions that a model may use: on the varieties, between walls, and for sources."""
