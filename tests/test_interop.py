"""The adapters, against the real libraries."""

import sys

import numpy as np
import pandas as pd
import pytest

import epgp
from epgp import PDE, Prior
from epgp.extras import require

RNG = np.random.default_rng(0)
WHERE = RNG.uniform(0, 1, (12, 2))
BOX = {"x": (0, 1), "y": (0, 1)}


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpytorch", None)
    with pytest.raises(epgp.EPGPError, match=r"epgp\[gpytorch\]"):
        require("gpytorch", "gpytorch", "The kernel")


def test_regressor_in_a_pipeline_and_a_grid_search():
    pytest.importorskip("sklearn")
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline

    from epgp.interop.sklearn import EPGPRegressor

    t = RNG.uniform(0, 5, (18, 1))
    grid = {"epgpregressor__parameters": [{"k": 3}, {"k": 4}]}
    search = GridSearchCV(make_pipeline(EPGPRegressor("y'' + k*y = 0")), grid, cv=3)
    search.fit(t, np.cos(2 * t[:, 0]))
    assert search.best_params_ == {"epgpregressor__parameters": {"k": 4}}
    mean, std = search.best_estimator_.predict([[1.0]], return_std=True)
    np.testing.assert_allclose([mean, std], [[np.cos(2)], [0]], atol=1e-6)


def test_regressor_takes_columns_by_name():
    pytest.importorskip("sklearn")
    from epgp.interop.sklearn import EPGPRegressor

    table = pd.DataFrame(WHERE, columns=["y", "x"])
    model = EPGPRegressor("u_xx = 0; u_y = 0").fit(table, table["x"])
    np.testing.assert_allclose(model.predict(table), table["x"], atol=1e-6)


def test_regressor_matches_targets_and_headers_with_units():
    pytest.importorskip("sklearn")
    from epgp.interop.sklearn import EPGPRegressor

    table = pd.DataFrame(WHERE, columns=["y (m)", "x (m)"])
    targets = pd.DataFrame({"v": -table["y (m)"], "u": table["x (m)"]})
    model = EPGPRegressor("u_x + v_y = 0").fit(table, targets)
    found = model.posterior_.predict({"x": [0.3], "y": [0.6]}).mean
    np.testing.assert_allclose(found[["u", "v"]], [[0.3, -0.6]], atol=1e-3)
    np.testing.assert_allclose(model.predict(table), targets, atol=1e-3)
    with pytest.raises(epgp.EPGPError, match="Name all the columns"):
        model.fit(table.set_axis(["y", "east"], axis="columns"), targets)


def test_estimator_checks():
    """A check picks its own number of columns, so each gets a system with that many."""
    pytest.importorskip("sklearn")
    from sklearn.utils import estimator_checks

    from epgp.interop.sklearn import EPGPRegressor

    def planes(columns):
        names = "abcdefghij"[:columns]
        equations = [f"u_{a}{b} = 0" for a in names for b in names if a <= b]
        return EPGPRegressor("; ".join(equations))

    checks = {
        1: ["check_estimator_cloneable", "check_estimator_repr", "check_get_params_invariance"]
        + ["check_set_params", "check_no_attributes_set_in_init", "check_estimators_unfitted"]
        + ["check_parameters_default_constructible", "check_fit2d_1feature", "check_fit1d"],
        2: ["check_estimators_fit_returns_self", "check_estimators_overwrite_params"]
        + ["check_fit_idempotent", "check_fit_check_is_fitted", "check_n_features_in"],
        3: ["check_dict_unchanged", "check_dont_overwrite_parameters", "check_estimators_pickle"]
        + ["check_estimators_nan_inf", "check_methods_subset_invariance", "check_fit2d_predict1d"]
        + ["check_pipeline_consistency", "check_fit_score_takes_y", "check_supervised_y_no_nan"],
    }
    for columns, names in checks.items():
        for name in names:
            getattr(estimator_checks, name)("EPGPRegressor", planes(columns))


