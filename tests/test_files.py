"""Real files, from opening to components; and CF layouts against a plain netCDF4 reading."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, rmse

import xfda

LONG = {
    "aemet": ("station", "day", "temp"),
    "bikeshare": ("day", "hr", "bikers"),
    "canadian_weather": ("station", "day", "temperature"),
    "cd4": ("subject", "month", "cd4"),
    "content": ("id", "agedays", "zlen"),
    "dti_cca": ("scan", "position", "value"),
    "dti_rcst": ("scan", "position", "value"),
    "dti_scans": ("subject", "visit_time", "pasat"),
    "gait": ("subject", "time", "knee"),
    "growth": ("subject", "age", "height"),
    "macs": ("id", "time", "cd4"),
    "medfly25": ("ID", "Days", "nEggs"),
    "pbcseq": ("id", "day", "albumin"),
    "sofa": ("subject", "day", "sofa"),
}
WIDE = ["gasoline", "tecator", *(f"sugar_ex{nm}" for nm in (230, 240, 255, 290, 305, 325, 340))]
ARGO = ["argo_2902696_prof", "argo_5900446_prof", "argo_5900865_prof"]
RAGGED = [
    "dsg_contiguous_glider_sp025",
    "dsg_contiguous_glider_uw157",
    "dsg_contiguous_synthetic",
    "dsg_indexed_imos_mooring",
    "dsg_indexed_synthetic",
]
PADDED = ["dsg_incomplete_synthetic", "dsg_orthogonal_ctd_1dy11"]


@pytest.fixture(scope="module")
def path(shared):
    return lambda name: shared / "data" / "netcdf" / f"{name}.nc"


def assert_sensible(ds, name):
    """Mean and variance agree with the measurements' own, and the curves follow them."""
    pc = ds.fda.fpca(name)
    time = ds[pc.mean.dims[0]]
    values = ds[name].transpose(*pc.scores.dims[:-1], ...).where(time.notnull())
    fitted, mean = (pc.predict(data, at=time).values for data in (ds, values * np.nan))
    spread = rmse(values, mean)
    assert pc.converged and abs(np.nanmean(values - mean)) < 0.35 * spread and spread <= 1.05 * float(values.std())
    assert rmse(values, fitted) < spread
    at = np.random.default_rng(0).choice(
        time.broadcast_like(values).transpose(*values.dims).values[values.notnull()], 300
    )
    modelled = np.diag(pc.covariance(at)).mean() + float(pc.noise_at(at).mean())
    assert 0.3 < modelled / spread**2 < 3
    assert 0 < pc.explained_variance_ratio.sum() <= 1 + 1e-9 and (pc.eigenvalues.diff("component") <= 0).all()
    return pc


@pytest.mark.parametrize("name", LONG)
def test_long_tables(table, name):
    subject, time, variable = LONG[name]
    assert_sensible(xfda.from_dataframe(table(name, dtype={"scan": str}), subject, time), variable)


@pytest.mark.parametrize("name", WIDE)
def test_wide_tables(table, name):
    ds = xfda.from_wide(table(name), "sample")
    assert_close(assert_sensible(ds, "value").mean, ds.value.mean("sample"), 0.01)


def test_a_table_of_scalars_says_that_it_has_no_curves(table):
    with pytest.raises(xfda.DataError, match="No column header is a number or a date"):
        xfda.from_wide(table("sugar_samples"), "sample")


@pytest.mark.parametrize("name", ARGO)
def test_argo_floats_and_their_bands_at_every_depth(path, name):
    ds = xfda.open_dataset(path(name)).fda.set_axes(time="PRES").fda.qc(good=[1, 2])
    assert 2 < assert_sensible(ds, "TEMP").mean[-1] < 5
    hidden = xr.DataArray(np.random.default_rng(0).random(ds.TEMP.shape) < 0.3, dims=ds.TEMP.dims)
    seen = ds.TEMP.where(~hidden)
    bounds = seen.fda.fpca().predict_interval(seen, at=ds.PRES, noise=True).values
    scored = hidden.values & np.isfinite(ds.TEMP.values + bounds[..., 0])
    covered = pd.Series(((bounds[..., 0] <= ds.TEMP.values) & (ds.TEMP.values <= bounds[..., 1]))[scored])
    assert covered.groupby(pd.qcut(ds.PRES.values[scored], 5)).mean().between(0.89, 0.995).all()


@pytest.mark.parametrize("name", RAGGED + PADDED)
def test_sampling_geometries(path, name):
    ds = xfda.open_dataset(path(name))
    assert_sensible(*((ds.fda.fold("day"), "TEMP") if "imos" in name else (ds, "temperature")))


def test_too_few_casts_get_a_message(path):
    with pytest.raises(xfda.DataError, match="too few subjects for a covariance: 2"):
        xfda.open_dataset(path("dsg_incomplete_ctd_basis")).fda.fpca("temperature")


@pytest.mark.parametrize(
    ("name", "variable"), [("ostia_monthly", "surface_temperature"), ("A1B_north_america", "air_temperature")]
)
def test_gridded_fields(path, name, variable):
    ds = xfda.open_dataset(path(name), chunks="auto").fda.set_axes(subject=("latitude", "longitude"))
    pc = ds.fda.fpca(variable)
    assert_close(pc.mean, ds[variable].astype(float).mean(["latitude", "longitude"]), 1e-4)
    assert (
        np.corrcoef(*(a.values[np.isfinite(a.values)] for a in (pc.scores[..., 0], ds[variable].mean("time"))))[0, 1]
        > 0.99
    )


