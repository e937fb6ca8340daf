"""Long and wide tables into Datasets, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data import columns, roles
from xfda.data.axis import Axis
from xfda.data.names import find, listing, several, unused
from xfda.data.padding import Padding, blank, fingerprint
from xfda.data.partitioned import from_partitions
from xfda.data.roles import ROLE, SCHEDULE
from xfda.data.rows import by_subject, repeats, scalar_values
from xfda.data.scalars import is_missing
from xfda.engine import is_chunked
from xfda.errors import DataError, DataWarning, warn
from xfda.numerics.arrays import Bools, Ints


def from_dataframe(
    table: pd.DataFrame,
    subject: str,
    time: str,
    *,
    curves: str | Sequence[str] | None = None,
    scalars: str | Sequence[str] | None = None,
    units: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """Make a Dataset of curves from a long table, which has one row a visit.

    Subjects who mostly share their times get a grid, ``y(subject, time)``; others are padded to
    ``y(subject, obs)`` with a coordinate ``time(subject, obs)``.

    Parameters
    ----------
    table
        Rows may come in any order, and times may repeat. Blank rows are skipped. A dask DataFrame
        gives a chunked Dataset; it is quickest if its rows are in order of subject.
    subject, time
        The columns (or index levels) with the ids, and with the times as numbers, dates or durations.
    curves, scalars
        Columns whose kind is not to be guessed. The guess is that a column is a scalar if it is
        constant within subjects, and some subject has it twice.
    units
        Units of the columns, by name, which results carry on.
    """
    partitioned = is_chunked(table) and hasattr(table, "columns")
    if not partitioned:
        table = _flat(table)
    elif table.index.name is not None and table.index.name not in table.columns:
        table = table.reset_index()
    subject, time = find(subject, table.columns, "column"), find(time, table.columns, "column")
    if subject == time:
        raise DataError(f"{subject!r} cannot be both the subject and the time.")
    kinds = declared_kinds(table.columns, curves, scalars)
    if partitioned:
        return with_units(from_partitions(table, subject, time, kinds), units)
    table, owner, labels = by_subject(table, subject)
    times = columns.times(table[time])
    read = {name: columns.values(table[name]) for name in table.columns if name not in (subject, time)}
    constants = {name: _constant(name, values, owner, labels, kinds.get(name)) for name, (values, _) in read.items()}

    timed = ~pd.isna(times)
    lost = sum(~is_missing(read[name][0][~timed]) for name, constant in constants.items() if constant is None)
    if np.any(lost):
        warn(f"{np.count_nonzero(lost)} rows have no {time!r}, so their measurements were left out.", DataWarning)
    layout = _Layout(subject, time, labels, owner, times, timed, taken=table.columns)
    variables = {
        name: layout.curve(values, attrs)
        if (constant := constants[name]) is None
        else xr.Variable(subject, constant, attrs)
        for name, (values, attrs) in read.items()
    }
    for name in (name for name, kind in kinds.items() if kind == "scalar" and name in variables):
        variables[name].attrs[ROLE] = "scalar"
    return with_units(xr.Dataset(variables, layout.coords), units)


def from_wide(
    table: pd.DataFrame,
    subject: str | None = None,
    *,
    name: str = "value",
    time: str = "time",
    times: Mapping[str, Any] | None = None,
    units: Mapping[str, str] | None = None,
) -> xr.Dataset:
    """Make a Dataset from a wide table: one row a subject, one column a time.

    Parameters
    ----------
    subject
        The column with the ids; by default the table's index.
    name, time
        What to call the curve and its axis.
    times
        The time of each of the curve's columns. By default these are the columns whose headers
        are numbers or dates. The other columns become scalars.
    units
        Units by name, which results carry on.
    """
    if subject is None:
        subject = str(table.index.name or unused("subject", table.columns))
        table = table.dropna(how="all").rename_axis(subject).reset_index()
    table = _flat(table)
    subject = find(subject, table.columns, "column")
    if times is None:
        headers = table.columns[table.columns.str.fullmatch(r"\s*[+-]?[\d.][\d\s.,:/eET+-]*")]
        if headers.empty:
            raise DataError(
                f"No column header is a number or a date: {listing(table.columns)}. Pass times={{column: time}}."
            )
        times = dict(zip(headers, headers, strict=True))
    chosen = [find(column, table.columns, "column") for column in times]
    grid = columns.times(pd.Series(list(times.values()), name=time))
    table, owner, labels = by_subject(table, subject)
    if len(labels) < len(table):
        raise DataError(
            f"The id {labels[np.bincount(owner).argmax()]!r} has several rows, but a wide table has one a subject."
        )
    if clash := {name, time} & (set(table.columns) - set(chosen)):
        raise DataError(f"The table already has a column {listing(clash)}. Choose another name= or time=.")
    block = table.iloc[np.argsort(owner)]
    variables = {c: xr.Variable(subject, *columns.values(block[c])) for c in block.columns.drop([subject, *chosen])}
    block = block[[chosen[place] for place in np.argsort(grid, kind="stable")]]
    if all(dtype.kind in "fiub" for dtype in block.dtypes):
        value = block.to_numpy(np.float64, na_value=np.nan)
    else:
        value = columns.values(pd.Series(block.to_numpy(object).ravel()))[0].reshape(block.shape)
    variables[name] = xr.Variable((subject, time), np.ascontiguousarray(value), {ROLE: "curve"})
    coords = {subject: (subject, labels, {ROLE: "subject"}), time: (time, np.sort(grid), {ROLE: "time"})}
    return with_units(xr.Dataset(variables, coords), units)


def to_dataframe(data: roles.Data) -> pd.DataFrame:
    """The tidy table: one row a visit, without the padding. Scalars repeat on each of a subject's rows."""
    ds = roles.with_subject_dims(roles.as_dataset(data))
    subjects, times = roles.curve_axes(ds)
    scalars = [
        str(name)
        for name, v in ds.variables.items()
        if v.ndim and set(v.dims) <= set(subjects) and name not in subjects
    ]
    tables = []
    for time in dict.fromkeys(times.values()):
        names = [name for name in times if times[name] == time]
        sizes = {dim: ds.sizes[dim] for dim in (*subjects, roles.along(ds, time, subjects))}

        def cells(variable: xr.Variable, sizes: Any = sizes) -> Any:
            return variable.to_base_variable().set_dims(sizes).transpose(*sizes).values

        keep = ~pd.isna(cells(ds.variables[time])) & np.any(
            [~is_missing(cells(ds.variables[n])) for n in names], axis=0
        )
        for mask in roles.masks(ds, sizes):
            keep &= cells(mask) == 1
        tables.append(
            pd.DataFrame({n: _column(cells(ds[n].variable)[keep]) for n in [*subjects, time, *names, *scalars]})
        )
    if not tables:
        raise DataError("There are no curves here: no variable runs over both subjects and time.")
    return pd.concat(tables, ignore_index=True)


