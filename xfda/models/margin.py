"""One fitted variable's labels: its names, its times, and how its curves are reported."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.axis import Axis
from xfda.data.panel import Variable
from xfda.display import number
from xfda.errors import DataError
from xfda.models.units import described
from xfda.numerics.arrays import Floats
from xfda.numerics.sparse import Report

BOUNDS = np.array(["lower", "upper"])
_ORDINALS = "", "derivative of ", "second derivative of "


@dataclass(frozen=True)
class Margin:
    variable: Variable
    grid: xr.DataArray | None  # where results lie by default; None for a scalar
    subjects: int
    measurements: int
    report: Report
    cut: bool  # whether the user chose the domain, so that measurements beyond it need no warning

    @property
    def name(self) -> str:
        return self.variable.label

    @property
    def axis(self) -> Axis:
        assert self.variable.axis is not None
        return self.variable.axis

    def times(self, at: Any = None, dim: str | None = None) -> tuple[Floats, xr.Variable]:
        """Times as numbers and as a coordinate, along `dim` if that is not the axis's own name."""
        assert self.grid is not None
        times = np.atleast_1d(self.grid.values if at is None else at)
        if times.ndim != 1:
            raise DataError(f"at= must be one list of times along {self.axis.name!r}, but has {times.ndim} dimensions.")
        coordinate = self.axis.coordinate(times, dim)
        if dim is not None:
            coordinate.attrs.setdefault("long_name", self.axis.name)
        return self.axis.numbers(times), coordinate

    def attrs(self, what: str, power: float = 1, per_time: float = 0, derivative: int = 0) -> dict[str, str]:
        """Attributes of something in the variable's units to `power`, times its time's units to `per_time`."""
        if derivative not in (0, 1, 2):
            raise ValueError(f"derivative must be 0, 1 or 2, not {derivative!r}.")
        name = _ORDINALS[derivative] + what.format(self.variable.long_name)
        time = self.variable.axis.units if self.variable.axis else "1"
        return described(name, (self.variable.units, power), (time, per_time - derivative))

    def choices(self) -> dict[str, Any]:
        """What the estimator chose, as attributes that NetCDF accepts."""
        return {"method": self.report.method, "converged": int(self.report.converged), **self.report.choices}

    def describe(self, domain: tuple[float, float]) -> str:
        where = f" on {self.axis.name} {self.axis.range(*domain)}" if self.variable.axis else ""
        return f"{self.subjects:,} subjects, {self.measurements:,} measurements{where}"

    def describe_fit(self) -> str:
        chosen = ", ".join(
            f"{name} {number(round(v, 1) if name.endswith('df') else v)}" for name, v in self.report.choices.items()
        )
        return f"{self.report.method} ({chosen})" + ("" if self.report.converged else "; DID NOT CONVERGE")


def labelled(values: Any, coords: dict[str, Any], name: str, attrs: dict[str, Any]) -> xr.DataArray:
    """An array whose dimensions are the keys of `coords`, in order."""
    return xr.DataArray(values, coords, list(coords), name, attrs)


def one_or_all(one: Callable[[int], xr.DataArray], count: int, listed: bool) -> Any:
    """The first variable's array or, for a list of variables, a Dataset of each one's."""
    if not listed:
        return one(0)
    return xr.merge(map(one, range(count)), join="outer", compat="override", combine_attrs="override").drop_attrs(
        deep=False
    )


def numbered(count: int) -> Any:
    """Components and directions count from 1."""
    return np.arange(1, count + 1)


def with_bounds(centre: Floats, half: Floats, axis: int = -1) -> Floats:
    return np.stack([centre - half, centre + half], axis)
