"""What xfda recognises in a Dataset."""

from __future__ import annotations

import pandas as pd
import xarray as xr

from xfda.data import roles
from xfda.data.names import listing
from xfda.data.panel import Panel
from xfda.data.quality import SUFFIXES
from xfda.data.scalars import is_scalar
from xfda.display import MOST_ROWS, Summary, number
from xfda.engine import is_chunked
from xfda.errors import DataError
from xfda.numerics.survey import survey


def describe(data: roles.Data) -> Summary:
    """The subjects, curves, scalars and design that xfda sees. Chunked data are not read."""
    ds = roles.with_subject_dims(roles.as_dataset(data))
    try:
        subjects, times = roles.curve_axes(ds)
    except DataError as error:
        return Summary("xfda: axes not recognised", {}, notes=[str(error)])
    broadcast = [name for name in times if not is_chunked(ds.variables[name].data) and is_scalar(ds, name, subjects)]
    flags = [str(name) for name in ds.data_vars if str(name).lower().endswith(SUFFIXES)]
    curves = [name for name in times if name not in broadcast + flags]
    scalars = [
        str(name) for name, v in ds.data_vars.variables.items() if v.ndim and set(v.dims) <= set(subjects)
    ] + broadcast
    facts = {
        "subjects": " x ".join(f"{ds.sizes[dim]:,} along {dim!r}" for dim in subjects),
        "scalars": listing([name for name in scalars if name not in flags], 12),
    }
    if flags:
        facts["quality flags"] = listing(flags, 4)
    rows = {name: _curve_row(ds, name, times[name]) for name in curves[:MOST_ROWS]}
    table = pd.DataFrame.from_dict(rows, orient="index").fillna("").rename_axis("curve")
    more = [f"... and the curves {listing(curves[MOST_ROWS:])}"] * (len(curves) > MOST_ROWS)
    return Summary("xfda: functional data", facts, [table] * bool(rows), more)


def _curve_row(ds: xr.Dataset, name: str, time: str) -> dict[str, str]:
    shared = ds.variables[time].ndim == 1
    row = {"along": time, "layout": f"grid of {ds.variables[time].size:,}" if shared else "ragged"}
    if any(is_chunked(ds.variables[key].data) for key in (name, time)):
        return row | {"points": "chunked"}
    try:
        panel = Panel(ds, name)
        reading = panel.curve(name)
        found = panel.source([reading]).sum(survey)
    except DataError as error:
        kinds = dict.fromkeys("OUS", "text") | {"M": "dates", "m": "durations"}
        return row | {"points": kinds.get(ds.variables[name].dtype.kind, str(error).split(". ")[0])}
    if not found.subjects:
        return row | {"points": "0"}
    assert reading.variable.axis
    return row | {
        "range": reading.variable.axis.range(found.first, found.last),
        "subjects": number(found.subjects),
        "points": number(found.measurements),
        "each": f"{found.measurements / found.subjects:.1f}",
    }
