"""Curves on a shared grid, against scikit-fda, xeofs and simulated truth."""

import numpy as np
import pytest
import simulations as sim
import skfda
import xarray as xr
import xeofs
from helpers import assert_close, cosine, rmse
from skfda.preprocessing.dim_reduction import FPCA
from skfda.representation.basis import BSplineBasis, FourierBasis

import xfda


def assert_agrees_with_skfda(ds, name):
    pc = ds.fda.fpca(name, n_components=4)
    theirs = FPCA(4).fit(skfda.FDataGrid(ds[name].values, ds.time.values))
    np.testing.assert_allclose(pc.eigenvalues, theirs.explained_variance_, rtol=0.02)
    assert min(map(cosine, pc.eigenfunctions.values, theirs.components_.data_matrix)) > 0.995


@pytest.mark.parametrize(("name", "n", "points"), [("rough", 30, 101), ("brownian", 300, 50), ("rough", 20, 3000)])
def test_noise_free_curves_agree_with_skfda(name, n, points):
    process = sim.PROCESSES[name]
    assert_agrees_with_skfda(sim.Process(process.mean, process.modes, 0.0).draw(n, points=points)[0], "y")


def test_random_walks_are_not_taken_for_noise():
    walks = np.random.default_rng(0).standard_normal((200, 60)).cumsum(axis=1)
    assert_agrees_with_skfda(sim.curve("y", np.arange(60.0), walks), "y")


@pytest.mark.parametrize("name", ["tecator", "gasoline"])
def test_spectra_agree_with_skfda(table, name):
    assert_agrees_with_skfda(xfda.from_wide(table(name), "sample"), "value")


def test_noise_is_measured_and_smoothed_away():
    ds, truth = sim.PROCESSES["waves"].draw(300, points=200)
    pc = ds.fda.fpca("y")
    assert pc.choices["y"]["method"] == "projection" and pc.choices["y"]["n_basis"] < 30 and pc.n_components == 3
    assert float(pc.noise_variance) == pytest.approx(0.25, rel=0.03)
    assert rmse(pc.predict(ds, at=sim.GRID), truth) < 0.075  # 0.061 if the process were known
    bounds = pc.predict_interval(ds, at=sim.GRID).values
    assert 0.92 < np.mean((bounds[..., 0] < truth) & (truth < bounds[..., 1])) < 0.97


def test_a_sharp_feature_of_the_mean_survives():
    process = sim.Process(lambda t: 3 * np.exp(-(((t - 0.5) / 0.01) ** 2)), sim.PROCESSES["waves"].modes, 0.05)
    assert float(process.draw(100, points=401)[0].fda.mean("y").sel(time=0.5)) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("points", [30, 200])
def test_blanking_30_percent_leaves_the_modes(points):
    ds = sim.PROCESSES["waves"].draw(150, points=points)[0]
    full, holed = ds.fda.fpca("y"), ds.where(np.random.default_rng(0).random(ds.y.shape) > 0.3).fda.fpca("y")
    np.testing.assert_allclose(holed.eigenvalues[:3], full.eigenvalues[:3], rtol=0.1)
    assert all(cosine(holed.eigenfunctions[k], full.eigenfunctions[k]) > 0.995 for k in range(3))
    assert float(holed.noise_variance) == pytest.approx(0.25, rel=0.1)


def test_noise_that_varies_along_a_grid():
    ds = sim.Process(np.sin, sim.PROCESSES["waves"].modes, 0.0).draw(200, points=100)[0]
    ds["y"] += np.exp(-3 * ds.time.values) * np.random.default_rng(1).standard_normal(ds.y.shape)
    np.testing.assert_allclose(
        np.sqrt(ds.fda.fpca("y").noise_at([0.2, 0.5, 0.8])), np.exp([-0.6, -1.5, -2.4]), rtol=0.15
    )


def test_a_dense_fit_scores_a_sparse_newcomer():
    process = sim.PROCESSES["waves"]
    new, truth = process.draw(200, seed=1)
    by_dense, by_sparse = (process.draw(500, points=points)[0].fda.fpca("y") for points in (80, None))
    assert rmse(by_dense.predict(new, at=sim.GRID), truth) < 1.02 * rmse(by_sparse.predict(new, at=sim.GRID), truth)