@pytest.mark.parametrize("chunks", [None, "auto", 2])
@pytest.mark.parametrize("name", RAGGED)
def test_ragged_files_equal_a_plain_reading(path, name, chunks):
    variable = "TEMP" if "imos" in name else "temperature"
    with netCDF4.Dataset(path(name)) as file, xfda.open_dataset(path(name), chunks=chunks) as ds:
        values = file[variable][:].astype(float).filled(np.nan)
        counts = file.get_variables_by_attributes(sample_dimension=lambda value: value is not None)
        index = file.get_variables_by_attributes(instance_dimension=lambda value: value is not None)
        owner = np.repeat(np.arange(len(counts[0])), counts[0][:]) if counts else index[0][:]
        assert (ds[variable].chunks is not None) == (chunks is not None)
        for subject, row in enumerate(ds[variable].values):
            own = values[owner == subject]
            np.testing.assert_array_equal(row[: own.size], own)
            assert np.isnan(row[own.size :]).all()


@pytest.mark.parametrize("name", [ARGO[1], RAGGED[0], RAGGED[4], *PADDED])
def test_real_files_are_written_back(path, name, tmp_path):
    ds, variable = xfda.open_dataset(path(name)), "TEMP" if "argo" in name else "temperature"
    ds = ds.fda.set_axes(time="PRES") if "argo" in name else ds
    ds.fda.to_ragged().to_netcdf(tmp_path / "a.nc")
    ours, expected = (data.fda.to_skfda(variable) for data in (xfda.open_dataset(tmp_path / "a.nc"), ds))
    np.testing.assert_array_equal(ours.values, expected.values)
    np.testing.assert_array_equal(ours.points, expected.points)


def test_quality_flags_as_bytes_and_as_numbers(path, capsys):
    ds = xfda.open_dataset(path(ARGO[0]), chunks="auto").fda.qc()
    assert "PSAL: masked 13 of" in capsys.readouterr().out and ds.PSAL.attrs["qc_masked"] == 13 and ds.PSAL.min() > 30
    assert ds.TEMP.attrs["qc_masked"] == 0
    numbers = xr.Dataset(
        {
            "t": ("n", [1.0, 2, 3, 4], {"ancillary_variables": "f"}),
            "f": ("n", [1, 4, np.nan, 2], {"flag_values": [1, 2, 4]}),
        }
    )
    np.testing.assert_array_equal(numbers.fda.qc(good=[1, 2]).t, [1, np.nan, np.nan, 4])


def test_argo_needs_its_axis_named_and_floats_can_be_joined(path):
    with pytest.raises(xfda.DataError, match="ambiguous: it could be 'PRES', 'PRES_ADJUSTED'"):
        xfda.open_dataset(path(ARGO[0])).fda.fpca("TEMP")
    floats = [xfda.open_dataset(path(name)).fda.set_axes(time="PRES") for name in ARGO]
    joined = xfda.concat(floats)
    assert joined.TEMP.shape == (346, 115) and int(joined.TEMP.count()) == sum(int(ds.TEMP.count()) for ds in floats)
    np.testing.assert_array_equal(joined.PRES[-80:, :71], floats[2].PRES)
    assert joined.fda.mean("TEMP", by="source", at=[50]).shape == (3, 1)


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_round_trip_and_truncation(sparse, tmp_path, form):
    sparse["y"][7], file = np.nan, tmp_path / "a.nc"
    sparse["time"][7] = np.nan
    ragged = sparse.fda.to_ragged()
    assert ragged.sizes["obs"] == int(sparse.y.count())
    ragged.to_netcdf(file, format=form)
    for chunks in None, 1, 40:
        with xfda.open_dataset(file, chunks=chunks) as ds:
            assert_close(ds.fda.fpca("y").scores, sparse.fda.fpca("y").scores)
    file.write_bytes(file.read_bytes()[:-3000])
    with pytest.raises(xfda.DataError, match="truncated"):
        xfda.open_dataset(file)


def test_counts_and_indexes_that_do_not_add_up(sparse, tmp_path):
    ragged = sparse.fda.to_ragged()
    ragged.isel(obs=slice(-2)).to_netcdf(tmp_path / "a.nc")
    with pytest.raises(xfda.DataError, match="counts in 'row_size' add up to"):
        xfda.open_dataset(tmp_path / "a.nc")
    ragged.drop_vars("row_size").assign(
        index=("obs", np.full(ragged.sizes["obs"], 150), {"instance_dimension": "subject"})
    ).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(xfda.DataError, match="'index' points to 150"):
        xfda.open_dataset(tmp_path / "b.nc")


def test_values_outside_the_valid_range_are_masked(dense, tmp_path):
    dense["y"][0, 0] = 90
    dense.y.attrs["valid_range"] = np.array([-2000, 2000], "int16")
    dense.to_netcdf(tmp_path / "a.nc", encoding={"y": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -32000}})
    assert int(xfda.open_dataset(tmp_path / "a.nc").y.count()) == dense.y.size - 1
