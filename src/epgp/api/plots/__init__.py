"""Pictures of a posterior."""

from epgp.api.plots.scene import Scene
from epgp.api.plots.views import animate, check_picture, plot

__all__ = ["Scene", "animate", "check_picture", "plot"]
