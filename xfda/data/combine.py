"""Joining Datasets so that each value stays with its subject and its time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data import roles
from xfda.data.axis import Axis
from xfda.data.names import listing, unused
from xfda.data.padding import blank
from xfda.data.roles import ROLE, SCHEDULE
from xfda.errors import DataError


def concat(datasets: Iterable[roles.Data], *, keys: Sequence[Any] | None = None) -> xr.Dataset:
    """Join the subjects of several Datasets, whatever their widths and layouts.

    Subjects that are merely numbered 0, 1, 2, ... in each are numbered afresh. Variables on
    dimensions other than subject and time are kept only if they are the same in all.

    Parameters
    ----------
    keys
        A name for each Dataset. Ids become ``"key/id"``, so they may repeat between Datasets, and the
        coordinate ``source`` holds the key.
    """
    parts = _parts(datasets)
    subject = parts[0].subject
    for time in dict.fromkeys(time for part in parts for time in part.dims):
        _harmonise([part for part in parts if time in part.dims], time)
    if len({frozenset(part.dims) for part in parts}) > 1:
        raise DataError(
            f"The Datasets' times are called {listing(t for p in parts for t in p.dims)}. Rename them alike."
        )
    labels = [part.ds.get_index(subject) for part in parts]
    if keys is not None and len(keys) != len(parts):
        raise DataError(f"There are {len(parts)} Datasets but {len(keys)} keys.")
    ids: pd.Index[Any]
    if keys is not None:
        ids = pd.Index([f"{key}/{label}" for key, index in zip(keys, labels, strict=True) for label in index])
    elif all(index.equals(pd.RangeIndex(len(index))) for index in labels):
        ids = pd.RangeIndex(sum(map(len, labels)))
    else:
        ids = labels[0].append(labels[1:])
    if not ids.is_unique:
        raise DataError(
            f"Subject ids repeat between the Datasets: {listing(ids[ids.duplicated()].unique(), 3)}. "
            "If they are different subjects, pass keys= to tell them apart; if the same, join them with xfda.merge."
        )
    own = [part.own().drop_vars(subject, errors="ignore") for part in parts]
    joined = xr.concat(
        own, subject, data_vars="all", coords="minimal", compat="override", join="outer", combine_attrs="drop_conflicts"
    )
    joined = joined.assign_coords({subject: ids.to_numpy()})
    for name, variable in parts[0].ds.variables.items():
        if (
            subject not in variable.dims
            and name not in joined.variables
            and all(variable.equals(p.ds.variables.get(name)) for p in parts)
        ):
            joined[name] = variable
    if keys is not None or isinstance(ids, pd.RangeIndex):
        source = np.repeat(
            np.arange(len(parts)) if keys is None else np.asarray(keys), [len(index) for index in labels]
        )
        joined = joined.assign_coords({unused("source", joined.variables): (subject, source)})
    return roles.set_axes(joined, subject, list(parts[0].dims))


def merge(datasets: Iterable[roles.Data]) -> xr.Dataset:
    """Join the variables of several Datasets, matching subjects by label.

    Each variable keeps its own times. A subject that one Dataset lacks has no measurements of its
    variables. A curve that is in several Datasets keeps the measurements of all.
    """
    parts = _parts(datasets)
    subject = parts[0].subject
    kinds = {part.ds.get_index(subject).dtype.kind in "iuf" for part in parts}
    if len(kinds) > 1:
        raise DataError(f"The ids in {subject!r} are numbers in one Dataset and text in another. Give them one type.")
    aligned = xr.align(
        *(part.ds for part in parts), join="outer", exclude={d for p in parts for d in p.ds.dims} - {subject}
    )
    for part, ds in zip(parts, aligned, strict=True):
        part.ds = ds
    pieces = [part.ds.drop_dims(list(part.dims.values())) for part in parts]
    times = list(dict.fromkeys(time for part in parts for time in part.dims))
    for time in times:
        sharing = [part for part in parts if time in part.dims]
        _harmonise(sharing, time, overlap=True)
        dim = sharing[0].dims[time]
        along = [
            part.ds.drop_vars([k for k, v in part.ds.variables.items() if dim not in v.dims and k != subject])
            for part in sharing
        ]
        if dim != time:
            along = [_side_by_side(along, dim, time)]
            taken = [d for piece in pieces for d in piece.dims]
            along = [along[0].rename({dim: unused(f"{dim}_{time}", taken)}) if dim in taken else along[0]]
        pieces += along
    try:
        merged = xr.merge(pieces, join="outer", compat="no_conflicts", combine_attrs="drop_conflicts")
    except xr.MergeError as error:
        raise DataError(f"The Datasets disagree about the same subjects. Rename or drop one copy: {error}") from error
    return roles.set_axes(merged, subject, times)


@dataclass
class _Part:
    ds: xr.Dataset
    subject: str
    dims: dict[str, str]  # the dimension of each time

    def own(self) -> xr.Dataset:
        """What belongs to single subjects, and the times."""
        allowed = {self.subject, *self.dims.values()}
        keep = [
            k
            for k, v in self.ds.variables.items()
            if (self.subject in v.dims and set(v.dims) <= allowed) or k in allowed
        ]
        return self.ds.drop_vars([name for name in self.ds.variables if name not in keep])


def _parts(datasets: Iterable[roles.Data]) -> list[_Part]:
    """Each Dataset with its axes marked, its masks applied and the first one's name for the subjects."""
    parts: list[_Part] = []
    for data in datasets:
        ds = roles.with_subject_dims(roles.as_dataset(data))
        subjects, times = roles.curve_axes(ds)
        if len(subjects) > 1:
            raise DataError(
                f"Subjects here are a map over {listing(subjects)}. Join maps with xarray's own concat or merge."
            )
        ds = roles.set_axes(ds, subjects, list(dict.fromkeys(times.values()))).drop_encoding()
        dims = {time: str(roles.along(ds, time, subjects)) for time in times.values()}
        for name in times:
            variable = ds.variables[name]
            for mask in roles.masks(ds, variable.dims):
                variable = variable.where(
                    mask == 1, blank(variable.dtype)[1] if variable.dtype.kind in "US" else np.nan
                )
            ds[name] = variable.dims, variable.data, ds.variables[name].attrs
        for variable in ds.variables.values():
            variable.attrs.pop(SCHEDULE, None)
        subject = parts[0].subject if parts else subjects[0]
        ds = ds.drop_vars(roles.marked(ds, "mask"))
        parts.append(_Part(ds if subject == subjects[0] else ds.rename({subjects[0]: subject}), subject, dims))
    if not parts:
        raise DataError("There are no Datasets to join.")
    _check_units([part.ds for part in parts])
    return parts


