"""Which dimensions are subjects, and which coordinate is a variable's time.

Roles are markers on the coordinates themselves, so they follow `rename`, `sel` and a trip through NetCDF.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import xarray as xr

from xfda.data.names import find, listing, several
from xfda.errors import DataError

ROLE = "xfda_role"  # subject, time, obs or mask on coordinates; curve or scalar on variables
SCHEDULE = "xfda_schedule"  # ties a ragged variable to the times that it was measured at

Data = xr.Dataset | xr.DataArray
SameData = TypeVar("SameData", xr.Dataset, xr.DataArray)

_SUBJECTS = {"subject", "id", "sample", "patient", "profile", "n_prof", "station", "trajectory", "curve", "cast"}
_TIMES = {
    "time",
    "t",
    "date",
    "day",
    "month",
    "year",
    "age",
    "depth",
    "z",
    "pres",
    "pressure",
    "wavelength",
    "wavenumber",
}
_COUNTERS = {"obs", "observation", "n_levels", "index"}
CF_IDS = "profile_id", "timeseries_id", "trajectory_id"


def set_axes(
    data: SameData,
    subject: str | Sequence[str] | None = None,
    time: str | Sequence[str] | None = None,
    *,
    mask: str | Sequence[str] | None = None,
    curves: str | Sequence[str] | None = None,
    scalars: str | Sequence[str] | None = None,
) -> SameData:
    """Say what the axes are, where names and CF attributes do not settle it. Returns a marked copy.

    Parameters
    ----------
    subject
        The dimension that runs over subjects, a variable of their ids, or several dimensions (a map).
    time
        The variable that holds each measurement's time, depth or wavelength; one for each axis.
    mask
        A boolean variable: only cells where it is True or 1 are data.
    curves, scalars
        Variables whose kind is not to be guessed.
    """
    ds: xr.Dataset = as_dataset(data).copy()

    def mark(name: str, role: str | None) -> None:
        attrs = {key: value for key, value in ds.variables[name].attrs.items() if key != ROLE}
        ds.variables[name].attrs = attrs | ({ROLE: role} if role else {})

    def promote(name: str, role: str) -> str:
        nonlocal ds
        name = find(name, dict.fromkeys([*ds.variables, *ds.dims]))
        ds = ds.set_coords(name) if name in ds.variables else ds.assign_coords({name: np.arange(ds.sizes[name])})
        mark(name, role)
        return name

    if subject is not None:
        for old in marked(ds, "subject"):
            mark(old, None)
    for name in several(subject):
        name = promote(name, "subject")
        if ds[name].ndim > 1:
            raise DataError(
                f"{name!r} has dimensions {ds[name].dims}, so it cannot label subjects. Name their dimension."
            )
        if ds[name].ndim and name not in ds.dims:
            ds = ds.swap_dims({ds[name].dims[0]: name})
    for name in several(time):
        name = promote(name, "time")
        along = set(ds[name].dims) - set(subject_dims(ds))
        if len(along) != 1:
            raise DataError(
                f"{name!r} has dimensions {ds[name].dims}, but a time needs exactly one besides the subjects'."
            )
        for old in marked(ds, "time"):
            if old != name and along <= set(ds[old].dims):
                mark(old, None)
    for name in several(mask):
        promote(name, "mask")
    for role, names in ("curve", curves), ("scalar", scalars):
        for name in several(names):
            mark(find(name, ds.variables), role)
    return like(data, ds)


def as_dataset(data: Data) -> xr.Dataset:
    if isinstance(data, xr.DataArray):
        return data.to_dataset(name=_own_name(data))
    if not isinstance(data, xr.Dataset):
        raise TypeError(
            f"Expected an xarray Dataset or DataArray, not {type(data).__name__}. Use xfda.from_dataframe for a table."
        )
    return data


def like(original: SameData, ds: xr.Dataset) -> SameData:
    """Undo `as_dataset`."""
    if isinstance(original, xr.DataArray):
        return ds[_own_name(original)].rename(original.name)
    return ds


def _own_name(array: xr.DataArray) -> str:
    return "value" if array.name is None or array.name in array.coords else str(array.name)


def marked(ds: xr.Dataset, role: str) -> list[str]:
    variables = ds.variables
    return [str(name) for name in ds.coords if variables[name].attrs.get(ROLE) == role]


def with_subject_dims(ds: xr.Dataset, hint: Sequence[str] = ()) -> xr.Dataset:
    """Give one selected subject its dimensions back."""
    labels = marked(ds, "subject") or [name for name in hint if name in ds.coords]
    if not labels or any(ds.variables[name].ndim for name in labels):
        return ds
    # expand_dims leaves coordinates alone; a time or mask without the subject's dimension reads the same.
    return ds.expand_dims(labels)


def subject_dims(ds: xr.Dataset, name: str | None = None, hint: Sequence[str] = ()) -> tuple[str, ...]:
    """The dimensions that run over subjects, among those of the variable `name` if one is given."""
    variables = ds.variables
    dims = [str(dim) for dim in (ds.dims if name is None else variables[name].dims)]
    labels = list(
        dict.fromkeys(str(variables[label].dims[0]) for label in marked(ds, "subject") if variables[label].ndim)
    )
    for known in labels, hint:
        if known and set(known) <= set(dims):
            return tuple(known)
    if labels:
        raise DataError(
            f"{name!r} has dimensions {tuple(dims)}, which do not include the subjects ({listing(labels)})."
        )
    by_id = [
        [
            str(v.dims[0])
            for v in variables.values()
            if v.attrs.get("cf_role") == role and v.ndim == 1 and v.dims[0] in dims
        ]
        for role in CF_IDS
    ]
    timed = [dim for dim in dims if is_time_dim(ds, dim)]
    for candidates in [*by_id, [dim for dim in dims if dim.lower() in _SUBJECTS]]:
        if len(set(candidates)) == 1:
            return (candidates[0],)
    others = [dim for dim in dims if dim not in timed]
    if len(others) == 1 and (timed or name is not None):
        return (others[0],)
    of = "" if name is None else f" of {name!r}"
    if not others and len(dims) == 1:
        raise DataError(
            f"The only dimension{of} is {dims[0]!r}, so there is one series and no subjects. "
            "Cut it into curves with ds.fda.fold('year') or ds.fda.fold('day')."
        )
    raise DataError(
        f"It is not clear which dimensions{of} run over subjects: it has {listing(dims)}. "
        "Say so with ds.fda.set_axes(subject=..., time=...); several dimensions make a map."
    )


def is_time_dim(ds: xr.Dataset, dim: str) -> bool:
    if dim.lower() in _TIMES | _COUNTERS:
        return True
    own = ds.variables.get(dim)
    if own is not None and (
        own.attrs.get("axis") in ("T", "Z") or own.attrs.get(ROLE) == "obs" or own.dtype.kind in "mM"
    ):
        return True
    return any(ds.variables[name].dims == (dim,) for name in marked(ds, "time"))


def along(ds: xr.Dataset, name: str, subjects: Sequence[str]) -> str | None:
    """The dimension along which a variable's measurements run; None for a scalar."""
    dims = [str(dim) for dim in ds.variables[name].dims if dim not in subjects]
    if len(dims) > 1:
        raise DataError(
            f"{name!r} runs along {listing(dims)}, but a curve has one dimension besides its subjects. Select one "
            "level with .sel, or count a dimension as subjects with set_axes. If .where broadcast it, "
            "use ds.fda.window instead."
        )
    return dims[0] if dims else None