@pytest.mark.parametrize("points", [40, (5, 9)])
def test_a_fourier_basis_gives_periodic_results(points):
    process = sim.Process(lambda t: np.sin(2 * np.pi * t), lambda t: sim.cosines(2 * t, 2) * [1, 0.5], 0.1)
    ds = process.draw(200, points=points)[0]
    pc = ds.fda.fpca("y", basis=FourierBasis((0, 1), 9))
    assert_close(pc.eigenfunctions_at([0]), pc.eigenfunctions_at([1]))
    np.testing.assert_allclose(pc.eigenvalues[:2], [1, 0.25], rtol=0.25)
    assert isinstance(pc.basis, FourierBasis)
    assert_close(pc.to_skfda(ds)(sim.GRID)[..., 0], pc.predict(ds, at=sim.GRID))


def test_the_users_spline_basis_is_used_and_must_cover_the_data(dense):
    basis = BSplineBasis(knots=[0, 0.2, 0.7, 1], order=3)
    assert dense.fda.fpca("y", basis=basis).basis == basis
    with pytest.raises(xfda.DataError, match=r"the basis covers 0 to 0.5"):
        dense.fda.fpca("y", basis=BSplineBasis((0, 0.5), 8))


@pytest.mark.parametrize(
    ("file", "name"), [("ostia_monthly", "surface_temperature"), ("A1B_north_america", "air_temperature")]
)
def test_anomalies_of_a_field_give_the_eofs_of_xeofs(shared, file, name):
    field = xfda.open_dataset(shared / "data/netcdf" / f"{file}.nc")[name].fda.set_axes(
        subject=("latitude", "longitude")
    )
    pc = field.fda.fpca(center="subject", weights=np.cos(np.deg2rad(field.latitude)), n_components=3)
    eofs = xeofs.single.EOF(3, use_coslat=True).fit(field.reset_coords(drop=True), "time")
    theirs = eofs.components() / np.sqrt(np.cos(np.deg2rad(field.latitude)))
    assert pc.scores.dims == ("latitude", "longitude", "component") and pc.mean.time.equals(
        pc.mean.time.copy(data=field.time.values)
    )
    assert (pc.scores[..., 0].isnull() == field[0].isnull()).all()
    for k in 1, 2, 3:
        assert (
            cosine(pc.scores.sel(component=k).fillna(0), theirs.sel(mode=k).fillna(0).transpose("latitude", ...)) > 0.99
        )
        assert cosine(pc.eigenfunctions.sel(component=k), eofs.scores().sel(mode=k)) > 0.99
    assert rmse(pc.predict(field).transpose(*field.dims), field) < float(field.std("time").mean())


def test_without_centring_the_first_component_carries_the_mean(dense):
    pc = (dense + 50).fda.fpca("y", center=False)
    assert (pc.mean == 0).all() and cosine(pc.eigenfunctions[0], dense.y.mean("subject") + 50) > 0.9999


def test_round_trips_through_skfda(dense, sparse):
    grid, irregular = dense.fda.to_skfda("y"), sparse.fda.to_skfda("y")
    np.testing.assert_array_equal(grid.data_matrix[..., 0], dense.y)
    for ds, converted in (dense, grid), (sparse, irregular):
        assert_close(xfda.from_skfda(converted).fda.fpca("y").scores, ds.fda.fpca("y").scores)
    pc = sparse.fda.fpca("y")
    assert_close(xfda.from_skfda(pc.to_skfda(sparse), at=sim.GRID).y, pc.predict(sparse, at=sim.GRID))
    assert isinstance(xfda.from_skfda(grid), xr.Dataset)


def test_growth_velocity_peaks_earlier_in_girls(table):
    ds = xfda.from_dataframe(table("growth"), "subject", "age")
    velocity = ds.fda.fpca("height").predict(ds, at=np.linspace(9, 17, 81), derivative=1)
    peaks = velocity.idxmax("age").groupby(ds.sex).median().to_series().sort_values()
    assert peaks.index[0].lower().startswith(("f", "g")) and 11 < peaks.iloc[0] < 12.2 and 13 < peaks.iloc[1] < 14.2
