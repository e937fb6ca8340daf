"""Variables with one value a subject, also after xarray has broadcast them along time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda import engine
from xfda.data.roles import ROLE, along
from xfda.errors import DataError


def is_scalar(ds: xr.Dataset, name: str, subjects: Sequence[str]) -> bool:
    """Declared so, or constant within subjects of whom some have it twice."""
    dim, variable = along(ds, name, subjects), ds.variables[name]
    role = variable.attrs.get(ROLE)
    if dim is None or role in ("curve", "scalar"):
        return dim is None or role == "scalar"
    if not set(subjects) <= set(variable.dims):
        return False

    def repeats(part: xr.Variable) -> int:
        if not engine.is_chunked(part.data):
            return int(_repeats(np.moveaxis(part.values, part.dims.index(dim), -1)).max(initial=0))
        return int(engine.compute(_by_subject(_repeats, part, dim, np.int8).max().data, "reading"))

    # A curve nearly always shows itself in the first few subjects.
    return repeats(variable.isel({subjects[0]: slice(16)}).compute()) < 2 and repeats(variable) == 1


def collapsed(ds: xr.Dataset, name: str, subjects: Sequence[str]) -> xr.Variable:
    """A scalar's value for each subject."""
    dim, variable = along(ds, name, subjects), ds.variables[name]
    if dim is None:
        return variable

    def first(values: Any) -> Any:
        if (_repeats(values) == 2).any():
            raise DataError(
                f"{name!r} changes within a subject, but is needed as a scalar. Reduce it to one value each."
            )
        return _first(values)

    return _by_subject(first, variable, dim, variable.dtype)


def is_missing(values: Any) -> Any:
    return pd.isna(values) | (values == "" if values.dtype.kind in "OU" else False)


def _by_subject(function: Any, variable: xr.Variable, dim: str, dtype: Any) -> xr.Variable:
    options = {"allow_rechunk": True}
    result: xr.Variable = xr.apply_ufunc(
        function,
        variable,
        input_core_dims=[[dim]],
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs=options,
    )
    return result


def _first(values: Any) -> Any:
    return np.take_along_axis(values, np.argmin(is_missing(values), axis=-1)[..., None], axis=-1)[..., 0]


def _repeats(values: Any) -> Any:
    """For each subject: 0 with at most one value, 1 with one value repeated, 2 with different values."""
    known = ~is_missing(values)
    differs = (known & (values != _first(values)[..., None])).any(axis=-1)
    return ((known.sum(axis=-1) > 1).astype(np.int8) + differs).astype(np.int8)