def time_name(ds: xr.Dataset, name: str, subjects: Sequence[str], hint: str | None = None) -> str:
    """The variable that holds the times of `name`. A scalar takes the Dataset's only time."""
    dim = along(ds, name, subjects)
    if dim is None:
        times = [hint] if hint is not None and hint in ds.variables else marked(ds, "time")
        if len(times) != 1 or ds.variables[name].attrs.get(ROLE) == "scalar" or along(ds, times[0], subjects) is None:
            raise DataError(
                f"{name!r} has one value a subject, but this needs a curve: a variable that also runs along time."
            )
        return times[0]
    found = _time_along(ds, dim, name, subjects, hint)
    own, other = ds.variables[name].attrs.get(SCHEDULE), ds.variables[found].attrs.get(SCHEDULE)
    if own and other and own != other:
        raise DataError(
            f"{name!r} was measured at other times than {found!r} holds: it was copied in from another table. "
            "Join the Datasets with xfda.merge or xfda.concat, which keep each value with its time."
        )
    return found


def _time_along(ds: xr.Dataset, dim: str, name: str, subjects: Sequence[str], hint: str | None) -> str:
    allowed = {dim, *subjects}
    known = [hint] if hint is not None and hint in ds.variables else marked(ds, "time")
    known = [k for k in known if dim in ds.variables[k].dims and set(ds.variables[k].dims) <= allowed and k != name]
    if len(known) == 1:
        return known[0]
    nearby = {str(k): v for k, v in ds.variables.items() if dim in v.dims and set(v.dims) <= allowed and k != name}
    coords = [k for k in map(str, ds.coords) if k in nearby]
    index = nearby.get(dim)
    counter = index is not None and (index.attrs.get(ROLE) == "obs" or (dim.lower() in _COUNTERS and index.ndim == 1))
    guesses = [[k for k in coords if nearby[k].attrs.get(ROLE) == "time"]]
    plain = [k for k in coords if nearby[k].ndim > 1 and nearby[k].dtype.kind != "b" and ROLE not in nearby[k].attrs]
    if index is not None and not counter:
        rivals = [k for k in plain if k != dim and looks_like_time(k, nearby[k])]
        guesses.append(rivals if rivals and index.dtype.kind in "iu" and dim.lower() not in _TIMES else [dim, *rivals])
    elif index is None or ROLE not in index.attrs:
        first = "Z" if "profile" in str(ds.attrs.get("featureType", "")).lower() else "T"
        with_axis = [k for k, v in nearby.items() if v.attrs.get("axis") in ("T", "Z")]
        named = [k for k, v in nearby.items() if looks_like_time(k, v)]
        if "featureType" in ds.attrs:
            guesses.append([k for k in with_axis if nearby[k].attrs["axis"] == first])
            guesses.append([k for k in named if first == "T" and nearby[k].attrs.get("standard_name") == "time"])
        guesses += [with_axis, [k for k in named if k in coords], named]
    for candidates in [*guesses, plain]:
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise DataError(
                f"The time of {name!r} is ambiguous: it could be {listing(candidates)}. "
                f"Choose with ds.fda.set_axes(time={candidates[0]!r})."
            )
    raise DataError(
        f"{name!r} has no time coordinate: {dim!r} only counts its measurements. The coordinate may have been dropped, "
        "or lost in arithmetic between tables. Assign it again, and name it with ds.fda.set_axes(time=...)."
    )


