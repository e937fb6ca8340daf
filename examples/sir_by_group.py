"""SIR by group: a curve acts on the response with opposite signs in two groups, which hides it from marginal SIR."""

from pathlib import Path

import numpy as np
import xarray as xr

import xfda

output = Path("output")
output.mkdir(exist_ok=True)

rng, time, k = np.random.default_rng(0), np.linspace(0, 1, 50), np.arange(1, 7)
scores, treated = rng.standard_normal((600, 6)), np.arange(600) % 2
x = scores / k @ (np.sqrt(2) * np.cos(np.pi * np.outer(k, time))) + rng.normal(0, 0.5, (600, 50))
y = (1 - 2 * treated) * np.tanh(scores[:, 0] + scores[:, 1]) + rng.normal(0, 0.2, 600)
ds = xr.Dataset(
    {"x": (("subject", "time"), x), "y": ("subject", y), "arm": ("subject", np.where(treated, "drug", "placebo"))},
    {"time": time},
)

dr = ds.fda.sir("y ~ x", by="arm")
print(dr, dr.angles(), sep="\n\n", end="\n\n")
dr.plot(data=ds).savefig(output / "sir.png")

by_sir = xfda.cross_validate(ds, "y ~ x", estimator="sir", by="arm")
by_flm = xfda.cross_validate(ds, "y ~ x*arm")
print(
    f"Out-of-fold RMSE: {float(by_sir.rmse):.3f} by SIR and a smooth link, {float(by_flm.rmse):.3f} by a linear model"
)
