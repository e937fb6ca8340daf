"""A long table's rows, by subject."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from xfda.data import columns
from xfda.data.names import listing
from xfda.data.padding import blank
from xfda.data.scalars import is_missing
from xfda.errors import DataError
from xfda.numerics.arrays import Ints

_SUMMARY = r"(?:(?:grand |sub)?totals?|sum|mean|average):?"


def by_subject(table: pd.DataFrame, subject: str) -> tuple[pd.DataFrame, Ints, Any]:
    """The table without blank rows, each row's subject, and the sorted ids."""
    owner, labels = pd.factorize(columns.ids(table[subject]), sort=True)
    if (owner < 0).any():
        stray = table[owner < 0].apply(columns.as_text).dropna(how="all")
        if len(stray):
            raise DataError(
                f"{len(stray)} rows have values but no {subject!r}, the first at index {stray.index[0]!r}. Drop them, "
                f"or, if an id is only written on a subject's first row, fill it down with table[{subject!r}].ffill()."
            )
        table, owner = table[owner >= 0], owner[owner >= 0]
    if not len(table):
        raise DataError("The table has no rows with data.")
    if labels.dtype.kind not in "iufbmM" and len(summaries := labels[labels.str.fullmatch(_SUMMARY, case=False)]):
        raise DataError(
            f"{subject!r} has the id {summaries[0]!r}, which looks like a summary of the other rows. "
            "Drop that row, or give the subject another id."
        )
    return table, owner, labels.to_numpy(getattr(labels.dtype, "numpy_dtype", None))


def repeats(values: Any, owner: Ints, subjects: int) -> tuple[int, Any]:
    """0 if no subject has two values, 1 if those that do repeat one, 2 if some differ; and a value for each subject."""
    known = ~is_missing(values)
    if not known.all():
        values, owner = values[known], owner[known]
    seen = np.count_nonzero(np.bincount(owner))
    dtype, fill = (values.dtype, 0) if seen == subjects else blank(values.dtype)
    one = np.full(subjects, fill, dtype)
    one[owner] = values
    return int(len(values) > seen) + int((one[owner] != values).any()), one


def scalar_values(name: str, values: Any, owner: Ints, labels: Any) -> Any:
    """A scalar column's value for each subject."""
    level, one = repeats(values, owner, len(labels))
    if level == 2:
        changing = owner[(one[owner] != values) & ~is_missing(values)]
        raise DataError(f"{name!r} is given as a scalar, but changes within subject {listing(labels[changing[:1]])}.")
    return one
