"""Time beside the fastest peers, in one run.

The R peers need refund, with its Rscript on the PATH or in the variable RSCRIPT; the Python peers need
scikit-fda, xeofs and fdars. Real data are read from the folder in XFDA_DATA; without it those rows are left out.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import simulations as sim
import xarray as xr
from harness import main, row, seconds

import xfda

DATA = Path(os.environ.get("XFDA_DATA", "missing"))


def refund(task, **arrays):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            np.ascontiguousarray(values, float).tofile(Path(folder, name))
            Path(folder, f"{name}.shape").write_text(" ".join(map(str, np.shape(values))) + "\n")
        command = [os.environ.get("RSCRIPT", "Rscript"), Path(__file__).with_name("peers.R"), task, folder]
        return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def binned(ds, bins=51):
    """fpca.sc needs a grid. Binning is not timed."""
    owner, place = np.nonzero(ds.y.notnull().values)
    matrix = np.full((ds.sizes["subject"], bins), np.nan)
    matrix[owner, np.rint(ds.time.values[owner, place] * (bins - 1)).astype(int)] = ds.y.values[owner, place]
    return matrix


def compare(work, ours, peer, theirs):
    row(work, ours, peer, theirs, f"{theirs / ours:.1f}")


def heading():
    row("work", "xfda, s", "peer", "peer, s", "times faster", header=True)


def sparse():
    heading()
    theirs = 0.0
    for n in 400, 10_000, 100_000, 1_000_000:
        ds = sim.PROCESSES["waves"].draw(n)[0]
        theirs = refund("fpca.sc", y=binned(ds)) if n <= 100_000 else 10 * theirs
        peer = "refund `fpca.sc`" + ", scaled from 100,000" * (n > 100_000)
        compare(f"sparse `fpca` with scores, {n:,} subjects", seconds(lambda ds=ds: ds.fda.fpca("y"), 4), peer, theirs)


def dense():
    import skfda
    import xeofs
    from skfda.preprocessing.dim_reduction import FPCA

    heading()
    for n, points in (500, 200), (10_000, 500), (100_000, 500), (20, 3000):
        ds = sim.PROCESSES["rough"].draw(n, points=points)[0]
        grid = skfda.FDataGrid(ds.y.values, ds.time.values)
        peers = {
            "scikit-fda": seconds(lambda grid=grid: FPCA(4).fit_transform(grid), 6),
            "xeofs": seconds(lambda ds=ds: xeofs.single.EOF(4).fit(ds.y, "subject").scores(), 6),
        }
        best = min(peers, key=peers.get)
        compare(
            f"dense `fpca` with scores, {n:,} x {points:,}", seconds(lambda ds=ds: ds.fda.fpca("y")), best, peers[best]
        )


def regression():
    import fdars

    heading()
    ds = sim.scalar_response(10_000, points=500, family="binomial")
    ours = seconds(lambda: ds.fda.flm("y ~ x1", family="binomial"))
    compare("logistic, 10,000 x 500", ours, "refund `pfr`, k = 10", refund("pfr", x=ds.x1, y=ds.y, k=[10]))
    ds = sim.many_curves(500)
    curves = [ds[name].values for name in ds.data_vars if name != "y"]
    theirs = seconds(lambda: fdars.scalar_on_function.variable_selection(curves, ds.y.values, [ds.time.values] * 50), 5)
    compare(
        "selection among 50 curves of 500 x 100", seconds(lambda: ds.fda.flm("y ~ .", select=True), 5), "fdars", theirs
    )
    if not DATA.is_dir():
        return
    nanometres = 230, 240, 255, 290, 305, 325, 340
    ds = xr.merge(
        [xfda.from_wide(pd.read_csv(DATA / f"sugar_ex{nm}.csv"), "sample", name=f"x{nm}") for nm in nanometres]
    )
    ds["y"] = "sample", pd.read_csv(DATA / "sugar_samples.csv").ash_x1000.to_numpy()
    ours = seconds(lambda: ds.fda.flm("y ~ ."), 4)
    for k in 10, 30:
        compare("sugar ash on 7 spectra", ours, f"refund `pfr`, k = {k}", refund("pfr", k=[k], **ds.data_vars))
    ds = xfda.from_dataframe(pd.read_csv(DATA / "canadian_weather.csv"), "station", "day")
    theirs = refund("pffr", y=ds.log10precip, x=ds.temperature, time=ds.day)
    compare(
        "weather: curve on curve", seconds(lambda: ds.fda.flm("log10precip ~ temperature")), "refund `pffr`", theirs
    )
    ds = xfda.from_dataframe(pd.read_csv(DATA / "bikeshare.csv"), "day", "hr").dropna("day", subset=["bikers"])
    theirs = refund("pffr", y=np.log(ds.bikers), x1=ds.temp, x2=ds.hum, z=ds.workingday, time=ds.hr)
    compare(
        "bikes: curve on two curves and a scalar",
        seconds(lambda: ds.fda.flm("log(bikers) ~ temp + hum + workingday")),
        "refund `pffr`",
        theirs,
    )


def macs():
    ds = xfda.from_dataframe(pd.read_csv(DATA / "macs.csv"), "id", "time")
    chunked = ds.chunk(id=100)

    def four():
        chunked.fda.fpca("cd4").scores.compute()
        chunked.fda.cross_cov("cesd", "cd4")
        chunked.fda.fsvd("cesd", "cd4").scores.compute()
        chunked.fda.flm("cd4 ~ cesd", method="frrk")

    row("work", "seconds", header=True)
    row("`fpca`, `cross_cov`, `fsvd` and `flm(method='frrk')` together, chunked", seconds(four))
    row("`cd4 ~ cesd + age + packs`", seconds(lambda: ds.fda.flm("cd4 ~ cesd + age + packs"), 4))


def sir():
    row("curves", "subjects", "`fpca`, s", "`sir` by level, s", "ratio", "ratio, chunked", header=True)
    for points, n in (200, 600), (200, 100_000), ((5, 10), 600), ((5, 10), 100_000):
        times = []
        for ds in (plain := sim.sir_design("B", n, points=points)[0]), plain.chunk(subject=n // 4):
            times += [
                seconds(lambda ds=ds: ds.fda.fpca("x").scores.compute(), most=300),
                seconds(lambda ds=ds: ds.fda.sir("y ~ x", by="w"), most=300),
            ]
        row("dense" if points == 200 else "sparse", f"{n:,}", *times[:2], times[1] / times[0], times[3] / times[2])


def start():
    def process(code, **environment):
        command = [sys.executable, "-c", code]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | environment
        return float(subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout)

    timed = "import time; {}; start = time.perf_counter(); {}; print(time.perf_counter() - start)".format
    first = "import xfda, simulations as sim; sim.PROCESSES['waves'].draw(400)[0].fda.fpca('y')"
    rest = "; sim.curve_response(100)[0].fda.flm('y ~ x1 + concurrent(x2)')"
    rest += "; sim.many_curves(50, curves=3, active=()).fda.flm('y ~ .', select=True)"
    row("work", "seconds", header=True)
    row("`import xfda`, after xarray", process(timed("import xarray", "import xfda")))
    for name, code in ("first `fpca`", first), ("first use of every kernel", first + rest):
        with tempfile.TemporaryDirectory() as empty:
            cold, warm = (process(timed("pass", code), NUMBA_CACHE_DIR=empty) for _ in range(2))
        row(f"a new process, imports and {name}", warm)
        row("the same on a new install, with compilation", cold)


if __name__ == "__main__":
    main(__doc__, {f.__name__: f for f in (sparse, dense, regression, *[macs] * DATA.is_dir(), sir, start)})
