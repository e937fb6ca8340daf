"""Models for a curve response, against simulated truth and plain least squares."""

import accuracy
import calibration
import numpy as np
import pytest
import simulations as sim
import xarray as xr
from helpers import assert_close, rmse
from simulations import FINE, GRID

import xfda

both_layouts = pytest.mark.parametrize("points", [(4, 8), 30], ids=["sparse", "dense"])


@both_layouts
def test_recovers_surfaces_and_effects(points):
    fit = sim.curve_response(3000, points=points)[0].fda.flm("y ~ x1 + x2 + x0 + age + group", family="gaussian")
    assert fit.converged and fit.coef["x1"].dims == ("s", "t") and fit.coef["group"].dims == ("group", "time")
    for name in sim.SLOPES:
        assert rmse(fit.coef_at(name, GRID), sim.surface(name)) < 0.15
    assert rmse(fit.coef_at("age", GRID), sim.age_effect(GRID)) < 0.05 and rmse(fit.coef["x0"], 0) < 0.05
    assert list(fit.tests.p_value < 1e-3) == [True, True, False, True, False]


def test_the_error_keeps_falling_with_correlated_sparse_predictors():
    def error(n):
        fit = sim.curve_response(n, points=(4, 8))[0].fda.flm("y ~ x1 + x2 + age")
        return np.array(
            [
                sum(sim.squared_error(fit.coef_at(k, GRID), sim.surface(k)) for k in sim.SLOPES),
                sim.squared_error(fit.coef_at("age", GRID), sim.age_effect(GRID)),
            ]
        )

    assert (error(30_000) < error(500) / 4).all()


@pytest.mark.parametrize(("n", "points"), [(100, 30), (250, (4, 8))])
def test_bands_and_intervals_cover(n, points):
    found = np.mean([calibration.one_curve_response(n, points, seed) for seed in range(12)], axis=0)
    assert (found[:3] > 0.88).all() and (found[3:6] > 0.7).all() and 0.92 < found[6] < 0.98 and (found[7:] < 0.3).all()


def test_a_surface_of_high_rank():
    frrk, default = accuracy.one_ridge(800, 0)
    assert default < 0.7 * frrk


def test_function_on_scalar_regression_is_near_pointwise_least_squares():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 25)
    age, arm, site = rng.uniform(20, 70, 600), rng.integers(0, 2, 600), rng.integers(0, 3, 600)
    design = np.column_stack(
        [np.ones(600), age, arm, site == 1, site == 2, arm * (site == 1), arm * (site == 2), age * arm]
    )
    y = (
        design @ (rng.standard_normal((8, 3)) @ sim.cosines(time, 3, 0).T)
        + 0.1 * rng.standard_normal((600, 3)) @ sim.cosines(time, 3).T
    )
    ds = sim.curve("y", time, y + 0.01 * rng.standard_normal(y.shape))
    ds = ds.assign(age=("subject", age), arm=("subject", np.array(["ctl", "trt"])[arm]), site=("subject", site))
    fit, expected = ds.fda.flm("y ~ age + arm*C(site) + age:arm"), np.linalg.lstsq(design, ds.y.values)[0]
    found = [
        fit.coef[name].values.reshape(-1, 25) for name in ("Intercept", "age", "arm", "site", "arm:site", "age:arm")
    ]
    assert_close(np.vstack(found), expected, 0.02)
    assert list(fit.coef["arm:site"].site) == [1, 2] and list(fit.coef["arm:site"].arm) == ["trt"]
    other = ds.fda.flm("y ~ age + arm*C(site, 2) + age:arm")
    assert list(other.coef["site"].site) == [0, 1]
    assert_close(other.predict(ds), fit.predict(ds), 1e-4)


def test_prediction_is_the_integral_of_the_coefficients():
    ds = sim.curve_response(200, points=40)[0]
    fit, pc = ds.fda.flm("y ~ x1*group + age"), ds.fda.fpca("x1")
    x, at = (pc.predict(ds, at=FINE) - pc.mean_at(FINE)).values, {"x1": FINE, "y": GRID}
    by_group = (
        np.concatenate([np.zeros((1, FINE.size, GRID.size)), fit.coef_at("x1:group", at)])
        + fit.coef_at("x1", at).values
    )
    level = np.arange(200) % 3
    expected = fit.coef_at("Intercept", GRID).values + np.einsum("ns,nst->nt", x, by_group[level]) / FINE.size
    expected += (
        ds.age.values[:, None] * fit.coef_at("age", GRID).values
        + np.vstack([0 * GRID, fit.coef_at("group", GRID)])[level]
    )
    assert_close(fit.predict(ds, at=GRID), expected, 2e-3)


