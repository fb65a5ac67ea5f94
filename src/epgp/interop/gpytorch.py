"""A prior on solutions as a GPyTorch kernel and mean.

With several quantities, the inputs have one more column: the index of the quantity in each row.
That keeps one output per input, which GPyTorch's fast prediction needs.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from epgp.api.prior import Prior
from epgp.api.process import Quantities
from epgp.errors import DataError
from epgp.extras import require

require("gpytorch", "gpytorch", "The GPyTorch kernel")

import gpytorch  # noqa: E402
import torch  # noqa: E402
from torch import Tensor  # noqa: E402

from epgp.interop.torch import SolutionFeatures  # noqa: E402


def _split(features: SolutionFeatures, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The positions, and a row that picks each input's quantity."""
    axes, count = len(features.variables), len(features.quantities)
    if inputs.shape[-1] != axes + (count > 1):
        index = f", and the index into {', '.join(features.quantities)}" * (count > 1)
        raise DataError(
            f"The inputs have {inputs.shape[-1]} columns. "
            f"They need {', '.join(features.variables)}{index}."
        )
    if count == 1:
        return inputs, torch.ones_like(inputs[..., :1])
    chosen = inputs[..., -1:] == torch.arange(count, device=inputs.device)
    if not chosen.any(dim=-1).all():
        raise DataError(f"The inputs' last column must hold whole numbers from 0 to {count - 1}.")
    return inputs[..., :axes], chosen.to(inputs.dtype)


class EPGPKernel(gpytorch.kernels.Kernel):  # type: ignore[misc]
    """The covariance of `prior`. Wrap it in a `ScaleKernel` to learn its amplitude."""

    def __init__(self, prior: Prior, quantities: Quantities = None, **options: Any) -> None:
        super().__init__(**options)
        self.features = SolutionFeatures(prior, quantities)

    def _rows(self, inputs: Tensor) -> Tensor:
        positions, chosen = _split(self.features, inputs)
        rows: Tensor = (self.features(positions) * chosen[..., None]).sum(dim=-2)
        return rows

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **options: Any) -> Tensor:
        if options.get("last_dim_is_batch"):
            raise DataError("The kernel of a PDE is no product over its variables.")
        first = self._rows(x1)
        second = first if x2 is x1 else self._rows(x2)
        values = (first * second).sum(dim=-1) if diag else first @ second.mT
        # It has no parameters, so every member of a batch is the same.
        own = values.shape[-1 if diag else -2 :]
        batch = np.broadcast_shapes(self.batch_shape, values.shape[: -len(own)])
        return values.expand(*batch, *own).to(x1.dtype)


class EPGPMean(gpytorch.means.Mean):  # type: ignore[misc]
    """The mean of `prior`: zero, unless it has a source or boundary values."""

    def __init__(self, prior: Prior, quantities: Quantities = None) -> None:
        super().__init__()
        self.features = SolutionFeatures(prior, quantities)

    def forward(self, x: Tensor) -> Tensor:
        positions, chosen = _split(self.features, x)
        return (self.features.mean(positions) * chosen).sum(dim=-1).to(x.dtype)
