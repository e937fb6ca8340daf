"""A smooth function of a few indices: a plane plus Gaussian bumps on a lattice, with the ridge chosen by GCV."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np

from xfda.numerics.arrays import Floats

_BUMPS = {0: 0, 1: 12, 2: 7, 3: 4}  # along each axis, by the number of indices that enter them
_RIDGES = 10 ** np.arange(-6, 2.1, 0.5)


@dataclass(frozen=True)
class Link:
    centre: Floats
    scale: Floats
    coefficients: Floats  # (feature, output)

    @classmethod
    def fit(cls, indices: Floats, outputs: Floats, weights: Floats) -> Link:
        count, weights = len(indices), weights / weights.sum()
        centre = weights @ indices
        scale = np.sqrt(weights @ (indices - centre) ** 2) + 1e-300
        features = _features((indices - centre) / scale) * np.sqrt(weights)[:, None]
        level = weights @ outputs
        target, flat = (outputs - level) * np.sqrt(weights)[:, None], 1 + indices.shape[1]
        plane = np.linalg.lstsq(features[:, :flat], np.hstack([target, features[:, flat:]]), rcond=1e-8)[0]
        rest = np.hstack([target, features[:, flat:]]) - features[:, :flat] @ plane
        left, bumps = np.hsplit(rest, [outputs.shape[1]])
        values, vectors = np.linalg.eigh(bumps.T @ bumps)
        moments, inverse = vectors.T @ bumps.T @ left, 1 / (values.clip(0) + _RIDGES[:, None])
        errors = np.square(left).sum() - ((2 - values * inverse) * inverse) @ np.square(moments).sum(axis=1)
        spare = np.maximum(1 - 1.4 * (flat + inverse @ values) / count, 1e-3)
        best = len(errors) - 1 - int(np.argmin((errors.clip(0) / spare**2)[::-1]))
        curved = vectors @ (inverse[best, :, None] * moments) * (count > 3 * flat)
        coefficients = np.vstack([plane[:, : outputs.shape[1]] - plane[:, outputs.shape[1] :] @ curved, curved])
        coefficients[0] += level
        return cls(centre, scale, coefficients)

    def __call__(self, indices: Floats) -> Floats:
        return _features((indices - self.centre) / self.scale) @ self.coefficients


def _features(standard: Floats) -> Floats:
    curved = standard[:, :3]
    count = _BUMPS[curved.shape[1]]
    axes = [
        np.exp(-0.5 * ((column[:, None] - np.linspace(-3, 3, count)) * (count - 1) / 7.5) ** 2) for column in curved.T
    ]
    bumps = (
        [reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), a.shape[1] * count), axes)] if axes else []
    )
    return np.column_stack([np.ones(len(standard)), standard, *bumps])
