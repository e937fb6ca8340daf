"""CF discrete sampling geometries: reading all four layouts, and writing the contiguous ragged one."""

from __future__ import annotations

import os
import warnings
from typing import Any

import numpy as np
import xarray as xr

from xfda.data import roles
from xfda.data.cells import as_text
from xfda.data.names import listing, unused
from xfda.data.padding import Padding, fingerprint
from xfda.data.roles import ROLE, SCHEDULE
from xfda.data.scalars import is_missing
from xfda.errors import DataError, DataWarning, warn
from xfda.numerics.arrays import Ints

_CHUNK_CELLS = 4_000_000


def open_dataset(
    path: str | os.PathLike[str], *, chunks: int | str | dict[str, int] | None = None, **options: Any
) -> xr.Dataset:
    """Open a NetCDF file or Zarr store of curves, decoding CF ragged arrays to ``(subject, obs)``.

    Values outside a variable's ``valid_min``, ``valid_max`` or ``valid_range`` are masked, as CF asks.

    Parameters
    ----------
    chunks
        ``"auto"``, or the number of subjects in a chunk: the data then stay on disk, in dask chunks
        along the subjects. By default they are read into memory.
    options
        Passed to `xarray.open_dataset`.
    """
    try:
        raw = xr.open_dataset(path, **{"cache": False, **options})
    except (OSError, ValueError) as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise
        raise DataError(
            f"{os.fspath(path)!r} cannot be read: it is truncated, damaged or not NetCDF ({error})."
        ) from error
    try:
        _check_length(path, raw)
        ds = _decode(raw, chunks)
    except BaseException:
        raw.close()
        raise
    if chunks is None and not ds.chunksizes:
        raw.close()
    else:
        ds.set_close(raw.close)
    return ds


