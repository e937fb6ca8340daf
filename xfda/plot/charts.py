"""Single panels. Each takes labelled arrays and an optional Axes, and returns the Axes."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from xfda import engine
from xfda.plot.style import MOST_POINTS, axes, colour_scale, label, name_axis, positions, text, zero_line


def band(curve: xr.DataArray, bounds: xr.DataArray | None, ax: Any = None, zero: bool = False) -> Any:
    """A curve, or one for each entry of its first dimension, with shaded bounds."""
    ax, time = axes(ax), curve[curve.dims[-1]]
    values = curve.values.reshape(-1, time.size)
    names = (
        [", ".join(map(str, np.atleast_1d(key))) for key in curve.stack(_all=curve.dims[:-1])._all.values]
        if curve.ndim > 1
        else [""]
    )
    for place, name in enumerate(names):
        (line,) = ax.plot(positions(time), values[place], label=text(name))
        if bounds is not None:
            low, high = bounds.values.reshape(-1, time.size, 2)[place].T
            ax.fill_between(positions(time), low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if curve.ndim > 1:
        ax.legend(
            title=text(", ".join(map(str, curve.dims[:-1]))), edgecolor="none", fontsize="small", title_fontsize="small"
        )
    if zero:
        zero_line(ax)
    name_axis(ax.xaxis, time)
    ax.set_ylabel(label(curve))
    return ax


def lines(functions: xr.DataArray, ax: Any = None, shares: xr.DataArray | None = None) -> Any:
    """Numbered functions, with their shares in the legend."""
    dim = functions.dims[0]
    if shares is not None:
        functions = functions.assign_coords(
            {dim: [f"{k}: {float(shares.sel({dim: k})):.1%}" for k in functions[dim].values]}
        )
    return band(functions, None, ax, zero=True)


def mode(mean: xr.DataArray, function: xr.DataArray, eigenvalues: xr.DataArray, ax: Any = None) -> Any:
    """The mean, and the mean moved two standard deviations along one component."""
    ax, time, number = axes(ax), mean[mean.dims[0]], int(function.component)
    move = 2 * np.sqrt(float(eigenvalues.sel(component=number))) * function.values
    for sign, colour, name in (1, "C3", "+2 sd"), (0, "0.4", "mean"), (-1, "C0", "−2 sd"):
        ax.plot(positions(time), mean.values + sign * move, color=colour, label=name)
    ax.legend(title=f"component {number}", edgecolor="none", fontsize="small", title_fontsize="small")
    name_axis(ax.xaxis, time)
    ax.set_ylabel(label(mean.assign_attrs(long_name=mean.attrs["long_name"].removeprefix("mean of "))))
    return ax


def surface(values: xr.DataArray, ax: Any = None, bounds: xr.DataArray | None = None, diverging: bool = False) -> Any:
    """A surface, with its first dimension across. Where the bounds exclude zero it is outlined and dotted."""
    ax, (across, up) = axes(ax), (values[dim] for dim in values.dims)
    x, y = positions(across), positions(up)
    mesh = ax.pcolormesh(
        x, y, values.values.T, shading="nearest", rasterized=True, **colour_scale(values.values, diverging)
    )
    ax.figure.colorbar(mesh, ax=ax).set_label(label(values))
    if bounds is not None:
        clear = np.maximum(bounds.values[..., 0], -bounds.values[..., 1]).T
        if np.nanmax(clear) > 0:
            ax.contourf(x, y, clear, [0, np.inf], colors="none", hatches=[".."])
            ax.contour(x, y, clear, [0], colors="k", linewidths=0.7)
    for axis, time in (ax.xaxis, across), (ax.yaxis, up):
        name_axis(axis, time, f"{time.name}: " if "long_name" in time.attrs else "")
    return ax


def scree(shares: xr.DataArray, ax: Any = None) -> Any:
    ax, shares = axes(ax), shares[:15]
    numbers = shares[shares.dims[0]].values
    ax.bar(numbers, shares.values)
    ax.plot(numbers, shares.values.cumsum(), "o-", color="C1", markersize=4, label="cumulative")
    ax.set(xlabel=shares.dims[0], ylabel=label(shares), xticks=numbers[:: 1 + len(numbers) // 11], ylim=(0, 1.05))
    ax.legend(frameon=False, fontsize="small", loc="center right")
    return ax


def scores(values: xr.DataArray, component: int = 1, ax: Any = None) -> Any:
    """A map of one component's scores, or its scatter against the next one's."""
    ax, chosen = axes(ax), values.sel(component=component)
    title = label(chosen.assign_attrs(long_name=f"score {component}"))
    if chosen.ndim == 2:
        return surface(chosen.T.assign_attrs(long_name=f"score {component}"), ax, diverging=True)
    if component + 1 not in values.component:
        ax.hist(finite(chosen)[0], bins=40)
        ax.set(xlabel=title, ylabel="subjects")
        return ax
    following = values.sel(component=component + 1)
    x, y = finite(chosen, following)
    cloud(x, y, ax)
    ax.set(xlabel=title, ylabel=label(following.assign_attrs(long_name=f"score {component + 1}")))
    return ax


def finite(*arrays: xr.DataArray) -> list[Any]:
    """The entries that all the arrays have, from at most the first million subjects."""
    parts = [array[:1_000_000].data for array in arrays]
    flat = [
        np.ravel(part) for part in (engine.compute(parts, "scoring") if any(map(engine.is_chunked, parts)) else parts)
    ]
    keep = np.all([values == values for values in flat], axis=0)
    return [values[keep] for values in flat]


def cloud(x: Any, y: Any, ax: Any, **style: Any) -> None:
    """Points, or their density where there are too many to tell apart."""
    if len(x) <= MOST_POINTS:
        ax.scatter(x, y, s=12 if len(x) < 500 else 5, alpha=0.6, linewidths=0, **style)
        return
    ax.xaxis.update_units(x)
    ax.yaxis.update_units(y)
    numbers = np.asarray(ax.convert_xunits(x), float), np.asarray(ax.convert_yunits(y), float)
    counts, across, up = np.histogram2d(*numbers, bins=80)
    mesh = ax.pcolormesh(across, up, np.where(counts > 0, counts, np.nan).T, norm="log", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax).set_label("count")


def scatter(
    x: xr.DataArray, y: xr.DataArray, ax: Any = None, groups: xr.DataArray | None = None, zero: bool = False
) -> Any:
    """One array against another, coloured by group."""
    ax = axes(ax)
    across = x.copy(data=positions(x)) if x.dtype.kind in "mO" else x
    if groups is None:
        left, right = finite(across, y)
        cloud(left, right, ax)
    else:
        across_values, up_values, names = (values[:MOST_POINTS] for values in finite(across, y, groups))
        for name in np.unique(names):
            cloud(across_values[names == name], up_values[names == name], ax, label=text(name))
        ax.legend(title=text(groups.name), frameon=False, fontsize="small", title_fontsize="small")
    if zero:
        zero_line(ax)
    name_axis(ax.xaxis, x)
    ax.set_ylabel(label(y))
    return ax


def estimates(names: list[str], values: Any, half: Any, ax: Any = None) -> Any:
    """Scalar coefficients with their intervals, one a row."""
    ax, rows = axes(ax), np.arange(len(names))[::-1]
    ax.errorbar(values, rows, xerr=np.nan_to_num(half), fmt="o", capsize=3)
    ax.axvline(0, color="0.6", linewidth=0.7, zorder=0)
    ax.set(yticks=rows, yticklabels=list(map(text, names)), xlabel="coefficient", ylim=(-0.7, len(names) - 0.3))
    return ax


def trace(values: xr.DataArray, chosen: float, ax: Any = None, log: bool = False, named: Any = ()) -> Any:
    """A criterion, or several series, along its last dimension, with the chosen place marked."""
    ax, along = axes(ax), values[values.dims[-1]]
    if values.ndim == 1:
        ax.plot(along.values, values.values, "o-", markersize=3)
    for series in values if values.ndim > 1 else ():
        name = series[values.dims[0]].item()
        ax.plot(
            along.values, series.values, **({"label": text(name)} if name in named else {"color": "0.75", "zorder": 0})
        )
    if len(named):
        ax.legend(frameon=False, fontsize="small")
    ax.axvline(chosen, color="0.3", linestyle=":")
    ax.set(xlabel=label(along), ylabel=label(values), xscale="log" if log else "linear")
    if along.dtype.kind in "iu":
        ax.xaxis.get_major_locator().set_params(integer=True)
    return ax
