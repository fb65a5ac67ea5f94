"""Well-known systems. These functions only write equations; no system has code of its own.

The variables are `t` for time and `x`, `y`, `z` for the first `dimension` directions of space.
Each coefficient is a number or `Unknown()`, and becomes the parameter of the same name.

>>> wave(dimension=2, c=340).equations
('u_tt = c^2*laplace(u)',)
"""

from collections.abc import Iterable

from epgp.errors import EquationError
from epgp.pde import PDE, Coefficient, Unknown

__all__ = [
    "advection_diffusion",
    "curl_free",
    "divergence_free",
    "elasticity",
    "heat",
    "helmholtz",
    "laplace",
    "magnetostatics",
    "maxwell",
    "oscillator",
    "plate",
    "stokes",
    "wave",
]


def oscillator(*, damping: Coefficient = 0, stiffness: Coefficient = 1) -> PDE:
    """A damped spring `y`, with both coefficients per unit mass."""
    parameters = {"damping": damping, "stiffness": stiffness}
    return PDE("y'' + damping*y' + stiffness*y = 0", parameters=parameters)


def heat(dimension: int = 1, *, kappa: Coefficient = 1) -> PDE:
    """Diffusion of `u`, with diffusivity `kappa`."""
    variables = ["t", *_axes(dimension)]
    return PDE("u_t = kappa*laplace(u)", variables=variables, parameters={"kappa": kappa})


def wave(dimension: int = 1, *, c: Coefficient = 1) -> PDE:
    """Waves in `u`, with speed `c`."""
    return PDE("u_tt = c^2*laplace(u)", variables=["t", *_axes(dimension)], parameters={"c": c})


def laplace(dimension: int = 2) -> PDE:
    """Harmonic functions `u`."""
    return PDE("laplace(u) = 0", variables=_axes(dimension))


def helmholtz(dimension: int = 2, *, k: Coefficient = 1) -> PDE:
    """The amplitude `u` of a wave of one frequency, with wavenumber `k`."""
    return PDE("laplace(u) + k^2*u = 0", variables=_axes(dimension), parameters={"k": k})


def advection_diffusion(
    dimension: int = 1, *, velocity: Coefficient | Iterable[Coefficient] = 1, kappa: Coefficient = 1
) -> PDE:
    """`u` carried by a uniform flow while it diffuses.

    `velocity` has one entry per direction, or one value for each of them. Its entries become the
    parameters `vx`, `vy` and `vz`.
    """
    axes = _axes(dimension)
    if isinstance(velocity, str | Unknown) or not isinstance(velocity, Iterable):
        entries: list[Coefficient] = [velocity] * dimension
    else:
        entries = list(velocity)
    if len(entries) != dimension:
        raise EquationError(
            f"The velocity has {len(entries)} entries, but the dimension is {dimension}. "
            "Make them agree."
        )
    return PDE(
        "u_t + dot(v, grad(u)) = kappa*laplace(u)",
        variables=["t", *axes],
        parameters=dict(zip(_components("v", axes), entries, strict=True)) | {"kappa": kappa},
    )


def plate(dimension: int = 2, *, stiffness: Coefficient = 1, static: bool = False) -> PDE:
    """The deflection `w` of a thin plate, or of a beam in one dimension.

    `stiffness` is the bending stiffness over the mass per area. The `static` equation is the
    biharmonic one, which has no coefficient.
    """
    if static:
        return PDE("laplace(laplace(w)) = 0", variables=_axes(dimension))
    return PDE(
        "w_tt + stiffness*laplace(laplace(w)) = 0",
        variables=["t", *_axes(dimension)],
        parameters={"stiffness": stiffness},
    )


def maxwell(*, c: Coefficient = 1, sources: bool = False) -> PDE:
    """The fields `E` and `B` in a uniform medium with speed of light `c`.

    With `sources`, the densities of charge `rho` and of current `J`, both divided by the
    permittivity, are unknowns too. That system is controllable, by the four-potential.
    """
    unknowns = "Ex Ey Ez Bx By Bz"
    if sources:
        driven, unknowns = "div(E) = rho; E_t = c^2*curl(B) - J", f"{unknowns} rho Jx Jy Jz"
    else:
        driven = "div(E) = 0; E_t = c^2*curl(B)"
    return PDE(
        [driven, "div(B) = 0; B_t = -curl(E)"],
        variables="t x y z",
        unknowns=unknowns,
        parameters={"c": c},
    )


def magnetostatics(dimension: int = 3) -> PDE:
    """A steady magnetic field `B` where no current flows."""
    return PDE("div(B) = 0; curl(B) = 0", variables=_axes(dimension, least=2))


def stokes(dimension: int = 2, *, nu: Coefficient = 1, static: bool = True) -> PDE:
    """Creeping flow with velocity `u`, pressure over density `p` and kinematic viscosity `nu`."""
    axes = _axes(dimension, least=2)
    return PDE(
        [f"{'0' if static else 'u_t'} = nu*laplace(u) - grad(p)", "div(u) = 0"],
        variables=axes if static else ["t", *axes],
        unknowns=[*_components("u", axes), "p"],
        parameters={"nu": nu},
    )


def elasticity(
    dimension: int = 2, *, lam: Coefficient = 1, mu: Coefficient = 1, static: bool = False
) -> PDE:
    """The displacement `u` of an isotropic solid; plane strain in two dimensions.

    `lam` and `mu` are Lamé's coefficients over the density.
    """
    axes = _axes(dimension)
    return PDE(
        f"{'0' if static else 'u_tt'} = mu*laplace(u) + (lam + mu)*grad(div(u))",
        variables=axes if static else ["t", *axes],
        parameters={"lam": lam, "mu": mu},
    )


def divergence_free(dimension: int = 2) -> PDE:
    """A vector field `u` with no sources, such as an incompressible flow."""
    return PDE("div(u) = 0", variables=_axes(dimension, least=2))


def curl_free(dimension: int = 2) -> PDE:
    """A vector field `u` that is a gradient."""
    return PDE("curl(u) = 0", variables=_axes(dimension, least=2))


def _axes(dimension: int, least: int = 1) -> list[str]:
    if dimension not in range(least, 4):
        raise EquationError(
            f"The dimension is {dimension!r}, but this entry takes {least} to 3. "
            "For other dimensions, write the equations with PDE."
        )
    return ["x", "y", "z"][: int(dimension)]


def _components(vector: str, axes: list[str]) -> list[str]:
    return [vector + axis for axis in axes]
