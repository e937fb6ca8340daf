"""Masking measurements by their quality flags."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda import engine
from xfda.data.cells import as_text
from xfda.errors import DataError

KEPT, MASKED = "qc_kept", "qc_masked"
SUFFIXES = "_qc", "_quality_control"


def qc(ds: xr.Dataset, good: Sequence[int | str] = (1, 2), *, verbose: bool = True) -> xr.Dataset:
    """Mask each variable wherever its own quality flag is not among `good`.

    A variable's flags are those named ``<name>_QC``, in any letter case, or else the status flag
    among its CF ``ancillary_variables``. They may be numbers, bytes or text. A time that is masked
    takes its measurements with it. Each variable's counts are left in its attributes ``qc_kept``
    and ``qc_masked``.

    Parameters
    ----------
    good
        The flags to keep. The default is Argo's "good" and "probably good".
    verbose
        Print the counts.
    """
    wanted = [str(flag).strip() for flag in np.atleast_1d(good)]
    checked, counts = ds.copy(), {}
    for name, variable in ds.variables.items():
        flags = _flags(ds, str(name))
        if flags is None or name in ds.xindexes or variable.dtype.kind not in "fiumM":
            continue
        passed = xr.apply_ufunc(_among, flags, kwargs={"wanted": wanted}, dask="parallelized", output_dtypes=[bool])
        kept = variable.where(passed)
        checked[name] = kept.dims, kept.data, dict(variable.attrs)
        counts[name] = kept.notnull().sum().data, (variable.notnull() & ~passed).sum().data
    if not counts:
        raise DataError("No variable has quality flags: none is named <variable>_QC, or listed as a CF status_flag.")
    for name, (n_kept, n_masked) in engine.compute(counts, "checking flags").items():
        checked.variables[name].attrs |= {KEPT: int(n_kept), MASKED: int(n_masked)}
        if verbose and n_masked:
            print(f"{name}: masked {n_masked:,} of {n_kept + n_masked:,} values")
    if verbose and not any(checked.variables[name].attrs[MASKED] for name in counts):
        print(f"All values of {len(counts)} flagged variables are good")
    return checked


def _flags(ds: xr.Dataset, name: str) -> xr.Variable | None:
    named = [key for key in ds.variables if str(key).lower() in [name.lower() + suffix for suffix in SUFFIXES]]
    listed = [
        key for key in str(ds.variables[name].attrs.get("ancillary_variables", "")).split() if key in ds.variables
    ]
    flagged = [
        key for key in listed if "flag" in str(ds[key].attrs.get("standard_name", "")) or "flag_values" in ds[key].attrs
    ]
    return next((ds.variables[key] for key in named + flagged if set(ds[key].dims) <= set(ds[name].dims)), None)


def _among(flags: Any, wanted: list[str]) -> Any:
    codes, distinct = pd.factorize(flags.ravel())
    text = as_text(pd.Series(distinct)).str.removesuffix(".0")
    return np.append(text.isin(wanted).to_numpy(bool), False)[codes].reshape(flags.shape)
