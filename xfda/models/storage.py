"""Results as Datasets and files.

A result is a tree of frozen dataclasses. Its arrays become variables, and the rest one JSON
attribute. Reading builds only classes named in `_classes`; nothing in a file is evaluated.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Hashable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np
import pandas as pd
import xarray as xr

from xfda import engine
from xfda.data.names import unused
from xfda.errors import DataError

FORMAT = 1
_TIME_TYPE = "xfda_type"
_RESULTS = "FPCA", "FSVD", "CurveFLM", "ScalarFLM", "SIR"


@cache
def _classes() -> dict[str, type]:
    """The result classes, and the dataclasses that their fields' annotations lead to."""
    waiting = [getattr(import_module("xfda"), name) for name in _RESULTS]
    found: dict[str, type] = {}
    while waiting:
        kind = waiting.pop()
        waiting += get_args(kind)
        if isinstance(kind, type) and is_dataclass(kind) and kind.__name__ not in found:
            found[kind.__name__] = kind
            waiting += get_type_hints(kind).values()
    return found


def encode(result: Any, exports: Mapping[str, xr.DataArray]) -> xr.Dataset:
    writer = _Writer()
    for name, array in exports.items():
        writer.labelled(name, array)
    tree = writer.node(result, "model")
    attrs = {"title": f"xfda {type(result).__name__}", "xfda_format": FORMAT, "xfda_model": json.dumps(tree)}
    return xr.Dataset(writer.variables, attrs=attrs).set_coords(list(writer.coords))


class _Writer:
    def __init__(self) -> None:
        self.variables: dict[str, xr.Variable] = {}
        self.coords: dict[str, None] = {}
        self.sizes: dict[str, int] = {}

    def node(self, value: Any, path: str) -> Any:
        if is_dataclass(value):
            entries = {f.name: self.node(getattr(value, f.name), f"{path}.{f.name.lstrip('_')}") for f in fields(value)}
            return {"class": type(value).__name__, "fields": entries}
        if isinstance(value, xr.Dataset):
            return {
                "dataset": {
                    str(name): self.labelled(f"{path}_{name}", array) for name, array in value.data_vars.items()
                }
            }
        if isinstance(value, xr.DataArray):
            return self.labelled(path, value)
        if isinstance(value, np.ndarray):
            if not value.size:
                return {"empty": list(value.shape)}
            dims = [f"model.n{size}" + "_" * value.shape[:axis].count(size) for axis, size in enumerate(value.shape)]
            return {"array": self._add(path, xr.Variable(dims, value.copy()))}
        if isinstance(value, tuple | list):
            return [self.node(entry, f"{path}.{place}") for place, entry in enumerate(value)]
        if isinstance(value, dict):
            return {
                "mapping": {
                    key: self.node(entry, f"{path}.{place}") for place, (key, entry) in enumerate(value.items())
                }
            }
        return value.item() if isinstance(value, np.generic) else value

    def labelled(self, name: str, array: xr.DataArray) -> dict[str, Any]:
        """Add an array with its coordinates, under other names where theirs are taken or not allowed."""
        name = re.sub(r"^model\.(?=scores)", "", name)
        stacked = {
            str(d): list(i.names) for d, i in array.indexes.items() if isinstance(i, pd.MultiIndex) and d in array.dims
        }
        array = array.reset_index(list(stacked)) if stacked else array
        own = {key: _plain(coordinate.variable) for key, coordinate in array.coords.items()}
        dims = {dim: self._dim(dim, size, own.get(dim), name) for dim, size in array.sizes.items()}

        def moved(variable: xr.Variable) -> xr.Variable:
            return xr.Variable([dims[dim] for dim in variable.dims], variable.data, variable.attrs)

        coords = {}
        for key, variable in own.items():
            stored, variable = dims.get(key, _legal(str(key))), moved(variable)
            same = stored in self.coords and self.variables[stored].equals(variable)
            if key in dims and not same:
                self.variables[stored] = variable
            coords[str(key)] = stored if same or key in dims else self._add(stored, variable)
            self.coords[coords[str(key)]] = None
        stored = self._add(name, moved(_plain(array.variable)))
        return {"labelled": stored, "name": array.name, "dims": list(array.dims), "coords": coords, "stacked": stacked}

    def _dim(self, dim: Hashable, size: int, labels: xr.Variable | None, owner: str) -> str:
        for name in _legal(str(dim)), _legal(f"{dim}_{owner}"):
            there = self.variables.get(name)
            if name not in self.sizes and there is None:
                break
            if self.sizes.get(name) == size and (
                labels is None or (there is not None and np.array_equal(there.values, labels.values))
            ):
                return name
        name = unused(name, [*self.sizes, *self.variables])
        self.sizes[name] = size
        return name

    def _add(self, name: str, variable: xr.Variable) -> str:
        name = unused(_legal(name), [*self.variables, *self.sizes])
        self.variables[name] = variable
        return name


def _legal(name: str) -> str:
    return re.sub(r"^(?!\w)|[/\s\x00-\x1f\x7f]", "_", name)[:200]


