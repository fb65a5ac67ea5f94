"""Exact solutions as differentiable PyTorch modules."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from epgp.api.prior import Prior
from epgp.api.process import Quantities
from epgp.arrays import Array
from epgp.basis.blocks import Block, basis_size
from epgp.basis.exponentials import are_exponentials
from epgp.errors import DataError, EPGPError
from epgp.extras import require
from epgp.solvers.fields import FeatureField

require("torch", "torch", "A PyTorch module")

import torch  # noqa: E402
from torch import Tensor, nn  # noqa: E402


class _Block(nn.Module):
    """The real features of `Exponentials`: (n, d) to (n, quantities, features).

    Complex numbers are kept as real pairs, which `.float()` and `.double()` convert safely.
    """

    frequencies: Tensor
    coefficients: Tensor

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.paired, self.exponents = block.paired, block.exponents.tolist()
        for name in ("frequencies", "coefficients"):
            values = getattr(block, name)
            self.register_buffer(name, torch.tensor(np.stack([values.real, values.imag])))

    def forward(self, points: Tensor) -> Tensor:
        rates, phases = torch.einsum("nd,cjgd->cnjg", points, self.frequencies)
        size = torch.exp(rates - self.frequencies[0].abs().sum(dim=-1))
        monomials = []
        for powers in self.exponents:
            # Repeated products keep every derivative finite at 0, which `x ** 0` does not.
            monomial = points.new_ones(len(points))
            for axis in np.repeat(np.arange(len(powers)), powers).tolist():
                monomial = monomial * points[:, axis]
            monomials.append(monomial)
        waves = torch.stack([size * torch.cos(phases), size * torch.sin(phases)])
        terms = waves[..., None] * torch.stack(monomials, dim=1)[:, None, None]
        (a, b), (c, d) = torch.einsum("cnjgm,ejgmqr->cenqjr", terms, self.coefficients)
        values = torch.stack([a - d, b + c], dim=-1) if self.paired else a - d
        return values.flatten(start_dim=2)


class SolutionFeatures(nn.Module):
    """A prior as mean(x) + features(x)·w, with standard normal weights w.

    Positions are (..., variables) in the user's units, and `.double()` is the default.
    """

    half_width: Tensor
    scales: Tensor
    weights: Tensor
    root: Tensor | None

    def __init__(self, prior: Prior, quantities: Quantities = None) -> None:
        super().__init__()
        if not isinstance(prior, Prior):
            raise EPGPError(f"This needs an epgp.Prior, not a {type(prior).__name__}.")
        process = prior._process
        field, frame = process.field, process.system.frame
        assert isinstance(field, FeatureField)
        if not are_exponentials(process.particular):
            raise EPGPError("The PyTorch features have no point sources. Use `epgp.fit` for those.")
        self.variables, self.quantities = prior.pde.variables, tuple(process.names(quantities))
        self.size = len(field.scales)
        operator = process.operator(self.quantities)
        self.basis, self.particular = (
            nn.ModuleList(_Block(block.apply(operator)) for block in blocks if block.size)
            for blocks in (field.basis, process.particular)
        )
        # No buffer, which `.float()` would round: far from the origin, that would move the box.
        self._centre = frame.centre
        self._has_mean = bool(field.weights.any() or basis_size(process.particular))
        # Conditions that are not built into the features tie the weights together.
        root = field.root.times(np.eye(self.size)).T if len(field.seen.values) else None
        arrays: dict[str, Array | None] = {
            "half_width": frame.scale,
            "scales": field.scales,
            "weights": field.weights,
            "root": root,
        }
        for name, array in arrays.items():
            self.register_buffer(name, None if array is None else torch.tensor(array.copy()))

    def _evaluate(self, blocks: Sequence[nn.Module] | nn.ModuleList, positions: Tensor) -> Tensor:
        if positions.shape[-1:] != (len(self.variables),):
            raise DataError(
                f"The positions have the shape {tuple(positions.shape)}. Their last axis must "
                f"hold {', '.join(self.variables)}."
            )
        positions = positions.to(torch.promote_types(positions.dtype, self.scales.dtype))
        rounded = positions.new_tensor(self._centre)
        rest = positions.new_tensor(self._centre - rounded.cpu().double().numpy())
        points = (positions - rounded - rest).to(self.scales.dtype) / self.half_width
        points = points.reshape(-1, len(self.variables))
        none = points.new_zeros(len(points), len(self.quantities), 0)
        values = torch.cat([none, *(block(points) for block in blocks)], dim=-1)
        return values.reshape(*positions.shape[:-1], *values.shape[1:])

    def mean(self, positions: Tensor) -> Tensor:
        """The part that sources and boundary values fix: (..., quantities)."""
        known = self._evaluate(self.particular, positions).sum(dim=-1)
        return (
            known + self._evaluate(self.basis, positions) @ self.weights
            if self._has_mean
            else known
        )

    def forward(self, positions: Tensor) -> Tensor:
        """Solutions of the system without its source: (..., quantities, size)."""
        features = self._evaluate(self.basis, positions) * self.scales
        return features if self.root is None else features @ self.root


class SolutionLayer(nn.Module):
    """A last layer whose output solves the equations of `prior`, whatever its weights.

    `layer(positions)` uses the layer's own trainable weights. `layer(positions, weights)` takes
    them from a network, as (..., size). The result is (..., points, quantities). The weights must
    not depend on the positions, or the output is no solution.
    """

    def __init__(self, prior: Prior, quantities: Quantities = None) -> None:
        super().__init__()
        self.features = SolutionFeatures(prior, quantities)
        self.size = self.features.size
        self.weights = nn.Parameter(torch.zeros(self.size, dtype=torch.float64))

    def forward(self, positions: Tensor, weights: Tensor | None = None) -> Tensor:
        weights = self.weights if weights is None else weights
        if weights.shape[-1:] != (self.size,) or positions.ndim < 2:
            raise DataError(
                f"The layer needs positions (..., points, variables) and weights (..., "
                f"{self.size}), not {tuple(positions.shape)} and {tuple(weights.shape)}."
            )
        features = self.features(positions)
        varying = torch.einsum("...nqf,...f->...nq", features, weights.to(features.dtype))
        return varying + self.features.mean(positions)
