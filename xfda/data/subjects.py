"""The subjects of a Dataset: flattened to rows on the way in, and given their labels back on the way out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data.names import listing
from xfda.engine import Feed
from xfda.errors import DataError
from xfda.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Subjects:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: xr.Coordinates  # those that lie on the subject dimensions alone

    @classmethod
    def of(cls, ds: xr.Dataset, dims: tuple[str, ...]) -> Subjects:
        for dim in dims:
            index = ds.indexes.get(dim)
            if index is not None and not index.is_unique:
                raise DataError(
                    f"Subject ids along {dim!r} repeat: {listing(index[index.duplicated()].unique(), 3)}. Give each "
                    "subject its own id; xfda.concat joins Datasets, "
                    "and xfda.merge joins variables of the same subjects."
                )
        names = [name for name in ds.coords if ds.variables[name].ndim and set(ds.variables[name].dims) <= set(dims)]
        variables = {name: ds.variables[name].copy(deep=False) for name in names}
        for variable in variables.values():
            variable.encoding = {}
        indexes = {name: index for name, index in ds.xindexes.items() if name in variables}
        return cls(dims, tuple(ds.sizes[dim] for dim in dims), xr.Coordinates(variables, indexes))

    def __len__(self) -> int:
        return prod(self.shape)

    @property
    def is_map(self) -> bool:
        return len(self.dims) > 1

    def rows(self, variable: xr.Variable, extra: Mapping[Hashable, int] | None = None) -> Any:
        """A variable's data as (subject, *extra), broadcast where it lacks a dimension."""
        sizes: dict[Hashable, int] = {**dict(zip(self.dims, self.shape, strict=True)), **(extra or {})}
        if isinstance(variable.dtype, pd.api.extensions.ExtensionDtype):
            variable = xr.Variable(variable.dims, variable.to_numpy())
        if variable.dims != tuple(sizes):
            variable = variable.to_base_variable().set_dims(sizes).transpose(*sizes)
        return variable.data.reshape(len(self), *(extra or {}).values())

    def keys(self) -> Feed:
        """Each subject's key, from its labels alone."""
        identity = np.zeros(1, np.int64)
        for dim, size in zip(self.dims, self.shape, strict=True):
            index = self.coords.indexes.get(dim, pd.RangeIndex(size))
            if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iu":
                own = index.to_numpy(np.int64)
            else:
                own = (
                    pd.util.hash_pandas_object(index.to_frame(), index=False, categorize=False)
                    .to_numpy()
                    .view(np.int64)
                )
            identity = (identity[:, None] * 0x2545F4914F6CDD1D + own).ravel()
        return Feed(_uniform, (identity,))

    def label(self, rows: Any, coords: Mapping[str, Any], name: str, attrs: Mapping[str, Any]) -> xr.DataArray:
        """(subject, ...) rows as a DataArray; `coords` has an entry for each further dimension, in order."""
        clash = set(coords) & set(self.dims)
        if clash:
            raise DataError(f"The subjects' dimension {listing(clash)} is also a dimension of the result. Rename it.")
        variable = xr.Variable((*self.dims, *coords), rows.reshape(*self.shape, *rows.shape[1:]), dict(attrs))
        labels = self.coords.assign({dim: labels for dim, labels in coords.items() if labels is not None})
        return xr.DataArray(variable, labels, name=name)


def _uniform(identity: Ints) -> Floats:
    return (pd.util.hash_array(identity + 0x1E3779B97F4A7C15) >> np.uint64(11)) * 2.0**-53
