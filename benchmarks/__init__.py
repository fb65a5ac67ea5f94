"""Reference problems with known answers, and the scripts that score `epgp` on them."""
