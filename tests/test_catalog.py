"""Each entry of the catalogue against its textbook form, written out in components."""

import numpy as np
import pytest

from epgp import PDE, EPGPError, Unknown, catalog

TEXTBOOK = [
    (catalog.oscillator(damping=2, stiffness=10), "y_tt + 2y_t + 10y"),
    (catalog.heat(2, kappa=3), "u_t - 3u_xx - 3u_yy"),
    (catalog.wave(3, c=2), "u_tt - 4u_xx - 4u_yy - 4u_zz"),
    (catalog.laplace(), "u_xx + u_yy"),
    (catalog.helmholtz(k=3), "u_xx + u_yy + 9u"),
    (catalog.advection_diffusion(2, velocity=np.array([2, -1])), "u_t + 2u_x - u_y - u_xx - u_yy"),
    (catalog.advection_diffusion(velocity="2"), "u_t + 2u_x - u_xx"),
    (catalog.plate(1, stiffness=2), "w_tt + 2w_xxxx"),
    (catalog.plate(static=True), "w_xxxx + 2w_xxyy + w_yyyy"),
    (catalog.magnetostatics(2), "Bx_x + By_y; By_x - Bx_y"),
    (catalog.stokes(nu=2), "-2ux_xx - 2ux_yy + p_x; -2uy_xx - 2uy_yy + p_y; ux_x + uy_y"),
    (
        catalog.elasticity(lam=3, mu=2),
        "ux_tt - 7ux_xx - 2ux_yy - 5uy_xy; uy_tt - 2uy_xx - 7uy_yy - 5ux_xy",
    ),
    (catalog.divergence_free(3), "ux_x + uy_y + uz_z"),
    (catalog.curl_free(3), "uz_y - uy_z; ux_z - uz_x; uy_x - ux_y"),
    (
        catalog.maxwell(c=2),
        "Ex_x + Ey_y + Ez_z; Ex_t - 4Bz_y + 4By_z; Ey_t - 4Bx_z + 4Bz_x; Ez_t - 4By_x + 4Bx_y;"
        "Bx_x + By_y + Bz_z; Bx_t + Ez_y - Ey_z; By_t + Ex_z - Ez_x; Bz_t + Ey_x - Ex_y",
    ),
]


@pytest.mark.parametrize(("entry", "text"), TEXTBOOK, ids=[text[:24] for _, text in TEXTBOOK])
def test_entry_is_the_textbook_system(entry, text):
    written = PDE(text, unknowns=entry.unknowns)
    assert entry.variables == written.variables
    assert entry.matrix == written.matrix


@pytest.mark.parametrize(
    ("entry", "polarisations"),
    [
        (catalog.maxwell(c=Unknown()), [2]),
        (catalog.maxwell(c=299792458), [2]),
        (catalog.elasticity(3, lam=0.1, mu=0.2), [1, 2]),
        (catalog.elasticity(3, static=True), [3]),
        (catalog.stokes(3, nu=Unknown(), static=False), [1, 2]),
    ],
)
def test_polarisations(entry, polarisations):
    assert sorted(len(component.multipliers) for component in entry.components) == polarisations


@pytest.mark.parametrize(
    "build",
    [
        lambda: catalog.heat(4),
        lambda: catalog.curl_free(1),
        lambda: catalog.advection_diffusion(2, velocity=[1, 2, 3]),
    ],
)
def test_wrong_dimension_is_refused(build):
    with pytest.raises(EPGPError, match="dimension"):
        build()
