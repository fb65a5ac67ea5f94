"""Exact solutions as differentiable PyTorch modules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from epgp.api.posterior import Posterior
from epgp.api.prior import Prior
from epgp.api.process import Process, Quantities, whole_number
from epgp.api.runs.operator import SensorMap
from epgp.arrays import Array
from epgp.basis.blocks import Basis, Block, basis_size
from epgp.basis.exponentials import are_exponentials
from epgp.basis.polynomials import PolynomialMatrix
from epgp.compute.features import Probe, features
from epgp.errors import DataError, EPGPError
from epgp.extras import require
from epgp.solvers.fields import FeatureField
from epgp.tables.readings import StatedNoise, positions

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


class _Fixed(nn.Module):
    """The features of any other block, such as poles. They have no gradient in the points."""

    def __init__(self, block: Block, operator: PolynomialMatrix) -> None:
        super().__init__()
        self._block, self._operator = block, operator

    def forward(self, points: Tensor) -> Tensor:
        if points.requires_grad:
            raise EPGPError(
                "This model has poles or responses, which PyTorch cannot differentiate in the "
                'points. Ask for derivatives as quantities, such as "u_x".'
            )
        values = features([self._block], [Probe(points.cpu().double().numpy(), self._operator)])
        return (
            points.new_tensor(values).reshape(self._operator.rows, len(points), -1).transpose(0, 1)
        )


def _module(block: Block, operator: PolynomialMatrix) -> nn.Module:
    return _Block(block.apply(operator)) if are_exponentials([block]) else _Fixed(block, operator)


class _Blocks(nn.Module):
    """The features of a basis and of a known part, at positions (..., variables) in the user's
    units."""

    half_width: Tensor

    def __init__(self, process: Process, basis: Basis, quantities: Quantities) -> None:
        super().__init__()
        self.variables = process.system.pde.variables
        self.quantities = tuple(process.names(quantities))
        operator, frame = process.operator(self.quantities), process.system.frame
        self._rows = operator.rows
        self.basis, self.particular = (
            nn.ModuleList(_module(block, operator) for block in blocks if block.size)
            for blocks in (basis, process.particular)
        )
        # Not a buffer: `.float()` would round it, which moves a box that is far from the origin.
        self._centre = frame.centre
        self._register(half_width=frame.scale)

    def _register(self, **arrays: Array | None) -> None:
        for name, array in arrays.items():
            self.register_buffer(name, None if array is None else torch.tensor(array.copy()))

    def _evaluate(self, blocks: Sequence[nn.Module] | nn.ModuleList, positions: Tensor) -> Tensor:
        if positions.shape[-1:] != (len(self.variables),):
            raise DataError(
                f"The positions have the shape {tuple(positions.shape)}. Their last axis must "
                f"hold {', '.join(self.variables)}."
            )
        positions = positions.to(torch.promote_types(positions.dtype, self.half_width.dtype))
        rounded = positions.new_tensor(self._centre)
        rest = positions.new_tensor(self._centre - rounded.cpu().double().numpy())
        points = (positions - rounded - rest).to(self.half_width.dtype) / self.half_width
        points = points.reshape(-1, len(self.variables))
        none = points.new_zeros(len(points), self._rows, 0)
        values = torch.cat([none, *(block(points) for block in blocks)], dim=-1)
        return values.reshape(*positions.shape[:-1], *values.shape[1:])


class SolutionFeatures(_Blocks):
    """A prior as mean(x) + features(x)·w, with standard normal weights w.

    Positions are (..., variables) in the user's units, and `.double()` is the default.
    """

    scales: Tensor
    weights: Tensor
    root: Tensor | None

    def __init__(self, prior: Prior, quantities: Quantities = None) -> None:
        if not isinstance(prior, Prior):
            raise EPGPError(f"This needs an epgp.Prior, not a {type(prior).__name__}.")
        process = prior._process
        assert isinstance(field := process.field, FeatureField)
        if not are_exponentials(process.particular):
            raise EPGPError("The PyTorch features have no point sources. Use `epgp.fit` for those.")
        super().__init__(process, field.basis, quantities)
        self.size = len(field.scales)
        self._has_mean = bool(field.weights.any() or basis_size(process.particular))
        # Conditions that are not built into the features tie the weights together.
        root = field.root.times(np.eye(self.size)).T if len(field.seen.values) else None
        self._register(scales=field.scales, weights=field.weights, root=root)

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


class SolutionOperator(_Blocks):
    """The map from the readings of some `sensors` to a solution, under a posterior's prior.

    `module(readings, points)` takes (runs, sensors) and (points, variables), and gives (runs,
    points, quantities). Without a `network` it is the posterior mean, as in `Posterior.operator`.

    The `network` is any module from (runs, sensors) to (runs, width). It sees the readings less
    their mean over their deviation, with any imaginary parts after the real ones. A linear `head`
    that starts at zero takes its output to the `directions` in which the posterior is least sure,
    in units of their deviations. So the module starts at the posterior mean, and whatever it
    learns, its output solves the equations and meets the exact walls.
    """

    gains: Tensor
    centre: Tensor
    sizes: Tensor
    root: Tensor

    def __init__(
        self,
        posterior: Posterior,
        sensors: Any,
        network: nn.Module | None = None,
        quantities: Quantities = None,
        *,
        noise: StatedNoise = None,
        directions: int = 256,
    ) -> None:
        if not isinstance(posterior, Posterior):
            raise EPGPError(f"This needs an epgp.Posterior, not a {type(posterior).__name__}.")
        found = SensorMap.of(posterior, sensors, noise)
        process = Process.of(found.cohort.fitted)
        super().__init__(process, found.pooled.mean.prior.basis, quantities)
        self.network, self._count, self._copies = network, found.count, process.system.copies
        self._register(gains=found.weights)
        if network is None:
            return
        root = found.principal_errors(whole_number("directions", directions, 1))
        self._register(root=root, **dict(zip(("centre", "sizes"), found.moments, strict=True)))
        # One pass tells the width, and must leave statistics such as a batch norm's alone.
        is_training, own = network.training, next(network.parameters(), self.gains)
        with torch.no_grad():
            width = network.eval()(own.new_zeros(2, len(self.sizes))).shape[-1]
        network.train(is_training)
        self.head = nn.Linear(width, root.shape[1], device=own.device, dtype=own.dtype)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def _numbers(self, readings: Tensor) -> Tensor:
        if readings.shape[-1:] != (self._count,) or (readings.is_complex() and self._copies == 1):
            raise DataError(
                f"The readings have the shape {tuple(readings.shape)}. Their last axis must hold "
                f"one number for each of the {self._count} sensors, real for a real field."
            )
        parts = [readings.real, readings.imag if readings.is_complex() else 0 * readings]
        return torch.cat(parts[: self._copies], dim=-1).to(self.gains.dtype)

    def _corrections(self, numbers: Tensor) -> Tensor:
        assert self.network is not None
        seen = ((numbers - self.centre) / self.sizes).to(self.head.weight.dtype)
        changes: Tensor = self.head(self.network(seen))
        return changes.to(self.root.dtype)

    def weights(self, readings: Tensor) -> Tensor:
        """The weights of the `features` for some readings: (runs, features)."""
        numbers = self._numbers(readings)
        weights = numbers @ self.gains[:, :-1].T + self.gains[:, -1]
        return (
            weights if self.network is None else weights + self._corrections(numbers) @ self.root.T
        )

    def loss_at(self, points: Any, fields: Any) -> Callable[[Tensor, Any], Tensor]:
        """The training loss for some true `fields` (examples, points, quantities) at the `points`.

        The result is a function of readings and of their examples' indices, which gives the mean
        square error. A QR factorisation made here keeps its cost independent of the number of
        points.
        """
        basis, known = (own.flatten(0, 1) for own in self.features(points))
        wanted = torch.as_tensor(fields, device=basis.device).flatten(1) - known
        if self._copies == 2:
            basis, wanted = (
                torch.cat([basis.real, basis.imag]),
                torch.cat([wanted.real, wanted.imag], 1),
            )
        maps = self.gains if self.network is None else torch.cat([self.gains, self.root], dim=1)
        span, columns = torch.linalg.qr(basis @ maps)
        inside = wanted.to(span.dtype) @ span
        outside = (wanted - inside @ span.T).square().sum(dim=1)

        def loss(readings: Tensor, examples: Any) -> Tensor:
            parts = [numbers := self._numbers(readings), torch.ones_like(numbers[:, :1])]
            parts += [] if self.network is None else [self._corrections(numbers)]
            misses = torch.cat(parts, dim=1) @ columns.T - inside[examples]
            squares: Tensor = misses.square().sum(dim=1) + outside[examples]
            return squares.mean() / len(known)

        return loss

    def features(self, points: Any) -> tuple[Tensor, Tensor]:
        """The field is features·weights + known: (points, quantities, features), and (points,
        quantities)."""
        if isinstance(points, pd.DataFrame | Mapping):
            points = positions(pd.DataFrame(points), self.variables)
        points = torch.as_tensor(points, device=self.gains.device)
        found = self._evaluate(self.basis, points), self._evaluate(self.particular, points)
        if self._copies == 2:
            found = (
                torch.complex(*found[0].chunk(2, dim=-2)),
                torch.complex(*found[1].chunk(2, dim=-2)),
            )
        return found[0], found[1].sum(dim=-1)

    def forward(self, readings: Any, points: Any) -> Tensor:
        weights = self.weights(torch.as_tensor(readings, device=self.gains.device))
        basis, known = self.features(points)
        return torch.einsum("...nqf,...f->...nq", basis, weights.to(basis.dtype)) + known
