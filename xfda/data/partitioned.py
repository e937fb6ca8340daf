"""A long dask DataFrame into a chunked Dataset, one chunk for each partition."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from operator import getitem
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda import engine
from xfda.data import columns
from xfda.data.names import unused
from xfda.data.padding import Padding, fingerprint, pad
from xfda.data.roles import ROLE, SCHEDULE
from xfda.data.rows import by_subject, repeats, scalar_values
from xfda.errors import DataError, DataWarning, warn


def from_partitions(table: Any, subject: str, time: str, kinds: Mapping[str, str]) -> xr.Dataset:
    """The table is read twice here: to see whether it is sorted by subject, then for the ids and the columns' kinds."""
    import dask
    import dask.array as da

    if table[time].dtype.kind not in "fiumM":
        raise DataError(
            f"{time!r} is {table[time].dtype}, but a partitioned table needs numbers, dates or durations. "
            "Convert it first."
        )
    parts = _whole_subjects(table, subject)
    outlines = engine.compute([dask.delayed(_outline)(part, subject, time) for part in parts], "reading")
    parts = [part for part, outline in zip(parts, outlines, strict=True) if outline]
    outlines = [outline for outline in outlines if outline]
    if untimed := sum(outline.untimed for outline in outlines):
        warn(f"{untimed} rows have no {time!r}, so their measurements were left out.", DataWarning)
    names = list(outlines[0].repeats)
    guesses = {name: "scalar" if max(o.repeats[name] for o in outlines) == 1 else "curve" for name in names}
    scalars = [name for name in names if kinds.get(name, guesses[name]) == "scalar"]
    labels, counts = (
        np.concatenate([getattr(outline, field) for outline in outlines]) for field in ("labels", "counts")
    )
    padding, obs = Padding(counts), unused("obs", table.columns)
    built = [dask.delayed(_arrays)(part, subject, time, scalars, padding.width) for part in parts]

    def variable(name: str, role: str | None) -> xr.Variable:
        shape, dtype = () if name in scalars else (padding.width,), outlines[0].dtypes[name]
        chunks = [
            da.from_delayed(dask.delayed(getitem)(arrays, name), (len(outline.labels), *shape), dtype)
            for arrays, outline in zip(built, outlines, strict=True)
        ]
        attrs = {ROLE: role, SCHEDULE: fingerprint(counts)} if shape else {ROLE: role} if role else {}
        return xr.Variable((subject, obs)[: 1 + len(shape)], da.concatenate(chunks), attrs)

    coords = {
        subject: xr.Variable(subject, labels, {ROLE: "subject"}),
        obs: padding.obs(obs),
        time: variable(time, "time"),
    }
    return xr.Dataset({name: variable(name, kinds.get(name) if name in scalars else "curve") for name in names}, coords)


def _whole_subjects(table: Any, subject: str) -> list[Any]:
    """Partitions that split no subject. If they are in order of subject, only their edges move."""
    import dask

    table = table.dropna(how="all")
    if isinstance(table[subject].dtype, pd.CategoricalDtype):
        table = table.astype({subject: table[subject].cat.categories.dtype if table[subject].cat.known else str})
    ranges = engine.compute(
        [dask.delayed(_id_range)(part, subject) for part in table[[subject]].to_delayed()], "reading"
    )
    filled = [place for place, found in enumerate(ranges) if found]
    if not filled:
        raise DataError("The table has no rows with data.")
    ends = [end for place in filled for end in ranges[place]]
    if ends != sorted(ends):
        return list(table.shuffle(subject, shuffle_method="tasks").to_delayed())
    # A subject that straddles partitions goes whole to the last of them.
    table, starts = table.partitions[filled].to_delayed(), ends[::2]
    blocks = []
    for place, start in enumerate(starts):
        stop = starts[place + 1] if place + 1 < len(starts) else None
        earlier = [table[other] for other in range(place) if ends[2 * other + 1] == start]
        blocks.append(dask.delayed(_between)([*earlier, table[place]], subject, start, stop))
    return blocks


def _id_range(part: pd.DataFrame, subject: str) -> tuple[Any, ...]:
    if part[subject].hasnans:
        raise DataError(
            f"{part[subject].isna().sum()} or more rows have values but no {subject!r}. Drop them, or give them ids."
        )
    return (part[subject].min(), part[subject].max()) if len(part) else ()


def _between(parts: list[pd.DataFrame], subject: str, start: Any, stop: Any) -> pd.DataFrame:
    return pd.concat([part[(part[subject] >= start) & (stop is None or part[subject] < stop)] for part in parts])


@dataclass(frozen=True)
class _Outline:
    labels: Any
    counts: Any
    untimed: int
    repeats: dict[str, int]
    dtypes: dict[str, Any]


def _values(column: pd.Series[Any]) -> Any:
    """Of a type that follows from the column's type alone, so that all partitions agree."""
    if column.dtype.kind in "mM":
        return columns.values(column)[0]
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan)
    return columns.as_text(column).fillna("").to_numpy(object)


def _outline(part: pd.DataFrame, subject: str, time: str) -> _Outline | None:
    if not len(part):
        return None
    part, owner, labels = by_subject(part, subject)
    read = {name: _values(part[name]) for name in part.columns.drop(subject)}
    timed = ~pd.isna(read[time])
    found = {name: repeats(values, owner, len(labels))[0] for name, values in read.items() if name != time}
    dtypes = {name: values.dtype for name, values in read.items()}
    return _Outline(labels, np.bincount(owner[timed], minlength=len(labels)), int((~timed).sum()), found, dtypes)


def _arrays(part: pd.DataFrame, subject: str, time: str, scalars: list[str], width: int) -> dict[str, Any]:
    part, owner, labels = by_subject(part, subject)
    read = {name: _values(part[name]) for name in part.columns.drop(subject)}
    timed = np.flatnonzero(~pd.isna(read[time]))
    rows = timed[np.lexsort((read[time][timed], owner[timed]))]
    counts = np.bincount(owner[timed], minlength=len(labels))
    return {
        name: scalar_values(name, values, owner, labels) if name in scalars else pad(values[rows], counts, width)
        for name, values in read.items()
    }
