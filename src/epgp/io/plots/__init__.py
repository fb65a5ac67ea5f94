"""Pictures of a posterior."""

from epgp.io.plots.scene import Scene
from epgp.io.plots.views import animate, check_picture, plot

__all__ = ["Scene", "animate", "check_picture", "plot"]
