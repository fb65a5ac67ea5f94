"""Matching pursuit for poles: the best of many candidates is added, and then all places are refined
by Levenberg–Marquardt, with the strengths eliminated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Basis
from epgp.compute.features import features
from epgp.model.observations import Observations
from epgp.model.sources import Pole, PoleKind
from epgp.precision import NEGLIGIBLE, NUMERICAL_ZERO, TINY
from epgp.progress import tick
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.search.sources.hull import Hull
from epgp.settings import FEW_STEPS, TIED_NATS, USUAL_STEPS
from epgp.solutions.poles.dense import decays
from epgp.solutions.poles.families import families

# The candidate places, and the entries of their design; and their least and largest distance from
# the sensors, in half-widths of the box.
_CANDIDATES, _ENTRIES, _NEAREST, _FARTHEST = 300, 6e6, 0.06, 12.0
# In e-folds: how much of a source's field may die away before it reaches the readings.
_MOST_DECAY = 15.0


@dataclass(frozen=True, eq=False)
class PoleFit(Iterate):
    """Poles, the sum of squares that they leave, and an orthonormal basis of what they explain."""

    finder: PoleFinder
    poles: tuple[Pole, ...]
    squares: float
    span: Array

    @property
    def objective(self) -> float:
        return float(0.5 * self.finder.readings.size * np.log(self.squares + TINY))

    def linearised(self) -> GaussNewton[PoleFit]:
        """The Gauss–Newton model in the places, by variable projection."""
        finder, poles, space = self.finder, self.poles, self.finder.hull.data.space
        places, distances = np.array([p.place for p in poles]), [p.distance for p in poles]

        def moved(step: Array) -> PoleFit:
            # No pole goes farther in a step than half its distance from the data.
            step = step.reshape(places.shape)
            lengths = np.linalg.norm(step @ finder.hull.metric.T, axis=1) / distances
            there = places + step / np.maximum(2 * lengths, 1)[:, None]
            there = np.where(finder.admits(there)[:, None], there, places)
            return finder.solved([replace(p, place=x) for p, x in zip(poles, there, strict=True)])

        jacobian = finder.read([p.kind.jacobian(space, p.place, p.weights) for p in poles])
        jacobian -= self.span @ (self.span.T @ jacobian)
        normal, variance = jacobian.T @ jacobian, self.squares / finder.readings.size + TINY
        scaling = normal.diagonal() + NUMERICAL_ZERO * normal.trace()
        return GaussNewton(normal, finder.values @ jacobian, scaling, variance, moved)


@dataclass(frozen=True, eq=False)
class PoleFinder:
    """Finds poles for some `readings`. `whiten` removes the covariance of the model's other
    terms."""

    hull: Hull
    readings: Observations
    whiten: Callable[[Array], Array]

    def read(self, basis: Basis) -> Array:
        return self.whiten(features(basis, self.readings.probes))

    @cached_property
    def values(self) -> Array:
        return self.whiten(self.readings.values[:, None].copy())[:, 0]

    @cached_property
    def rates(self) -> Array:
        """κ of each family of poles, whose fields go like exp(−κr)."""
        origin = np.zeros((1, len(self.hull.metric)))
        return np.array(
            [own.shape(origin)[2].item() for own in families(self.hull.data.space.system)]
        )

    def admits(self, places: Array) -> Array:
        distances, decay = self.hull.distances(places), np.abs(self.rates.real).min()
        is_near = (distances < 3 * _FARTHEST) & (decay * distances < _MOST_DECAY)
        return np.asarray(self.hull.admits(places) & is_near)

    def solved(self, poles: Sequence[Pole]) -> PoleFit:
        """The least-squares weights of poles at fixed places."""
        blocks = [pole.kind.poles(self.hull.data.space, pole.place[None]) for pole in poles]
        design = self.read(blocks)
        sizes = np.linalg.norm(design, axis=0) + TINY
        span, values, turn = np.linalg.svd(design / sizes, full_matrices=False)
        span, turn, values = (
            span[:, values > NEGLIGIBLE],
            turn[values > NEGLIGIBLE],
            values[values > NEGLIGIBLE],
        )
        weights = np.split(
            span.T @ self.values / values @ turn / sizes, np.cumsum([b.size for b in blocks])
        )
        distances = self.hull.distances(
            np.reshape([p.place for p in poles], (-1, len(self.hull.metric)))
        )
        found = (
            replace(p, weights=w, distance=d)
            for p, w, d in zip(poles, weights, distances, strict=False)
        )
        squares = float(np.sum((self.values - span @ (span.T @ self.values)) ** 2))
        return PoleFit(self, tuple(found), squares, span)

    def refined(self, poles: Sequence[Pole], steps: int = USUAL_STEPS) -> PoleFit:
        return levenberg_marquardt(self.solved(poles), steps, TIED_NATS)

    def _kinds(self) -> Iterator[PoleKind]:
        space = self.hull.data.space
        for number, family in enumerate(families(space.system)):
            ways = self.hull.radiations(family)
            for kind in (PoleKind(number, dipole, way) for dipole in (False, True) for way in ways):
                if (
                    not space.is_open
                    or decays(space, kind.bare(space, np.ones((1, space.system.dimension)))).all()
                ):
                    yield kind

    @cached_property
    def _candidates(self) -> dict[PoleKind, tuple[Array, Array]]:
        """Places (n, d), and their features (readings, n, width). Short waves need more."""
        hull, rng, space = self.hull, np.random.default_rng(0), self.hull.data.space
        size, rate = len(hull.metric), np.abs(self.rates.imag).max()
        count = int(min(_CANDIDATES * (size - 1) * (1 + rate / 6) ** (size - 1), 40_000))
        steps = rng.standard_normal((3 * count, size))
        lengths = _NEAREST * (_FARTHEST / _NEAREST) ** rng.random(len(steps)) ** (
            0.5 if rate else 1
        )
        steps *= (lengths / np.linalg.norm(steps, axis=1))[:, None]
        places = hull.scaled(rng.choice(hull.points, len(steps)) + steps)
        places = places[self.admits(places) & (hull.distances(places) > 0.3 * lengths)][:count]
        found = {}
        for kind in self._kinds() if len(places) else ():
            width = kind.poles(space, places[:1]).width
            own = places[: int(_ENTRIES / (len(self.values) * width**2) * 2)]
            found[kind] = own, self.read([kind.poles(space, own)]).reshape(-1, len(own), width)
        return found

    def _best_place(self, kind: PoleKind, known: PoleFit) -> tuple[float, Pole]:
        places, columns = self._candidates[kind]
        flat = columns.reshape(len(columns), -1)
        left = self.values - known.span @ (known.span.T @ self.values)
        inside = (known.span.T @ flat).reshape(-1, *columns.shape[1:])
        grams = np.einsum("rna,rnb->nab", columns, columns, optimize=True)
        grams += (NEGLIGIBLE * np.einsum("naa->n", grams) + TINY)[:, None, None] * np.eye(
            len(grams[0])
        )
        grams -= np.einsum("rna,rnb->nab", inside, inside)
        projections = (left @ flat).reshape(len(places), -1, 1)
        gains = (projections * np.linalg.solve(grams, projections)).sum(axis=(1, 2))
        return float(gains.max()), Pole(kind, places[gains.argmax()], np.zeros(0), 0.0)

    def extended(self, known: PoleFit) -> PoleFit | None:
        """The fit with one more pole: a monopole or a dipole, whichever has the lower objective
        after a price of log n for each weight."""
        tick("Looking for sources")
        ways = {pole.kind.radiation for pole in known.poles} or {1, -1}
        options = []
        for is_dipole in (False, True):
            kinds = [
                k for k in self._candidates if k.is_dipole == is_dipole and k.radiation in ways
            ]
            if kinds:
                pole = max(
                    (self._best_place(kind, known) for kind in kinds), key=lambda own: own[0]
                )[1]
                options.append(self.refined([*known.poles, pole], FEW_STEPS))
        price = np.log(self.readings.size)
        best = min(options, key=lambda o: o.objective + price * o.span.shape[1], default=None)
        return best and self.refined(best.poles)