def _plain(variable: xr.Variable) -> xr.Variable:
    """Without encoding, pandas' own array types, or attributes that NetCDF refuses."""
    data = (
        variable.data
        if engine.is_chunked(variable.data) and variable.dtype != object
        else np.asarray(variable.to_numpy())
    )
    if data.dtype == object and not any(hasattr(entry, "calendar") for entry in data.ravel()[:1]):
        text = pd.Series(data.ravel()).astype("string").fillna("")
        data = text.to_numpy(str).reshape(data.shape)
    attrs = {
        k: v
        for k, v in variable.attrs.items()
        if isinstance(v, str | int | float | np.number) and not isinstance(v, bool)
    }
    for key in ("bounds", "_FillValue", "missing_value", "scale_factor", "add_offset", "coordinates"):
        attrs.pop(key, None)
    if data.dtype.kind in "mMO":
        attrs = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
        attrs[_TIME_TYPE] = str(data.dtype)
    return xr.Variable(variable.dims, data, attrs)


def _with_times(variable: xr.Variable) -> xr.Variable:
    """Times in the type that was saved. xarray's own guess from the units differs between its versions."""
    if _TIME_TYPE not in variable.attrs:
        return variable
    dtype = np.dtype(variable.attrs[_TIME_TYPE])
    unit: Any = "ns" if dtype.kind == "O" else np.datetime_data(dtype)[0]
    dates = xr.coders.CFDatetimeCoder(use_cftime=dtype.kind == "O", time_unit=unit)
    alone = xr.Dataset({" times": variable.to_base_variable()})
    decoded = xr.decode_cf(alone, decode_times=dates, decode_timedelta=True).variables[" times"]
    attrs = {key: value for key, value in decoded.attrs.items() if key not in (_TIME_TYPE, "dtype")}
    return xr.Variable(decoded.dims, decoded.values.astype(dtype), attrs)


def write(ds: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write beside the target, then swap it in."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {os.fspath(target.parent)!r} does not exist.")
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        if any(engine.is_chunked(variable.data) for variable in ds.variables.values()):
            engine.compute(ds.to_netcdf(draft, engine="netcdf4", compute=False), "saving")
        else:
            ds.to_netcdf(draft, engine="netcdf4")
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(source: str | os.PathLike[str] | xr.Dataset, *, chunks: int | None = None) -> Any:
    """Open a result saved by its ``to_netcdf`` or made by its ``to_dataset``.

    Parameters
    ----------
    chunks
        Leave the scores on disk, in dask chunks of this many subjects.
    """
    if isinstance(source, xr.Dataset):
        return _decode(source, "This Dataset", chunks)
    where = repr(os.fspath(source))
    try:
        ds = xr.open_dataset(source, engine="netcdf4", decode_times=False, decode_timedelta=False)
    except (FileNotFoundError, PermissionError):
        raise
    except OSError as error:
        raise DataError(f"{where} cannot be read: it is truncated, damaged or not NetCDF ({error}).") from error
    if chunks is not None:
        return _decode(ds, where, chunks)
    with ds:
        return _decode(ds, where, None)


def _decode(ds: xr.Dataset, where: str, chunks: int | None) -> Any:
    version = ds.attrs.get("xfda_format")
    if version is None:
        raise DataError(f"{where} is not a saved xfda result. Open data with xfda.open_dataset.")
    if version != FORMAT:
        raise DataError(f"{where} has format version {version}, but this xfda reads up to {FORMAT}. Upgrade xfda.")

    def build(node: Any, lazy: bool = False) -> Any:
        if isinstance(node, list):
            return tuple(map(build, node))
        if not isinstance(node, dict):
            return node
        if "class" in node:
            return _classes()[node["class"]](**{k: build(v, k == "_scores") for k, v in node["fields"].items()})
        if "mapping" in node:
            return {key: build(entry) for key, entry in node["mapping"].items()}
        if "dataset" in node:
            return xr.Dataset({name: build(entry, lazy) for name, entry in node["dataset"].items()})
        if "labelled" in node:
            return _labelled(ds, node, chunks if lazy else None)
        return np.zeros(node["empty"]) if "empty" in node else np.array(ds.variables[node["array"]].values)

    try:
        return build(json.loads(ds.attrs["xfda_model"]))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{where} is damaged: part of the saved result is missing or altered ({error!r}).") from error


def _labelled(ds: xr.Dataset, node: dict[str, Any], chunks: int | None) -> xr.DataArray:
    variable = _with_times(ds.variables[node["labelled"]])
    dims = dict(zip(variable.dims, node["dims"], strict=True))
    coords = {key: _with_times(ds.variables[stored]) for key, stored in node["coords"].items()}
    coords = {key: xr.Variable([dims[dim] for dim in c.dims], c.values, c.attrs) for key, c in coords.items()}
    data = variable.values if chunks is None else variable.chunk({variable.dims[0]: chunks}).data
    array = xr.DataArray(data, coords, node["dims"], node["name"], dict(variable.attrs))
    return array.set_index(node["stacked"]) if node["stacked"] else array
