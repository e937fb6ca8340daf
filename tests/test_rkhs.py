"""The published sparse function-on-function estimators, against their literal equations."""

import accuracy
import numpy as np
import pytest
import reference
import simulations as sim
import xarray as xr
from helpers import assert_close, cosine, rmse
from scipy.stats import multivariate_normal
from simulations import GRID

import xfda
from xfda.numerics import rkhs
from xfda.numerics.blocks import Block, Points

PENALTY = 1e-5


@pytest.fixture(scope="module")
def ds():
    return sim.published_design(1, 40, 4, seed=0)


def centred(ds, name, time, size):
    pc = ds.fda.fpca(name, method="rkhs", basis=size)
    return [(t, y - pc.mean_at(t).values) for t, y in reference.subjects_of(ds, name, time)]


def surface(matrix, s, t):
    return reference.sobolev_kernel(GRID, s) @ matrix @ reference.sobolev_kernel(t, GRID)


def assert_converges(errors, scale):
    assert errors[0] > errors[1] > errors[2] and errors[2] < 2e-3 * scale


def test_mean_converges_to_the_smoothing_spline(ds):
    means = [ds.fda.mean("x", method="rkhs", basis=size, at=GRID) for size in (8, 16, 40)]
    subjects = reference.subjects_of(ds, "x", "s")
    errors = [rmse(mean, reference.smoothing_spline(subjects, mean.attrs["mean_penalty"])(GRID)) for mean in means]
    assert_converges(errors, 1)


def test_cross_covariance_converges_to_equations_13_and_14(ds):
    errors = []
    for size in 6, 12, 30:
        literal = surface(*reference.representer(centred(ds, "x", "s", size), centred(ds, "y", "time", size), PENALTY))
        errors.append(
            rmse(
                ds.fda.cross_cov("x", "y", method="rkhs", basis=size, penalty=PENALTY, same_time=True, at=GRID), literal
            )
        )
    assert_converges(errors, literal.std())


def test_products_at_one_instant_are_left_out(ds):
    ds = ds.assign_coords(s=ds.s.round(1), time=ds.time.round(1))
    xs, ys = centred(ds, "x", "s", 33), centred(ds, "y", "time", 33)
    literal = surface(*reference.representer(xs, ys, PENALTY, lambda j, k, s, t: s != t))
    assert_close(ds.fda.cross_cov("x", "y", method="rkhs", basis=33, penalty=PENALTY, at=GRID), literal, 1e-3)


def test_covariance_is_the_positive_part_of_the_literal_solution(ds):
    xs = centred(ds, "x", "s", 30)
    matrix, s, _ = reference.representer(xs, xs, PENALTY, lambda j, k, s, t: j != k)
    values, vectors = np.linalg.eigh(
        reference.sobolev_kernel(sim.FINE, s) @ matrix @ reference.sobolev_kernel(s, sim.FINE)
    )
    assert_close(
        ds.fda.cov("x", method="rkhs", basis=30, penalty=PENALTY, at=sim.FINE),
        (vectors * values.clip(0)) @ vectors.T,
        3e-3,
    )


def test_singular_components_match_lemma_2(ds):
    solution = reference.representer(centred(ds, "x", "s", 30), centred(ds, "y", "time", 30), PENALTY)
    values, left, right = reference.lemma_2(*solution, GRID, 2)
    sv = ds.fda.fsvd("x", "y", method="rkhs", basis=30, penalty=PENALTY, same_time=True, n_components=2)
    assert_close(sv.singular_values, values, 1e-3)
    assert_close(np.abs(sv.left_at(GRID)), np.abs(left), 5e-3)
    assert_close(np.abs(sv.right_at(GRID)), np.abs(right), 5e-3)


def test_frrk_is_equation_15_and_predicts_by_integration(ds):
    options = {"method": "rkhs", "penalty": PENALTY}
    fit = ds.fda.flm("y ~ x", method="frrk", penalty=PENALTY, n_components={"x": 3, "y": 2})
    x, y = ds.fda.fpca("x", n_components=3, **options), ds.fda.fpca("y", n_components=2, **options)
    psi, phi = x.eigenfunctions_at(sim.FINE).values, y.eigenfunctions_at(sim.FINE).values
    sigma = psi @ ds.fda.cross_cov("x", "y", at=sim.FINE, **options).values @ phi.T / sim.FINE.size**2
    beta = psi.T @ (sigma / x.eigenvalues.values[:, None]) @ phi
    assert_close(fit.coef_at("x", sim.FINE), beta, 1e-3)
    curves = x.predict(ds, at=sim.FINE) - x.mean_at(sim.FINE)
    assert_close(
        fit.predict(ds.drop_vars("y"), at=sim.FINE),
        y.mean_at(sim.FINE).values + curves.values @ beta / sim.FINE.size,
        1e-3,
    )


