"""The notebook's line, unchanged, on worker processes: 200,000 sparse subjects from a folder of Parquet files."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.distributed import Client

import xfda


def write_registry(folder, parts=8, size=25_000):
    """Simulated: each subject has a level and a slope, and five noisy visits."""
    folder.mkdir(parents=True, exist_ok=True)
    for part in range(parts):
        rng, who = np.random.default_rng(part), np.repeat(np.arange(size), 5)
        years, (level, slope) = rng.uniform(0, 10, who.size), rng.standard_normal((2, size))
        value = 120 + 10 * level[who] + (0.5 + slope[who]) * years + rng.normal(0, 6, who.size)
        pd.DataFrame({"id": part * size + who, "years": years, "pressure": value}).to_parquet(
            folder / f"{part}.parquet"
        )


if __name__ == "__main__":
    output = Path("output")
    write_registry(output / "registry")
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        ds = xfda.from_dataframe(dd.read_parquet(output / "registry"), subject="id", time="years")
        pc = ds.fda.fpca("pressure")
        print(pc)
        pc.to_netcdf(output / "registry_fit.nc")  # the scores go from the workers to the file
