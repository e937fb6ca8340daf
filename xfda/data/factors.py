"""Scalars that name groups."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from xfda import engine
from xfda.data.cells import as_text, not_numbers
from xfda.data.columns import LEVELS, SEPARATED
from xfda.data.names import listing
from xfda.data.panel import Panel
from xfda.errors import DataError
from xfda.numerics.arrays import Floats

_WHOLE = re.compile(r"^(-?\d+)\.0$")


@dataclass(frozen=True)
class Factor:
    """A variable's levels, in order. They match whatever their letter case or surrounding blanks."""

    name: str
    labels: tuple[str | float | bool, ...]

    def codes(self, values: Any, strict: bool = True) -> Any:
        """Each value's place among the levels, as floats: NaN where missing, or if not `strict` unknown."""
        if engine.is_chunked(values):
            return values.map_blocks(self.codes, strict, meta=np.empty(0))
        codes, distinct = pd.factorize(values)
        places = {key: place for place, key in enumerate(_keys(self.labels))}
        keys = _keys(distinct)
        if strict and (
            unseen := [label for label, key in zip(distinct, keys, strict=True) if key and key not in places]
        ):
            raise DataError(
                f"{self.name!r} has the level {listing(unseen, 3)}, which is not among those fitted: "
                f"{listing(self.labels)}."
            )
        found: Floats = np.array([*(places.get(key, np.nan) for key in keys), np.nan])[codes]
        return found


def _keys(labels: Any) -> list[str]:
    """What must agree for two labels to be one level: 1, 1.0, True and " TRUE" do."""
    keys = (_WHOLE.sub(r"\1", normalize("NFC", _text(label)).strip().casefold()) for label in labels)
    return [{"true": "1", "false": "0"}.get(key, key) for key in keys]


def _text(label: Any) -> str:
    if isinstance(label, np.datetime64 | np.timedelta64 | pd.Timestamp | pd.Timedelta):
        return str(pd.Index([label])[0]).removesuffix(" 00:00:00")  # the same in every resolution
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def distinct(values: Any, among: Any = None) -> Any:
    """The values that occur, without the missing ones; `among` picks the entries that count."""
    arrays = [values] if among is None else [values, among]
    if any(map(engine.is_chunked, arrays)):
        values = engine.compute(engine.ragged(_unique, *arrays), "reading")
    else:
        values = _unique(*arrays)
    found = pd.Series(pd.unique(values)).dropna()
    if found.dtype.kind in "mM":
        return found.map(_text)
    return as_text(found).dropna().drop_duplicates() if found.dtype.kind not in "fiub" else found


def _unique(values: Any, among: Any = slice(None)) -> Any:
    return pd.unique(values[among])


def levels_of(panel: Panel, name: str, most: int, among: Any = None) -> Factor:
    """The levels that occur, in a categorical's own order or else sorted; `among` picks the subjects that count."""
    found = distinct(panel.column(name), among).sort_values()
    if found.dtype.kind == "f" and (found % 1 == 0).all():
        found = found.astype(np.int64)
    declared = json.loads(panel.ds.variables[name].attrs.get(LEVELS, "[]"))
    labels = sorted(found.tolist(), key=lambda label: declared.index(label) if label in declared else len(declared))
    by_key: dict[str, Any] = {}
    for key, label in zip(_keys(labels), labels, strict=True):
        if key in by_key and len(key) == 1:
            raise DataError(
                f"{name!r} has the levels {by_key[key]!r} and {label!r}. If they differ, give them longer names; "
                "if not, one."
            )
        by_key.setdefault(key, label)
    if len(by_key) > most:
        raise DataError(
            f"{name!r} has {len(by_key):,} different values, but a grouping may have at most {most}. Bin or pool them."
        )
    return Factor(name, tuple(by_key.values()))


def is_factor(panel: Panel, name: str, values: Any = None) -> bool:
    """Whether a scalar, or these `values` of a variable, name groups.

    Numbers that arrived as text are never taken for groups.
    """
    variable = panel.ds.variables[name]
    if LEVELS in variable.attrs or isinstance(variable.dtype, pd.CategoricalDtype):
        return True
    if variable.dtype.kind not in "OUST":
        return False
    found = distinct(panel.column(name) if values is None else values).astype("string")
    numbers = pd.to_numeric(found, errors="coerce").notna()
    if numbers.all():
        return bool(found.str.match(r"0\d").any())
    nearly = (
        numbers | found.str.fullmatch(SEPARATED) | found.str.fullmatch(r"[<>≤≥~]=?\s*[+-]?[\d.,]+|[+-]?[\d.,]+\s*%")
    )
    if nearly.mean() >= 0.5:
        error = not_numbers(name, str(found[~numbers].iloc[0]))
        raise DataError(f"{error} If the entries are groups, write C({name}) or make the column categorical.")
    return True
