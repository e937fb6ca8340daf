"""Plots of the measurements themselves."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from xfda.data.factors import levels_of
from xfda.data.panel import Panel
from xfda.data.roles import Data
from xfda.engine import Feed
from xfda.numerics.blocks import Block
from xfda.numerics.survey import census
from xfda.plot import charts
from xfda.plot.style import axes, label, name_axis, positions, text


def plot_curves(
    data: Data, variable: str | None = None, *, by: str | None = None, most: int = 200, ax: Any = None
) -> Any:
    """Draw the raw curves of up to `most` subjects, coloured by the levels of the scalar `by`. Returns the Axes."""
    panel = Panel(data, variable)
    factor = None if by is None else levels_of(panel, panel.find(by), 20)
    columns = [] if factor is None else [Feed(factor.codes, (panel.column(factor.name),))]
    block, time, value = measurements(panel, panel.lead, columns, most)
    ax, points, x = axes(ax), block.curves[0].points, positions(time)
    codes = np.zeros(len(block)) if factor is None else block.columns[0]
    style = {"linewidth": 0.7, "alpha": min(1, 4 / np.sqrt(max(len(block), 1))), "markersize": 2}
    for code, name in enumerate([""] if factor is None else factor.labels):
        for i in np.flatnonzero(codes == code):
            own = slice(points.offsets[i], points.offsets[i + 1])
            ax.plot(x[own], value.values[own], "o-" if points.counts[i] < 25 else "-", color=f"C{code}", **style)
        ax.plot([], [], color=f"C{code}", label=text(name))
    if factor is not None:
        ax.legend(title=text(factor.name), frameon=False, fontsize="small", title_fontsize="small")
    name_axis(ax.xaxis, time)
    ax.set_ylabel(label(value))
    return ax


def plot_design(data: Data, variable: str | None = None, other: str | None = None, *, ax: Any = None) -> Any:
    """Draw the pairs of times seen in one subject: where a covariance, or one with `other`, has data.

    Returns the Axes.
    """
    panel = Panel(data, variable)
    readings = [panel.curve(name) for name in (panel.lead, other or panel.lead)]
    block = panel.source(readings).sum(census).sample
    block = block.take(slice(1 + np.searchsorted(np.cumsum(block.curves[0].counts * block.curves[1].counts), 500_000)))
    x, y = (curves.points for curves in block.curves)
    repeats = y.counts[x.owner]
    here = np.repeat(np.arange(x.time.size), repeats)
    there = np.arange(repeats.sum()) + np.repeat(y.offsets[x.owner] - np.cumsum(repeats) + repeats, repeats)
    keep = (here != there) | (other is not None)
    s, t = (
        _times(r.variable.axis, p.time[places[keep]])
        for r, p, places in zip(readings, (x, y), (here, there), strict=True)
    )
    ax = axes(ax)
    charts.cloud(positions(s), positions(t), ax)
    name_axis(ax.xaxis, s, text(f"{readings[0].variable.name} at "))
    name_axis(ax.yaxis, t, text(f"{readings[1].variable.name} at "))
    return ax


def measurements(
    data: Data | Panel, name: str, columns: Any = (), most: int | None = None
) -> tuple[Block, xr.DataArray, xr.DataArray]:
    """A sample of subjects, and their times and values end to end."""
    panel = data if isinstance(data, Panel) else Panel(data, name)
    reading = panel.curve(name)
    block = panel.source([reading], columns=columns).sum(census).sample.take(slice(most))
    points, variable = block.curves[0].points, reading.variable
    attrs = {"long_name": variable.long_name, "units": variable.units or "1"}
    return block, _times(variable.axis, points.time), xr.DataArray(points.value, dims="point", attrs=attrs)


def _times(axis: Any, numbers: Any) -> xr.DataArray:
    return xr.DataArray(axis.times(numbers), dims="point", name=axis.name, attrs=axis.attrs)
