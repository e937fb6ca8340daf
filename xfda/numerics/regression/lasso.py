"""The group lasso on normal equations: block coordinate descent along a path, stopped by the duality gap."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xfda.numerics.arrays import Floats, Ints
from xfda.numerics.compiled import kernel


@dataclass(frozen=True)
class GroupLasso:
    """Minimise `squares` - 2 c' `moment` + c' `gram` c + strength * (the sum of the groups' norms).

    Within each group the coordinates are rotated, which keeps its norm, so that its block of `gram` is diagonal.
    """

    gram: Floats
    moment: Floats
    squares: float
    bounds: Ints
    rotations: list[Floats]

    @classmethod
    def of(cls, gram: Floats, moment: Floats, squares: float, sizes: list[int]) -> GroupLasso:
        bounds = np.cumsum([0, *sizes])
        gram, moment, rotations = gram.copy(), moment.copy(), []
        for a, b in pairwise(bounds):
            rotation = np.linalg.eigh(gram[a:b, a:b])[1]
            gram[a:b] = rotation.T @ gram[a:b]
            gram[:, a:b] = gram[:, a:b] @ rotation
            moment[a:b] = moment[a:b] @ rotation
            rotations.append(rotation)
        return cls(gram, moment, squares, bounds, rotations)

    def norms(self, coefficients: Floats) -> Floats:
        return np.sqrt(np.add.reduceat(coefficients**2, self.bounds[:-1], axis=-1))

    @property
    def emptying(self) -> float:
        """The least strength at which every group is zero."""
        return float(2 * self.norms(self.moment).max())

    def path(self, strengths: Floats, gap: float, most: int | None = None) -> Floats:
        """(strength, coefficient), each from the last; it ends early once over `most` groups are in."""
        coefficients, found = np.zeros(len(self.moment)), []
        for strength in strengths:
            _descend(self.gram, self.moment, self.squares, self.bounds, float(strength), gap, coefficients)
            found.append(coefficients.copy())
            if most is not None and np.count_nonzero(self.norms(coefficients)) > most:
                break
        path = np.array(found)
        return np.hstack(
            [
                path[:, a:b] @ rotation.T
                for a, b, rotation in zip(self.bounds, self.bounds[1:], self.rotations, strict=False)
            ]
        )


@kernel
def _descend(
    gram: Floats, moment: Floats, squares: float, bounds: Ints, strength: float, gap: float, coefficients: Floats
) -> None:
    half, residual = strength / 2, moment - np.dot(gram, coefficients)
    target = np.empty(len(moment))
    for _ in range(5000):
        for group in range(len(bounds) - 1):
            start, stop, size = bounds[group], bounds[group + 1], 0.0
            for j in range(start, stop):
                target[j] = residual[j] + gram[j, j] * coefficients[j]
                size += target[j] ** 2
            norm = 0.0
            for _ in range(
                50 if size > half * half else 0
            ):  # Newton's method for the new norm, which it nears from below
                value, slope = 0.0, 0.0
                for j in range(start, stop):
                    denominator = max(gram[j, j], 0.0) * norm + half
                    value += (target[j] / denominator) ** 2
                    slope += (target[j] / denominator) ** 2 * max(gram[j, j], 0.0) / denominator
                step = value * (np.sqrt(value) - 1) / max(slope, 1e-300)
                norm += step
                if step <= 1e-12 * norm:
                    break
            for j in range(start, stop):
                change = target[j] * norm / (max(gram[j, j], 0.0) * norm + half) - coefficients[j]
                if change != 0:
                    coefficients[j] += change
                    for k in range(len(moment)):
                        residual[k] -= change * gram[j, k]
        penalty, steepest, explained, overlap = 0.0, half, 0.0, 0.0
        for group in range(len(bounds) - 1):
            size, pull = 0.0, 0.0
            for j in range(bounds[group], bounds[group + 1]):
                size += coefficients[j] ** 2
                pull += residual[j] ** 2
                explained += coefficients[j] * moment[j]
                overlap += coefficients[j] * residual[j]
            penalty, steepest = penalty + strength * np.sqrt(size), max(steepest, np.sqrt(pull))
        error, shrink = squares - explained - overlap, half / steepest
        if error + penalty - (2 * shrink * (squares - explained) - shrink**2 * error) <= gap * squares:
            return
