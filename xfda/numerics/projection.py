"""Least squares of complete curves on a basis, at a cost linear in the grid however large the basis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse

from xfda.numerics.arrays import Floats, Ints
from xfda.numerics.basis import Basis
from xfda.numerics.compiled import kernel, read_only


@dataclass(frozen=True)
class Projection:
    """Weighted projection of curves on `time`, less the spline `centre`."""

    basis: Basis
    time: Floats
    weights: Floats
    centre: Floats
    offset: Floats  # `centre` on the grid
    columns: scipy.sparse.csc_array[np.float64]  # the weighted (time, function) matrix
    factor: Floats  # lower Cholesky factor of its Gram matrix

    @classmethod
    def of(cls, basis: Basis, time: Floats, weights: Floats | None = None, mean: Floats | None = None) -> Projection:
        weights = np.ones(time.size) if weights is None else weights
        first, values = basis.rows(time)
        places = first[:, None] + np.arange(basis.order)
        weighted = values * weights[:, None]
        layout = places.ravel(), np.arange(time.size + 1) * basis.order
        columns = scipy.sparse.csr_array((weighted.ravel(), *layout), shape=(time.size, basis.size)).tocsc()
        factor = np.linalg.cholesky(basis.gram((first, values), weights))
        centre = np.zeros(basis.size)
        if mean is not None:
            level = mean.mean()
            centre = scipy.linalg.cho_solve((factor, True), (mean - level) @ columns) + level * basis.constant
        return cls(basis, time, weights, centre, basis.evaluate(centre, time), columns, factor)

    def moments(self, value: Floats) -> tuple[Floats, Floats]:
        """Each curve's weighted products with the basis functions, and with itself."""
        bounds = self.columns.indptr.astype(np.int64)
        starts = self.columns.indices[np.minimum(bounds[:-1], bounds[-1] - 1)].astype(np.int64)
        return _moments(read_only(value), self.offset, self.weights, bounds, starts, self.columns.data)

    def whiten(self, moments: Floats) -> Floats:
        """Moments (function, ...) to coordinates that are orthonormal on the grid."""
        return scipy.linalg.solve_triangular(self.factor, moments, lower=True, check_finite=False)

    def coefficients(self, coordinates: Floats) -> Floats:
        return scipy.linalg.solve_triangular(self.factor, coordinates, lower=True, trans="T", check_finite=False)

    def residual_squares(self, value: Floats) -> float:
        moments, squares = self.moments(value)
        return max(float(squares.sum() - np.square(self.whiten(moments.T)).sum()), 0.0)

    def residuals(self, value: Floats) -> Floats:
        fitted = self.columns @ self.coefficients(self.whiten(self.moments(value)[0].T))
        return value - self.offset - fitted.T / self.weights

    def leverage(self) -> Floats:
        first, values = self.basis.rows(self.time)
        places = first[:, None] + np.arange(self.basis.order)
        inverse = scipy.linalg.cho_solve((self.factor, True), np.eye(self.basis.size), check_finite=False)
        return self.weights * np.einsum("ta,tab,tb->t", values, inverse[places[:, :, None], places[:, None]], values)


@kernel
def _moments(value: Floats, offset: Floats, weights: Floats, bounds: Ints, starts: Ints, data: Floats) -> tuple[Floats, Floats]:
    moments, squares, row = np.empty((len(value), len(starts))), np.empty(len(value)), np.empty(len(offset))
    for i in range(len(value)):
        total = 0.0
        for t in range(len(row)):
            row[t] = value[i, t] - offset[t]
            total += weights[t] * row[t] * row[t]
        squares[i] = total
        for c in range(len(starts)):
            # Unsigned, so that the loop needs no check for negative indices and can be vectorised.
            start, bound, total = np.uint64(starts[c]), np.uint64(bounds[c]), 0.0
            for t in range(np.uint64(bounds[c + 1] - bounds[c])):
                total += row[start + t] * data[bound + t]
            moments[i, c] = total
    return moments, squares
