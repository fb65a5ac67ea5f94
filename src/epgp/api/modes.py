"""`modes`: the eigenvalues of a system with homogeneous conditions, and their fields."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from epgp.api.domain import Domain, stated_box
from epgp.api.fitting import checked_pde, checked_request
from epgp.api.posterior import Posterior
from epgp.api.process import whole_number
from epgp.api.warning import warn_of
from epgp.compute.blas import one_thread_pool
from epgp.errors import EquationError, LimitError
from epgp.inference.eigen.finding import find_modes
from epgp.inference.eigen.pencil import homogeneous_problem
from epgp.pde import PDE
from epgp.progress import showing_progress
from epgp.region import build_region
from epgp.tables.shapes.reading import Shapes, with_shapes

MOST_MODES = 100


def modes(
    pde: PDE,
    conditions: Sequence[str],
    count: int = 6,
    *,
    shapes: Shapes = None,
    domain: Domain | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> list[Posterior]:
    """The `count` lowest modes of a system with one `Unknown`, in rising order of that parameter.

    Each has its eigenvalue in `parameters`, and a field with a root mean square of 1. A repeated
    value is listed with an orthogonal field for each time. Only values within the `bounds` of the
    `Unknown` count. A `FitWarning` says when the list may lack a mode. The other arguments are
    those of `fit`.

    >>> from epgp import Unknown
    >>> string = PDE("u_xx + k^2*u = 0", parameters={"k": Unknown()})
    >>> found = modes(string, ["u = 0 on x = 0", "u = 0 on x = 1"], count=2)
    >>> [round(mode.parameters["k"].value, 6) for mode in found]
    [3.141593, 6.283185]
    """
    request, count = (
        checked_request("auto", None, seed, (), True, tolerance),
        whole_number("count", count, 1),
    )
    if count > MOST_MODES:
        raise LimitError(f"`count` is past the limit of {MOST_MODES}. Use fewer.")
    with one_thread_pool(), showing_progress(progress):
        pde = with_shapes(checked_pde(pde).named_by(conditions, domain), shapes)
        if len(pde.learned) != 1:
            raise EquationError(
                f"Modes need one `Unknown` as their eigenvalue, and there are {len(pde.learned)}. "
                "For a vibration, write -omega^2*u in place of u_tt, and learn omega.",
                "parameters",
            )
        box, (name,) = stated_box(pde.variables, domain), pde.learned
        region = build_region(pde, conditions, box, [], np.nan * box)
        fits, is_whole = find_modes(homogeneous_problem(pde, region), count, request)
    doubts = []
    if not is_whole:
        doubts.append(
            f"The count of modes is not confirmed: {len(fits)} of {count} were found, and others "
            "may lie among them. Check that every wall has all its conditions, and that "
            f"{name} is real. If its values have no lowest, give the `Unknown` bounds."
        )
    elif len(fits) < count:
        doubts.append(f"Only {len(fits)} of {count} modes lie within the bounds of {name}.")
    posteriors = [Posterior(replace(own, warnings=(*own.warnings, *doubts))) for own in fits]
    warn_of([*dict.fromkeys([*doubts, *(text for own in fits for text in own.complaints)])])
    return posteriors