def _column(values: Any) -> Any:
    return pd.Series(values).mask(values == "") if values.dtype.kind in "OU" else values


def declared_kinds(
    names: Any, curves: str | Sequence[str] | None, scalars: str | Sequence[str] | None
) -> dict[str, str]:
    as_curves, as_scalars = ([find(name, names, "column") for name in several(given)] for given in (curves, scalars))
    if both := set(as_curves) & set(as_scalars):
        raise DataError(f"{listing(both)} cannot be in both curves= and scalars=.")
    return dict.fromkeys(as_curves, "curve") | dict.fromkeys(as_scalars, "scalar")


def with_units(ds: xr.Dataset, units: Mapping[str, str] | None) -> xr.Dataset:
    for name, unit in (units or {}).items():
        ds.variables[find(name, ds.variables, "column")].attrs["units"] = unit
    return ds


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """Named index levels as columns, and every header as text without surrounding blanks."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected a pandas DataFrame, not {type(table).__name__}.")
    if levels := [level for level in table.index.names if level is not None and level not in table.columns]:
        table = table.reset_index(levels)
    headers = [str(header).strip() for header in table.columns]
    if len(set(headers)) < len(headers):
        raise DataError(
            f"The table has several columns called {listing({h for h in headers if headers.count(h) > 1})}. "
            "Rename them."
        )
    table = table if headers == list(table.columns) else table.set_axis(headers, axis=1)
    # Trailing separators in a CSV file leave columns with neither a header nor values.
    spare = [header for header in headers if header.startswith("Unnamed: ") and table[header].isna().all()]
    return table.drop(columns=spare) if spare else table


def _constant(name: str, values: Any, owner: Ints, labels: Any, kind: str | None) -> Any:
    """A scalar column's value for each subject; None if the column is a curve."""
    if kind is not None:
        return scalar_values(name, values, owner, labels) if kind == "scalar" else None
    level, one = repeats(values, owner, len(labels))
    return one if level == 1 else None


class _Layout:
    """Where each row goes: on a grid if the rows fill half of it and no cell twice, else padded."""

    def __init__(self, subject: str, time: str, labels: Any, owner: Ints, times: Any, timed: Bools, taken: Any) -> None:
        rows = np.flatnonzero(timed)
        place, distinct = pd.factorize(Axis.of(time, xr.Variable("row", times)).numbers(times[rows]), sort=True)
        cell = owner[rows] * len(distinct) + place
        order = np.argsort(cell, kind="stable")
        self.rows, self.cells, self.shape = rows[order], cell[order], (len(labels), len(distinct))
        self.coords: dict[str, Any] = {subject: (subject, labels, {ROLE: "subject"})}
        self.attrs, self.padding = {ROLE: "curve"}, None
        if 0 < len(labels) * len(distinct) <= 2 * len(rows) and np.diff(self.cells).all():
            self.dims = subject, time
            grid = np.empty(len(distinct), times.dtype)
            grid[place] = times[rows]
            self.coords[time] = time, grid, {ROLE: "time"}
            if len(rows) < len(labels) * len(distinct):
                measured = self._spread(np.ones(len(rows))) == 1
                self.coords[unused("measured", taken)] = self.dims, measured, {ROLE: "mask"}
            return
        self.padding = Padding(np.bincount(owner[rows], minlength=len(labels)))
        self.dims = subject, unused("obs", taken)
        self.attrs[SCHEDULE] = fingerprint(self.cells, distinct)
        self.coords[self.dims[1]] = self.padding.obs(self.dims[1])
        self.coords[time] = self.dims, self.padding(times[self.rows]), self.attrs | {ROLE: "time"}

    def curve(self, values: Any, attrs: dict[str, str]) -> xr.Variable:
        values = values[self.rows].astype(blank(values.dtype)[0], copy=False)
        return xr.Variable(
            self.dims, self.padding(values) if self.padding else self._spread(values), self.attrs | attrs
        )

    def _spread(self, values: Any) -> Any:
        grid = np.full(self.shape, blank(values.dtype)[1], values.dtype)
        grid.ravel()[self.cells] = values
        return grid
