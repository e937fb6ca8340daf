"""Array types and the few pieces of linear algebra that every estimator shares."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Additive:
    """Sums over subjects: two of them add field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


def eigen(matrix: Floats) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors of a symmetric matrix, largest first."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def square_root(covariance: Floats) -> Floats:
    """R with R R' equal to the positive part of `covariance`."""
    values, vectors = eigen(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))


def kronecker(factors: list[Floats]) -> Floats:
    product: Floats = np.eye(1)
    for factor in factors:
        product = np.kron(product, factor)
    return product


def signs(functions: Floats) -> Floats:
    """A sign for each column (a function on an even grid) that rounding cannot flip.

    The sign makes the integral against exp(t) positive, so a level is positive and a contrast rises.
    """
    return np.where(np.exp(np.linspace(0, 1, len(functions))) @ functions < 0, -1.0, 1.0)


@lru_cache(maxsize=16)
def triangle(size: int) -> tuple[Ints, Ints, Ints]:
    """Rows and columns of the lower triangle, and each matrix entry's place in that packed order."""
    rows, columns = np.tril_indices(size)
    place = np.empty((size, size), np.int64)
    place[rows, columns] = place[columns, rows] = np.arange(rows.size)
    return rows, columns, place


def packed(matrices: Floats) -> Floats:
    """The lower triangles of a stack of symmetric matrices."""
    size = matrices.shape[-1]
    rows, columns, _ = triangle(size)
    return matrices.reshape(len(matrices), size * size).take(rows * size + columns, axis=1)


def stacked(parts: Iterable[Floats], count: int) -> Floats:
    """Parts with `count` rows in all, concatenated without keeping more than one of them."""
    rows, start = None, 0
    for part in parts:
        if len(part) == count:
            return part
        rows = np.empty((count, *part.shape[1:])) if rows is None else rows
        rows[start : start + len(part)] = part
        start += len(part)
    assert rows is not None
    return rows


def combine(shapes: Floats, weights: Floats) -> Floats:
    """Each subject's sum of shapes (subject or 1, time, k) times weights (subject, k)."""
    return weights @ shapes[0].T if len(shapes) == 1 else np.einsum("ntk,nk->nt", shapes, weights)


def variance_along(shapes: Floats, covariance: Floats) -> Floats:
    """Variance of `combine` when the weights have this covariance (subject or 1, k, k)."""
    if len(shapes) == 1 and len(covariance) > shapes.shape[2]:  # one matrix product serves every subject
        rows, columns, _ = triangle(shapes.shape[2])
        variance = packed(covariance) @ (shapes[0][:, rows] * shapes[0][:, columns] * (1 + (rows != columns))).T
    else:
        variance = np.einsum("...k,...k->...", shapes @ covariance, shapes)
    return np.maximum(variance, 0, out=variance)
