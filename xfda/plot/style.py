"""Axes, labels and colours that all plots share."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.axis import Axis

MOST_POINTS = 5000  # beyond this, a scatter becomes a density


def pyplot() -> Any:
    import matplotlib.pyplot

    return matplotlib.pyplot


def axes(ax: Any = None) -> Any:
    ax = pyplot().subplots(figsize=(5.6, 3.8), layout="constrained")[1] if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(words: object) -> str:
    """Users' words as they are: matplotlib would read dollar signs as mathematics, and hide a leading underscore."""
    plain = str(words).replace("$", r"\$")
    return " " + plain if plain.startswith("_") else plain


def label(array: xr.DataArray, width: int = 38) -> str:
    units = array.attrs.get("units", "1")
    name = str(array.attrs.get("long_name", array.name))
    return textwrap.fill(text(name if units == "1" else f"{name} [{units}]"), width)


def positions(coordinate: xr.DataArray) -> Any:
    """Times as matplotlib can place them: durations in days, and other calendars in years."""
    axis = Axis.of(str(coordinate.name), coordinate.variable)
    if axis.kind in ("number", "date"):
        return coordinate.values
    days = axis.numbers(coordinate.values)
    if axis.kind == "duration":
        return days
    return 1970 + days / {"360_day": 360, "noleap": 365, "all_leap": 366}.get(axis.kind, 365.25)


def name_axis(axis: Any, coordinate: xr.DataArray, prefix: str = "") -> None:
    """Label one of a plot's axes with a time coordinate."""
    if coordinate.dtype.kind == "M":
        from matplotlib import dates

        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    units = {"m": " [day]", "O": " [year]"}.get(coordinate.dtype.kind, "")
    axis.set_label_text(prefix + label(coordinate) + units)


def zero_line(ax: Any) -> None:
    ax.axhline(0, color="0.6", linewidth=0.7, zorder=0)


def colour_scale(values: Any, diverging: bool) -> dict[str, Any]:
    """A scale centred on zero, unless the values are all positive and need not be."""
    if not diverging and np.nanmin(values, initial=0) >= 0:
        return {"cmap": "viridis"}
    reach = np.nanmax(np.abs(values), initial=0) or 1
    return {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
