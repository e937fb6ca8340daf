"""Least squares of complete curves on a basis, at a cost linear in the grid however large the basis."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from xfda.numerics.arrays import Floats, Ints
from xfda.numerics.basis import Basis
from xfda.numerics.compiled import kernel, read_only
from xfda.numerics.priors import inverse_root


@dataclass(frozen=True)
class Projection:
    """Weighted projection of curves on `time`, less the spline `centre`."""

    basis: Basis
    time: Floats
    weights: Floats
    centre: Floats
    offset: Floats  # `centre` on the grid
    columns: scipy.sparse.csc_array[np.float64]  # the weighted (time, function) matrix
    whitener: Floats  # inverse Cholesky factor of its Gram matrix

    @classmethod
    def of(cls, basis: Basis, time: Floats, weights: Floats | None = None) -> Projection:
        weights = np.ones(time.size) if weights is None else weights
        first, values = basis.rows(time)
        layout = (first[:, None] + np.arange(basis.order)).ravel(), np.arange(time.size + 1) * basis.order
        columns = scipy.sparse.csr_array(((values * weights[:, None]).ravel(), *layout), shape=(time.size, basis.size))
        whitener = inverse_root(basis.gram((first, values), weights)).T
        return cls(basis, time, weights, np.zeros(basis.size), np.zeros(time.size), columns.tocsc(), whitener)

    def centred(self, mean: Floats) -> Projection:
        """With the nearest spline to `mean` taken off every curve."""
        level = mean.mean()
        centre = self.coefficients(self.whiten(self.moments(mean[None] - level)[0][0])) + level * self.basis.constant
        return replace(self, centre=centre, offset=self.basis.evaluate(centre, self.time))

    def moments(self, value: Floats) -> tuple[Floats, Floats]:
        """Each curve's weighted products with the basis functions, and with itself."""
        bounds = self.columns.indptr.astype(np.int64)
        starts = self.columns.indices[np.minimum(bounds[:-1], bounds[-1] - 1)].astype(np.int64)
        return _moments(read_only(value), self.offset, self.weights, bounds, starts, self.columns.data)

    def whiten(self, moments: Floats) -> Floats:
        """Moments (function, ...) to coordinates that are orthonormal on the grid."""
        return self.whitener @ moments

    def coefficients(self, coordinates: Floats) -> Floats:
        return self.whitener.T @ coordinates

    def residual_squares(self, value: Floats) -> Floats:
        moments, squares = self.moments(value)
        coordinates = moments @ self.whitener.T
        return np.maximum(squares - np.einsum("nk,nk->n", coordinates, coordinates), 0)

    def residuals(self, value: Floats) -> Floats:
        fitted = self.columns @ self.coefficients(self.whiten(self.moments(value)[0].T))
        return value - self.offset - fitted.T / self.weights

    @cached_property
    def leverage(self) -> Floats:
        first, values = self.basis.rows(self.time)
        places = first[:, None] + np.arange(self.basis.order)
        inverse = self.whitener.T @ self.whitener
        return self.weights * np.einsum("ta,tab,tb->t", values, inverse[places[:, :, None], places[:, None]], values)


@kernel
def _moments(
    value: Floats, offset: Floats, weights: Floats, bounds: Ints, starts: Ints, data: Floats
) -> tuple[Floats, Floats]:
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