def test_an_interaction_of_two_curves():
    rng = np.random.default_rng(0)
    ds, scores = sim.predictors(rng, 500, 30, correlation=0)
    y = np.outer(scores["x1"][:, 0] * scores["x2"][:, 0], GRID) + 0.1 * rng.standard_normal((500, GRID.size))
    surface = ds.merge(sim.curve("y", GRID, y)).fda.flm("y ~ x1*x2").coef["x1:x2"]
    assert surface.dims == ("s", "r", "t") and rmse(surface.mean(["s", "r"]), GRID) < 0.06


@pytest.mark.parametrize(
    ("points", "same_times", "kind"),
    [(25, True, "as measured"), ((4, 8), True, "as measured"), ((6, 10), False, "smoothed")],
)
def test_concurrent_effects(points, same_times, kind):
    rng = np.random.default_rng(0)
    s, scores = sim.schedule(rng, 600, points), rng.standard_normal((600, 4)) * sim.SDS
    t = s if same_times else sim.schedule(rng, 600, points)
    z = sim.expand(sim.predictor_modes, scores, s) + 0.3 * rng.standard_normal(s.shape)
    y = (z if same_times else sim.expand(sim.predictor_modes, scores, t)) * sim.age_effect(
        t
    ) + 0.5 * rng.standard_normal((600, 1))
    ds = xr.merge([sim.curve("z", s, z, "s"), sim.curve("y", t, y + 0.2 * rng.standard_normal(y.shape))])
    fit = ds.fda.set_axes("subject", ["s", "time"]).fda.flm("y ~ concurrent(z)")
    assert fit.tests.kind.iloc[0] == f"concurrent, {kind}" and rmse(fit.coef_at("z", GRID), sim.age_effect(GRID)) < 0.03


def test_a_historical_effect_uses_only_the_past():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 101)
    x = rng.standard_normal((300, 14)) / np.arange(1, 15) @ sim.cosines(time, 14, 0).T
    beta = (2 - 3 * np.subtract.outer(time, time) ** 2) * np.tri(101).T
    y = np.trapezoid(x[:, :, None] * beta, time, axis=1) + 0.02 * rng.standard_normal(x.shape)
    ds = sim.curve("x", time, x).assign(y=(("subject", "time"), y))
    fit = ds.fda.flm("y ~ historical(x)")
    assert rmse(fit.coef["x"], beta) < 0.12 and (np.tril(fit.coef["x"], -1) == 0).all()
    moved = fit.predict(ds.assign(x=ds.x + np.maximum(ds.time - 0.6, 0) ** 2 * 10)) - fit.predict(ds)
    assert abs(moved.sel(time=slice(0.5))).max() < 0.01 * abs(moved).max()


def test_a_landmark_model_keeps_to_its_domain():
    ds = sim.curve_response(150, points=(6, 10))[0]
    fit = ds.fda.flm("y ~ x1", domain={"x1": (0, 0.5), "y": (0.5, 1)})
    assert float(fit.coef["x1"].s.max()) == 0.5 == float(fit.coef["x1"].t.min())
    assert_close(fit.predict(ds.assign(x1=ds.x1.where(ds.s_x1 <= 0.5, 100))), fit.predict(ds))


@both_layouts
def test_predict_never_reads_the_response_and_forecast_does(points):
    ds, truth = sim.curve_response(400, points=points)
    fit, new = ds.isel(subject=slice(300)).fda.flm("y ~ x1 + x2 + age"), ds.isel(subject=slice(300, None))
    predicted = fit.predict(new, at=GRID)
    xr.testing.assert_identical(predicted, fit.predict(new.drop_vars(["y", "time"]), at=GRID))
    assert_close(fit.forecast(new.drop_vars("y"), at=GRID), predicted)
    early = new.fda.window(0, 0.5, time="time")
    assert rmse(fit.forecast(early, at=GRID), truth[300:]) < 0.8 * rmse(predicted, truth[300:])
    assert 0.9 < calibration.inside(fit.forecast_interval(early, at=GRID), truth[300:]).mean() < 0.99
    residuals = fit.residuals(new)
    assert residuals.dims == new.y.dims
    assert_close(residuals, new.y.values - fit.predict(new, at=new.time).values)
    assert fit.r_squared == pytest.approx(
        1 - rmse(predicted, truth[300:]) ** 2 / truth[300:].var(axis=0).mean(), abs=0.08
    )


