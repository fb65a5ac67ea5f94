"""A model: the field is a sum of terms, and the readings add a noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from epgp.arrays import Array
from epgp.basis.blocks import Block
from epgp.model.noise import Noise
from epgp.model.terms import Hyperprior, Term
from epgp.solutions.space import Space

SomeTerm = TypeVar("SomeTerm", bound=Term)


@dataclass(frozen=True, eq=False)
class Model:
    terms: tuple[Term, ...]
    noise: Noise

    @property
    def basis(self) -> tuple[Block, ...]:
        return tuple(block for term in self.terms for block in term.basis)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kind of each block of the basis."""
        return tuple(kind for term in self.terms for kind in term.kinds)

    @cached_property
    def log_variances(self) -> Array:
        """The log-variance of each feature's weight, clipped to what can be squared."""
        return np.asarray(
            np.clip(np.hstack([term.log_variances for term in self.terms]), -160, 160)
        )

    @property
    def scales(self) -> Array:
        return np.asarray(np.exp(0.5 * self.log_variances))

    @property
    def theta(self) -> Array:
        return np.concatenate([*(term.theta for term in self.terms), self.noise.parameters])

    @cached_property
    def hyperprior(self) -> Hyperprior:
        return Hyperprior.joined([*(t.hyperprior for t in self.terms), self.noise.hyperprior])

    @property
    def price(self) -> float:
        return sum(term.price for term in self.terms)

    @property
    def penalty(self) -> float:
        """The negative log prior of the structure and of the hyperparameters."""
        own = sum(term.hyperprior.penalty(term.theta) for term in self.terms)
        return self.price + self.noise.penalty + own

    @property
    def family(self) -> frozenset[str]:
        """The kinds of its terms that approximate a continuum of solutions."""
        return frozenset(term.kind for term in self.terms if term.is_approximate)

    def terms_of(self, kind: type[SomeTerm]) -> list[SomeTerm]:
        return [term for term in self.terms if isinstance(term, kind)]

    def without(self, *dropped: Term) -> Model:
        return replace(self, terms=tuple(term for term in self.terms if term not in dropped))

    def plus(self, *added: Term) -> Model:
        return replace(self, terms=(*self.terms, *added))

    def with_theta(self, theta: Array) -> Model:
        *pieces, noise = np.split(theta, np.cumsum([len(term.theta) for term in self.terms]))
        terms = (replace(term, theta=piece) for term, piece in zip(self.terms, pieces, strict=True))
        return Model(tuple(terms), self.noise.with_parameters(noise))

    def on(self, space: Space) -> Model:
        return replace(self, terms=tuple(term.on(space) for term in self.terms))

    def per_term(self, values: Array) -> dict[Term, Array]:
        """An array with an entry for each feature, split."""
        pieces = np.split(values, np.cumsum([term.size for term in self.terms])[:-1])
        return dict(zip(self.terms, pieces, strict=True))
