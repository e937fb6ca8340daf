"""Figures of several panels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.names import has, listing
from xfda.data.panel import Variable
from xfda.plot import charts
from xfda.plot.data import measurements
from xfda.plot.style import pyplot, text

Drawing = Callable[[Any], Any]


def one(panels: Mapping[str, Drawing], kind: str, ax: Any) -> Any:
    if kind not in panels:
        raise ValueError(f"There is no plot {kind!r}. Choose from {listing(['overview', *panels], 20)}.")
    return panels[kind](ax)


def grid(drawings: Sequence[Drawing], columns: int, ax: Any = None, **options: Any) -> Any:
    """Draw each panel, on new axes or on as many of the user's; returns the Figure."""
    columns = min(columns, len(drawings))
    rows = -(-len(drawings) // columns)
    if ax is None:
        size = max(4.2 * columns, 5.6), max(3.2 * rows, 3.8)
        every = (
            pyplot().subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **options)[1].ravel()
        )
        for spare in every[len(drawings) :]:
            spare.remove()
    else:
        every = np.ravel(ax)
        if len(every) < len(drawings):
            raise ValueError(
                f"This figure has {len(drawings)} panels, so ax= needs as many Axes; or draw one kind of plot."
            )
    for draw, own in zip(drawings, every, strict=False):
        draw(own)
    return every[0].figure


def subjects(
    ds: xr.Dataset, variable: Variable, curves: xr.DataArray, bounds: xr.DataArray | None, ax: Any = None
) -> Any:
    """A panel for each subject: its curve, its interval and its measurements."""
    dim = curves.dims[0]

    def draw(place: int, ax: Any) -> None:
        charts.band(curves[place], None if bounds is None else bounds[place], ax)
        if has(variable.name, ds.variables):
            _, time, value = measurements(ds.isel({dim: [place]}), variable.name)
            ax.plot(
                charts.positions(time),
                np.log(value.values) if variable.log else value.values,
                "o",
                color="C3",
                markersize=4 if value.size < 40 else 1.5,
            )
        ax.set_title(text(f"{dim} {curves[dim].values[place]}"), fontsize="medium")

    return grid([partial(draw, place) for place in range(curves.sizes[dim])], 3, ax, sharex=True, sharey=True)
