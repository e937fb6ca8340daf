"""The variables that a model reads, and the subjects that have them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import and_
from typing import Any

import numpy as np
import xarray as xr

from xfda.data import roles
from xfda.data.factors import Factor, is_factor, levels_of
from xfda.data.names import has, listing
from xfda.data.panel import SCALAR_TIME, Panel, Reading, Variable
from xfda.data.scalars import is_missing, is_scalar
from xfda.engine import Feed, is_chunked
from xfda.errors import DataError
from xfda.models.model import reading_of
from xfda.models.regression.formula import Atom, Formula, parse
from xfda.numerics.arrays import Floats
from xfda.numerics.blocks import Block, Curves, Grid

MOST_LEVELS = 100


@dataclass(frozen=True)
class Input:
    """One variable of a block: a curve, a number, or the indicator of one level of a factor."""

    variable: Variable
    factor: Factor | None = None
    level: int = 0

    def reading(self, panel: Panel, required: bool = True, strict: bool = True) -> Reading:
        """Without `strict`, an unknown level counts as missing."""
        name = self.variable.name
        if required and not has(name, panel.ds.variables):
            raise DataError(
                f"The model needs {name!r}, which the new data lack. They have {listing(panel.ds.data_vars)}."
            )
        if self.factor is None or not has(name, panel.ds.variables):
            return reading_of(panel, self.variable)
        return Reading(
            self.variable, Feed(partial(_indicator, self.factor, self.level, strict), (panel.column(name),)), None
        )


def _indicator(factor: Factor, level: int, strict: bool, values: Any) -> Grid:
    codes = factor.codes(values, strict)
    return Grid(SCALAR_TIME, np.where(np.isnan(codes), np.nan, codes == level)[:, None])


def opened(data: roles.Data, text: str, without: str | None = None) -> tuple[Panel, Formula]:
    """The data's subjects, and the formula with its names resolved.

    A dot stands for all other variables but `without`.
    """
    ds = roles.with_subject_dims(roles.as_dataset(data))
    formula = parse(text, ds.variables, (str(name) for name in ds.data_vars if name != without))
    return Panel(
        ds, max((atom.name for atom in (formula.response, *formula.atoms)), key=lambda name: ds.variables[name].ndim)
    ), formula


def is_curve(panel: Panel, atom: Atom) -> bool:
    if atom.role in ("concurrent", "historical"):
        return True
    scalar = is_scalar(panel.ds, atom.name, panel.subjects.dims)
    if not scalar and (atom.role or is_text(panel, atom.name)):
        raise DataError(
            f"{atom.name!r} is not one value a subject, as {atom.label} needs: it changes along time, or is given once "
            "each and so was kept as a curve. Declare it with scalars= in from_dataframe or set_axes; "
            f"if it does change, code it as 0 and 1 and use concurrent({atom.name})."
        )
    return not scalar


def is_text(panel: Panel, name: str) -> bool:
    """Whether a variable along time holds words, and not numbers that arrived as text."""
    variable = panel.ds.variables[name]
    return variable.dtype.kind in "OUST" and is_factor(panel, name, np.ravel(variable[:200].values))


def inputs_of(panel: Panel, atom: Atom, curve: bool, among: Any = None) -> list[Input]:
    """A factor gives an indicator for each level but the reference; `among` picks the subjects whose levels count."""
    if curve or not (atom.role == "C" or (not atom.log and is_factor(panel, atom.name))):
        reading = panel.curve(atom.name) if curve else panel.scalar(atom.name)
        return [Input((reading.logged() if atom.log else reading).variable)]
    factor = levels_of(panel, atom.name, MOST_LEVELS, among)
    if atom.reference is not None:
        first = int(factor.codes(np.array([atom.reference]))[0])
        factor = Factor(factor.name, (factor.labels[first], *factor.labels[:first], *factor.labels[first + 1 :]))
    if len(factor.labels) < 2:
        raise DataError(
            f"The term {atom.label!r} does not vary: its only level is {listing(factor.labels)}. Leave it out."
        )
    variable = Variable(atom.name, atom.name, "1", None)
    return [Input(variable, factor, level) for level in range(1, len(factor.labels))]


def present(panel: Panel, names: Sequence[str]) -> Any:
    """For each subject, whether it has some value of every one of these variables."""
    found = []
    for name in names:
        variable, dim = panel.decoded(name), roles.along(panel.ds, name, panel.subjects.dims)
        lazy = is_chunked(variable.data)
        missing = variable.data.map_blocks(is_missing, meta=np.empty(0, bool)) if lazy else is_missing(variable.values)
        known = xr.Variable(variable.dims, ~missing)
        found.append(panel.subjects.rows(known.any(dim) if dim else known))
    return reduce(and_, found)


def inclusion(readings: Sequence[Reading], weights: Feed) -> Feed:
    """The weights, but 0 for subjects that lack one of these variables altogether."""
    return Feed.combining(_included, [weights, *(reading.feed for reading in readings)])


def _included(weights: Floats, *curves: Curves) -> Floats:
    return weights * np.all([own.counts > 0 for own in curves], axis=0)


def as_reading(name: str, feed: Feed) -> Reading:
    """Floats, one a subject, as a variable of the block."""
    return Reading(Variable(name, name, None, None), feed.then(_as_grid), None)


def _as_grid(values: Floats) -> Grid:
    return Grid(SCALAR_TIME, values[:, None])


def offset_reading(panel: Panel, offsets: Sequence[Input]) -> Reading:
    feeds = [panel.weights(None), *(offset.reading(panel).feed for offset in offsets)]
    return as_reading("offset", Feed.combining(_summed, feeds))


def _summed(ones: Floats, *offsets: Curves) -> Floats:
    return sum((offset.value[:, 0] for offset in offsets), 0 * ones)


def weighted(block: Block, place: int, factor: float) -> Block:
    """The included subjects, with the variable at `place` times `factor` as their weights."""
    block = block.weighed()
    return replace(block, weights=block.curves[place].value[:, 0] * factor)
