"""A term's coefficient, standard error and band as labelled arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.names import find
from xfda.models.margin import BOUNDS, labelled, with_bounds
from xfda.models.regression.setup import TermLabel
from xfda.numerics import bands
from xfda.numerics.arrays import Floats

_COARSE = 41  # points along each axis, on which a simultaneous band is sized


@dataclass(frozen=True)
class Side:
    """One axis of a coefficient array: how it is evaluated, and its labels. One without labels is dropped."""

    matrix: Floats  # (point, size)
    coordinate: xr.Variable | None
    coarse: Floats | None = None  # `matrix` across the whole domain; None for separate levels


@dataclass(frozen=True)
class Coefficient:
    name: str
    attrs: dict[str, str]
    sides: list[Side]
    values: Floats  # an axis for each side
    spread: Floats  # a root of their covariance: the same axes, and one more
    shift: Floats | float = 0.0
    support: Any = True  # where the coefficient acts at all

    def estimate(self) -> xr.DataArray:
        return self._label(self._estimate(), self.attrs)

    def error(self) -> xr.DataArray:
        return self._label(self._error(), self.attrs | {"long_name": f"standard error of {self.attrs['long_name']}"})

    def band(self, level: float, simultaneous: bool, df: float) -> xr.DataArray:
        critical = bands.pointwise(level, df)
        if simultaneous:
            root = _expand(self.spread, [side.matrix if side.coarse is None else side.coarse for side in self.sides])
            continuous = [axis for axis, side in enumerate(self.sides) if side.coarse is not None]
            root = np.moveaxis(root, continuous, range(-1 - len(continuous), -1))
            critical = bands.simultaneous(root.reshape(-1, *root.shape[-1 - len(continuous) :]), level, df)
        return self._label(
            with_bounds(self._estimate(), critical * self._error()), self.attrs | {"level": level}, bound=BOUNDS
        )

    def _estimate(self) -> Floats:
        return (_expand(self.values, [side.matrix for side in self.sides]) + self.shift) * self.support

    def _error(self) -> Floats:
        # Contract the covariance one axis at a time, so that no array has a column for each point of a surface.
        count, flat = len(self.sides), self.spread.reshape(self.values.size, -1)
        covariance = (
            (flat @ flat.T)
            .reshape(self.values.shape * 2)
            .transpose([axis + count * k for axis in range(count) for k in (0, 1)])
        )
        squares: list[Floats] = [
            (side.matrix[:, :, None] * side.matrix[:, None]).reshape(len(side.matrix), -1) for side in self.sides
        ]
        return (
            np.sqrt(np.maximum(_expand(covariance.reshape([size**2 for size in self.values.shape]), squares), 0))
            * self.support
        )

    def _label(self, values: Floats, attrs: dict[str, Any], **more: Any) -> xr.DataArray:
        coords = {
            str(side.coordinate.dims[0]): side.coordinate for side in self.sides if side.coordinate is not None
        } | more
        return labelled(values.reshape([np.size(labels) for labels in coords.values()]), coords, self.name, attrs)


def coarse_times(basis: Any) -> Floats:
    return basis.spread(max(_COARSE, 2 * min(basis.size, 60)))


def _expand(values: Floats, matrices: list[Floats]) -> Floats:
    for axis, matrix in enumerate(matrices):
        values = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
    return values


def term_place(name: str, labels: tuple[TermLabel, ...]) -> int:
    """The term that `name` means. Its parts may come in any order, and C, concurrent and historical may be left off."""

    def key(text: str, bare: bool) -> list[str]:
        parts = [part.strip().replace("`", "").casefold() for part in text.split(":")]
        calls = ("c(", "concurrent(", "historical(") * bare
        return sorted(part[part.index("(") + 1 : -1] if part.startswith(calls) else part for part in parts)

    names = [label.label for label in labels]
    for bare in False, True:
        matches = [place for place, label in enumerate(names) if key(label, bare) == key(name, bare)]
        if len(matches) == 1:
            return matches[0]
    return names.index(find(name, names, "term"))


class ByTerm(Mapping[str, xr.DataArray]):
    """An array for each term, made when it is asked for."""

    def __init__(self, labels: tuple[TermLabel, ...], make: Callable[[str], xr.DataArray]) -> None:
        self._labels, self._make = labels, make

    def __getitem__(self, name: str) -> xr.DataArray:
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        try:
            term_place(str(name), self._labels)
        except ValueError:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return (label.label for label in self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def __repr__(self) -> str:
        width = max(map(len, self))
        return "\n".join(
            f"{name:<{width}}  {f'{float(a):.5g}' if not a.ndim else dict(a.sizes)}" for name, a in self.items()
        )