def _check_length(path: str | os.PathLike[str], ds: xr.Dataset) -> None:
    """The NetCDF library reads zeros past the end of a classic file, so scipy's reader maps it first."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        if file.read(4) not in (b"CDF\x01", b"CDF\x02"):
            return
    from scipy.io import netcdf_file

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            netcdf_file(path, mmap=True).close()
        except (ValueError, TypeError, IndexError) as error:
            raise DataError(
                f"{os.fspath(path)!r} is truncated: it is shorter than its header says. Fetch it again."
            ) from error


def _decode(ds: xr.Dataset, chunks: int | str | dict[str, int] | None) -> xr.Dataset:
    if isinstance(chunks, dict):
        chunks = next(iter(chunks.values()), "auto")
    size = None if chunks is None or isinstance(chunks, str) else int(chunks)
    counts = [str(name) for name, v in ds.variables.items() if "sample_dimension" in v.attrs]
    indexes = [str(name) for name, v in ds.variables.items() if "instance_dimension" in v.attrs]
    if counts or indexes:
        name = (counts or indexes)[0]
        subject, sample, lengths, order = _contiguous(ds, name) if counts else _indexed(ds, name)
        if chunks is not None:
            size = size or max(1, _CHUNK_CELLS // max(1, lengths.max(initial=0)))
            ds = _chunked(ds, sample, size * max(1, int(lengths.mean())))
        ds = _unpacked(_valid(ds.drop_vars(name)), subject, sample, Padding(lengths, size), order)
        for parent in indexes[not counts :]:
            ds = _inherit(ds, parent, subject)
        return _labelled(ds, subject)
    if chunks is None:
        ds = ds.load()
    widest = max(ds.data_vars, key=lambda name: ds.variables[name].size, default=None)
    try:
        subjects, known = roles.subject_dims(ds, str(widest)), True
    except (DataError, KeyError):  # set_axes can settle it later
        dims = ds.variables[widest].dims if widest else ()
        subjects, known = tuple(str(dim) for dim in dims if not roles.is_time_dim(ds, str(dim))), False
    if chunks is not None and subjects:
        width = max(1, ds.variables[widest].size // max(1, ds.sizes[subjects[0]]))
        ds = _chunked(ds, subjects[0], size or max(1, _CHUNK_CELLS // width))
    ds = _valid(ds)
    return _with_time(_labelled(ds, subjects[0])) if known and len(subjects) == 1 else ds


def _chunked(ds: xr.Dataset, dim: str, size: int) -> xr.Dataset:
    """Chunk what runs along `dim`; the rest is small."""
    ds = ds.copy()
    for name, variable in ds.variables.items():
        if dim in variable.dims and variable.size and name not in ds.xindexes:
            ds[name] = variable.chunk({own: size if own == dim else -1 for own in variable.dims})
    return ds


def _valid(ds: xr.Dataset) -> xr.Dataset:
    ds = ds.copy()
    for name, variable in ds.variables.items():
        attrs, encoding = dict(variable.attrs), variable.encoding
        if (
            variable.dtype.kind != "f"
            or name in ds.xindexes
            or not {"valid_range", "valid_min", "valid_max"} & set(attrs)
        ):
            continue
        limits = np.ravel(attrs.pop("valid_range", [attrs.pop("valid_min", -np.inf), attrs.pop("valid_max", np.inf)]))
        if limits.dtype.kind in "fiu" and limits.size == 2:
            stored = np.dtype(encoding.get("dtype", variable.dtype)).kind
            own = np.asarray(
                variable.attrs.get("valid_range", variable.attrs.get("valid_min", variable.attrs.get("valid_max")))
            )
            if stored == "f" or own.dtype.kind != "f":  # limits are in the packed units
                limits = limits * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0)
            low, high = np.sort(limits).astype(variable.dtype)
            ds[name] = xr.Variable(variable.dims, variable.where((variable >= low) & (variable <= high)).data, attrs)
    return ds


def _contiguous(ds: xr.Dataset, name: str) -> tuple[str, str, Ints, None]:
    sample = _named_dim(ds, name, "sample_dimension")
    counts = np.nan_to_num(ds.variables[name].values).astype(np.int64)
    if (counts < 0).any() or counts.sum() != ds.sizes[sample]:
        raise DataError(
            f"The counts in {name!r} add up to {counts.sum()} (the least is {counts.min()}), but {sample!r} has "
            f"{ds.sizes[sample]} entries, so measurements cannot be matched to subjects. "
            "The file was cut or miswritten."
        )
    return str(ds.variables[name].dims[0]), sample, counts, None


def _indexed(ds: xr.Dataset, name: str) -> tuple[str, str, Ints, Ints | None]:
    subject, index = _named_dim(ds, name, "instance_dimension"), ds.variables[name].values
    rows = np.flatnonzero(~np.isnan(index))  # CF lets unused entries be missing
    owner = index[rows].astype(np.int64)
    if outside := np.unique(owner[(owner < 0) | (owner >= ds.sizes[subject])]).tolist():
        raise DataError(
            f"{name!r} points to {listing(outside, 3)}, but {subject!r} runs from 0 to {ds.sizes[subject] - 1}."
        )
    order = rows[np.argsort(owner, kind="stable")]
    in_place = np.array_equal(order, np.arange(index.size))
    return (
        subject,
        str(ds.variables[name].dims[0]),
        np.bincount(owner, minlength=ds.sizes[subject]),
        None if in_place else order,
    )


def _named_dim(ds: xr.Dataset, name: str, attribute: str) -> str:
    dim = str(ds.variables[name].attrs[attribute])
    if dim not in ds.dims:
        raise DataError(f"{name!r} has {attribute} = {dim!r}, but the dimensions are {listing(ds.dims)}.")
    return dim


def _unpacked(ds: xr.Dataset, subject: str, sample: str, padding: Padding, order: Ints | None) -> xr.Dataset:
    obs = sample if sample not in ds.variables else unused("obs", [*ds.variables, *ds.dims])
    schedule = fingerprint(padding.counts)
    variables = {}
    for name, variable in ds.variables.items():
        if variable.dims == (sample,):
            values = variable.data if order is None else variable.data[order]
            variables[name] = xr.Variable((subject, obs), padding(values), variable.attrs | {SCHEDULE: schedule})
        elif sample not in variable.dims:
            variables[name] = variable.compute() if padding.subjects_per_chunk is None else variable
    if dropped := [
        name
        for name in ds.data_vars
        if name not in variables and ds.variables[name].sizes.get(sample) and ds[name].ndim > 1
    ]:
        warn(f"{listing(dropped)} have further dimensions besides {sample!r}, and were left out.", DataWarning)
    unpacked = xr.Dataset(variables, attrs=ds.attrs).set_coords([name for name in ds.coords if name in variables])
    unpacked = _with_time(roles.set_axes(unpacked, subject))
    # Where the time is still unsettled, a marked index would stop the guess from being reported on use.
    return unpacked.assign_coords({obs: padding.obs(obs)}) if roles.marked(unpacked, "time") else unpacked


def _with_time(ds: xr.Dataset) -> xr.Dataset:
    """Make the time a marked coordinate, so that it stays with a variable that is selected."""
    curves = [
        str(name)
        for name, v in ds.data_vars.variables.items()
        if v.ndim == 2 and not roles.looks_like_time(str(name), v)
    ]
    try:
        widest = max(curves, key=lambda name: ds.variables[name].size)
        return roles.set_axes(ds, time=roles.time_name(ds, widest, roles.subject_dims(ds)))
    except ValueError:  # reported on use, unless set_axes settles it first
        return ds


def _inherit(ds: xr.Dataset, index: str, subject: str) -> xr.Dataset:
    """Give each profile the variables of its station or trajectory."""
    parent = _named_dim(ds, index, "instance_dimension")
    if ds.variables[index].dims != (subject,):
        return ds
    _indexed(ds, index)
    return ds.drop_vars(index).isel({parent: xr.Variable(subject, np.nan_to_num(ds[index].values).astype(int))})


def _labelled(ds: xr.Dataset, subject: str) -> xr.Dataset:
    """Label the subjects by the file's own ids, where those are unique."""
    if subject in ds.indexes and not ds.indexes[subject].is_unique:
        ds = ds.assign_coords(
            {unused(f"{subject}_id", ds.variables): ds[subject].variable.to_base_variable()}
        ).drop_vars(subject)
    elif subject not in ds.indexes or not ds.variables[subject].attrs.keys() - {ROLE}:
        for role in roles.CF_IDS:
            for variable in (
                v for v in ds.variables.values() if v.attrs.get("cf_role") == role and v.dims == (subject,)
            ):
                labels = xr.DataArray(variable.values).to_series()
                labels = as_text(labels) if variable.dtype.kind in "OSU" else labels
                if labels.is_unique and not labels.hasnans:
                    return roles.set_axes(ds.assign_coords({subject: np.array(labels.tolist())}), subject)
    return roles.set_axes(ds, subject)


