"""One fit of each kind of result, with the calls that must give the same after saving."""

import simulations as sim


def data():
    ds = sim.curve_response(60, points=(4, 8))[0][["y", "x1", "age", "group"]]
    return ds.assign(z=ds.y.mean("obs_time"), high=ds.y.mean("obs_time") > 1)


FITS = {
    "fpca": lambda ds: ds.fda.fpca("y"),
    "joint_fpca": lambda ds: ds.fda.fpca(["y", "x1"], n_components=3),
    "fsvd": lambda ds: ds.fda.fsvd("x1", "y", method="rkhs"),
    "curve_flm": lambda ds: ds.fda.flm("y ~ x1 + group", basis=6),
    "concurrent_flm": lambda ds: ds.fda.flm("y ~ concurrent(x1) + age", basis=6),
    "frrk": lambda ds: ds.fda.flm("y ~ x1", method="frrk", basis=6),
    "eigenbasis": lambda ds: ds.fda.flm("y ~ x1", method="eigenbasis", n_bootstrap=5, basis=6),
    "scalar_flm": lambda ds: ds.fda.flm("high ~ x1 + group", family="binomial", basis=6),
    "fpc": lambda ds: ds.fda.flm("z ~ x1*age", method="fpc", basis=6),
    "selection": lambda ds: ds.fda.flm("z ~ x1 + age", select=True, basis=6),
    "sir": lambda ds: ds.fda.sir("z ~ x1", by="group", kind="conditional", basis=6),
}


def outputs(result, ds):
    names = ["transform", "predict", "forecast"] + ["predict_interval"] * (not getattr(result, "_no_inference", None))
    return {name: getattr(result, name)(ds) for name in names if hasattr(result, name)}
