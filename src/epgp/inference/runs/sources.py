"""Point sources whose places all runs share. Each run has its own strengths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from epgp.arrays import Array
from epgp.model.model import Model
from epgp.model.sources import Pole, SourceTerm
from epgp.precision import NUMERICAL_ZERO, VANISHING
from epgp.progress import tick
from epgp.search.least_squares import GaussNewton, Iterate, levenberg_marquardt
from epgp.search.sources.finding import PoleFinder, PoleFit
from epgp.search.sources.listing import Source
from epgp.search.sources.moves import MOST_POLES
from epgp.settings import FEW_STEPS, POLE_PRICE, TIED_NATS, USUAL_STEPS


@dataclass(frozen=True, eq=False)
class SharedPoles(Iterate):
    """A fit of the same poles to each of some runs, whose noises are unknown."""

    fits: Sequence[PoleFit]

    @staticmethod
    def of(finders: Sequence[PoleFinder], poles: Sequence[Pole]) -> SharedPoles:
        tick("Placing the sources")
        return SharedPoles([finder.solved(poles) for finder in finders])

    @property
    def poles(self) -> tuple[Pole, ...]:
        return self.fits[0].poles

    @property
    def finders(self) -> list[PoleFinder]:
        return [own.finder for own in self.fits]

    @property
    def objective(self) -> float:
        return sum(own.objective for own in self.fits)

    @property
    def price(self) -> float:
        """The penalty in nats: 1.5 for each strength in each run, as in an information criterion,
        and the price of the search for each place."""
        weights = sum(own.span.shape[1] for own in self.fits)
        return 1.5 * weights + 4 * POLE_PRICE * len(self.poles)

    @cached_property
    def _normal(self) -> GaussNewton[SharedPoles]:
        parts = [own.linearised() for own in self.fits]
        # Each run's variance is corrected for the strengths that were fitted.
        shares = [1 - own.span.shape[1] / len(own.span) for own in self.fits]
        hessian, descent, scaling = (
            np.sum(
                [s * getattr(p, name) / p.variance for p, s in zip(parts, shares, strict=True)], 0
            )
            for name in ("hessian", "descent", "scaling")
        )

        def moved(step: Array) -> SharedPoles:
            return SharedPoles.of(self.finders, parts[0].moved(step).poles)

        return GaussNewton(hessian, descent, scaling, 1.0, moved)

    def linearised(self) -> GaussNewton[SharedPoles]:
        return self._normal

    def refined(self, steps: int = USUAL_STEPS) -> SharedPoles:
        return levenberg_marquardt(self, steps, TIED_NATS)

    def pursued(self) -> SharedPoles:
        """The shared sources, with poles dropped, changed in kind and added while that pays. A new
        one is sought in a run that the present ones explain poorly."""
        best = self.refined()
        for _ in range(MOST_POLES):
            options = [
                SharedPoles.of(best.finders, best.poles[:n] + best.poles[n + 1 :]).refined(
                    FEW_STEPS
                )
                for n in range(len(best.poles) if best.poles[1:] else 0)
            ]
            for number, pole in enumerate(best.poles):
                other = replace(pole, kind=replace(pole.kind, is_dipole=not pole.kind.is_dipole))
                poles = (*best.poles[:number], other, *best.poles[number + 1 :])
                options.append(SharedPoles.of(best.finders, poles).refined(FEW_STEPS))
            shares = [own.squares / (own.finder.values @ own.finder.values) for own in best.fits]
            for place in np.argsort(shares)[-2:] if len(best.poles) < MOST_POLES else ():
                if more := best.fits[place].finder.extended(best.fits[place]):
                    options.append(SharedPoles.of(best.finders, more.poles).refined(FEW_STEPS))
            better = min([best, *options], key=lambda own: own.objective + own.price)
            if better is best:
                break
            best = better.refined()
        return best

    @cached_property
    def deviations(self) -> Array:
        """(poles, d): the standard deviations of the scaled places, by Laplace's approximation."""
        normal = self._normal
        covariance = np.linalg.pinv(normal.hessian + np.diag(NUMERICAL_ZERO * normal.scaling))
        return np.asarray(np.sqrt(np.diagonal(covariance)).reshape(len(self.poles), -1))

    def listed(self, deviations: Array) -> tuple[Source, ...]:
        """The sources whose places are determined. A strength is the root mean square over the
        runs, and its deviation is their scatter."""
        frame, found = self.finders[0].hull.data.space.system.frame, []
        for number, pole in enumerate(self.poles):
            if 2 * np.linalg.norm(self.finders[0].hull.metric @ deviations[number]) > pole.distance:
                continue
            sizes = np.array([np.linalg.norm(own.poles[number].weights) for own in self.fits])
            kind = "dipole" if pole.kind.is_dipole else "monopole"
            place = frame.positions(pole.place), deviations[number] * frame.scale
            found.append(
                Source(kind, *place, float(np.sqrt(np.mean(sizes**2))), float(sizes.std()))
            )
        return tuple(found)


def with_places_known(model: Model, deviations: Array) -> Model:
    """The model whose poles may move by these `deviations` (poles, d), and no longer at will."""
    (term,) = model.terms_of(SourceTerm)
    shifts = np.array(term.shifts)
    shifts[~term.membership.any(axis=1)] = 2 * np.log(deviations.ravel() + VANISHING)
    return replace(
        model, terms=tuple(replace(term, shifts=shifts) if t is term else t for t in model.terms)
    )