def to_ragged(data: roles.Data) -> xr.Dataset:
    """The CF contiguous ragged form, without padding. Save it with ``to_netcdf``; `xfda.open_dataset` reads it back."""
    ds = roles.with_subject_dims(roles.as_dataset(data))
    subjects, times = roles.curve_axes(ds)
    if len(subjects) != 1 or len(set(times.values())) != 1:
        raise DataError(
            f"A ragged file has one subject dimension and one time, but here they are {listing(subjects)} and "
            f"{listing(dict.fromkeys(times.values()))}. Select the variables of one time, and stack the subjects."
        )
    subject, time = subjects[0], next(iter(times.values()))
    sizes = {subject: ds.sizes[subject], (dim := roles.along(ds, time, subjects)): ds.sizes[dim]}
    cells = {
        str(name): variable.to_base_variable().set_dims(sizes).transpose(*sizes).values
        for name, variable in ds.variables.items()
        if dim in variable.dims and set(variable.dims) <= set(sizes) and variable.attrs.get(ROLE) not in ("obs", "mask")
    }
    keep = ~is_missing(cells[time])
    if ds.variables[time].ndim == 1:
        keep = keep & np.any([~is_missing(cells[name]) for name in times], axis=0)
    for mask in roles.masks(ds, sizes):
        keep = keep & (mask.set_dims(sizes).transpose(*sizes).values == 1)

    ragged = ds.drop_dims([dim]).drop_encoding()
    sample = unused("obs", [*ragged.variables, *ragged.dims, *cells])
    for name, values in cells.items():
        ragged[name] = sample, values[keep], {k: v for k, v in ds.variables[name].attrs.items() if k != SCHEDULE}
    ragged[unused("row_size", ragged.variables)] = (
        subject,
        keep.sum(axis=1, dtype=np.int32),
        {"sample_dimension": sample},
    )
    vertical = ds.variables[time].attrs.get("axis") == "Z" or "positive" in ds.variables[time].attrs
    feature, role = ("profile", "profile_id") if vertical else ("timeSeries", "timeseries_id")
    ragged = roles.set_axes(ragged.set_coords([name for name in cells if name in ds.coords or name == time]), subject)
    for variable in ragged.variables.values():
        variable.attrs.pop("cf_role", None)
    ragged.variables[subject].attrs["cf_role"] = role
    ragged.variables[time].attrs[ROLE] = "time"
    return ragged.assign_attrs(featureType=feature, Conventions=ds.attrs.get("Conventions", "CF-1.11"))
