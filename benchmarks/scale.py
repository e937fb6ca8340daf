"""Beyond memory, on a cluster of worker processes. Files of up to 8 GB go to the temporary folder."""

from __future__ import annotations

import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import numpy as np
import psutil
import simulations as sim
import xarray as xr
from distributed import Client, get_task_stream
from harness import main, row, seconds

WAVES = sim.PROCESSES["waves"]


def write_sparse(folder, size, part):
    ds = WAVES.draw(size, seed=part)[0]
    ds.drop_vars("subject").to_netcdf(Path(folder, f"{part:04d}.nc"))


def write_regression(folder, size, part):
    ds = sim.curve_response(size, part, (4, 8))[0][["y", "x1", "age"]]
    ds.drop_vars("subject").to_netcdf(Path(folder, f"{part:04d}.nc"))


def write_dense(folder, size, part):
    rng, time = np.random.default_rng(part), np.linspace(0, 1, 500)
    scores, noise = rng.standard_normal((size, 4)) * sim.SDS, rng.standard_normal((2, size, 500))
    x = scores @ sim.predictor_modes(time).T + 0.4 * noise[0]
    y = scores @ sim.response_shapes("x1", time).T + 0.4 * noise[1]
    y += rng.standard_normal((size, 1))
    scalars = {
        "z": ("subject", scores @ sim.SLOPES["x1"] + rng.standard_normal(size)),
        "w": ("subject", np.arange(size) % 2),
    }
    xr.Dataset({"x": (("subject", "time"), x), "y": (("subject", "time"), y)} | scalars, {"time": time}).to_netcdf(
        Path(folder, f"{part:04d}.nc")
    )


@contextmanager
def files(write, size, count):
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(write, folder, size), range(count)))
        yield sorted(Path(folder).iterdir())


def opened(paths):
    return xr.open_mfdataset(
        paths,
        combine="nested",
        concat_dim="subject",
        data_vars="minimal",
        coords="minimal",
        compat="override",
        join="override",
    )


def cluster(workers):
    return Client(n_workers=workers, threads_per_worker=1, memory_limit="1GB", host="127.0.0.1", dashboard_address=None)


def measured(function):
    """The result, the seconds, and the peak resident memory in MB of this process and of its largest worker."""
    me, peaks, done = psutil.Process(), [0, 0], threading.Event()
    workers = me.children(recursive=True)

    def watch():
        while not done.wait(0.1):
            peaks[:] = (
                max(peaks[0], me.memory_info().rss),
                max(peaks[1], *(worker.memory_info().rss for worker in workers)),
            )

    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    result = function()
    elapsed = time.perf_counter() - start
    done.set()
    watcher.join()
    return result, elapsed, *(round(peak / 1e6) for peak in peaks)


def sparse():
    row("subjects", "workers", "seconds", "passes", "covariance error", "client, MB", "worker, MB", header=True)
    with files(write_sparse, 125_000, 80) as paths:
        for workers, counts in (1, [80]), (2, [8, 80]):
            with cluster(workers) as client:
                opened(paths[:4]).fda.fpca("y")
                for count in counts:
                    ds = opened(paths[:count])
                    with get_task_stream() as stream:
                        pc, *figures = measured(lambda ds=ds: ds.fda.fpca("y"))
                    error = sim.squared_error(pc.covariance(sim.GRID), WAVES.covariance)
                    row(f"{ds.sizes['subject']:,}", workers, figures[0], pc.choices["y"]["passes"], error, *figures[1:])
                logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
        busy = sum(
            s["stop"] - s["start"] for task in stream.data for s in task["startstops"] if s["action"] == "compute"
        )
        print(f"\nThe last fit: {len(stream.data)} tasks, {busy:.1f} s of work, {figures[0] - busy / 2:.1f} s besides.")
        sent = np.median([entry["compressed"] / len(entry["keys"]) for log in logs.values() for entry in log])
        print(f"Each block is read from {paths[0].stat().st_size / 1e6:.0f} MB and passes on {sent / 1e6:.2f} MB.")


def memory():
    with files(write_dense, 8000, 125) as paths, cluster(2):
        ds, matrix = opened(paths), np.ones((500, 35))
        print(f"{sum(path.stat().st_size for path in paths) / 1e9:.1f} GB in {len(paths)} files\n")
        opened(paths[:4]).fda.flm("y ~ x")
        row("call", "seconds", "passes' worth", "client, MB", "worker, MB", header=True)
        calls = {
            "one pass: `x` times a 35-column matrix": lambda: ds.x.data.map_blocks(
                lambda b: (b @ matrix).sum(0, keepdims=True), dtype=float
            ).compute(),
            "`fpca('x')`": lambda: ds.fda.fpca("x"),
            "the same, and its scores saved": lambda: ds.fda.fpca("x").to_netcdf(paths[0].with_name("fit.cdf")),
            "`cross_cov('x', 'y')`": lambda: ds.fda.cross_cov("x", "y"),
            "`flm('y ~ x')`, a curve response": lambda: ds.fda.flm("y ~ x"),
            "`flm('z ~ x')`, a scalar response": lambda: ds.fda.flm("z ~ x"),
            "`sir('z ~ x', by='w')`": lambda: ds.fda.sir("z ~ x", by="w"),
        }
        next(iter(calls.values()))()
        floor = None
        for name, call in calls.items():
            _, elapsed, *peaks = measured(call)
            floor = floor or elapsed
            row(name, elapsed, f"{elapsed / floor:.1f}", *peaks)


def allocator():
    """Dask's workers return freed memory to the system at once, unless told otherwise."""
    row("`MALLOC_TRIM_THRESHOLD_`", "sparse `fpca`, s", "`flm`, curve response, s", header=True)
    with files(write_regression, 25_000, 4) as paths:
        for threshold in 65536, None:
            os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
            with dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": threshold}), cluster(2):
                ds = opened(paths)
                calls = partial(ds.fda.fpca, "y"), partial(ds.fda.flm, "y ~ x1 + age")
                row(threshold, *(seconds(call, 20, 4) for call in calls))


if __name__ == "__main__":
    main(__doc__, {f.__name__: f for f in (sparse, memory, allocator)})
