"""Order, chunks, labels and units change no estimator's answer."""

import numpy as np
import pandas as pd
import pytest
import simulations as sim
from helpers import assert_close
from hypothesis import given, settings
from hypothesis import strategies as st
from simulations import GRID

import xfda
from xfda.numerics import survey

# Each gives curves or surfaces that scale with y, at the times `at`.
ESTIMATORS = {
    "fpca": lambda ds, at: ds.fda.fpca("y").predict(ds, at=at).sortby("subject") - ds.fda.mean("y", at=at),
    "rkhs": lambda ds, at: ds.fda.cross_cov("x1", "y", method="rkhs", at=at),
    "joint": lambda ds, at: ds.fda.cross_cov("x1", "y", at=at),
    "frrk": lambda ds, at: ds.fda.flm("y ~ x1", method="frrk").coef_at("x1", at) * np.ptp(at),
    "flm": lambda ds, at: ds.fda.flm("y ~ x1 + group").confint("x1", at=at) * np.ptp(at),
    "eigenbasis": lambda ds, at: ds.fda.flm("y ~ x1 + age", method="eigenbasis", n_bootstrap=5).confint("age", at=at),
    "scalar": lambda ds, at: 1 / ds.fda.flm("age ~ y + group").confint("y", at=at).max() / np.ptp(at),
    "sir": lambda ds, at: (
        ds.fda.sir("age ~ y", by="group", n_directions=1).transform(ds).sortby("subject") / np.sqrt(np.ptp(at))
    ),
}
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
both_layouts = pytest.mark.parametrize("points", [(3, 7), 25], ids=["sparse", "dense"])


def data(points, n=90):
    return sim.curve_response(n, points=points)[0][["y", "x1", "age", "group"]]


@every_estimator
@both_layouts
@pytest.mark.parametrize("sampled", [False, True], ids=["small", "beyond the sample"])
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), size=st.integers(20, 80), width=st.integers(2, 9))
def test_order_and_chunks(name, points, sampled, seed, size, width):
    ds, rng = data(points, 200 if sampled else 90), np.random.default_rng(seed)
    along = {dim: rng.permutation(ds.sizes[dim]) for dim in ds.dims}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xfda.engine, "_FEWEST_CELLS", 50)
        if sampled:
            patch.setattr(survey, "SAMPLE_SUBJECTS", 100)
        expected, shuffled = ESTIMATORS[name](ds, GRID), ds.isel(along)
        assert_close(ESTIMATORS[name](shuffled, GRID), expected)
        assert_close(ESTIMATORS[name](shuffled.chunk(dict.fromkeys(along, width) | {"subject": size}), GRID), expected)


def test_order_and_chunks_at_a_size_that_thins_the_information():
    ds = sim.PROCESSES["waves"].draw(12_000)[0]
    pc = ds.fda.fpca("y")
    other = ds.isel(subject=np.random.default_rng(0).permutation(12_000)).chunk(subject=1700).fda.fpca("y")
    assert_close(other.scores.sortby("subject"), pc.scores)


@every_estimator
@both_layouts
@pytest.mark.parametrize(("factor", "shift", "tolerance"), [(1e-6, 0, 1e-6), (1e6, 0, 1e-6), (1, 1e9, 1e-4)])
def test_units_of_the_values(name, points, factor, shift, tolerance):
    ds = data(points)
    assert_close(
        ESTIMATORS[name](ds.assign(y=ds.y * factor + shift), GRID) / factor, ESTIMATORS[name](ds, GRID), tolerance
    )


@every_estimator
@both_layouts
def test_units_of_time(name, points):
    ds = data(points)
    expected = ESTIMATORS[name](ds, GRID)
    assert_close(
        ESTIMATORS[name](ds.assign_coords(time=ds.time * 365 + 2000, s_x1=ds.s_x1 * 365 + 2000), GRID * 365 + 2000),
        expected,
    )


@both_layouts
@pytest.mark.parametrize("kind", ["datetime", "timedelta", "cftime"])
def test_types_of_time(points, kind):
    ds = data(points)[["y"]]
    ds = ds.assign_coords(time=(ds.time * 1000).round(2))
    days = pd.to_timedelta(ds.time.values.ravel(), "D").round("s").to_numpy().reshape(ds.time.shape)
    times = {"datetime": np.datetime64("2001-03-01") + days, "timedelta": days}.get(kind)
    if times is None:
        import cftime

        times = np.where(
            np.isnan(ds.time), np.nan, cftime.num2date(np.nan_to_num(ds.time), "days since 1860-01-01", "360_day")
        )
    pc, plain = ds.assign_coords(time=(ds.time.dims, times, ds.time.attrs)).fda.fpca("y"), ds.fda.fpca("y")
    assert_close(pc.scores, plain.scores)
    assert_close(pc.mean, plain.mean)
    assert pc.mean.time.dtype.kind == times.dtype.kind


@every_estimator
def test_labels(name):
    ds = data((3, 7))
    assert_close(
        ESTIMATORS[name](ds.assign_coords(subject=[f"{i:03d}" for i in range(90)]), GRID), ESTIMATORS[name](ds, GRID)
    )


@given(st.integers(0, 1000))
def test_order_of_a_tables_rows(seed):
    table = sim.PROCESSES["lines"].draw(60)[0].fda.to_dataframe().round({"time": 1})
    one, other = (
        xfda.from_dataframe(rows, "subject", "time").fda.fpca("y")
        for rows in (table, table.sample(frac=1, random_state=seed))
    )
    np.testing.assert_array_equal(one.scores, other.scores)


def test_order_of_terms():
    ds = sim.curve_response(100, points=(4, 8))[0]
    one, other = ds.fda.flm("y ~ x1 + age*group + x2"), ds.fda.flm("y ~ x2 + group*age + x1")
    assert_close(other.predict(ds), one.predict(ds))
    assert_close(other.coef["age:group"], one.coef["group:age"])
