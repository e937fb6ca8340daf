"""From a Dataset to a source of blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xfda import engine
from xfda.data import roles
from xfda.data.axis import Axis
from xfda.data.cells import as_floats, to_curves, without_fills
from xfda.data.names import find, listing
from xfda.data.scalars import collapsed
from xfda.data.subjects import Subjects
from xfda.engine import Feed, Source
from xfda.errors import DataError
from xfda.numerics.arrays import Floats
from xfda.numerics.blocks import Curves, Grid

_PACKING = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
SCALAR_TIME = np.array([0.5])  # where a scalar stands when it is read as a curve


@dataclass(frozen=True)
class Variable:
    """What a variable is called, and what it runs along; a scalar has no axis."""

    name: str
    long_name: str
    units: str | None
    axis: Axis | None
    log: bool = False  # whether it is read as its logarithm

    @property
    def label(self) -> str:
        return f"log({self.name})" if self.log else self.name


@dataclass(frozen=True)
class Reading:
    """One variable, ready to be cut into blocks."""

    variable: Variable
    feed: Feed
    grid: xr.Variable | None  # the shared times, ascending

    def logged(self) -> Reading:
        variable = replace(self.variable, long_name=f"log({self.variable.long_name})", units=None, log=True)
        return Reading(variable, self.feed.then(partial(_logarithm, variable.name)), self.grid)


class Panel:
    """A Dataset whose subjects are known. `like` names the subject dimensions that a fit used."""

    def __init__(self, data: roles.Data, lead: str | None, like: Sequence[str] = ()) -> None:
        self.ds = roles.with_subject_dims(roles.as_dataset(data), like)
        self.lead = self.find(lead) if lead is not None else _only_curve(self.ds)
        if like and not roles.marked(self.ds, "subject") and self.ds.variables[self.lead].dims == self._lone_time():
            self.ds = self.ds.expand_dims(list(like))  # one bare curve
        self.subjects = Subjects.of(self.ds, roles.subject_dims(self.ds, self.lead, like))

    def _lone_time(self) -> tuple[Any, ...] | None:
        dims = self.ds.variables[self.lead].dims
        return dims if len(dims) == 1 and roles.is_time_dim(self.ds, str(dims[0])) else None

    def find(self, name: str) -> str:
        return find(name, self.ds.variables)

    def curve(self, name: str, fitted: Axis | None = None) -> Reading:
        """Read a variable along its time; `fitted` is the axis that a fit expects."""
        ds, subjects, name = self.ds, self.subjects, self.find(name)
        time_name = roles.time_name(ds, name, subjects.dims, fitted.name if fitted else None)
        time, value = _decoded(ds.variables[time_name]), _decoded(ds.variables[name])
        axis = Axis.of(time_name, time)
        if fitted:
            axis.check_matches(fitted)
        (dim,) = set(time.dims) - set(subjects.dims)
        extra = {dim: ds.sizes[dim]}
        inputs, grid, shared = [value, *roles.masks(ds, [*subjects.dims, dim])], None, None
        if time.ndim == 1:
            grid = without_fills(time_name, axis.numbers(time.values))
            order = np.argsort(grid, kind="stable")[: np.count_nonzero(~np.isnan(grid))]
            if not np.array_equal(order, np.arange(grid.size)):
                inputs = [variable.isel({dim: order}, missing_dims="ignore") for variable in inputs]
                grid, extra = grid[order], {dim: order.size}
            shared = axis.coordinate(time.values[order][np.diff(grid, prepend=-np.inf) > 0])
        else:
            inputs.insert(1, time)
        feed = Feed(partial(to_curves, name, axis, grid), tuple(subjects.rows(variable, extra) for variable in inputs))
        return Reading(self._described(name, axis), feed, shared)

    def scalar(self, name: str) -> Reading:
        """Read a numeric scalar as a curve with one time."""
        name = self.find(name)
        return Reading(self._described(name, None), Feed(partial(scalar_curves, name), (self.column(name),)), None)

    def decoded(self, name: str) -> xr.Variable:
        return _decoded(self.ds.variables[name])

    def cells(self, variable: Variable) -> tuple[xr.DataArray, xr.DataArray]:
        """A curve's values as floats in the data's own layout, subjects first and masks applied; and its times."""
        name = self.find(variable.name)
        time = self.ds[
            roles.time_name(self.ds, name, self.subjects.dims, variable.axis.name if variable.axis else None)
        ]
        (dim,) = set(time.dims) - set(self.subjects.dims)
        values = xr.apply_ufunc(
            partial(as_floats, name), self.decoded(name), dask="parallelized", output_dtypes=[float]
        )
        for mask in roles.masks(self.ds, [*self.subjects.dims, dim]):
            values = values.where(mask == 1)
        values = values.where(time.variable.notnull()).transpose(*self.subjects.dims, dim)
        times = xr.Variable(time.dims, time.data, time.attrs | {roles.ROLE: "time"}).transpose(..., dim)
        coords = self.subjects.coords.assign(
            {key: self.ds.variables[key] for key in {dim} & set(self.ds.indexes)} | {time.name: times}
        )
        return xr.DataArray(
            np.log(values.data) if variable.log else values.data, coords, values.dims, variable.label
        ), time

    def column(self, name: str) -> Any:
        """A scalar's values, one a subject, of whatever type."""
        return self.subjects.rows(_decoded(collapsed(self.ds, self.find(name), self.subjects.dims)))

    def aligned(self, array: xr.DataArray, what: str) -> xr.Variable:
        """An array of the user's, in the order of these subjects."""
        labels = {dim: index for dim, index in self.subjects.coords.indexes.items() if dim in array.indexes}
        try:
            array = array.sel({dim: index for dim, index in labels.items() if not index.equals(array.indexes[dim])})
        except KeyError as error:
            raise DataError(f"{what} lacks some of the subjects' labels: {error}") from error
        return array.variable

    def weights(self, weights: str | xr.DataArray | None) -> Feed:
        if weights is None:
            return Feed(np.array, (np.broadcast_to(1.0, len(self.subjects)),))
        if isinstance(weights, str):
            return Feed(partial(_weights, weights), (self.column(weights),))
        if not isinstance(weights, xr.DataArray) or not set(weights.dims) <= set(self.subjects.dims):
            raise DataError(
                f"weights must be a variable's name, or a DataArray over the subjects {self.subjects.dims}."
            )
        return Feed(partial(_weights, "weights"), (self.subjects.rows(self.aligned(weights, "weights")),))

    def source(self, readings: Sequence[Reading], weights: Feed | None = None, columns: Sequence[Feed] = ()) -> Source:
        return engine.source(self.subjects.keys(), weights or self.weights(None), [r.feed for r in readings], columns)

    def few(self, labels: Any = None, count: int = 6) -> xr.Dataset:
        """The subjects with these labels, or the first few, in memory."""
        if self.subjects.is_map:
            raise DataError(
                f"Subjects here are a map over {listing(self.subjects.dims)}. Stack them, and select some first."
            )
        (dim,) = self.subjects.dims
        try:
            return (
                self.ds.isel({dim: slice(count)}) if labels is None else self.ds.sel({dim: np.atleast_1d(labels)})
            ).compute()
        except KeyError as error:
            raise DataError(f"Some of the subjects {labels!r} are not along {dim!r}.") from error

    def _described(self, name: str, axis: Axis | None) -> Variable:
        attrs = self.ds.variables[name].attrs
        return Variable(
            name, str(attrs.get("long_name", name)), str(attrs["units"]) if "units" in attrs else None, axis
        )