def _check_units(datasets: list[xr.Dataset]) -> None:
    curves = {name for ds in datasets for name in roles.curve_axes(ds)[1] if ds[name].dtype.kind == "f"}
    for name in sorted(curves):
        units = {str(ds[name].attrs["units"]) for ds in datasets if name in ds and "units" in ds[name].attrs}
        if len({unit.lower().replace("_", " ") for unit in units}) > 1:
            raise DataError(
                f"{name!r} has the units {listing(sorted(units))} in different Datasets. Convert it to one of them."
            )


def _harmonise(parts: list[_Part], time: str, overlap: bool = False) -> None:
    """Put one time on one dimension: the grid if all have one that can be aligned, else `obs`."""
    for part in parts:
        Axis.of(time, part.ds.variables[time]).check_matches(Axis.of(time, parts[0].ds.variables[time]))
    indexes = [part.ds.indexes.get(time) for part in parts]
    grids = [index for index in indexes if index is not None and index.is_unique and not index.hasnans]
    if len(grids) == len(parts) and (overlap or len(grids[0].append(grids[1:]).unique()) <= 2 * max(map(len, grids))):
        return
    ragged = [part.dims[time] for part in parts if part.dims[time] != time]
    dim = (
        ragged[0] if ragged else unused("obs", [name for part in parts for name in (*part.ds.variables, *part.ds.dims)])
    )
    for part in parts:
        old, ds = part.dims[time], part.ds
        times = (
            ds.variables[time].to_base_variable().set_dims({part.subject: ds.sizes[part.subject], old: ds.sizes[old]})
        )
        ds = ds.drop_vars([time, old], errors="ignore")
        ds = ds if old == dim else ds.rename_dims({old: dim})
        obs = dim, np.arange(ds.sizes[dim]), {ROLE: "obs"}
        part.ds = ds.assign_coords(
            {dim: obs, time: ((part.subject, dim), times.transpose(part.subject, old).data, times.attrs)}
        )
        part.dims[time] = dim


def _side_by_side(datasets: list[xr.Dataset], dim: str, time: str) -> xr.Dataset:
    """Ragged variables on one `dim`: in the same cells if their times are the same, else each in cells of its own."""
    if all(ds.variables[time].equals(datasets[0].variables[time]) for ds in datasets[1:]):
        return xr.merge(datasets, join="exact", compat="no_conflicts", combine_attrs="drop_conflicts")
    loose = [ds.reset_coords().drop_vars(dim) for ds in datasets]
    joined = xr.concat(
        loose, dim, data_vars="all", coords="minimal", compat="override", join="exact", combine_attrs="drop_conflicts"
    )
    return joined.set_coords(time).assign_coords({dim: (dim, np.arange(joined.sizes[dim]), {ROLE: "obs"})})
