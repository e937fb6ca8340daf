"""Ragged runs of measurements as padded (subject, obs) arrays; lazily where padding would dwarf the data."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.roles import ROLE
from xfda.engine import is_chunked
from xfda.numerics.arrays import Ints

_CHUNK_CELLS = 2_000_000


@dataclass(frozen=True)
class Padding:
    """Subject i owns the next `counts[i]` measurements."""

    counts: Ints
    subjects_per_chunk: int | None = None  # set to pad lazily whatever the shape

    @cached_property
    def width(self) -> int:
        return max(1, int(self.counts.max(initial=0)))

    @cached_property
    def lazy(self) -> bool:
        cells = self.counts.size * self.width
        return self.subjects_per_chunk is not None or cells > max(10 * self.counts.sum(), _CHUNK_CELLS // 10)

    def obs(self, dim: str) -> xr.Variable:
        """The index of the padded dimension, which lets xarray align unequal widths."""
        return xr.Variable(dim, np.arange(self.width), {ROLE: "obs"})

    def __call__(self, values: Any) -> Any:
        if not self.lazy and not is_chunked(values):
            return pad(values, self.counts, self.width)
        import dask.array as da

        size = self.subjects_per_chunk or max(1, _CHUNK_CELLS // self.width)
        counts = da.from_array(self.counts, chunks=size)
        runs = tuple(np.add.reduceat(self.counts, np.arange(0, self.counts.size, size)).tolist())
        # An empty run would be dropped by rechunking, so runs are cut by slicing.
        flat = values if is_chunked(values) else da.from_array(values, chunks=(runs,), name=False)
        if flat.chunks != (runs,):
            ends = np.cumsum(runs)
            flat = flat.rechunk((runs,)) if all(runs) else _cut(flat, ends - runs, ends)
        dtype = pad(np.empty(0, values.dtype), np.zeros(0, np.int64), 1).dtype
        return da.blockwise(
            pad, "ij", flat, "i", counts, "i", self.width, None, new_axes={"j": self.width},
            adjust_chunks={"i": counts.chunks[0]}, align_arrays=False, meta=np.empty((0, 0), dtype),
        )  # fmt: skip


def _cut(flat: Any, starts: Ints, ends: Ints) -> Any:
    import dask.array as da

    parts = [flat[a:b].rechunk(-1).to_delayed()[0] for a, b in zip(starts, ends, strict=True)]
    graph = da.core.HighLevelGraph.from_collections
    name = f"runs-{flat.name}-{zlib.crc32(ends.tobytes())}"
    layer: dict[Any, Any] = {(name, i): part.key for i, part in enumerate(parts)}
    return da.Array(graph(name, layer, parts), name, (tuple((ends - starts).tolist()),), meta=flat._meta)


def blank(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """A type that can hold both these values and a missing one, and that missing value."""
    if dtype.kind in "mM":
        return dtype, "NaT"
    if dtype.kind in "US":
        return dtype, ""
    return (dtype if dtype.kind in "fO" else np.float64), np.nan


def pad(values: Any, counts: Ints, width: int) -> Any:
    dtype, fill = blank(values.dtype)
    padded = np.full((counts.size, width), fill, dtype)
    padded[np.arange(width) < counts[:, None]] = values
    return padded


def fingerprint(*arrays: Any) -> str:
    """Tells one table's times from another's."""
    total = 0
    for array in arrays:
        total = zlib.crc32(
            np.ascontiguousarray(array.astype(str) if array.dtype == object else array).view(np.uint8).data, total
        )
    return f"{total:08x}"