def test_a_grid_with_holes_gives_what_its_measurements_give_as_ragged_curves():
    grid = sim.curve_response(80, points=20)[0]
    time, rng = grid.time.values, np.random.default_rng(0)
    x, y = (np.where(rng.random((80, 20)) < 0.3, np.nan, grid[name].values) for name in ("x1", "y"))
    fits = []
    for times in time, np.tile(time, (80, 1)):
        ds = xr.merge([sim.curve("x", times, x, "s"), sim.curve("y", times, y)]).fda.set_axes("subject", ["s", "time"])
        fits.append(ds.fda.flm("y ~ x", method="frrk"))
    assert fits[0].choices == fits[1].choices
    assert_close(fits[0].coef_at("x", GRID), fits[1].coef_at("x", GRID))


def test_components_are_counted_by_the_marginal_likelihood(ds):
    process = ds.fda.fpca("x", method="rkhs")._model.joint.processes[0]
    points = Points.from_padded(ds.s.values, ds.x.values)
    found = rkhs._deviances(Block(np.zeros(40), np.ones(40), (points,)), process, 3)
    literal = np.zeros(3)
    for t, x in reference.subjects_of(ds, "x", "s"):
        for count in range(3):
            z = process.basis(t) @ process.root[:, : count + 1]
            covariance = z @ z.T + process.average_noise * np.eye(len(t))
            literal[count] -= 2 * multivariate_normal.logpdf(x, process.basis(t) @ process.mean, covariance)
    assert_close(np.diff(found), np.diff(literal))


def test_bic_keeps_no_more_components_than_aic():
    ds = sim.curve_response(300, points=(4, 8))[0]
    aic, bic = (ds.fda.flm("y ~ x1", method="frrk", criterion=criterion).choices for criterion in ("aic", "bic"))
    assert 2 <= bic["predictor_components"] <= aic["predictor_components"] <= 4


def test_frrk_is_near_the_papers_error():
    ratios = []
    for case in 1, 2:
        fits = (sim.published_design(case, 100, 8, seed).fda.flm("y ~ x", method="frrk") for seed in range(20))
        errors = sorted(sim.squared_error(fit.coef_at("x", GRID), sim.published_surface(case)) for fit in fits)
        ratios.append(np.mean(errors[:19]) / accuracy.PUBLISHED[case, 100][1])
    assert np.sqrt(np.prod(ratios)) < 1.5


def test_cross_validation_finds_a_good_penalty():
    process = sim.PROCESSES["waves"]
    ds = process.draw(400)[0]
    errors = [
        sim.squared_error(ds.fda.cov("y", method="rkhs", at=GRID, penalty=p), process.covariance)
        for p in (None, *10.0 ** np.arange(-10, 0))
    ]
    assert errors[0] < 1.5 * min(errors[1:])


def test_the_main_job_on_macs(macs, tmp_path):
    held_out = np.arange(macs.sizes["id"]) % 5 == 0
    train, test = macs.isel(id=~held_out).chunk(id=70), macs.isel(id=held_out).fda.window(-2.9, 5.3)
    results = train.fda.fpca("cd4"), train.fda.fsvd("cesd", "cd4"), train.fda.flm("cd4 ~ cesd", method="frrk")
    for number, result in enumerate(results):
        result.to_netcdf(tmp_path / f"{number}.nc")
    pc, sv, fit = (xfda.load(tmp_path / f"{number}.nc") for number in range(3))
    assert cosine(sv.cross_cov, train.fda.cross_cov("cesd", "cd4")) > 0.999999
    assert np.abs(train.fda.corr("cesd", "cd4")).max() < 0.4  # the paper finds no association worth noting
    assert sv.transform(test)["cd4"].notnull().all()
    early, late = test.cd4.where(test.time < 1), test.cd4.where(test.time >= 1)
    by_mean = rmse(pc.predict(early * np.nan, at=test.time), late)
    assert rmse(pc.predict(early, at=test.time), late) < 0.95 * by_mean
    assert rmse(fit.predict(test.drop_vars("cd4"), at=test.time), late) < 1.03 * by_mean
