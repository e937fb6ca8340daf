"""Critical values of pointwise and simultaneous bands."""

from __future__ import annotations

import numpy as np
from scipy.special import chdtri, ndtr, ndtri, stdtrit

from xfda.numerics.arrays import Floats


def pointwise(level: float, df: float = np.inf) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(ndtri((1 + level) / 2) if np.isinf(df) else stdtrit(df, (1 + level) / 2))


def simultaneous(root: Floats, level: float, df: float = np.inf) -> float:
    """The multiple of the standard error that holds a Gaussian field everywhere at once.

    `root` is (separate fields, *grid, k), with a grid of up to two dimensions: the field is root @ z.
    The chance of an excursion is taken as its expected Euler characteristic, so no random numbers are needed.
    Bonferroni's and Scheffe's bounds cap the result.
    """
    lowest = pointwise(level)
    norms = np.linalg.norm(root, axis=-1, keepdims=True)
    unit = np.where(norms > 0, root / np.maximum(norms, 1e-300), np.nan)
    caps = min(pointwise(1 - (1 - level) / norms.size), np.sqrt(chdtri(root.shape[-1], 1 - level)))
    critical = np.linspace(lowest, max(caps, lowest), 400)
    if root.ndim <= 4:
        length, area = _extent(unit)
        bump = np.exp(-(critical**2) / 2)
        chance = (
            2 * len(root) * ndtr(-critical) + length / np.pi * bump + 2 * area * critical * bump / (2 * np.pi) ** 1.5
        )
        found = np.interp(-np.log(1 - level), np.maximum.accumulate(-np.log(chance)), critical)
    else:
        found = critical[-1]
    return pointwise(float(2 * ndtr(found) - 1), df)


def _extent(unit: Floats) -> tuple[float, float]:
    """Length (half the boundary, for a surface) and area that a field of unit vectors traces on the sphere."""
    if unit.ndim == 2:
        return 0.0, 0.0
    down = np.diff(unit, axis=1)
    if unit.ndim == 3:
        return float(np.nansum(np.linalg.norm(down, axis=-1))), 0.0
    across = np.diff(unit, axis=2)
    a, b = down[:, :, :-1], across[:, :-1]
    squares = (a * a).sum(-1) * (b * b).sum(-1) - (a * b).sum(-1) ** 2
    edges = np.nansum(np.linalg.norm(down[:, :, [0, -1]], axis=-1)) + np.nansum(
        np.linalg.norm(across[:, [0, -1]], axis=-1)
    )
    return float(edges / 2), float(np.nansum(np.sqrt(np.maximum(squares, 0))))
