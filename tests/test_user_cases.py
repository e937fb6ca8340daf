"""Data that trip other tools."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import simulations as sim
import xarray as xr
from helpers import assert_close, rmse
from simulations import GRID

import xfda

both_methods = pytest.mark.parametrize("method", ["auto", "rkhs"])


def every_fit(ds):
    """Each estimator's main output, on the curves y and x."""
    ds = ds.assign(z=ds.y.mean(ds.y.dims[1]) + np.sin(np.arange(ds.sizes["subject"])))
    yield ds.fda.fpca(["x", "y"]).predict_interval(ds)["y"]
    for method in "auto", "rkhs":
        yield ds.fda.fpca("y", method=method).scores
        yield ds.fda.fsvd("x", "y", method=method).scores["x"]
    for method in "auto", "frrk", "eigenbasis":
        yield ds.fda.flm("y ~ x", method=method, n_bootstrap=3).forecast(ds)
    yield ds.fda.flm("z ~ x").predict_interval(ds)
    yield ds.fda.sir("z ~ x").predict(ds)


def two_curves(time, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((len(time) if time.ndim == 2 else 60, 3))
    x, y = (sim.expand(sim.PROCESSES[name].modes, scores, time) for name in ("waves", "bumps"))
    ds = sim.curve("x", time, x + 0.3 * rng.standard_normal(x.shape))
    return ds.assign(y=(ds.x.dims, y + 0.3 * rng.standard_normal(y.shape)))


def designs():
    rng = np.random.default_rng(0)
    time = sim.visits(rng, 80, 3, 7)
    few, windows = time.copy(), rng.random((80, 1)) * 0.8 + 0.2 * time
    few[5:20, 1:], few[20:24] = np.nan, np.nan
    return {
        "one or no measurement": few,
        "repeated times": time.round(1),
        "a gap": np.where(np.abs(time - 0.5) < 0.15, np.nan, time),
        "short windows": windows,
        "three times": np.array([0, 0.4, 1.0]),
        "two times": np.array([0, 1.0]),
        "seven times": np.linspace(0, 1, 7),
        "descending": np.linspace(1, 0, 30),
        "a repeated column": np.r_[np.linspace(0, 1, 20), 0.0],
        "a long grid": np.linspace(0, 1, 1000),
    }


@pytest.mark.parametrize("design", designs())
def test_every_estimator_gives_finite_answers(design):
    assert all(np.isfinite(found).all() for found in every_fit(two_curves(designs()[design])))


@both_methods
def test_subjects_with_one_measurement_or_none(sparse, method):
    sparse["y"][1, 1:], sparse["y"][2] = np.nan, np.nan
    pc = sparse.fda.fpca("y", method=method)
    widths = pc.predict_interval(sparse).diff("bound").mean(["time", "bound"])
    assert (pc.scores[2] == 0).all() and widths[2] > widths[1] > widths[3:].median()
    assert_close(pc.predict(sparse)[2], pc.mean)


@both_methods
def test_every_subject_seen_once(method):
    rng = np.random.default_rng(0)
    time = rng.random(400)
    table = pd.DataFrame({"id": range(400), "t": time, "y": np.sin(5 * time) + 0.3 * rng.standard_normal(400)})
    ds = xfda.from_dataframe(table, "id", "t")
    mean = ds.fda.mean("y", method=method)
    assert rmse(mean, np.sin(5 * mean.t)) < 0.08
    with pytest.raises(
        xfda.DataError, match="covariance of 'y' cannot be estimated: no subjects are measured at more than one"
    ):
        ds.fda.fpca("y", method=method)


def test_two_readings_at_one_time_are_both_used(sparse):
    pc = sparse.fda.fpca("y")
    twice, mean, once = (
        sim.curve("y", np.full((1, len(v)), 0.5), np.array([v])) for v in ([1.0, 3.0], [2.0, 2.0], [2.0])
    )
    assert_close(pc.predict(twice), pc.predict(mean))
    assert rmse(pc.predict(twice), pc.predict(once)) > 0.01


def test_ids_are_kept_as_typed_and_matched_by_label(sparse):
    ids = np.array([f"{i:03d}" if i % 2 else f"1001_{i}" for i in range(150)])
    table = (
        sparse.assign_coords(subject=("subject", ids, sparse.subject.attrs))
        .fda.to_dataframe()
        .sample(frac=1, random_state=0)
    )
    scores = xfda.from_dataframe(table, "subject", "time").fda.fpca("y").scores
    assert_close(scores.sel(subject=ids), sparse.fda.fpca("y").scores)


def test_one_very_long_subject_and_unique_times_cost_little_memory():
    table = sim.PROCESSES["waves"].draw(6000)[0].fda.to_dataframe()
    table = pd.concat([table, sim.PROCESSES["waves"].draw(1, points=5000)[0].fda.to_dataframe().assign(subject=-1)])
    xfda.from_dataframe(table[-6000:], "subject", "time").fda.fpca("y").scores.compute()
    tracemalloc.start()
    scores = xfda.from_dataframe(table, "subject", "time").fda.fpca("y").scores.compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.notnull().all() and peak < 0.5 * 2 * 8 * 6000 * 5000


def test_bands_are_wide_in_a_gap():
    ds = sim.PROCESSES["rough"].draw(200)[0]
    ds = ds.where(abs(ds.time - 0.5) > 0.2)
    widths = ds.fda.fpca("y").predict_interval(ds, at=[0.2, 0.5]).diff("bound").mean("subject")
    assert widths[1] > 1.1 * widths[0]


def test_a_time_at_which_nobody_was_seen(dense):
    dense["y"][:, [0, 30]] = np.nan
    pc = dense.fda.fpca("y")
    assert pc.choices["y"]["method"] == "projection" and pc.mean.size == 59 and pc.mean.notnull().all()


def test_one_component_and_one_new_subject_keep_their_dimensions(sparse):
    pc = sparse.fda.fpca("y", n_components=1)
    assert pc.eigenfunctions.shape == (1, 101)
    for new in (
        sparse.isel(subject=[7]),
        sparse.sel(subject=7),
        sparse.y[7],
        sparse.isel(subject=[7]).fda.to_dataframe(),
    ):
        xr.testing.assert_allclose(pc.transform(new), pc.scores[[7]])
    assert pc.predict(sparse[["y"]].isel(subject=[7]), at=0.5).shape == (1, 1)
    assert pc.transform(xr.DataArray([1.0, 2.0], {"time": [0.2, 0.6]})).shape == (1, 1)


def test_eigenvalues_do_not_depend_on_the_grid():
    scores, found = np.random.default_rng(0).standard_normal((100, 3)), []
    for time in np.linspace(0, 1, 50), np.linspace(0, 1, 500), np.linspace(0, 1, 80) ** 2:
        pc = sim.curve("y", time, sim.expand(sim.PROCESSES["waves"].modes, scores, time)).fda.fpca("y", n_components=3)
        assert_close((pc.eigenfunctions_at(sim.FINE) ** 2).mean("time"), 1, 1e-4)
        found.append(pc.eigenvalues)
    assert_close(found[1], found[0], 1e-3)
    assert_close(found[2], found[0], 1e-3)


@pytest.mark.parametrize("points", [(4, 8), 40])
@pytest.mark.parametrize("size", [1e-9, 1.0])
def test_noise_free_curves(points, size):
    ds, truth = sim.Process(np.sin, sim.PROCESSES["waves"].modes, 0.0).draw(120, points=points)
    pc = (ds * size).fda.fpca("y")
    assert 0 <= pc.noise_variance < 1e-3 * size**2 and rmse(pc.predict(ds * size, at=GRID) / size, truth) < 0.03


@both_methods
@pytest.mark.parametrize("points", [(2, 6), 40])
def test_constant_curves(points, method):
    ds, truth = sim.Process(lambda t: 0 * t, lambda t: np.ones((*t.shape, 1)), 0.0).draw(80, points=points)
    pc = ds.fda.fpca("y", method=method)
    assert float(pc.eigenvalues[0]) == pytest.approx(truth[:, 0].var(), rel=0.1) and pc.noise_variance >= 0
    flat = (ds * 0 + 7).fda.fpca("y", method=method)
    assert (
        np.allclose(flat.eigenvalues, 0)
        and np.allclose(flat.predict_interval(ds * 0 + 7), 7)
        and flat.scores.notnull().all()
    )


@pytest.mark.parametrize("layout", ["sparse", "dense"])
def test_more_components_than_matter(layout, request):
    ds = request.getfixturevalue(layout)
    nine, one = (ds.fda.fpca("y", n_components=count) for count in (9, 1))
    assert nine.scores.shape[1] == 9 and nine.scores.notnull().all() and one.explained_variance_ratio < 0.8
    assert_close(nine.explained_variance_ratio[0], one.explained_variance_ratio[0], 0.01)
    with pytest.raises(xfda.DataError, match="n_components=200 is more than"):
        ds.fda.fpca("y", n_components=200)


@pytest.mark.parametrize("layout", ["sparse", "dense"])
def test_new_subjects_alone_or_together(layout, request):
    ds, new = request.getfixturevalue(layout), sim.PROCESSES["waves"].draw(4, seed=9)[0]
    pc = ds.fda.fpca("y")
    xr.testing.assert_allclose(pc.transform(ds), pc.scores)
    assert_close([pc.predict_interval(new.isel(subject=[i]))[0] for i in range(4)], pc.predict_interval(new), 1e-10)


def test_new_times_outside_the_domain(sparse):
    pc, new = sparse.fda.fpca("y"), sim.curve("y", np.array([[0.5, 1.5, -2]]), np.ones((1, 3)))
    for data in new, new.chunk():
        with pytest.warns(xfda.DataWarning, match="left out: 2 of 'y'") as caught:
            curves = pc.predict(data, at=[0.3, 1.01])
        assert len(caught) == 1 and curves[0, 1].isnull()
        assert_close(curves[0, 0], pc.predict(new.isel(obs_time=[0]), at=0.3))


@pytest.mark.parametrize("layout", ["sparse", "dense"])
@pytest.mark.parametrize(
    ("value", "message"),
    [(np.inf, "the value inf"), (-9999, "-9999, far from"), (1e20, "1e\\+20, far from"), ("<5", "the text '<5'")],
)
def test_bad_values_are_named(layout, value, message, request):
    ds = request.getfixturevalue(layout)
    ds["y"] = ds.y.astype(type(value) if isinstance(value, float) else object)
    ds["y"][3, 1] = value
    for data in ds, ds.chunk(subject=50):
        with pytest.raises(xfda.DataError, match=f"'y'.* holds {message}"):
            data.fda.fpca("y")


def test_names_may_differ_in_case_and_a_misspelling_gets_the_near_match(sparse):
    ds = sparse.rename(y="bilirubin")
    assert ds.fda.mean("Bilirubin").name == "bilirubin"
    with pytest.raises(xfda.DataError, match=r"no variable 'bilirubn'. Did you mean 'bilirubin'"):
        ds.fda.mean("bilirubn")


@pytest.mark.parametrize("decoded", [True, False])
def test_packed_integers_and_fill_values(dense, tmp_path, decoded):
    dense["y"][2, 5] = np.nan
    dense["time_bounds"] = ("time", "side"), np.zeros((60, 2))
    dense = dense.assign_coords(name=("subject", np.full(80, "a", object)))
    dense.to_netcdf(tmp_path / "a.nc", encoding={"y": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32000}})
    with xr.open_dataset(tmp_path / "a.nc", mask_and_scale=decoded) as ds:
        pc = ds.fda.fpca("y")
        assert_close(pc.eigenvalues, dense.fda.fpca("y").eigenvalues, 1e-3)
        assert not pc.mean.encoding and not pc.predict(ds).encoding and not pc.scores.subject.encoding


def test_netcdfs_default_fill_value_is_missing(sparse):
    assert_close(
        sparse.fillna(9.96921e36).assign_coords(time=sparse.time.fillna(0.5)).fda.fpca("y").scores,
        sparse.fda.fpca("y").scores,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "pace"}, "method must be 'auto', 'likelihood' or 'rkhs'"),
        ({"n_components": 0}, "whole number from 1"),
        ({"n_components": 2.5}, "whole number from 1"),
        ({"basis": 500}, "from 4 to 50"),
        ({"domain": (1, 0)}, "must start before it ends"),
        ({"domain": (5, 6)}, "no measurements in the domain"),
        ({"weights": xr.DataArray(-np.ones(150), dims="subject")}, "negative weight"),
    ],
)
def test_bad_options_are_named(sparse, options, message):
    with pytest.raises(ValueError, match=message):
        sparse.fda.fpca("y", **options)
