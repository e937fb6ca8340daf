"""A table's columns, as pandas reads them from real files, into plain arrays."""

from __future__ import annotations

import datetime
import json
import warnings
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from xfda.data.cells import as_text, not_numbers
from xfda.errors import DataError

LEVELS = "xfda_levels"  # a categorical's levels in their order, as JSON
SEPARATED = r"[+-]?\d[\d.]*,\d+"  # a number with a comma in it


def ids(column: pd.Series[Any]) -> pd.Series[Any]:
    """Subject ids as typed. Whole numbers that blank rows turned into floats are whole numbers again."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).infer_objects()
    if column.dtype == object:
        column = column.infer_objects()
    if types.is_float_dtype(column) and (column.dropna() % 1 == 0).all():
        return column.astype("Int64")
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None)
    return column if column.dtype.kind in "iufbmM" else as_text(column)


def values(column: pd.Series[Any]) -> tuple[Any, dict[str, str]]:
    """Numbers (NaN for missing), dates, durations or text ('' for missing), and attributes that go with them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = as_text(column.cat.categories.to_series()).fillna("").to_numpy(str)
        return np.append(levels, "")[column.cat.codes.to_numpy()], {LEVELS: json.dumps(levels.tolist())}
    column = _typed(column)
    if column.dtype.kind in "mM":
        return column.to_numpy(), {}
    if column.dtype.kind in "iub" and not column.hasnans:
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", None)), {}
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan), {}
    text = as_text(column)
    distinct = text.dropna().drop_duplicates()
    # Codes with leading zeros are labels. Anything else that is not all numbers stays text, and is judged on use.
    if pd.to_numeric(distinct, errors="coerce").notna().all() and not distinct.str.match(r"0\d").any():
        return pd.to_numeric(text).to_numpy(np.float64, na_value=np.nan), {}
    words = distinct[distinct.str.len() > 1].sort_values()
    if words.str.casefold().duplicated().any():  # one spelling for each word
        text = text.replace(dict(zip(words, words.groupby(words.str.casefold()).transform("first"), strict=True)))
    return text.fillna("").to_numpy(str if not len(distinct) or distinct.str.len().max() <= 16 else object), {}


def times(column: pd.Series[Any]) -> Any:
    """Numbers, dates or durations, from those or from text that spells them."""
    name = str(column.name)
    column = _typed(column.astype(object) if isinstance(column.dtype, pd.CategoricalDtype) else column)
    if column.dtype.kind in "fiumM":
        return values(column)[0]
    if any(hasattr(entry, "calendar") for entry in column.dropna().head(1)):
        return column.to_numpy()
    text = as_text(column)
    known = text.dropna()
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.count() == len(known):
        return numbers.to_numpy(np.float64, na_value=np.nan)
    if numbers.count() > len(known) / 2 or known.str.fullmatch(SEPARATED).any():
        raise not_numbers(name, str(known[numbers.isna()].iloc[0]))
    if known.str.fullmatch(r"\d+:\d\d(:\d\d(\.\d+)?)?").all():
        return pd.to_timedelta(text.mask(text.str.count(":") == 1, text + ":00")).to_numpy()
    return _dates(name, text)


def _typed(column: pd.Series[Any]) -> pd.Series[Any]:
    """Give numbers and dates that arrived as Python objects their own type; zoned times become UTC."""
    if column.dtype == object:
        kind = types.infer_dtype(column, skipna=True)
        if kind in ("date", "datetime"):
            return pd.to_datetime(column, utc=True).dt.tz_convert(None)
        if kind == "time":
            return pd.to_timedelta(column.map(datetime.time.isoformat, na_action="ignore"))
        column = column.astype("boolean") if kind == "boolean" else column.infer_objects()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    return column.dt.tz_convert(None) if isinstance(column.dtype, pd.DatetimeTZDtype) else column


def _dates(name: str, text: pd.Series[Any]) -> Any:
    """ISO dates as they are; the rest with every format that they suggest, all of which must agree."""
    codes, distinct = pd.factorize(text)
    dates = pd.Series(pd.to_datetime(distinct, format="ISO8601", errors="coerce", utc=True))
    rest = distinct[dates.isna()]
    if len(rest):
        readings = _readings(rest)
        complete = [reading for reading in readings if not reading.hasnans]
        if not complete:
            unread = rest[min(readings, key=lambda reading: np.sum(reading.isna())).isna()][0]
            raise DataError(
                f"{name!r} is the time, but holds the text {unread!r}, which is neither a number nor a date like the "
                "others. Convert the column with pd.to_numeric or pd.to_datetime."
            )
        if (differs := np.any([reading != complete[0] for reading in complete], axis=0)).any():
            raise DataError(
                f"The dates in {name!r}, such as {rest[differs][0]!r}, can be read day first or month first. "
                "Convert the column with pd.to_datetime(..., dayfirst=True) or dayfirst=False."
            )
        dates = dates.dt.as_unit("us").fillna(pd.Series(complete[0].as_unit("us"), dates.index[dates.isna()]))
    return np.append(dates.dt.tz_convert(None).to_numpy(), np.datetime64("NaT", "s"))[codes]


def _readings(text: pd.Index[Any]) -> list[pd.DatetimeIndex]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = {guess_datetime_format(entry, dayfirst=first) for entry in text[:50] for first in (False, True)}
        formats = {guess for guess in guesses if guess} | {
            mark.join([*order, "%y"]) for order in (("%d", "%m"), ("%m", "%d")) for mark in "/.-"
        }
        readings = [pd.to_datetime(text, format=one, errors="coerce", utc=True) for one in sorted(formats)]
        if all(reading.hasnans for reading in readings):  # several spellings in one column
            dated = text.where(text.str.count(r"\d+") >= 2)
            readings += [
                pd.to_datetime(dated, format="mixed", dayfirst=first, errors="coerce", utc=True)
                for first in (False, True)
            ]
    return readings