def _only_curve(ds: xr.Dataset) -> str:
    names = list(ds.data_vars) if len(ds.data_vars) == 1 else list(roles.curve_axes(ds)[1])
    if len(names) != 1:
        raise DataError(f"Name the variable to use; the curves here are {listing(names)}.")
    return str(names[0])


def _decoded(variable: xr.Variable) -> xr.Variable:
    """Apply fill values and packing that were left undecoded."""
    if _PACKING.isdisjoint(variable.attrs) or variable.dtype.kind not in "fiu":
        return variable
    alone = xr.Dataset({"raw": variable.to_base_variable()})
    return xr.decode_cf(alone, decode_times=False, decode_coords=False, decode_timedelta=False).variables["raw"]


def _logarithm(name: str, curves: Curves) -> Curves:
    if (curves.value <= 0).any():
        raise DataError(
            f"log({name}) needs positive values, but {name!r} holds {np.nanmin(curves.value):g}. "
            "Shift it or mask those."
        )
    return replace(curves, value=np.log(curves.value))


def scalar_curves(name: str, values: Any) -> Grid:
    return Grid(SCALAR_TIME, without_fills(name, as_floats(name, values))[:, None])


def _weights(name: str, values: Any) -> Floats:
    weights = np.nan_to_num(without_fills(name, as_floats(name, values)))
    if (weights < -1e-6 * np.abs(weights).max(initial=0)).any():
        raise DataError(f"{name!r} holds the negative weight {weights.min():g}. Weights must be 0 or more.")
    return np.maximum(weights, 0)
