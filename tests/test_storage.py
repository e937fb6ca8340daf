"""Saved results open whole, hold no measurements, and never harm an older file."""

import json
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import simulations as sim
import xarray as xr
from examples_of_results import FITS, data, outputs
from helpers import assert_close

import xfda

FORMAT_1 = Path(__file__).with_name("format_1")


def flat(found):
    return np.concatenate([np.ravel(a) for a in (found.values() if isinstance(found, xr.Dataset) else [found])])


@pytest.mark.parametrize("name", FITS)
def test_round_trip(name, tmp_path):
    ds = data()
    result = FITS[name](ds)
    result.to_netcdf(tmp_path / "a.nc")
    for back in xfda.load(tmp_path / "a.nc"), xfda.load(result.to_dataset()), pickle.loads(pickle.dumps(result)):
        assert type(back) is type(result) and repr(back) == repr(result)
        for call, expected in outputs(result, ds).items():
            xr.testing.assert_allclose(outputs(back, ds)[call], expected, rtol=1e-10)
    with xr.open_dataset(tmp_path / "a.nc") as file:
        stored = np.concatenate([v.values.ravel() for v in file.variables.values() if v.dtype.kind == "f"])
    assert not np.isin(
        np.concatenate([ds.y.values.ravel(), ds.x1.values.ravel(), ds.age]), stored[np.isfinite(stored)]
    ).any()


@pytest.mark.parametrize("name", FITS)
def test_files_of_format_1_still_open(name):
    """The files were written by the first release, and are never rewritten."""
    result, ds = xfda.load(FORMAT_1 / f"{name}.nc"), xr.load_dataset(FORMAT_1 / "data.nc")
    expected = json.loads((FORMAT_1 / "outputs.json").read_text())[name]
    assert repr(result) and result.plot()
    for call, found in outputs(result, ds).items():
        assert_close(flat(found)[::37], expected[call])


def test_a_new_process_predicts_the_same(sparse, tmp_path):
    pc = sparse.fda.fpca("y")
    pc.to_netcdf(tmp_path / "fit.nc")
    sparse.to_netcdf(tmp_path / "data.nc")
    code = "import xfda; xfda.load('fit.nc').predict(xfda.open_dataset('data.nc')).to_netcdf('out.nc')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    xr.testing.assert_allclose(xr.load_dataarray(tmp_path / "out.nc"), pc.predict(sparse), rtol=1e-12)


LABELS = {
    "text": [f"é/{i}" for i in range(80)],
    "categorical": pd.CategoricalIndex([f"p{i}" for i in range(80)]),
    "dates": pd.date_range("2020", periods=80),
}
TIMES = {
    "dates": pd.date_range("2020", periods=60, freq="h"),
    "durations": pd.to_timedelta(np.arange(60), "s"),
    "cftime": xr.date_range("1900", periods=60, calendar="360_day", use_cftime=True),
}


@pytest.mark.parametrize(("labels", "times"), list(zip(LABELS, TIMES, strict=True)))
def test_labels_names_and_times_survive(dense, tmp_path, labels, times):
    ds = dense.assign_coords(subject=LABELS[labels], time=TIMES[times]).rename(y="a/b [µg]", time="mean")
    ds = ds.assign_coords(flag=("subject", np.arange(80) > 3, {"odd": None, "yes": True})).fda.set_axes(
        "subject", "mean"
    )
    pc = ds.fda.fpca(["a/b [µg]"])
    pc.to_netcdf(tmp_path / "a.nc")
    back = xfda.load(tmp_path / "a.nc")
    assert list(back.scores.subject.values) == list(pc.scores.subject.values) and back.scores.flag.sum() == 76
    xr.testing.assert_identical(back.mean, pc.mean)


