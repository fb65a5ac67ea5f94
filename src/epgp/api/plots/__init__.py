"""Pictures of a posterior."""

from epgp.api.plots.scene import Scene
from epgp.api.plots.views import FIELD_KINDS, animate, check_picture, checked_frames, plot

__all__ = ["FIELD_KINDS", "Scene", "animate", "check_picture", "checked_frames", "plot"]
