"""Cutting curves to a period, and cutting a long series into curves."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data import roles
from xfda.data.axis import Axis
from xfda.data.names import find, listing, unused
from xfda.data.padding import Padding, blank
from xfda.data.roles import ROLE, SameData
from xfda.errors import DataError
from xfda.numerics.arrays import Floats, Ints


def window(data: SameData, start: Any = None, end: Any = None, *, time: str | None = None) -> SameData:
    """Keep the measurements from `start` to `end`, both included. Subjects and scalars stay as they are.

    Parameters
    ----------
    start, end
        Times of the axis's own type, or text that spells a date. None leaves that side open.
    time
        The axis to cut, where there are several.
    """
    ds = roles.with_subject_dims(roles.as_dataset(data))
    subjects, times = roles.curve_axes(ds)
    axes = list(dict.fromkeys(times.values()))
    if time is None and len(axes) != 1:
        raise DataError(f"The times here are {listing(axes)}. Say which to cut with time=.")
    time = axes[0] if time is None else find(time, axes, "time")
    coordinate, dim = ds.variables[time], roles.along(ds, time, subjects)
    axis = Axis.of(time, coordinate)
    low, high = (
        default if bound is None else float(axis.numbers([bound])[0])
        for bound, default in ((start, -np.inf), (end, np.inf))
    )
    if isinstance(end, str) and axis.kind == "date":  # as in pandas, "2007" reaches to the end of that year
        high = float(axis.numbers([pd.Period(end).end_time.floor("us")])[0])
    if coordinate.dtype == np.float32:
        low, high = float(np.float32(low)), float(np.float32(high))
    if low > high:
        raise DataError(f"The window along {time!r} starts at {start!r}, after its end {end!r}.")
    numbers = xr.apply_ufunc(axis.numbers, coordinate.to_base_variable(), dask="parallelized", output_dtypes=[float])
    inside = (numbers >= low) & (numbers <= high)
    if coordinate.ndim == 1:
        return roles.like(data, ds.isel({dim: inside.values}))
    cut = ds.copy()
    for name, variable in ds.variables.items():
        if set(coordinate.dims) <= set(variable.dims):
            kept = variable.where(inside, "") if variable.dtype.kind == "U" else variable.where(inside)
            cut[name] = kept.dims, kept.data, variable.attrs
    return roles.like(data, cut)


def fold(data: SameData, period: Literal["year", "day"], *, time: str | None = None) -> SameData:
    """Cut series into one curve a calendar year, or a day.

    The periods become subjects, alongside any dimensions that the series already have. Monthly
    series lie on ``month`` (1 to 12), other years on ``day_of_year`` (from 1), and days on ``hour``.
    A leap year's dates keep their place in the calendar: 29 February falls between days 59 and 60.

    Parameters
    ----------
    time
        The coordinate with the dates, where there are several.
    """
    if period not in ("year", "day"):
        raise ValueError(f"period must be 'year' or 'day', not {period!r}.")
    ds = roles.as_dataset(data)
    time = _dates_name(ds) if time is None else find(time, ds.variables)
    if ds.variables[time].ndim > 1:
        ds = _one_series(ds, time)
    dim = ds.variables[time].dims[0]
    ds = ds.isel({dim: ds[time].notnull().values})
    labels, name, position = _calendar(ds[time], period)
    owners = ds.variables.get("_owner")
    periods, owner = np.unique(labels, return_inverse=True)
    subject = unused(period, set(ds.variables) - {time})
    coords: dict[Any, Any] = {subject: (subject, periods, {ROLE: "subject"})}
    if owners is not None:  # ragged series: a subject for each series and period that has data
        pairs, owner = np.unique(owners.values * len(periods) + owner, return_inverse=True)
        parent, subject = owners.attrs["dim"], unused("subject", ds.variables)
        ds = ds.drop_vars("_owner").isel({parent: xr.Variable(subject, pairs // len(periods))})
        coords = {
            subject: (subject, np.arange(len(pairs)), {ROLE: "subject"}),
            period: (subject, periods[pairs % len(periods)]),
        }
        ds.variables[parent].attrs.pop(ROLE, None)
    index, axis = _cells(owner, position, subject, name)
    coords |= axis
    folded = ds.drop_dims([dim])
    for key, variable in ds.data_vars.variables.items():
        if (
            dim in variable.dims
            and key != time
            and key != ds[time].attrs.get("bounds")
            and variable.dtype.kind in "fiub"
        ):
            taken = variable.isel({dim: index.clip(0)}).where(index >= 0, blank(variable.dtype)[1])
            folded[key] = taken.dims, taken.data, {k: v for k, v in variable.attrs.items() if k != roles.SCHEDULE}
    folded = folded.assign_coords(coords)
    widest = max(
        folded.data_vars.variables.values(), key=lambda variable: (set(index.dims) <= set(variable.dims), variable.size)
    )
    return roles.like(data, roles.set_axes(folded, [str(d) for d in widest.dims if d != index.dims[1]], name))


def _dates_name(ds: xr.Dataset) -> str:
    dated = [
        str(k) for k, v in ds.variables.items() if v.ndim and Axis.of(str(k), v).kind not in ("number", "duration")
    ]
    for candidates in [k for k in dated if k in roles.marked(ds, "time")], [k for k in dated if k in ds.dims], dated:
        if len(candidates) == 1:
            return candidates[0]
    raise DataError(f"Folding needs one coordinate of dates, but those here are {listing(dated)}. Name it with time=.")


def _one_series(ds: xr.Dataset, time: str) -> xr.Dataset:
    """Ragged series end to end; `_owner` says whose each measurement is."""
    (subject,) = roles.subject_dims(ds, time)
    dim = roles.along(ds, time, [subject])
    owner, place = np.nonzero(ds[time].notnull().transpose(subject, dim).values)
    ds = roles.set_axes(ds, subject)
    flat = ds.drop_dims([dim])
    for name, variable in ds.variables.items():
        if set(variable.dims) == {subject, dim}:
            flat[name] = dim, variable.transpose(subject, dim).values[owner, place], variable.attrs
    return flat.assign_coords(_owner=(dim, owner, {"dim": subject}))


def _calendar(dates: xr.DataArray, period: str) -> tuple[Any, str, Floats]:
    """Each date's period, the name of the axis within a period, and its place on that axis."""
    when = dates.dt
    hours = (when.hour + when.minute / 60 + (when.second + when.microsecond / 1e6) / 3600).values
    if period == "day":
        return when.floor("D").values, "hour", hours
    year, month, day = when.year.values, when.month.values, when.dayofyear.values + hours / 24
    gaps = np.diff(np.unique(Axis.of("date", dates.variable).numbers(dates.values)))
    if gaps.size and gaps.min() >= 27:
        return year, "month", month.astype(float)
    if when.calendar not in ("all_leap", "366_day"):
        # Two days, 28 and 29 February, share the room of one.
        day = np.where(when.days_in_year.values == 366, day - np.clip((day - 59) / 2, 0, 1), day)
    return year, "day_of_year", day


def _cells(owner: Ints, position: Floats, subject: str, name: str) -> tuple[xr.Variable, dict[str, Any]]:
    """For each cell, the entry of the series that goes there (or -1); and the coordinates of the new axis."""
    attrs = {ROLE: "time"} | ({"units": "h"} if name == "hour" else {"units": "day"} if name == "day_of_year" else {})
    grid, place = np.unique(position.round(9), return_inverse=True)
    cell, size = owner * len(grid) + place, (owner.max() + 1) * len(grid)
    if size <= 2 * len(cell) and len(np.unique(cell)) == len(cell):
        index = np.full(size, -1)
        index[cell] = np.arange(len(cell))
        return xr.Variable((subject, name), index.reshape(-1, len(grid))), {name: (name, grid, attrs)}
    order, padding = np.argsort(cell, kind="stable"), Padding(np.bincount(owner))
    index = np.nan_to_num(np.asarray(padding(order)), nan=-1).astype(int)
    return xr.Variable((subject, "obs"), index), {
        name: ((subject, "obs"), padding(position[order]), attrs),
        "obs": padding.obs("obs"),
    }
