"""Ocean profiles through NetCDF: joint modes of temperature and salinity, and salinity from temperature alone."""

from pathlib import Path

import numpy as np
import xarray as xr

import xfda

output = Path("output")
output.mkdir(exist_ok=True)

# Simulated casts: a thermocline that heaves, each cast at its own depths, and a few spikes flagged as bad.
rng = np.random.default_rng(0)
depth = np.sort(500 * rng.random((200, 40)) ** 1.5, axis=1)
depth[np.arange(40) >= rng.integers(15, 41, (200, 1))] = np.nan
depth[0, [0, 14]] = 0, 500
warm = 1 / (1 + np.exp((depth - rng.normal(120, 15, (200, 1))) / 30))
spikes = rng.random(depth.shape) < 0.01
temperature = 8 + rng.normal(14, 1, (200, 1)) * warm + rng.normal(0, 0.1, depth.shape)
salinity = 34.4 + 1.2 * warm + rng.normal(0, 0.02, depth.shape) - 10 * spikes
dims = "profile", "obs"
casts = xr.Dataset(
    {
        "temperature": (dims, temperature, {"units": "degC"}),
        "salinity": (dims, salinity, {"units": "1e-3"}),
        "salinity_qc": (dims, np.where(spikes, 4, 1)),
    },
    {"depth": (dims, depth, {"units": "m", "axis": "Z", "positive": "down"})},
)
casts.fda.to_ragged().to_netcdf(output / "casts.nc")

ds = xfda.open_dataset(output / "casts.nc", chunks="auto").fda.qc(good=[1, 2])
pc = ds.fda.fpca(["temperature", "salinity"])
print(pc, end="\n\n")
pc.plot().savefig(output / "ocean_modes.png")
pc.to_netcdf(output / "ocean_modes.nc")

estimated = pc.predict(ds[["temperature"]], at=ds.depth)["salinity"]
error = float(np.sqrt(((estimated - ds.salinity) ** 2).mean()))
print(f"Salinity from temperature alone is off by {error:.3f}; the sensor's own noise is 0.020")
ds.close()
