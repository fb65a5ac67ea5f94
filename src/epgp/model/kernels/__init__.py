"""EPGP kernels whose integral over the variety is known in closed form."""

from epgp.model.kernels.kernel import Kernel
from epgp.model.kernels.shapes import find_kernel

__all__ = ["Kernel", "find_kernel"]