def test_estimation_variance_is_the_quadratic_form_in_the_coefficients_error():
    ds = sim.curve_response(100, points=20)[0]
    fit, new = ds.fda.flm("y ~ age"), ds.isel(subject=slice(40)).assign(age=("subject", np.arange(40.0) - 20))
    variance = fit.prediction_variance(new).estimation.values
    assert_close(variance[20], fit.se["Intercept"] ** 2)
    assert_close(np.diff(variance, 2, axis=0).mean(axis=0) / 2, fit.se["age"] ** 2)
    assert_close(fit.prediction_variance(new.isel(subject=[3])).estimation[0], variance[3])


def test_subjects_without_a_scalar_or_a_response_are_left_out_and_counted():
    ds = sim.curve_response(100, points=(4, 8))[0]
    holed = ds.assign(
        age=ds.age.where(ds.subject % 10 != 1), y=ds.y.where(ds.subject != 2), group=ds.group.where(ds.subject != 3, "")
    )
    fit = holed.fda.flm("y ~ x1 + age + group")
    assert "88 (12 left out" in repr(fit) and fit.predict(holed).isnull().all("time").sum() == 11
    kept = ds.drop_sel(subject=[2, 3, *range(1, 100, 10)])
    assert_close(fit.coef["x1"], kept.fda.flm("y ~ x1 + age + group").coef["x1"])


def test_eigenbasis_is_penalised_regression_of_the_scores():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 401)
    scores, age = rng.standard_normal((80, 6)), rng.standard_normal(80)
    x, z = scores @ sim.cosines(time, 6, 0).T, rng.standard_normal((80, 3)) @ sim.cosines(time, 3, 0).T
    y = (
        scores[:, :4] @ sim.response_shapes("x1", time).T
        + np.outer(age, time)
        + z * (1 + time)
        + rng.standard_normal((80, 3)) @ sim.cosines(time, 3).T
    )
    ds = sim.curve("x", time, x).assign(y=(("subject", "time"), y), z=(("subject", "time"), z), age=("subject", age))
    fit = ds.fda.flm("y ~ x + age + concurrent(z)", method="eigenbasis", n_bootstrap=0)

    weights = np.r_[0.5, np.ones(399), 0.5] / 400
    x, y, z = (a - a.mean(axis=0) for a in (x, y, z))
    _, singular, vt = np.linalg.svd(y * np.sqrt(weights), full_matrices=False)
    count = np.searchsorted(np.cumsum(singular**2), 0.85 * singular @ singular) + 1
    phi = vt[:count] / np.sqrt(weights)
    part = fit._design.terms[1].curves[0]
    splines, curvature = part.basis(time), part.basis.products(2)
    fixed = np.column_stack([np.ones(80), age, x * weights @ splines])
    tied = np.einsum("it,kt,tm->ikm", z * weights, phi, splines).reshape(80 * count, -1)
    design = np.hstack([np.kron(fixed, np.eye(count)), tied])
    # The penalty is on standardised curves and on functions of unit mean square.
    size = np.trace(part.functions.T @ part.basis.products() @ part.functions) / part.size
    penalty = np.zeros((design.shape[1],) * 2)
    penalty[2 * count : -8, 2 * count : -8] = np.kron(curvature, np.eye(count)) / size
    penalty[-8:, -8:] = curvature * (z.var(axis=0, ddof=1) @ weights)
    solution = np.linalg.solve(
        design.T @ design / 80 + fit.choices["penalty"] * penalty, design.T @ (y * weights @ phi.T).ravel() / 80
    )
    slopes = solution[:-8].reshape(-1, count) @ phi
    assert fit.choices["n_components"] == count
    assert_close(fit.coef["age"], slopes[1], 5e-3)
    assert_close(fit.coef["x"], splines @ slopes[2:], 5e-3)
    assert_close(fit.coef["z"], splines @ solution[-8:], 5e-3)


