"""Large fields: the band, the spectrum and the noise of a lattice are learned in stages."""
