"""Sparse FPCA against simulated truth and the normal theory that it rests on."""

import calibration
import numpy as np
import pytest
import simulations as sim
import xarray as xr
from helpers import assert_close, cosine, rmse
from reference import conditional_curve
from simulations import GRID

import xfda
from xfda.numerics import sparse as sparse_fit


def test_recovers_mean_components_and_noise():
    process = sim.PROCESSES["waves"]
    pc = process.draw(3000)[0].fda.fpca("y")
    assert pc.converged
    assert rmse(pc.mean_at(GRID), process.mean(GRID)) < 0.06
    np.testing.assert_allclose(pc.eigenvalues[:3], [1.44, 0.64, 0.16], rtol=0.12)
    assert all(cosine(pc.eigenfunctions_at(GRID)[k], sim.cosines(GRID, 3)[:, k]) > 0.99 for k in range(3))
    assert float(pc.noise_variance) == pytest.approx(0.25, rel=0.05)


def test_error_keeps_falling_once_the_sample_is_outgrown():
    process = sim.PROCESSES["bumps"]
    errors = [
        np.mean([sim.squared_error(process.draw(n, s)[0].fda.cov("y", at=GRID), process.covariance) for s in range(3)])
        for n in (5000, 50_000)
    ]
    assert errors[1] < errors[0] / 3


@pytest.mark.parametrize("method", ["auto", "rkhs"])
def test_predictions_and_scores_are_conditional_expectations(sparse, method):
    pc, seen, values = sparse.fda.fpca("y", method=method), [3, 17, 30], np.array([1.0, -0.5, 2.0])
    new = sim.curve("y", GRID[seen][None], values[None])
    mean, variance = conditional_curve(
        pc.mean_at(GRID).values, pc.covariance(GRID).values, pc.noise_at(GRID).values, seen, values
    )
    assert_close(pc.predict(new, at=GRID)[0], mean)
    half = pc.predict_interval(new, at=GRID)[0].diff("bound")[:, 0] / 2 / 1.959964
    assert (half >= np.sqrt(variance) * 0.999999).all() and (half < 1.4 * np.sqrt(variance)).all()
    centred = pc.predict(new, at=sim.FINE)[0] - pc.mean_at(sim.FINE)
    assert_close(pc.transform(new)[0], (pc.eigenfunctions_at(sim.FINE) * centred).mean("time"), 1e-3)


@pytest.mark.parametrize("name", ["waves", "rough"])
@pytest.mark.parametrize("n", [100, 400])
def test_intervals_cover(name, n):
    curves, mean, everywhere, _ = np.mean([calibration.one_fpca(name, n, seed) for seed in range(15)], axis=0)
    assert 0.92 < curves < 0.97 and mean > 0.85 and everywhere > 0.75


def test_n_components_truncates_predictions_only_when_given(sparse):
    whole, two = sparse.fda.fpca("y"), sparse.fda.fpca("y", n_components=2)
    assert_close(two.predict(sparse), two.inverse_transform(two.scores))
    assert rmse(whole.predict(sparse), two.predict(sparse)) > 0.05
    assert sparse.fda.fpca("y", n_components=0.5).n_components == 1


def test_each_subject_may_have_its_own_target_times(sparse):
    pc = sparse.fda.fpca("y")
    own = pc.predict(sparse, at=sparse.time)
    assert own.dims == sparse.y.dims and (own.isnull() == sparse.y.isnull()).all()
    times = sparse.time[4].dropna("obs_time").values
    assert_close(own[4, : times.size], pc.predict(sparse, at=times)[4])
    bounds = pc.predict_interval(sparse, at=sparse.time, noise=True)
    assert (
        (bounds.sel(bound="lower") < sparse.y) & (sparse.y < bounds.sel(bound="upper"))
    ).sum() > 0.95 * sparse.y.count()


def test_results_carry_names_and_units(sparse):
    ds = sparse.rename(subject="patient", time="depth")
    ds.y.attrs |= {"units": "K", "long_name": "temperature"}
    ds.depth.attrs["units"] = "m"
    pc = ds.fda.fpca("y")
    assert pc.scores.dims == ("patient", "component") and pc.eigenfunctions.dims == ("component", "depth")
    assert (
        pc.mean.size == 101
        and pc.mean.attrs["long_name"] == "mean of temperature"
        and pc.mean.depth.attrs["units"] == "m"
    )
    found = [
        a.attrs["units"]
        for a in (pc.mean, pc.eigenvalues, pc.eigenfunctions, pc.scores, pc.noise_variance, pc.mean_at(derivative=1))
    ]
    assert found == ["K", "K^2 m", "m^(-1/2)", "K m^(1/2)", "K^2", "K m^-1"]
    assert ds.fda.cov("y").attrs["units"] == "K^2"