def test_eigenbasis_bootstrap_is_seeded_and_matches_refitting():
    def fitted(seed, **options):
        return sim.curve_response(150, seed)[0].fda.flm(
            "y ~ x1 + x2 + age + null", method="eigenbasis", n_components=4, **options
        )

    fit, (ds, truth) = fitted(0), sim.curve_response(50, seed=99)
    spread = np.std([fitted(seed, n_bootstrap=0).coef["age"] for seed in range(30)], axis=0)
    assert float(fit.se["age"].mean()) == pytest.approx(spread.mean(), rel=0.3)
    xr.testing.assert_identical(fit.se["age"], fitted(0).se["age"])
    assert not fit.se["age"].equals(ds.fda.flm("y ~ age", method="eigenbasis", seed=1).se["age"])
    assert list(fit.tests.p_value < 0.001) == [True, True, True, False]
    parts = fit.prediction_variance(ds, at=GRID)
    assert list(parts) == ["model", "bootstrap", "residual"] and all((part > 0).all() for part in parts.values())
    bounds = fit.predict_interval(ds, at=GRID)
    assert_close(bounds.diff("bound")[..., 0] / 2, 1.98 * np.sqrt(sum(parts.values())), 0.01)
    assert 0.9 < calibration.inside(bounds, truth).mean() < 0.99


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age + twice", "'twice' is collinear with 'age'"),
        ("y ~ x1 + copy", "'copy' is collinear with 'x1'"),
        ("y ~ group + is_a", "'is_a' is collinear with 'group'"),
        ("y ~ concurrent(x1) + concurrent(copy)", r"'concurrent\(copy\)' is collinear with 'concurrent\(x1\)'"),
        ("y ~ one", "'one' does not vary"),
        ("y ~ C(one)", r"'C\(one\)' does not vary"),
        ("y ~ same", "'same' does not vary"),
        ("y ~ x1:x2:x0", "'x1:x2:x0' has too many curves"),
        ("y ~ C(x1)", "'x1' is not one value a subject"),
        ("y ~ log(age)", r"log\(age\) needs positive values"),
        ("y ~ agee", "Did you mean 'age'"),
        ("y ~ y", "is the response"),
        ("y ~ age - 1", "intercept cannot be removed"),
        ("y ~ (age", "cannot be read"),
        ("age", "one response before one '~'"),
        ("y ~ (age + null)**9", "too large"),
    ],
)
def test_unusable_terms_are_named(formula, message):
    ds = sim.curve_response(60)[0]
    ds = ds.assign(
        twice=2 * ds.age + 1, copy=3 * ds.x1, is_a=ds.group == "a", one=ds.age * 0 + 1, same=ds.x1 * 0 + np.sin(ds.s_x1)
    )
    with pytest.raises(xfda.DataError, match=message):
        ds.fda.flm(formula)


@pytest.mark.parametrize(
    "origin", [np.datetime64("2020-01-01", "s"), np.timedelta64(0, "s")], ids=["dates", "durations"]
)
def test_times_can_name_batches(origin):
    ds, number = sim.curve_response(90, points=20)[0], np.arange(90) % 3
    ds = ds.assign(number=("subject", number), batch=("subject", origin + number * np.timedelta64(36, "h")))
    fit, expected = ds.fda.flm("y ~ C(batch)"), ds.fda.flm("y ~ C(number)").predict(ds)
    assert_close(fit.predict(ds.assign(batch=ds.batch.astype(f"{origin.dtype.kind}8[ns]"))), expected)
    assert_close(ds.fda.mean("y", by="batch"), ds.fda.mean("y", by="number"))


def test_new_data_must_fit_the_model():
    ds = sim.curve_response(60)[0]
    ds.age.attrs["units"] = "year"
    fit = ds.fda.flm("y ~ age + group")
    with pytest.raises(xfda.DataError, match="'group' has the level 'z', which is not among those fitted"):
        fit.predict(ds.assign(group=ds.group.where(ds.subject > 0, "z")))
    with pytest.raises(xfda.DataError, match="needs 'age', which the new data lack"):
        fit.predict(ds.drop_vars("age"))
    with pytest.raises(xfda.DataError, match="'age' is in day, but the fit used year"):
        fit.predict(ds.assign(age=ds.age.assign_attrs(units="day")))
    assert_close(fit.predict(ds[["age", "group"]].to_dataframe()), fit.predict(ds))


def test_nothing_in_a_formula_is_evaluated(tmp_path):
    ds = sim.curve_response(30)[0]
    for call in (
        f"open('{tmp_path}/made', 'w')",
        f"{{open('{tmp_path}/made', 'w')}}",
        f"log(open('{tmp_path}/made', 'w'))",
    ):
        with pytest.raises(xfda.DataError, match="evaluates nothing"):
            ds.fda.flm(f"y ~ {call}")
    assert not list(tmp_path.iterdir())
    assert ds.rename(age="age (years)").fda.flm("y ~ `age (years)`").coef["age (years)"].dims == ("time",)


@pytest.mark.parametrize("method", ["auto", "eigenbasis"])
def test_residual_covariance_is_that_of_the_residuals(method):
    ds = sim.curve_response(1500, points=30)[0]
    fit = ds.fda.flm("y ~ x1 + x2 + age", method=method, n_bootstrap=0)
    residuals = fit.residuals(ds)
    time = residuals[residuals.dims[1]].values
    off_diagonal = ~np.eye(time.size, dtype=bool)
    found, expected = fit.residual_covariance.interp(s=time, t=time).values, np.cov(residuals.values.T)
    assert np.abs(found - expected)[off_diagonal].mean() < 0.1 * np.abs(expected)[off_diagonal].mean()