def looks_like_time(name: str, variable: xr.Variable) -> bool:
    standard = variable.attrs.get("standard_name") in ("time", "depth", "altitude", "height")
    return name.lower() in _TIMES or standard or variable.attrs.get("axis") in ("T", "Z")


def masks(ds: xr.Dataset, dims: Iterable[Hashable]) -> list[xr.Variable]:
    """The masks that apply to a variable with these dimensions."""
    return [ds.variables[name] for name in marked(ds, "mask") if set(ds.variables[name].dims) <= set(dims)]


def curve_axes(ds: xr.Dataset) -> tuple[tuple[str, ...], dict[str, str]]:
    """The subject dimensions, and the time of every data variable that runs along one more dimension."""
    widest = max(ds.data_vars, key=lambda name: ds.variables[name].size, default=None)
    subjects = subject_dims(ds, None if widest is None or marked(ds, "subject") else str(widest))
    times, problem = {}, None
    for name, variable in ds.data_vars.variables.items():
        if set(subjects) < set(variable.dims):
            try:
                times[str(name)] = time_name(ds, str(name), subjects)
            except DataError as error:
                problem = error if problem is None or name == widest else problem
    if problem and widest not in times and widest not in times.values():
        raise problem
    return subjects, {name: time for name, time in times.items() if name not in times.values()}