def test_functions_methods_and_dataarrays_agree_and_report_choices(sparse):
    before = sparse.copy(deep=True)
    xr.testing.assert_identical(xfda.mean(sparse, "y"), sparse.y.fda.mean())
    xr.testing.assert_identical(sparse.fda.mean("y"), sparse.fda.fpca().mean)
    assert {"method", "n_basis", "rank", "converged"} <= set(sparse.fda.cov("y").attrs)
    assert "n_components" in sparse.fda.fpca.__doc__ and "likelihood (n_basis" in repr(sparse.fda.fpca("y"))
    xr.testing.assert_identical(sparse, before)


def test_results_are_immutable(sparse):
    pc = sparse.fda.fpca("y")
    pc.eigenvalues.values[:] = 0
    assert (pc.eigenvalues > 0).all()
    with pytest.raises(ValueError, match="read-only"):
        pc.scores.values[0] = 1


def test_a_fit_that_does_not_converge_says_so(sparse, monkeypatch):
    monkeypatch.setattr(sparse_fit, "MAX_PASSES", 2)
    with pytest.warns(xfda.ConvergenceWarning, match="'y' did not converge") as caught:
        pc = sparse.fda.fpca("y")
    assert caught[0].filename == __file__
    assert not pc.converged and "DID NOT CONVERGE" in repr(pc)


def test_domain_cuts_and_extends(sparse):
    cut = sparse.fda.fpca("y", domain=(0.2, 0.8))
    assert_close(cut.eigenvalues, sparse.fda.window(0.2, 0.8).fda.fpca("y", domain=(0.2, 0.8)).eigenvalues)
    widths = sparse.fda.mean_interval("y", domain=(0, 1.5), at=[0.5, 1.5]).diff("bound")
    assert widths[1] > 2 * widths[0]


def test_whole_weights_act_like_repeated_subjects():
    ds = sim.PROCESSES["lines"].draw(600)[0]
    weights = xr.where(ds.y.mean("obs_time") > 0.5, 3, 1)
    repeated = ds.isel(subject=np.repeat(np.arange(600), weights)).drop_vars("subject")
    assert rmse(ds.fda.mean("y", weights=weights), repeated.fda.mean("y")) < 0.1 * rmse(
        ds.fda.mean("y"), repeated.fda.mean("y")
    )


def test_group_means(sparse):
    ds = sparse.assign(arm=("subject", np.where(np.arange(150) % 2, "drug", "placebo")))
    ds["y"] = ds.y + 5 * (ds.arm == "drug")
    means = ds.fda.mean("y", by="arm")
    assert means.dims == ("arm", "time") and float(
        (means.sel(arm="drug") - means.sel(arm="placebo")).mean()
    ) == pytest.approx(5, abs=0.3)
    assert_close(means.sel(arm="drug"), ds.isel(subject=slice(1, None, 2)).fda.mean("y", at=means.time))
    assert ds.fda.mean_interval("y", by="arm").dims == ("arm", "time", "bound")


def test_noise_that_varies_is_found_and_bands_hold_along_the_axis():
    rng = np.random.default_rng(0)
    time, scores = sim.visits(rng, 400, 6, 12), rng.standard_normal((400, 3))
    modes = sim.PROCESSES["waves"].modes
    ds = sim.curve("y", time, sim.expand(modes, scores, time) + np.exp(-3 * time) * rng.standard_normal(time.shape))
    pc = ds.fda.fpca("y")
    np.testing.assert_allclose(np.sqrt(pc.noise_at([0.1, 0.5, 0.9])), np.exp([-0.3, -1.5, -2.7]), rtol=0.25)
    covered = calibration.inside(pc.predict_interval(ds, at=GRID), scores @ modes(GRID).T).mean(axis=0)
    assert covered.min() > 0.9


def test_derivatives_match_finite_differences(sparse):
    pc, at = sparse.fda.fpca("y"), np.array([0.2, 0.7])
    for curve in pc.mean_at, pc.eigenfunctions_at, lambda at, **options: pc.predict(sparse, at=at, **options):
        assert_close(curve(at, derivative=1), (curve(at + 1e-6).values - curve(at - 1e-6).values) / 2e-6, 1e-5)
