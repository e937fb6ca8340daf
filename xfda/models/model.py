"""Fitted processes with their labels, and how they read new data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data import roles
from xfda.data.combine import merge
from xfda.data.names import find, has, listing
from xfda.data.panel import Panel, Reading, Variable
from xfda.data.tables import from_dataframe
from xfda.engine import Feed, Source
from xfda.errors import DataError, DataWarning, warn
from xfda.models.margin import Margin
from xfda.numerics.arrays import Floats
from xfda.numerics.basis import within
from xfda.numerics.blocks import Block, Curves, Points
from xfda.numerics.joint import Joint

NewData = xr.Dataset | xr.DataArray | pd.DataFrame
Limits = tuple[float, float]


@dataclass(frozen=True)
class Model:
    margins: tuple[Margin, ...]
    joint: Joint
    subject_dims: tuple[str, ...]
    anomalies: bool  # whether each subject's own average is taken off first

    @property
    def domains(self) -> list[Limits]:
        return [process.basis.domain for process in self.joint.processes]

    def prepared(self, block: Block) -> Block:
        return restrict(block, self.domains, self.anomalies)

    def project(self, block: Block, onto: Floats) -> Floats:
        """Each subject's conditional expectation of the latent vector, times `onto`."""
        return self.joint.latent(self.prepared(block), onto)

    def panel(self, new: NewData) -> Panel:
        return new_panel(new, [margin.variable for margin in self.margins], self.subject_dims)

    def read(self, panel: Panel, columns: Sequence[Feed] = (), quiet: bool = False) -> Source:
        """Blocks of the fitted variables. One that the data lack counts as not measured."""
        readings = [reading_of(panel, margin.variable) for margin in self.margins]
        source = panel.source(readings, columns=columns)
        if not quiet:
            warn_outside(source, readings, self.domains, self.margins)
        return source

    def facts(self) -> dict[str, str]:
        facts = {}
        for margin, domain in zip(self.margins, self.domains, strict=True):
            facts[margin.name] = margin.describe(domain)
            facts[f"{margin.name}: fit"] = margin.describe_fit()
        return facts


def restrict(block: Block, domains: Sequence[Limits], anomalies: bool = False) -> Block:
    """Leave out measurements beyond the domains; with `anomalies`, take off each subject's average."""
    curves = [c.where(within(c.time, domain)) for c, domain in zip(block.curves, domains, strict=False)]
    return replace(block, curves=(*(c.anomalies() if anomalies else c for c in curves), *block.curves[len(curves) :]))


def per_subject(source: Source, panel: Panel, kernel: Callable[[Block], Floats], shape: tuple[int, ...]) -> Any:
    """A kernel's rows. On a map, cells without any measurement stay NaN."""
    return source.rows(partial(_blank_if_empty, kernel) if panel.subjects.is_map else kernel, shape)


def _blank_if_empty(kernel: Callable[[Block], Floats], block: Block) -> Floats:
    seen = np.flatnonzero(block.counts)
    found = kernel(block if seen.size == len(block) else block.take(seen))
    rows = np.full((len(block), *found.shape[1:]), np.nan)
    rows[seen] = found
    return rows


def new_panel(new: NewData, variables: Sequence[Variable], subject_dims: tuple[str, ...]) -> Panel:
    """New data read with a fit's own kinds and axes."""
    if isinstance(new, xr.DataArray) and len(variables) == 1:
        new = new.rename(variables[0].name)
    if isinstance(new, pd.DataFrame):
        new = _from_table(new, variables, subject_dims)
    ds = roles.as_dataset(new)
    return Panel(ds, _present(variables, ds.variables)[0].name, subject_dims)


def _present(variables: Sequence[Variable], names: Iterable[Any]) -> list[Variable]:
    present = sorted((v for v in variables if has(v.name, names)), key=lambda variable: variable.axis is None)
    if not present:
        raise DataError(
            f"The new data have none of the fitted variables ({listing(v.name for v in variables)}), "
            f"only {listing(names)}."
        )
    return present


