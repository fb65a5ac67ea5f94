"""Names for the array types."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

# Most routines take real and complex arrays alike; docstrings give the shapes.
Array: TypeAlias = NDArray[Any]
