"""One chunk of a variable into clean floats: the door through which every layout passes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from xfda.data.axis import Axis
from xfda.errors import DataError
from xfda.numerics.arrays import Floats
from xfda.numerics.blocks import Curves, Grid, Points

_NETCDF_FILL = 9.9692e36  # what NetCDF leaves in cells that were never written
# Codes for "missing" that files use without declaring them, also as rounded to single precision.
_NINES = [sign * (10.0**digits - last) for sign in (-1, 1) for digits in (3, 4, 5, 6, 7) for last in (1, 0.1, 0.01)]
_CODES = np.array([code for code in _NINES if not 0 < code < 9999] + [-32767, -32768])


def to_curves(name: str, axis: Axis, grid: Floats | None, value: Any, *others: Any) -> Curves:
    """`others` are the chunk's times, unless it has a shared `grid`, and then its masks."""
    times, masks = (axis.numbers(others[0]), others[1:]) if grid is None else (grid, others)
    value = as_floats(name, value)
    for mask in masks:
        value = np.where(mask == 1, value, np.nan)
    if grid is not None and (np.diff(grid) > 0).all() and np.isfinite(grid).all():
        curves = Grid(grid, value)
        if not curves.has_suspects() or (clean := without_fills(name, value)) is value:
            return curves
        return Grid(grid, clean)
    points = Points.from_padded(times, value)
    time, value = without_fills(axis.name, points.time), without_fills(name, points.value)
    return points if time is points.time and value is points.value else points.where(~np.isnan(time + value))


def as_floats(name: str, values: Any) -> Floats:
    """Numbers, booleans, or text that spells numbers."""
    if values.dtype.kind in "fiub":
        return np.ascontiguousarray(values, np.float64)
    if values.dtype.kind not in "OUST":
        raise DataError(f"{name!r} holds {values.dtype} values, not real numbers. Convert it first.")
    text = as_text(pd.Series(values.ravel()))
    numbers = pd.to_numeric(text, errors="coerce")
    unread = text[numbers.isna() & text.notna()]
    if len(unread):
        raise not_numbers(name, str(unread.iloc[0]))
    return numbers.to_numpy(np.float64, na_value=np.nan).reshape(values.shape)


def as_text(values: pd.Series[Any]) -> pd.Series[Any]:
    """Text in one Unicode form, without surrounding blanks; what is blank is missing."""
    text = values.astype("string").str.strip().str.normalize("NFC")
    return text.mask(text == "")


def not_numbers(name: str, example: str) -> DataError:
    remedy = "Replace such entries with a number or NaN"
    if "," in example:
        remedy = "Read the file with decimal=',' or thousands=','"
    return DataError(f"{name!r} should be numeric, but holds the text {example!r}. {remedy}.")


def without_fills(name: str, values: Floats) -> Floats:
    """Mask NetCDF's own fill value; refuse infinities, and missing-value codes that stand far from the data."""
    low, high = np.fmin.reduce(values, axis=None, initial=0.0), np.fmax.reduce(values, axis=None, initial=0.0)
    if np.isinf(low) or np.isinf(high):
        raise DataError(
            f"{name!r} holds the value {low if np.isinf(low) else high}, perhaps from a log of 0 or a division by 0. "
            f"Mask it with ds[{name!r}].where(np.isfinite(ds[{name!r}]))."
        )
    if abs(high / _NETCDF_FILL - 1) < 1e-5:
        return without_fills(name, np.where(values == high, np.nan, values))
    for extreme in low, high:
        if abs(extreme) < 1e19 and not ((extreme == _CODES) | (_CODES.astype(np.float32) == extreme)).any():
            continue
        rest = values[(values != extreme) & ~np.isnan(values)]
        factor = 1e8 if abs(extreme) >= 1e19 else 20 if extreme > 0 else 3
        if rest.size and (abs(extreme) > factor * np.abs(rest).max() or -1e19 < extreme < 0 <= rest.min()):
            raise DataError(
                f"{name!r} holds {extreme:.8g}, far from its other values, which looks like a code for missing data. "
                f"Replace it with NaN, for instance with pandas' na_values= or .where(ds[{name!r}] != {extreme:.8g})."
            )
    return values
