"""Time axes of any type, as numbers and back. Dates and durations are counted in days."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda.errors import DataError
from xfda.numerics.arrays import Floats

_EPOCH = "days since 1970-01-01"
_DAY = np.timedelta64(1, "D")
_KEPT = "units", "long_name", "standard_name", "axis", "positive"


@dataclass(frozen=True)
class Axis:
    """What a time coordinate is called and made of."""

    name: str
    kind: str  # number, date, duration, or the calendar of cftime dates
    attrs: dict[str, str]

    @classmethod
    def of(cls, name: str, time: xr.Variable) -> Axis:
        kind = {"M": "date", "m": "duration"}.get(time.dtype.kind, "number")
        if time.dtype.kind == "O":
            head = np.ravel(time[(slice(1),) * (time.ndim - 1)].values)
            kind = next((getattr(entry, "calendar", "number") for entry in head if not pd.isna(entry)), "number")
        return cls(name, kind, {key: str(time.attrs[key]) for key in _KEPT if key in time.attrs})

    @property
    def units(self) -> str | None:
        return self.attrs.get("units") if self.kind == "number" else "day"

    def numbers(self, times: Any) -> Floats:
        """Times of this axis, or text that spells them, as floats; NaN where missing."""
        times = np.asarray(times)
        try:
            return self._numbers(times)
        except (TypeError, ValueError, AttributeError) as error:
            wanted = {"number": "numbers", "date": "dates", "duration": "durations"}.get(
                self.kind, f"{self.kind} dates"
            )
            raise DataError(
                f"Times along {self.name!r} must be {wanted}, but these are {times.dtype} ({error})."
            ) from error

    def _numbers(self, times: Any) -> Floats:
        if self.kind == "number":
            if times.dtype.kind in "mM":
                raise TypeError("convert them to the units of the fit")
            return np.asarray(times, np.float64)
        if times.dtype.kind in "fiu":
            raise TypeError("a bare number has no unit")
        if self.kind == "date":
            if times.dtype.kind != "M":
                times = (
                    pd.to_datetime(times.ravel(), utc=True, format="ISO8601")
                    .tz_localize(None)
                    .to_numpy()
                    .reshape(times.shape)
                )
            return np.asarray((times - np.datetime64(0, "s")) / _DAY)
        if self.kind == "duration":
            return np.asarray(pd.to_timedelta(times.ravel()).to_numpy().reshape(times.shape) / _DAY)
        import cftime

        numbers, known = np.full(times.shape, np.nan), ~pd.isna(times)
        dates = [
            xr.date_range(t, periods=1, calendar=self.kind, use_cftime=True)[0] if isinstance(t, str) else t
            for t in times[known]
        ]
        if any(date.calendar != self.kind for date in dates):
            raise TypeError("their calendar differs")
        numbers[known] = cftime.date2num(dates, _EPOCH, self.kind)
        return numbers

    def times(self, numbers: Floats) -> Any:
        """Undo `numbers`, to the microsecond."""
        if self.kind == "number":
            return numbers
        if self.kind in ("date", "duration"):
            return np.round(numbers * 86_400e6).astype("M8[us]" if self.kind == "date" else "m8[us]")
        import cftime

        return cftime.num2date(numbers, _EPOCH, self.kind)

    def coordinate(self, times: Any, dims: str | tuple[str, ...] | None = None) -> xr.Variable:
        """Times, given in any form that `numbers` reads, as a coordinate of the axis's own type."""
        times = np.asarray(times)
        if times.dtype.kind in "US" or (times.dtype.kind == "O" and self.kind in ("number", "date", "duration")):
            times = self.times(self.numbers(times))
        return xr.Variable(dims or self.name, times, dict(self.attrs))

    def range(self, first: float, last: float) -> str:
        """Two times for people to read."""
        if self.kind == "number":
            return f"{first:.5g} to {last:.5g}"
        ends = self.times(np.array([first, last]))
        ends = pd.Index(ends).round("s") if self.kind in ("date", "duration") else ends
        return " to ".join(str(end).removesuffix(" 00:00:00") for end in ends)

    def check_matches(self, fitted: Axis) -> None:
        """Refuse new data whose times are not on the fitted scale."""
        if self.kind != fitted.kind or (self.units and fitted.units and self.units != fitted.units):
            raise DataError(
                f"The new data's {self.name!r} is {self._scale()}, but the fit used {fitted._scale()}. "
                "Convert it to the same."
            )

    def _scale(self) -> str:
        return f"a {self.kind}" + (f" in {self.units}" if self.kind == "number" and self.units else "")
