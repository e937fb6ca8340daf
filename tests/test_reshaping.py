"""Joining, cutting and folding keep each value with its subject and time."""

import numpy as np
import pandas as pd
import pytest
import simulations as sim
import xarray as xr
from helpers import assert_close

import xfda


def tidy(ds, name="y"):
    table = ds[[name]].fda.to_dataframe().dropna(subset=name)
    return (
        table.iloc[:, :3]
        .set_axis(["subject", "time", name], axis=1)
        .sort_values(["subject", "time", name], ignore_index=True)
    )


def drawn(points, n=12, first=0, name="y"):
    ds = sim.PROCESSES["waves"].draw(n, first, points)[0]
    return xfda.from_dataframe(
        ds.assign_coords(subject=ds.subject + first).fda.to_dataframe().rename(columns={"y": name}), "subject", "time"
    )


LAYOUTS = [((2, 4), (3, 9)), ((2, 4), 7), (7, 7), (7, 13), (7, 12)]


@pytest.mark.parametrize(("one", "other"), LAYOUTS)
@pytest.mark.parametrize("chunked", [False, True])
def test_concat(one, other, chunked):
    parts = [drawn(one), drawn(other, first=100)]
    joined = xfda.concat([part.chunk(subject=5) if chunked else part for part in parts])
    pd.testing.assert_frame_equal(tidy(joined), pd.concat(map(tidy, parts), ignore_index=True))


def test_concat_and_repeated_ids():
    part = drawn((2, 4), first=5)
    with pytest.raises(xfda.DataError, match="ids repeat between the Datasets: 5, 6, 7"):
        xfda.concat([part, part])
    joined = xfda.concat([part, part], keys=["a", "b"])
    assert joined.subject.values[-1] == "b/16" and joined.source.values[-1] == "b"


def test_concat_refuses_other_units():
    one, other = drawn(7), drawn(7, first=100)
    one.y.attrs["units"], other.y.attrs["units"] = "K", "degC"
    with pytest.raises(xfda.DataError, match="'y' has the units 'K', 'degC'"):
        xfda.concat([one, other])


@pytest.mark.parametrize(("one", "other"), LAYOUTS)
@pytest.mark.parametrize("axis", ["time", "depth"])
def test_merge(one, other, axis):
    y, z = drawn(one), drawn(other, first=4, name="z").rename(time=axis)
    merged = xfda.merge([y.assign(age=y.subject * 2.0), z])
    assert merged.sizes["subject"] == 16 and merged.age.dims == ("subject",)
    pd.testing.assert_frame_equal(tidy(merged), tidy(y))
    pd.testing.assert_frame_equal(tidy(merged, "z"), tidy(z, "z"))
    assert_close(merged.fda.mean("z", at=[0.3, 0.6]), z.fda.mean("z", at=[0.3, 0.6]))


def test_merge_takes_a_table_of_scalars_and_refuses_conflicts():
    y = drawn((2, 4))
    scalars = pd.DataFrame({"age": np.arange(12.0)}, pd.Index(np.arange(12)[::-1], name="subject")).to_xarray()
    assert float(xfda.merge([y, scalars]).age.sel(subject=11)) == 0
    with pytest.raises(xfda.DataError, match="disagree about the same subjects"):
        xfda.merge([y, scalars, scalars + 1])


@pytest.mark.parametrize("points", [(3, 8), 11])
def test_window(points):
    ds = drawn(points).assign(age=("subject", np.arange(12.0)))
    for data in ds, ds.chunk(subject=5):
        cut = data.fda.window(0.2, 0.7)
        pd.testing.assert_frame_equal(tidy(cut), tidy(ds).query("0.2 <= time <= 0.7").reset_index(drop=True))
        assert cut.age.equals(ds.age)


def test_a_window_of_dates_includes_all_of_its_last_period():
    ds = sim.curve("y", pd.date_range("2020-01-01", periods=400, freq="12h").to_numpy(), np.ones((3, 400)))
    assert ds.fda.window("2020-02", "2020-02").sizes["time"] == 58


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
def test_fold_by_year_follows_the_calendar(calendar):
    dates = xr.date_range("1999-07-01", "2005-03-01", freq="D", calendar=calendar, use_cftime=calendar != "standard")
    series = xr.DataArray(np.array(dates.month * 100 + dates.day, float), {"time": dates}, name="y")
    folded = series.fda.fold("year")
    assert folded.dims == ("year", "day_of_year") and int(folded.count()) == len(dates)
    assert (
        folded.sel(day_of_year=folded.day_of_year[-1]).dropna("year") == (1230 if calendar == "360_day" else 1231)
    ).all()
    assert folded.sel(day_of_year=slice(60, None)).std("year").max() == 0


def test_fold_months_of_a_field_and_days_of_irregular_series():
    dates = pd.date_range("2000-01-16", periods=48, freq=pd.DateOffset(months=1))
    field = xr.DataArray(np.arange(96.0).reshape(48, 2), {"time": dates, "x": [1, 2]}, name="y").chunk(time=10)
    folded = field.fda.fold("year")
    assert float(folded.sel(year=2001, month=3, x=2)) == 29 and set(folded.fda.fpca().scores.dims) == {
        "year",
        "x",
        "component",
    }
    times = pd.Timestamp("2020-05-01") + pd.to_timedelta(np.sort(np.random.default_rng(0).uniform(0, 240, 300)), "h")
    days = xr.Dataset({"y": ("time", np.sin(np.pi * (times.hour + times.minute / 60) / 12))}, {"time": times}).fda.fold(
        "day"
    )
    assert days.sizes["day"] == 10 and float(abs(days.y - np.sin(np.pi * days.hour / 12)).max()) < 0.005
    with pytest.raises(xfda.DataError, match="one series and no subjects"):
        xr.Dataset({"y": ("time", np.ones(300))}, {"time": times}).fda.fpca("y")
