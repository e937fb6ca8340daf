"""Function spaces as plain arrays: B-splines on given knots, or a Fourier series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from xfda.numerics.arrays import Bools, Floats, Ints
from xfda.numerics.compiled import kernel, read_only

_legendre = cache(np.polynomial.legendre.leggauss)


@dataclass(frozen=True)
class Basis:
    """B-splines of `order` on the breakpoints `knots`.

    With a `period`, it is instead the first `order` Fourier functions (1, sin, cos, sin, ...),
    and `knots` are the ends of the domain.
    """

    knots: Floats
    order: int = 4
    period: float = 0.0

    @classmethod
    def even(cls, domain: tuple[float, float], size: int) -> Basis:
        return cls(np.linspace(*domain, size - 2))

    @property
    def size(self) -> int:
        return self.order if self.period else len(self.knots) + self.order - 2

    @property
    def domain(self) -> tuple[float, float]:
        return float(self.knots[0]), float(self.knots[-1])

    @property
    def span(self) -> float:
        return float(self.knots[-1] - self.knots[0])

    @property
    def constant(self) -> Floats:
        """Coefficients of the function 1."""
        return np.eye(1, self.size)[0] if self.period else np.ones(self.size)

    def covers(self, time: Floats) -> Bools:
        return within(time, self.domain)

    def rows(self, time: Floats, derivative: int = 0) -> tuple[Ints, Floats]:
        """The band of each time's row: its first column, and the values from there on."""
        if not self.period:
            padded = np.concatenate(
                [[self.knots[0]] * (self.order - 1), self.knots, [self.knots[-1]] * (self.order - 1)]
            )
            return _spline_rows(padded, self.order, read_only(time), derivative)
        column = np.arange(self.order)
        frequency = 2 * np.pi * ((column + 1) // 2) / self.period
        phase = np.pi / 2 * (derivative - column % 2)
        values = frequency**derivative * np.cos(np.outer(time - self.knots[0], frequency) + phase)
        return np.zeros(len(time), np.int64), values

    def __call__(self, time: Floats, derivative: int = 0) -> Floats:
        """The (time, function) matrix; NaN outside the domain."""
        first, values = self.rows(time, derivative)
        matrix = np.zeros((len(time), self.size))
        np.put_along_axis(matrix, first[:, None] + np.arange(self.order), values, axis=1)
        matrix[~self.covers(time)] = np.nan
        return matrix

    def evaluate(self, coefficients: Floats, time: Floats, derivative: int = 0) -> Floats:
        """Functions with these coefficients (function, ...) at each time, without forming the matrix."""
        first, values = self.rows(time, derivative)
        if self.period:
            result = values @ coefficients
        else:
            result = np.einsum("ta,ta...->t...", values, coefficients[first[:, None] + np.arange(self.order)])
        result[~self.covers(time)] = np.nan
        return np.asarray(result)

    @cached_property
    def quadrature(self) -> tuple[Floats, Floats]:
        """Gauss-Legendre nodes and weights that integrate products of two basis functions."""
        edges = np.linspace(*self.domain, 2 * self.order + 1) if self.period else self.knots
        nodes, weights = _legendre(6 if self.period else self.order)
        half = np.diff(edges)[:, None] / 2
        return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()

    def integrals(self, derivative: int = 0) -> Floats:
        """The integral of each function, or of its derivative."""
        nodes, weights = self.quadrature
        return weights @ self(nodes, derivative)

    def products(self, derivative: int = 0) -> Floats:
        """Integrals of the products of the functions, or of their derivatives."""
        nodes, weights = self.quadrature
        return self.gram(self.rows(nodes, derivative), weights)

    def shapes(self, coefficients: Floats, times: Floats, derivative: int = 0) -> Floats:
        """Functions (basis function, k) at times (subject or 1, time), as (subject or 1, time, k)."""
        return self.evaluate(coefficients, times.ravel(), derivative).reshape(*times.shape, coefficients.shape[1])

    def gram(self, rows: tuple[Ints, Floats], weights: Floats) -> Floats:
        """The weighted sum of the rows' outer products."""
        first, values = rows
        weighted = values * weights[:, None]
        if self.order == self.size:
            return weighted.T @ values
        places = first[:, None] + np.arange(self.order)
        pairs = (places[:, :, None] * self.size + places[:, None, :]).ravel()
        sums = np.bincount(pairs, (weighted[:, :, None] * values[:, None]).ravel(), self.size**2)
        return np.asarray(sums, float).reshape(self.size, -1)

    @cached_property
    def metric(self) -> Floats:
        """M such that the L2 norm of a function with coefficients c is |M c|."""
        return np.linalg.cholesky(self.products()).T

    def spread(self, count: int) -> Floats:
        """`count` times from end to end, as close together as the knots around them."""
        even = np.linspace(0, 1, count)
        if self.period or self.order < 2:
            return self.knots[0] + self.span * even
        padded = np.pad(self.knots, self.order - 2, mode="edge")
        centres = np.convolve(padded, np.full(self.order - 1, 1 / (self.order - 1)), mode="valid")
        return np.clip(Basis(np.linspace(0, 1, len(self.knots)), self.order)(even) @ centres, *self.domain)


def within(time: Floats, domain: tuple[float, float]) -> Bools:
    """Whether each time lies in the domain, give or take the rounding of a change of units."""
    low, high = domain
    slack = 1e-7 * (high - low) + 1e-15 * max(abs(low), abs(high)) if high - low < np.inf else 0.0
    return (time >= low - slack) & (time <= high + slack)


@kernel
def _spline_rows(knots: Floats, order: int, time: Floats, derivative: int) -> tuple[Ints, Floats]:
    """The Cox-de Boor recurrence; its last `derivative` rounds differentiate."""
    first = np.empty(len(time), np.int64)
    values = np.zeros((len(time), order))
    for j in range(len(time)):
        t = time[j]
        left, length = order - 1, len(knots) - 2 * order + 1
        while length > 1:
            half = length // 2
            left += half if t >= knots[left + half] else 0
            length -= half
        first[j] = left - order + 1
        values[j, 0] = 1.0 if derivative < order else 0.0
        for degree in range(1, order):
            carried = 0.0
            for a in range(degree):
                low, high = knots[left + a + 1 - degree], knots[left + a + 1]
                share = values[j, a] / (high - low)
                if degree < order - derivative:
                    values[j, a], carried = carried + (high - t) * share, (t - low) * share
                else:
                    values[j, a], carried = carried - degree * share, degree * share
            values[j, degree] = carried
    return first, values