def _from_table(table: pd.DataFrame, variables: Sequence[Variable], subject_dims: tuple[str, ...]) -> xr.Dataset:
    if len(subject_dims) > 1:
        raise DataError(f"The fit's subjects are a map over {listing(subject_dims)}. Pass new data as a Dataset.")
    table = table.reset_index(
        [level for level in table.index.names if level is not None and level not in table.columns]
    )
    present = {find(v.name, table.columns): v for v in _present(variables, table.columns)}
    scalars = [name for name, variable in present.items() if variable.axis is None]
    times = {name: variable.axis.name for name, variable in present.items() if variable.axis}
    if not times:  # scalars alone need no time, and no ids
        table = table.assign(
            **{" row": 0} | ({} if has(subject_dims[0], table.columns) else {subject_dims[0]: table.index})
        )
    subject, parts = find(subject_dims[0], table.columns, "column"), []
    for time in dict.fromkeys(times.values()) or [" row"]:
        curves = [name for name in times if times[name] == time]
        time = find(time, table.columns, "column")
        part = table[[subject, time, *curves, *scalars]]
        parts.append(from_dataframe(part, subject, time, curves=curves, scalars=scalars))
    return parts[0] if len(parts) == 1 else merge(parts)


def reading_of(panel: Panel, variable: Variable) -> Reading:
    if not has(variable.name, panel.ds.variables):
        return Reading(variable, Feed(_unmeasured, panel.weights(None).arrays), None)
    reading = panel.curve(variable.name, variable.axis) if variable.axis else panel.scalar(variable.name)
    reading = reading.logged() if variable.log else reading
    found = reading.variable.units
    if found and variable.units and found != variable.units:
        raise DataError(
            f"The new data's {variable.name!r} is in {found}, but the fit used {variable.units}. Convert it, "
            "and its units."
        )
    return reading


def _unmeasured(ones: Floats) -> Curves:
    return Points(np.zeros(len(ones) + 1, np.int64), np.empty(0), np.empty(0))


def warn_outside(
    source: Source, readings: Sequence[Reading], domains: Sequence[Limits], margins: Sequence[Margin]
) -> None:
    """One warning that counts the measurements beyond the fitted domains."""
    cut = [margin.name for margin in margins if margin.cut]
    unsure = [
        v
        for v, (reading, domain) in enumerate(zip(readings, domains, strict=True))
        if (axis := reading.variable.axis)
        and reading.variable.label not in cut
        and (reading.grid is None or not within(axis.numbers(reading.grid.values), domain).all())
    ]
    if not unsure:
        return
    counts = source.only(*unsure).sum(partial(_outside, domains=[domains[v] for v in unsure]))
    parts = [
        f"{count:,} of {readings[v].variable.name!r} (fitted on {axis.range(*domains[v])})"
        for v, count in zip(unsure, counts, strict=True)
        if count and (axis := readings[v].variable.axis)
    ]
    if parts:
        warn(f"Measurements outside the fitted domain were left out: {'; '.join(parts)}.", DataWarning)


def _outside(block: Block, domains: Sequence[Limits]) -> Any:
    return np.array(
        [c.where(~within(c.time, domain)).counts.sum() for c, domain in zip(block.curves, domains, strict=True)]
    )


@dataclass(frozen=True)
class Targets:
    """Where curves are wanted: at shared times, or at each subject's own, which arrive as a block's last column."""

    shared: Floats | None
    columns: tuple[Feed, ...]
    size: int
    coords: dict[str, Any]  # the result's dimension besides the subjects
    extra: dict[str, xr.Variable]

    @classmethod
    def of(cls, panel: Panel, margin: Margin, at: Any) -> Targets:
        if not isinstance(at, xr.DataArray) or set(at.dims).isdisjoint(panel.subjects.dims):
            numbers, coordinate = margin.times(at)
            return cls(numbers, (), numbers.size, {margin.axis.name: coordinate}, {})
        along = [str(dim) for dim in at.dims if dim not in panel.subjects.dims] or ["obs"]
        if len(along) > 1:
            raise DataError(f"at= may have one dimension besides the subjects', but has {listing(along)}.")
        size = at.sizes.get(along[0], 1)
        rows = panel.subjects.rows(panel.aligned(at, "at"), {along[0]: size})
        times = xr.Variable(
            (*panel.subjects.dims, along[0]), rows.reshape(*panel.subjects.shape, size), dict(margin.axis.attrs)
        )
        index = at[along[0]].variable if along[0] in at.indexes and along[0] != margin.axis.name else None
        return cls(None, (Feed(margin.axis.numbers, (rows,)),), size, {along[0]: index}, {margin.axis.name: times})

    def label(self, panel: Panel, rows: Any, name: str, attrs: dict[str, str], **more: Any) -> xr.DataArray:
        array = panel.subjects.label(rows, self.coords | more, name, attrs)
        return array.assign_coords(self.extra) if self.extra else array


def target_times(block: Block, shared: Floats | None) -> Floats:
    """(subject or 1, time)."""
    return block.columns[-1] if shared is None else shared[None]
