"""Selection among curves, against a closed form, a convex solver and simulated truth."""

import calibration
import cvxpy
import numpy as np
import pytest
import scipy.linalg
import simulations as sim
import xarray as xr
from helpers import assert_close, cosine
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import xfda
from xfda.numerics.regression.lasso import GroupLasso


@pytest.mark.parametrize("penalty", [0.1, 0.25, 0.5])
def test_closed_form(penalty):
    columns, time, k = scipy.linalg.hadamard(16)[:, 1:9].T, np.linspace(0, 1, 201), np.array([1, 2, 3, 1])
    a, z, shapes = columns[:4], columns[4:], np.sqrt(2) * np.cos(np.pi * np.outer(k, time))
    curves = {f"x{j}": (("subject", "time"), a[j][:, None] + np.outer(z[j], shapes[j])) for j in range(4)}
    ds = xr.Dataset(curves | {"y": ("subject", 3 + a[1] + 2 * a[3] + z[:3].sum(axis=0))}, {"time": time})
    fit = ds.fda.flm("y ~ .", select="varying", penalty=penalty, standardize=False)
    heights = np.maximum(0, 1 - penalty * k * np.pi / 2) * [1, 1, 1, 0]
    for j, constant in enumerate([0, 1, 0, 2]):
        np.testing.assert_allclose(fit.coef[f"x{j}"], constant + heights[j] * shapes[j], atol=1e-3)
    assert float(fit.coef["Intercept"]) == pytest.approx(3) and fit.selected == [
        f"x{j}" for j in np.flatnonzero(heights)
    ]


@given(st.integers(0, 1000), st.floats(0.05, 0.9))
def test_the_solver_matches_cvxpy(seed, share):
    rng, sizes = np.random.default_rng(seed), [1, 4, 3, 6, 5]
    x = rng.standard_normal((15, 19)) * rng.random(19) + rng.standard_normal((15, 1))
    y = x[:, :5].sum(axis=1) + rng.standard_normal(15)
    lasso = GroupLasso.of(x.T @ x / 15, x.T @ y / 15, y @ y / 15, sizes)
    strength, c = share * lasso.emptying, cvxpy.Variable(19)
    norms = sum(cvxpy.norm(c[a:b]) for a, b in zip(lasso.bounds, lasso.bounds[1:], strict=False))
    cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(y - x @ c) / 15 + strength * norms)).solve()
    np.testing.assert_allclose(lasso.path(np.array([strength]), 1e-12)[0], c.value, atol=1e-3)


def test_finds_the_true_curves_and_nothing_in_noise():
    found, _, false = np.mean([calibration.one_selection((5, 25, 45), seed) for seed in range(6)], axis=0)
    assert found > 0.8 and 100 * false < 1
    assert np.mean([calibration.one_selection((), seed)[1] for seed in range(6)]) > 0.8


def three_kinds(family, points, n):
    rng = np.random.default_rng(0)
    ds, scores = sim.predictors(rng, n, points)
    linear = 0.8 * scores["x1"][:, 0] + 1.2 * scores["x2"][:, 1] + 0.3 * ds.null.values
    draws = {
        "gaussian": rng.normal(linear, 0.7),
        "binomial": rng.random(n) < expit(linear),
        "poisson": rng.poisson(np.exp(linear / 2)),
        "gamma": rng.gamma(5, np.exp(linear / 2)),
    }
    return ds.assign(y=("subject", draws[family]))


@pytest.mark.parametrize(
    ("family", "points", "n"),
    [
        ("gaussian", 40, 300),
        ("gaussian", (4, 8), 400),
        ("binomial", 40, 600),
        ("poisson", 40, 5000),
        ("gamma", 40, 300),
    ],
)
def test_sorts_curves_into_absent_constant_and_varying(family, points, n):
    ds = three_kinds(family, points, n)
    fit = ds.fda.flm("y ~ x0 + x1 + x2 + null", family=family, link="log" if family == "gamma" else None, select=True)
    assert fit.selection.to_dict() == {"x0": "absent", "x1": "constant", "x2": "varying"} and fit.selected == [
        "x1",
        "x2",
    ]
    assert (
        (fit.coef["x0"] == 0).all()
        and np.ptp(fit.coef["x1"].values) < 1e-9
        and cosine(fit.coef_at("x2", sim.GRID), sim.cosines(sim.GRID, 1)) > 0.9
    )
    assert fit.predict(ds.drop_vars("x0")).notnull().all()


@pytest.mark.parametrize("select", [True, "varying"])
def test_rescaling_and_chunking_change_nothing_and_no_intervals_are_offered(select):
    ds = three_kinds("gaussian", 40, 200)
    one = ds.fda.flm("y ~ x0 + x1 + x2", select=select)
    other = (
        ds.assign(x2=ds.x2 * 1e5)
        .assign_coords(s_x1=ds.s_x1 * 60)
        .chunk(subject=70)
        .fda.flm("y ~ x0 + x1 + x2", select=select)
    )
    assert one.selected == other.selected and "x2" in one.selected
    assert_close(other.coef["x2"] * 1e5, one.coef["x2"])
    assert one.path.norm.dims == ("term", "penalty") and float(one.path.criterion.idxmin()) == one.path.attrs["chosen"]
    assert one.tests.p_value.isna().all()
    with pytest.raises(xfda.DataError, match="the data chose the model"):
        one.confint("x2")


def test_second_order_penalty():
    fit = three_kinds("gaussian", 40, 300).fda.flm("y ~ x1 + x2", select="varying", penalty_order=2)
    assert cosine(fit.coef_at("x2", sim.GRID), sim.cosines(sim.GRID, 1)) > 0.97


def test_more_curves_than_subjects():
    ds = sim.many_curves(70, curves=90, points=30, active=(5,))
    assert ds.fda.flm("y ~ .", select=True).selected == ["x5"]
    with pytest.raises(xfda.DataError, match="select=True works with more curves than subjects"):
        ds.fda.flm("y ~ .", select="varying")