@pytest.mark.parametrize(
    "times",
    [
        xr.date_range("1990", periods=60, calendar="standard", use_cftime=True),
        np.datetime64("1600-01-01", "s") + np.arange(60) * 86_400,
        pd.to_timedelta(np.arange(60), "D"),
        ("time", np.arange(60.0), {"units": "days"}),
        ("time", np.arange(60.0), {"units": "days since 2000-01-01"}),
    ],
    ids=["cftime", "early dates", "durations", "numbers", "undecoded dates"],
)
def test_times_keep_their_type_whichever_xarray_wrote_them(dense, tmp_path, times):
    ds = dense.assign_coords(time=times, lag=("subject", pd.to_timedelta([None, *range(79)], "h").values))
    pc = ds.fda.set_axes("subject", "time").fda.fpca("y")
    pc.to_netcdf(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:  # only newer versions write this hint
        for variable in file.variables.values():
            if "dtype" in variable.ncattrs():
                variable.delncattr("dtype")
    for back in xfda.load(tmp_path / "a.nc"), xfda.load(pc.to_dataset()):
        assert back.mean.time.dtype == pc.mean.time.dtype
        xr.testing.assert_identical(back.scores, pc.scores)
        xr.testing.assert_identical(back.predict(ds), pc.predict(ds))


def test_stacked_subjects_survive(tmp_path):
    cube = xr.DataArray(
        np.random.default_rng(0).standard_normal((4, 5, 20)), {"a": list("wxyz"), "b": range(5), "time": range(20)}
    )
    pc = cube.stack(cell=["a", "b"]).fda.fpca()
    pc.to_netcdf(tmp_path / "a.nc")
    xr.testing.assert_equal(xfda.load(tmp_path / "a.nc").scores, pc.scores)


def test_scores_stream_stay_lazy_or_are_left_out(sparse, tmp_path):
    pc = sparse.chunk(subject=50).fda.fpca("y")
    pc.to_netcdf(tmp_path / "a.nc")
    lazy = xfda.load(tmp_path / "a.nc", chunks=40)
    assert pc.scores.chunks and lazy.scores.chunks[0][0] == 40
    assert_close(lazy.scores, pc.scores)
    pc.to_netcdf(tmp_path / "b.nc", scores=False)
    assert "subject" not in xr.load_dataset(tmp_path / "b.nc").dims
    with pytest.raises(xfda.DataError, match="saved with scores=False"):
        _ = xfda.load(tmp_path / "b.nc").scores


def test_files_that_are_not_results_are_refused(sparse, tmp_path):
    saved = sparse.fda.fpca("y").to_dataset()
    foreign = saved.attrs["xfda_model"].replace('"class": "Basis"', '"class": "Popen"')
    cases = [
        (sparse, "not a saved xfda result"),
        (saved.assign_attrs(xfda_format=2), "format version 2.*Upgrade"),
        (saved.drop_vars("scores"), "damaged"),
        (saved.assign_attrs(xfda_model=foreign), "damaged"),
    ]
    for ds, message in cases:
        ds.to_netcdf(tmp_path / "a.nc")
        with pytest.raises(xfda.DataError, match=message):
            xfda.load(tmp_path / "a.nc")
    (tmp_path / "a.nc").write_bytes((tmp_path / "a.nc").read_bytes()[:5000])
    with pytest.raises(xfda.DataError, match="truncated"):
        xfda.load(tmp_path / "a.nc")


SAVE = """
import os, resource, signal, xfda, simulations as sim
ds = sim.PROCESSES["waves"].draw(20_000)[0].chunk(subject=5000)
def read(block):
    if armed and FAILURE == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    return block
armed, FAILURE = False, {!r}
pc = ds.assign(y=ds.y.copy(data=ds.y.data.map_blocks(read))).fda.fpca("y")
pc.scores[:1].compute()
armed = True
if FAILURE == "full":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
pc.to_netcdf("a.nc")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
@pytest.mark.parametrize("failure", ["killed", "full"])
def test_a_failed_save_leaves_the_old_file_whole(sparse, tmp_path, failure, monkeypatch):
    sparse.fda.fpca("y").to_netcdf(tmp_path / "a.nc")
    before = (tmp_path / "a.nc").read_bytes()
    monkeypatch.setenv("PYTHONPATH", str(Path(sim.__file__).parent))
    done = subprocess.run([sys.executable, "-c", SAVE.format(failure)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL if failure == "killed" else "to_netcdf" in done.stderr
    assert (tmp_path / "a.nc").read_bytes() == before
    assert failure == "killed" or [path.name for path in tmp_path.iterdir()] == ["a.nc"]