def test_layer_solves_the_equation_for_any_weights():
    torch = pytest.importorskip("torch")
    from epgp.interop.torch import SolutionLayer

    pde = PDE("u_xx + u_yy = x")
    layer = SolutionLayer(Prior(pde, domain=BOX, conditions=["u = 0 on x = 0"], features=24))
    points = torch.tensor(np.vstack([WHERE, [0.5, 0.5], [0, 0.3]]), requires_grad=True)
    weights = torch.tensor(RNG.standard_normal((2, layer.size)), requires_grad=True)
    u = layer(points, weights)[1, :, 0]

    def gradient(values):
        return torch.autograd.grad(values.sum(), points, create_graph=True)[0]

    laplacian = sum(gradient(gradient(u)[:, axis])[:, axis] for axis in range(2))
    np.testing.assert_allclose(laplacian.detach(), points.detach()[:, 0], atol=1e-9)
    assert abs(u[-1].item()) < 1e-10
    assert torch.autograd.grad(u.sum(), weights)[0][1].abs().sum() > 0
    assert layer.float()(points.float()).dtype == torch.float32


def test_layer_in_single_precision_far_from_the_origin():
    torch = pytest.importorskip("torch")
    from epgp.interop.torch import SolutionLayer

    origin = np.array([512_000.0, 6_100_000.0])
    domain = {name: (low, low + 64) for name, low in zip("xy", origin, strict=True)}
    layer = SolutionLayer(Prior(PDE("u_xx + u_yy = 0"), domain=domain, features=24))
    points = torch.tensor(origin + np.round(64 * WHERE))
    exact = layer(points).detach()
    single = layer.float()(points.float()).detach()
    np.testing.assert_allclose(single, exact, atol=1e-4 * exact.abs().max().item())


def test_kernel_with_a_batch_shape():
    torch = pytest.importorskip("gpytorch") and pytest.importorskip("torch")
    from epgp.interop.gpytorch import EPGPKernel

    prior, points = Prior(PDE("u_xx + u_yy = 0"), domain=BOX, features=24), torch.tensor(WHERE)
    batch = EPGPKernel(prior, batch_shape=torch.Size([3]))(points).to_dense()
    assert batch.shape == (3, 12, 12)
    np.testing.assert_allclose(batch[2], EPGPKernel(prior)(points).to_dense())


@pytest.mark.parametrize("conditions", [[], ["u = 1 on x = 0"]])
def test_gpytorch_model_gives_our_posterior(conditions):
    gpytorch, torch = pytest.importorskip("gpytorch"), pytest.importorskip("torch")
    from epgp.interop.gpytorch import EPGPKernel, EPGPMean

    prior = Prior(PDE("u_x + v_y = 0"), domain=BOX, conditions=conditions, features=64)
    x, y = WHERE.T
    ours = prior.condition({"x": x, "y": y, "u": 1 + x, "v": -y}, noise=0.1)

    def indexed(points):
        return torch.tensor([[*point, index] for point in points for index in range(2)])

    class Model(gpytorch.models.ExactGP):
        def __init__(self):
            targets = torch.tensor(np.column_stack([1 + x, -y]).ravel())
            super().__init__(indexed(WHERE), targets, gpytorch.likelihoods.GaussianLikelihood())
            self.mean, self.kernel = EPGPMean(prior), EPGPKernel(prior)

        def forward(self, inputs):
            return gpytorch.distributions.MultivariateNormal(self.mean(inputs), self.kernel(inputs))

    model = Model().double().eval()
    model.likelihood.noise = 0.01
    with torch.no_grad(), gpytorch.settings.fast_pred_var():
        theirs = model(indexed(WHERE[:3] / 2))
    field = ours.predict({"x": x[:3] / 2, "y": y[:3] / 2})
    np.testing.assert_allclose(theirs.mean, field.mean.to_numpy().ravel(), atol=1e-3)
    np.testing.assert_allclose(theirs.stddev, field.std.to_numpy().ravel(), atol=1e-3)
