"""Models for a scalar response, against statsmodels and simulated truth."""

import calibration
import numpy as np
import pandas as pd
import pytest
import simulations as sim
import statsmodels.api as sm
from helpers import assert_close, rmse
from scipy.special import expit
from simulations import FINE, GRID

import xfda

links = sm.families.links


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize("n", [300, 6000])
@pytest.mark.parametrize(
    ("family", "link", "theirs"),
    [
        ("gaussian", None, sm.families.Gaussian),
        ("binomial", None, sm.families.Binomial),
        ("binomial", "probit", lambda: sm.families.Binomial(links.Probit())),
        ("binomial", "cloglog", lambda: sm.families.Binomial(links.CLogLog())),
        ("poisson", None, sm.families.Poisson),
        ("quasipoisson", None, sm.families.Poisson),
        ("gamma", "log", lambda: sm.families.Gamma(links.Log())),
        ("gamma", None, sm.families.Gamma),
    ],
)
def test_fpc_is_the_glm_on_scores(family, link, theirs, n):
    ds, rng = sim.scalar_response(n, family=family.removeprefix("quasi")), np.random.default_rng(0)
    ds = ds.assign(w=("subject", rng.integers(1, 4, n)), o=("subject", 0.01 * rng.random(n)), age=ds.age + 5)
    if (family, link) == ("gamma", None):
        ds["y"] = ds.y**0.2
    fit = ds.fda.flm(
        "y ~ x1*x2 + age*group",
        family=family,
        link=link,
        method="fpc",
        n_components={"x1": 3, "x2": 2},
        weights="w",
        offset="o",
    )
    one, other = ds.fda.fpca("x1", n_components=3).scores.values, ds.fda.fpca("x2", n_components=2).scores.values
    dummies = pd.get_dummies(ds.group.values, drop_first=True).to_numpy(float)
    products = (one[:, :, None] * other[:, None]).reshape(n, -1)
    design = np.column_stack([np.ones(n), one, other, products, ds.age, dummies, ds.age.values[:, None] * dummies])
    expected = sm.GLM(ds.y.values, design, theirs(), offset=ds.o.values, var_weights=ds.w.values)
    expected = expected.fit(tol=1e-13, tol_criterion="params", scale="X2" if "quasi" in family else None)
    assert_close(fit.design_matrix(ds), design, 1e-9)
    np.testing.assert_allclose(fit.table.estimate, expected.params, rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(fit.table.se, expected.bse, rtol=1e-6)
    assert_close(fit.predict(ds), expected.fittedvalues)
    assert fit.statistics.deviance == pytest.approx(expected.deviance)
    if family in ("binomial", "poisson"):
        assert fit.statistics.aic == pytest.approx(expected.aic)
        assert fit.tests.p_value["x1:x2"] == pytest.approx(
            float(expected.wald_test(np.eye(17)[6:12], scalar=True).pvalue), rel=1e-4
        )


def test_fpc_coefficient_functions_and_figures():
    ds = sim.scalar_response(200, interaction=1)
    fit = ds.fda.flm("y ~ x1*x2", method="fpc", n_components=2)
    pcs = [ds.fda.fpca(name, n_components=2) for name in ("x1", "x2")]
    model = sm.OLS(ds.y.values, fit.design_matrix(ds).to_numpy()).fit()
    one, other = (pc.eigenfunctions.values for pc in pcs)
    assert_close(fit.coef["x1"], model.params[1:3] @ one)
    assert_close(fit.coef["x1:x2"], one.T @ model.params[5:].reshape(2, 2) @ other)
    assert_close(fit.se["x1"], np.sqrt(np.diag(one.T @ model.cov_params()[1:3, 1:3] @ one)))
    assert_close(fit.predict_interval(ds), model.get_prediction().conf_int(obs=True))
    figures = fit.statistics[["aic", "r_squared", "gcv", "rmse", "mae"]]
    np.testing.assert_allclose(
        figures,
        [model.aic, model.rsquared, 200 * model.ssr / 191**2, np.sqrt(model.ssr / 200), np.abs(model.resid).mean()],
    )


def test_scalars_alone_give_ordinary_least_squares():
    ds = sim.scalar_response(100)
    fit = ds.fda.flm("y ~ age*null + group")
    model = sm.formula.ols("y ~ age*null + group", ds[["y", "age", "null", "group"]].to_dataframe()).fit()
    names = ["Intercept", "age", "null", "age:null", "group[T.b]", "group[T.c]"]
    assert_close(
        fit.table[["estimate", "se", "p_value"]],
        np.transpose([model.params[names], model.bse[names], model.pvalues[names]]),
    )
    assert fit.tests.p_value["group"] == pytest.approx(sm.stats.anova_lm(model, typ=2).loc["group", "PR(>F)"], rel=1e-5)


@pytest.mark.parametrize(
    ("family", "link", "factor"),
    [("gaussian", None, 1), ("binomial", None, 1), ("poisson", None, 0.5), ("gamma", "log", 0.5)],
)
@pytest.mark.parametrize("points", [(4, 8), 50], ids=["sparse", "dense"])
def test_slopes_are_not_attenuated(family, link, factor, points):
    fit = sim.scalar_response(20_000, points=points, family=family).fda.flm(
        "y ~ x1 + x2 + age", family=family, link=link
    )
    found = np.concatenate(
        [sim.predictor_modes(FINE).T @ fit.coef_at(name, FINE).values / FINE.size for name in sim.SLOPES]
    )
    truth = factor * np.concatenate(list(sim.SLOPES.values()))
    assert fit.converged and found @ truth / (truth @ truth) == pytest.approx(1, abs=0.07) and rmse(found, truth) < 0.06
    assert float(fit.coef["age"]) == pytest.approx(0.5 * factor, abs=0.04)


@pytest.mark.parametrize("points", [(4, 8), 50], ids=["sparse", "dense"])
def test_interactions(points):
    ds = sim.scalar_response(3000, points=points, interaction=1.0)
    fit = ds.fda.flm("y ~ x1*x2 + x1*age + x1*group")
    assert rmse(fit.coef_at("x1:x2", GRID), np.outer(np.ones(GRID.size), sim.cosines(GRID, 1))) < 0.3
    assert fit.coef["x1:group"].dims == ("group", "s_x1") and fit.confint("x1:x2", simultaneous=True).dims == (
        "s",
        "t",
        "bound",
    )
    assert fit.tests.p_value["x1:x2"] < 1e-10 and (fit.tests.p_value[["x1:age", "x1:group"]] > 0.001).all()


def test_a_slope_for_each_level_without_a_main_effect():
    ds = sim.scalar_response(1500)
    slopes = ds.fda.flm("y ~ x2 + age + x1:group").coef_at("x1:group", GRID)
    assert list(slopes.group) == ["a", "b", "c"] and rmse(slopes, sim.slope("x1", GRID)) < 0.2


@pytest.mark.parametrize(("n", "points", "family"), [(200, 50, "gaussian"), (400, (4, 8), "binomial")])
def test_bands_cover(n, points, family):
    found = np.mean([calibration.one_scalar_response(n, points, family, seed) for seed in range(20)], axis=0)
    assert (found[:2] > 0.87).all() and (found[2:5] >= 0.8).all() and found[5] < 0.25


@pytest.mark.parametrize(("family", "link"), [("gaussian", None), ("poisson", None), ("gamma", "log")])
def test_prediction_intervals_cover_and_residuals_are_standardised(family, link):
    train, new = (sim.scalar_response(1000, seed, (4, 8), family) for seed in (0, 1))
    fit = train.fda.flm("y ~ x1 + x2 + age", family=family, link=link)
    assert 0.93 < calibration.inside(fit.predict_interval(new), new.y.values).mean() < 0.99
    assert float(fit.residuals(new, kind="pearson").std()) == pytest.approx(1, abs=0.1)
    assert_close(fit.residuals(new), new.y - fit.predict(new.drop_vars("y")))


def test_binary_responses_in_any_coding():
    ds = sim.scalar_response(300, family="binomial")
    fit = ds.fda.flm("y ~ x1", family="binomial")
    assert_close(fit.predict(ds), expit(fit.predict(ds, scale="link")))
    bounds = fit.predict_interval(ds)
    assert calibration.inside(bounds, fit.predict(ds).values).all() and bounds.min() > 0 and bounds.max() < 1
    for coded in ds.y > 0, ds.y.copy(data=np.where(ds.y, "yes", "no")):
        assert_close(ds.assign(y=coded).fda.flm("y ~ x1", family="binomial").predict(ds), fit.predict(ds))


@pytest.mark.parametrize("method", ["auto", "fpc"])
@pytest.mark.parametrize("formula", ["by_curve ~ x1", "by_age ~ age + x1", "by_level ~ group"])
def test_separable_data_give_a_finite_fit_and_say_so(formula, method):
    ds = sim.scalar_response(50, family="binomial")
    level = ds.x1.mean("s_x1")
    ds = ds.assign(by_curve=level > level.median(), by_age=ds.age > 0, by_level=ds.y.where(ds.group != "c", 0))
    ds["x1"] = ds.x1 + ds.by_curve
    with pytest.warns(xfda.SeparationWarning, match="separate the values"):
        fit = ds.fda.flm(formula, family="binomial", method=method)
    assert fit.separated and fit.converged and "separate the outcomes" in repr(fit)
    assert float(abs(fit.predict(ds, scale="link")).max()) < 40 and all(np.isfinite(se).all() for se in fit.se.values())


def test_an_exact_fit_converges():
    ds = sim.many_curves(60, curves=1, active=())
    ds["y"] = (ds.x1 * ds.time).integrate("time")
    fit = ds.fda.flm("y ~ x1")
    assert fit.converged and rmse(fit.predict(ds), ds.y) < 1e-3


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (2, {"family": "binomial"}, "'y' holds 2, but a binomial response must be from 0 to 1"),
        (-1, {"family": "poisson"}, "'y' holds -1, but a poisson"),
        (0, {"family": "gamma"}, "'y' holds 0, but a gamma"),
        (1, {"family": "normal"}, "family must be 'gaussian'"),
        (1, {"family": "poisson", "link": "logit"}, "link for family='poisson' must be 'log'"),
        (1, {"method": "frrk"}, "needs a curve response"),
    ],
)
def test_bad_responses_and_options_are_named(value, options, message):
    ds = sim.scalar_response(50, family="binomial")
    ds["y"] = (ds.y / 2 + 0.25).where(ds.subject != 7, value)
    with pytest.raises(ValueError, match=message):
        ds.fda.flm("y ~ x1", **options)


def test_logs_and_offsets_in_the_formula():
    ds = sim.scalar_response(200, family="poisson")
    ds = ds.assign(exposure=np.exp(ds.null / 4), o=ds.null / 4, raised=np.exp(ds.x1))
    ours = ds.fda.flm("y ~ log(raised) + offset(log(exposure))", family="poisson")
    expected = ds.fda.flm("y ~ x1", family="poisson", offset="o")
    assert_close(ours.predict(ds), expected.predict(ds))
    assert_close(ours.coef["log(raised)"], expected.coef["x1"])


def test_a_dense_fit_is_less_sure_of_a_sparse_newcomer():
    ds = sim.scalar_response(300)
    fit = ds.fda.flm("y ~ x1")
    full, few = (fit.predict_interval(new).diff("bound").mean() for new in (ds, ds.isel(s_x1=[3, 20])))
    assert few > 1.02 * full
