"""`fit`: equations and tables in, a posterior out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from epgp.api.data import Intake, Noise, take_in
from epgp.api.domain import Domain, enclosing, stated_box
from epgp.api.posterior import Posterior
from epgp.api.process import whole_number
from epgp.compute.blas import one_thread_pool
from epgp.errors import DataError, EPGPError
from epgp.inference.choice import choose
from epgp.inference.fitted import Fitted
from epgp.inference.task import Task
from epgp.io.tables import read_table
from epgp.pde import PDE
from epgp.progress import showing_progress

METHODS = ("auto", "epgp", "s-epgp")


def checked_pde(pde: object) -> PDE:
    if not isinstance(pde, PDE):
        raise EPGPError(
            f'The equations must be a PDE, like epgp.PDE("u_t = u_xx"), not {pde!r:.60}.'
        )
    return pde


def read_data(pde: PDE, data: Any, noise: Noise) -> Intake:
    sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
    return take_in(pde, [read_table(s, (*pde.variables, *pde.unknowns)) for s in sources], noise)


def fit(
    pde: PDE,
    data: Any = None,
    *,
    conditions: Sequence[str] = (),
    domain: Domain | None = None,
    method: str = "auto",
    lines: int | None = None,
    noise: Noise = None,
    seed: int = 0,
    device: str = "cpu",
    progress: bool | None = None,
) -> Posterior:
    """Condition a prior on the solutions of `pde` on measurements, learning all its settings."""
    if method not in METHODS:
        raise EPGPError(f"The method {method!r:.40} is unknown. Use one of {', '.join(METHODS)}.")
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    intake = read_data(checked_pde(pde), data, noise)
    if not intake.readings:
        raise DataError("There is nothing to fit. Give data, or initial and boundary values.")
    box = enclosing(stated_box(pde.variables, domain), *(b.positions for b in intake.readings))
    task = Task(pde, intake.readings, box)
    with one_thread_pool(), showing_progress(progress):
        space = task.space(np.zeros(0))
        observed = task.observations(space)
        choice = choose(space, observed, method, lines, rng)
    return Posterior(
        Fitted(
            space.system,
            choice.field,
            observed.groups,
            choice.noise,
            choice.log_evidence,
            task.size,
            task.readings,
            choice.name,
            choice.notes,
            ignored=intake.ignored,
        )
    )
