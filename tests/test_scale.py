"""Chunked input, worker processes, threads, and what happens when they fail."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import simulations as sim
import xarray as xr
from distributed import Client, LocalCluster
from examples_of_results import FITS, outputs
from helpers import assert_close

import xfda
from xfda import engine

N = 5000  # more subjects than are tuned on


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as running:
        yield running


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


def large(points=(4, 8)):
    ds = sim.curve_response(N, points=points)[0][["y", "x1", "age", "group"]]
    return ds.assign(z=ds.y.mean(ds.y.dims[1]), high=ds.y.mean(ds.y.dims[1]) > 1)


def arrays(found):
    return list(found.values()) if isinstance(found, xr.Dataset) else [found]


@pytest.mark.parametrize("name", FITS)
def test_every_estimator_gives_the_same_on_a_cluster(client, name):
    ds = large()
    chunked = ds.chunk(subject=1300, obs_time=3)
    result, expected = FITS[name](chunked), FITS[name](ds)
    for call, found in outputs(result, chunked).items():
        for lazy, plain in zip(arrays(found), arrays(getattr(expected, call)(ds)), strict=True):
            assert lazy.chunks is not None
            assert_close(lazy, plain)


@pytest.mark.parametrize("store", ["files", "ragged", "zarr", "sorted parquet", "shuffled parquet"])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_sources_and_streaming_results(client, tmp_path, store):
    ds = large()[["y", "age", "group"]].drop_vars("s_x1", errors="ignore").rename(obs_time="obs")
    ds["group"] = ds.group.astype(object)
    if store == "files":
        for k in range(4):
            ds.isel(subject=slice(1250 * k, 1250 * (k + 1))).to_netcdf(tmp_path / f"{k}.nc")
        chunked = xr.open_mfdataset(
            sorted(tmp_path.glob("*.nc")), combine="nested", concat_dim="subject", data_vars="minimal"
        )
    elif store == "ragged":
        ds.fda.to_ragged().to_netcdf(tmp_path / "a.nc")
        chunked = xfda.open_dataset(tmp_path / "a.nc", chunks=1500)
    elif store == "zarr":
        ds.chunk(subject=900, obs=3).to_zarr(tmp_path / "a.zarr")
        chunked = xfda.open_dataset(tmp_path / "a.zarr", chunks=1800)
    else:
        table = ds.fda.to_dataframe()
        table = table if store == "sorted parquet" else table.sample(frac=1, random_state=0, ignore_index=True)
        dd.from_pandas(table, npartitions=5).to_parquet(tmp_path / "table", write_index=False)
        chunked = xfda.from_dataframe(dd.read_parquet(tmp_path / "table"), "subject", "time")
    pc = chunked.fda.fpca("y")
    pc.to_netcdf(tmp_path / "fit.cdf")
    assert_close(xfda.load(tmp_path / "fit.cdf").scores.sortby("subject"), ds.fda.fpca("y").scores)
    chunked.fda.flm("y ~ age + group").predict(chunked).chunk(subject=2500).to_zarr(tmp_path / "curves.zarr")
    assert_close(xr.open_zarr(tmp_path / "curves.zarr").y.sortby("subject"), ds.fda.flm("y ~ age + group").predict(ds))


def watching(ds, name, action):
    """The Dataset in four chunks, with a function called whenever one of the variable's is read."""

    def read(block, block_id):
        action(block_id[0])
        return block

    ds = ds.chunk(subject=N // 4)
    return ds.assign({name: ds[name].copy(data=ds[name].data.map_blocks(read, meta=ds[name].data._meta))})


@pytest.mark.parametrize(
    ("points", "fit", "most"),
    [
        (30, lambda ds: ds.fda.fpca("x1"), 2),
        (30, lambda ds: ds.fda.cross_cov("x1", "y"), 3),
        (30, lambda ds: ds.fda.sir("z ~ x1", by="group"), 3),
        (30, lambda ds: ds.fda.flm("y ~ x1"), 3),
        (30, lambda ds: ds.fda.flm("z ~ x1"), 6),
        (30, lambda ds: ds.fda.flm("high ~ x1", family="binomial"), 6),
        ((4, 8), lambda ds: ds.fda.fpca("x1"), 7),
        ((4, 8), lambda ds: ds.fda.fpca("x1", method="rkhs"), 4),
        ((4, 8), lambda ds: ds.isel(subject=slice(4000)).fda.flm("y ~ x1 + age"), 1),
    ],
)
def test_the_source_is_read_a_few_times(points, fit, most):
    reads = Counter()
    fit(watching(large(points), "x1", lambda chunk: reads.update([chunk])))
    assert 1 <= reads[2] <= most and reads[0] <= most + 1  # the first subjects also settle the variable's kind


def test_task_graphs_do_not_carry_the_subjects():
    import cloudpickle

    pc, n = sim.PROCESSES["waves"].draw(100, points=20)[0].fda.fpca("y"), 3_000_000
    ds = sim.curve("y", np.linspace(0, 1, 20), dask.array.zeros((n, 20), chunks=(n // 30, 20)))
    (scores,) = dask.optimize(pc.transform(ds).data)
    assert len(scores.dask) <= 5 * 30 and len(cloudpickle.dumps(dict(scores.dask))) < 1_000_000


def test_a_worker_killed_mid_fit_changes_nothing(client, tmp_path):
    def die_once(chunk):
        if chunk == 2 and (tmp_path / "read").exists() and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if chunk == 2:
            (tmp_path / "read").touch()

    pc = watching(large(), "y", die_once).fda.fpca("y")
    assert (tmp_path / "died").exists()
    assert_close(pc.scores, large().fda.fpca("y").scores)


def test_an_unreadable_chunk_is_an_error(client, tmp_path):
    def fail(chunk):
        if chunk == 3 and (tmp_path / "broken").exists():
            raise OSError("cannot read chunk 3")

    ds = watching(large(), "y", fail)
    pc = ds.fda.fpca("y")
    (tmp_path / "broken").touch()
    for call in lambda: ds.fda.fpca("y"), lambda: pc.to_netcdf(tmp_path / "a.nc"):
        with pytest.raises(OSError, match="cannot read chunk 3"):
            call()
    assert [path.name for path in tmp_path.iterdir()] == ["broken"]


def test_concurrent_fits_agree_with_serial_ones():
    data = [large(points).isel(subject=slice(n)) for points in ((4, 8), 30) for n in (200, 2500)]
    data += [large().chunk(subject=2000)]

    def fit(ds):
        return ds.fda.flm("z ~ x1 + age").coef["x1"].values

    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(fit, data))
    for found, ds in zip(together, data, strict=True):
        assert_close(found, fit(ds), 1e-10)


def test_an_interrupt_leaves_the_interpreter_usable():
    from threadpoolctl import threadpool_info

    def interrupt(chunk):
        if chunk == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.2)

    expected, threads = large().fda.mean("y"), [pool["num_threads"] for pool in threadpool_info()]
    with pytest.raises(KeyboardInterrupt):
        watching(large(), "y", interrupt).fda.mean("y")
    assert [pool["num_threads"] for pool in threadpool_info()] == threads
    assert_close(large().chunk(subject=2000).fda.mean("y"), expected)


@pytest.mark.parametrize("where", ["memory", "chunks", "cluster"])
def test_long_work_shows_progress_to_someone_watching(where, request, monkeypatch, capsys):
    ds = large() if where == "memory" else watching(large(), "y", lambda chunk: time.sleep(0.05))
    if where == "cluster":
        request.getfixturevalue("client")
    monkeypatch.setattr(engine, "PATIENCE", 0.0)
    ds.fda.mean("y")
    assert "%" not in "".join(capsys.readouterr())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    ds.fda.mean("y")
    assert "%" in "".join(capsys.readouterr())


def test_a_read_only_install_works(tmp_path):
    """No cache folder can be made, whoever runs this: files stand where the folders would go."""
    shutil.copytree(Path(xfda.__file__).parent, tmp_path / "xfda", ignore=shutil.ignore_patterns("__pycache__"))
    for folder in (tmp_path / "xfda").glob("**/"):
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    code = "import xfda, simulations as s; print(xfda.__file__, s.PROCESSES['waves'].draw(50)[0].fda.fpca().converged)"
    environment = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    environment["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(Path(sim.__file__).parent)])
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.stdout.split() == [str(tmp_path / "xfda" / "__init__.py"), "True"], done.stderr
    assert not list(tmp_path.glob("**/*.nbi"))


def test_importing_xfda_loads_nothing_heavy():
    code = "import sys, xarray; before = set(sys.modules); import xfda; print(*set(sys.modules) - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.split(".")[0] for name in loaded} == {"xfda"}
