"""Every public call at three sizes, in memory and on two worker processes, beside a floor."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np
import simulations as sim
from distributed import Client
from harness import main, row, seconds

import xfda

SIZES = 400, 10_000, 200_000


def data(n, points):
    ds = sim.curve_response(n, points=points)[0][["y", "x1", "age", "group"]]
    return ds.assign(z=ds.y.mean(ds.y.dims[1]), high=ds.y.mean(ds.y.dims[1]) > 1)


def calls(ds, folder):
    """Lazy results are computed to their sums, so that all the work is done and little is gathered."""
    plain, path = ds.isel(subject=slice(400)).compute(), Path(folder, "fit.nc")
    pc, curve, scalar = ds.fda.fpca("y"), plain.fda.flm("y ~ x1 + age"), plain.fda.flm("z ~ x1 + age")
    sliced = plain.fda.sir("z ~ x1", by="group")

    def total(function):
        return lambda: float(function(ds).sum())

    return {
        "floor: one sum of squares of `y`": total(lambda ds: ds.y**2),
        "`mean`": lambda: ds.fda.mean("y"),
        "`fpca` with scores": total(lambda ds: ds.fda.fpca("y").scores),
        "`fpca`, rkhs": lambda: ds.fda.fpca("y", method="rkhs"),
        "`cross_cov`": lambda: ds.fda.cross_cov("x1", "y"),
        "`fsvd` with scores": total(lambda ds: ds.fda.fsvd("x1", "y").scores["y"]),
        "`flm`, curve response": lambda: ds.fda.flm("y ~ x1 + age"),
        "`flm`, frrk": lambda: ds.fda.flm("y ~ x1", method="frrk"),
        "`flm`, eigenbasis, 200 resamples": lambda: ds.fda.flm("y ~ x1 + age", method="eigenbasis"),
        "`flm`, logistic": lambda: ds.fda.flm("high ~ x1 + age", family="binomial"),
        "`flm`, fpc": lambda: ds.fda.flm("z ~ x1 + age", method="fpc"),
        "`sir`": lambda: ds.fda.sir("z ~ x1", by="group"),
        "`FPCA.transform`": total(pc.transform),
        "`FPCA.predict`": total(pc.predict),
        "`FPCA.predict_interval`": total(pc.predict_interval),
        "`CurveFLM.predict`": total(curve.predict),
        "`CurveFLM.forecast`": total(curve.forecast),
        "`CurveFLM.predict_interval`": total(curve.predict_interval),
        "`ScalarFLM.predict`": total(scalar.predict),
        "`ScalarFLM.predict_interval`": total(scalar.predict_interval),
        "`SIR.predict`": total(sliced.predict),
        "`to_netcdf` with scores": lambda: pc.to_netcdf(path),
        "`load`": lambda: xfda.load(path),
    }


def table(points):
    columns = {}
    with tempfile.TemporaryDirectory() as folder:
        for n in SIZES[0], *SIZES:  # the first round only warms up
            ds = data(n, points)
            long = ds[["y", "age"]].fda.to_dataframe()
            found = {"`from_dataframe`": lambda long=long: xfda.from_dataframe(long, "subject", "time")}
            found["floor: pandas sorts that table"] = lambda long=long: long.sort_values(["subject", "time"])
            columns[f"{n:,}"] = {name: seconds(call, 0.3, 5) for name, call in (found | calls(ds, folder)).items()}
        with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
            for n in SIZES:
                data(n, points).to_netcdf(Path(folder, f"{n}.nc"))
            for n in SIZES[0], *SIZES:
                ds = xfda.open_dataset(Path(folder, f"{n}.nc"), chunks=n // 2)
                columns[f"{n:,}, cluster"] = {name: seconds(call, 0.3, 3) for name, call in calls(ds, folder).items()}
    row("milliseconds", *columns, header=True)
    for name in columns[f"{SIZES[0]:,}"]:
        row(
            name,
            *(
                f"{1e3 * column[name]:,.{int(column[name] < 0.01)}f}" if name in column else ""
                for column in columns.values()
            ),
        )


def sparse():
    table((4, 8))


def dense():
    table(50)


def one_subject():
    ds = data(400, (4, 8))
    new, pc, fit = ds.isel(subject=[0]), ds.fda.fpca("y"), ds.fda.flm("z ~ x1 + age")
    rows = new[["y"]].fda.to_dataframe()
    row("one new subject", "milliseconds", header=True)
    found = {"`FPCA.transform`": lambda: pc.transform(new), "the same from a DataFrame": lambda: pc.transform(rows)}
    found |= {
        "`FPCA.predict_interval`": lambda: pc.predict_interval(new),
        "`ScalarFLM.predict`": lambda: fit.predict(new),
    }
    for name, call in found.items():
        row(name, float(np.round(1e3 * seconds(call, most=200), 1)))


if __name__ == "__main__":
    main(__doc__, {f.__name__: f for f in (sparse, dense, one_subject)})
