"""The published moment estimators: mean and (cross-)covariance under a Sobolev norm.

They minimise the paper's objectives in a spline space, from sums over subjects. Each sum is kept
by fold, so cross-validation over subjects needs no further pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from xfda.numerics.arrays import Additive, Floats, square_root
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Blocks, Curves, Grid, Points
from xfda.numerics.priors import inverse_root
from xfda.numerics.process import Process
from xfda.numerics.smoothing import PENALTIES, path, roughness
from xfda.numerics.sparse import Report

FOLDS = 5
_PIECE = 20_000
_NEAR_ZERO = 0.05  # of the measurements' variance; smaller eigenvalues are dropped, as the slope divides by them


@dataclass(frozen=True)
class Normal(Additive):
    """Normal equations of a weighted least squares problem, with a first axis over the folds."""

    weight: Floats
    gram: Floats
    moment: Floats


@dataclass(frozen=True)
class Mean:
    basis: Basis
    coefficients: Floats
    penalty: float
    bread: Floats  # maps a subject's weighted residuals to its influence on the coefficients


def default_basis(domain: tuple[float, float], subjects: int, smallest: int = 4) -> Basis:
    return Basis.even(domain, max(smallest, min(28, round(16 * max(1, subjects / 1000) ** 0.08))))


def fit_mean(data: Blocks, basis: Basis, centre: float) -> Mean:
    """Each subject's mean squared error, averaged, plus a penalty times the curvature."""
    normal = data.sum(partial(_mean_sums, basis=basis, centre=centre))
    coefficients, penalty = _solve(normal, roughness(basis), PENALTIES)
    bread = np.linalg.pinv(normal.gram.sum(axis=0) + penalty * normal.weight.sum() * roughness(basis), hermitian=True)
    return Mean(basis, coefficients + centre * basis.constant, penalty, bread)


def zero_mean(basis: Basis) -> Mean:
    return Mean(basis, np.zeros(basis.size), 0.0, np.zeros((basis.size, basis.size)))


def fit_surface(
    data: Blocks, means: tuple[Mean, ...], same_time: bool = False, penalty: float | None = None
) -> tuple[Floats, float]:
    """Coefficients of the covariance of one variable, or the cross-covariance of two, and the penalty.

    A measurement is never multiplied by itself, nor without `same_time` by the other variable's
    at the same instant: such products carry the covariance of the errors.
    """
    normal = data.sum(partial(_surface_sums, means=means, same_time=same_time))
    if not normal.weight.any():
        raise NoPairsError
    left, right = means[0].basis, means[-1].basis
    one, other = _sobolev_root(left), _sobolev_root(right)
    gram = _band_products(left, one).T @ normal.gram @ _band_products(right, other)
    size = left.size * right.size
    gram = gram.reshape(FOLDS, left.size, left.size, right.size, right.size).swapaxes(2, 3).reshape(FOLDS, size, size)
    moment = (one.T @ normal.moment @ other).reshape(FOLDS, size)
    # Cross-validation may shrink a cross-covariance to nothing, but a variance is known to be there.
    strengths = PENALTIES[PENALTIES <= 0.01] if len(means) == 1 else PENALTIES
    coefficients, penalty = _solve(
        Normal(normal.weight, gram, moment), np.eye(size), strengths if penalty is None else np.array([penalty])
    )
    return one @ coefficients.reshape(left.size, right.size) @ other.T, penalty


class NoPairsError(ValueError):
    """No subject has a pair of measurements to multiply."""


def fit_process(data: Blocks, mean: Mean, penalty: float | None = None) -> tuple[Process, Report]:
    """The positive part of the covariance; the noise is the diagonal's excess over the middle half."""
    basis = mean.basis
    covariance, penalty = fit_surface(data, (mean,), penalty=penalty)
    diagonal = data.sum(partial(_diagonal_sums, mean=mean, covariance=covariance))
    count, squares, fitted = diagonal.middle if diagonal.middle[0] else diagonal.overall
    noise = max(squares - fitted, 0.01 * squares) / count
    mean_error = mean.bread @ square_root(diagonal.influence)
    ends = np.array(basis.domain)
    process = Process.from_covariance(basis, mean.coefficients, covariance, ends, np.full(2, noise), mean_error)
    process = process.leading(max(1, int(np.sum(process.eigenvalues > 1e-8 * process.eigenvalues[0]))))
    choices = {"n_basis": basis.size, "mean_penalty": mean.penalty, "covariance_penalty": penalty}
    return process, Report("rkhs", True, choices)


def choose_count(data: Blocks, process: Process, subjects: int, criterion: str) -> int:
    """The number of components, by AIC or BIC of the variable's marginal Gaussian likelihood."""
    variance = process.total_variance + process.average_noise * process.basis.span
    most = int(np.count_nonzero(process.eigenvalues > _NEAR_ZERO * variance))
    if most < 2:
        return most
    deviances = data.sum(partial(_deviances, process=process, most=most))
    return 1 + int(np.argmin(deviances + np.arange(most) * (2 if criterion == "aic" else np.log(subjects))))


def _deviances(block: Block, process: Process, most: int) -> Floats:
    """With 1 to `most` components, up to a constant. One Cholesky factor holds those of all its leading blocks."""
    deviances, leading = np.zeros(most), process.leading(most)
    for piece in _pieces(block):
        entries = _Entries.of(piece.curves[0], process.basis, process.mean)
        scale = 1 / np.sqrt(process.noise_at(entries.time))[:, None]
        design = process.basis.evaluate(leading.root, entries.time) * scale
        grams = entries.seen @ (design[:, :, None] * design[:, None]).reshape(-1, most * most)
        factors = np.linalg.cholesky(np.eye(most) + grams.reshape(-1, most, most))
        explained = entries.residuals @ (design * scale)
        for k in range(most):  # forward substitution, for all subjects at once
            explained[:, k] = (explained[:, k] - (factors[:, k, :k] * explained[:, :k]).sum(axis=1)) / factors[:, k, k]
        deviances += np.cumsum(piece.weights @ (2 * np.log(np.einsum("nkk->nk", factors)) - explained**2))
    return deviances


def _solve(normal: Normal, penalty: Floats, strengths: Floats) -> tuple[Floats, float]:
    weight, gram, moment = normal.weight.sum(), normal.gram.sum(axis=0), normal.moment.sum(axis=0)
    strength = float(strengths[0])
    if strengths.size > 1:
        loss = np.zeros(strengths.size)
        for fold in np.flatnonzero((normal.weight > 0) & (normal.weight < weight)):
            rest = weight - normal.weight[fold]
            fits, _ = path((gram - normal.gram[fold]) / rest, (moment - normal.moment[fold]) / rest, penalty, strengths)
            loss += np.einsum("sk,sk->s", fits @ normal.gram[fold], fits) - 2 * fits @ normal.moment[fold]
        strength = float(strengths[np.flatnonzero(loss <= loss.min() + 1e-7 * abs(loss.min()))[-1]])
    return path(gram / weight, moment / weight, penalty, np.array([strength]))[0][0], strength


def _sobolev_root(basis: Basis) -> Floats:
    """Coefficients of functions that are orthonormal in (int g)^2 + (int g')^2 + int g''^2 on [0, 1]."""
    level, slope = basis.integrals() / basis.span, basis.integrals(1)
    return inverse_root(np.outer(level, level) + np.outer(slope, slope) + roughness(basis))


def _bands(basis: Basis, time: Floats) -> Floats:
    """b(t) b(t)' for each time, as its entries (row, distance above the diagonal)."""
    first, values = basis.rows(time)
    a, b = np.triu_indices(basis.order)
    bands = np.zeros((len(time), basis.size * basis.order))
    np.put_along_axis(bands, (first[:, None] + a) * basis.order + b - a, values[:, a] * values[:, b], axis=1)
    return bands


def _band_products(basis: Basis, root: Floats) -> Floats:
    """Maps `_bands` to the flattened products of the functions whose coefficients are `root`."""
    row, distance = np.divmod(np.arange(basis.size * basis.order), basis.order)
    products = root[row, :, None] * root[np.minimum(row + distance, basis.size - 1), None, :]
    return (products + products.swapaxes(1, 2) * (distance > 0)[:, None, None]).reshape(len(row), -1)


@dataclass(frozen=True)
class _Entries:
    """Curves as (subject, entry) matrices. An entry is a time of a shared grid, or else one measurement."""

    time: Floats
    seen: Any  # 1 where the subject was measured
    residuals: Any

    @classmethod
    def of(cls, curves: Curves, basis: Basis, mean: Floats) -> _Entries:
        residuals = curves.value - basis.evaluate(mean, curves.time)
        if isinstance(curves, Grid):
            seen = ~np.isnan(residuals)
            return cls(curves.time, seen.astype(float), np.where(seen, residuals, 0))
        layout, shape = (np.arange(residuals.size), curves.offsets), (len(curves), residuals.size)
        return cls(curves.time, *(csr_array((v, *layout), shape=shape) for v in (np.ones(residuals.size), residuals)))


def _pieces(block: Block) -> Iterator[Block]:
    """All in one layout. On a grid a measurement takes little room, but a subject still has its sums."""
    if all(isinstance(curves, Grid) for curves in block.curves):
        return block.pieces(20 * _PIECE, overhead=100)
    return (replace(piece, curves=tuple(c.points for c in piece.curves)) for piece in block.pieces(_PIECE))


def _by_fold(block: Block, terms: partial[tuple[float, Floats, Floats]]) -> Normal:
    folds = (block.keys * FOLDS).astype(int)
    parts = [[terms(piece) for piece in _pieces(block.take(np.flatnonzero(folds == f)))] for f in range(FOLDS)]
    return Normal(*(np.array([reduce(add, (p[field] for p in part)) for part in parts]) for field in range(3)))


def _mean_sums(block: Block, basis: Basis, centre: float) -> Normal:
    return _by_fold(block, partial(_mean_terms, basis=basis, centre=centre))


def _mean_terms(block: Block, basis: Basis, centre: float) -> tuple[float, Floats, Floats]:
    entries = _Entries.of(block.curves[0], basis, centre * basis.constant)
    shares = block.weights / np.maximum(block.curves[0].counts, 1)
    design, weights = basis(entries.time), shares @ entries.seen
    return float(weights.sum()), design.T @ (design * weights[:, None]), (shares @ entries.residuals) @ design


def _surface_sums(block: Block, means: tuple[Mean, ...], same_time: bool) -> Normal:
    return _by_fold(block, partial(_surface_terms, means=means, same_time=same_time))


def _surface_terms(block: Block, means: tuple[Mean, ...], same_time: bool) -> tuple[float, Floats, Floats]:
    """All products within each subject, which factorise, less those that are left out."""
    entries = [_Entries.of(curves, m.basis, m.coefficients) for curves, m in zip(block.curves, means, strict=True)]
    x, y = entries[0], entries[-1]
    here = there = np.arange(0 if same_time else x.time.size)
    if len(means) == 2 and not same_time:
        one, other = (c if isinstance(c, Points) else Points.blank(c.time) for c in block.curves)
        here, there = one.ties(other)
    tied = x.seen[:, here] * y.seen[:, there]
    pairs = block.curves[0].counts * block.curves[-1].counts - tied.sum(axis=1)
    weights = np.where(pairs > 0, block.weights, 0) / np.maximum(pairs, 1)

    def products(values: list[Any], shapes: list[Floats], tied: Any) -> Floats:
        totals = [value @ shape for value, shape in zip(values, shapes, strict=True)]
        used = np.flatnonzero(left_out := weights @ tied)
        apart = (shapes[0][here[used]] * left_out[used, None]).T @ shapes[-1][there[used]]
        return np.asarray((totals[0] * weights[:, None]).T @ totals[-1] - apart)

    bands = [_bands(mean.basis, e.time) for e, mean in zip(entries, means, strict=True)]
    rows = [mean.basis(e.time) for e, mean in zip(entries, means, strict=True)]
    moment = products([e.residuals for e in entries], rows, x.residuals[:, here] * y.residuals[:, there])
    return float(pairs @ weights), products([e.seen for e in entries], bands, tied), moment


@dataclass(frozen=True)
class _Diagonal(Additive):
    middle: Floats  # count, sum of squared residuals, sum of the fitted diagonal
    overall: Floats
    influence: Floats  # the meat of the mean's sandwich covariance


def _diagonal_sums(block: Block, mean: Mean, covariance: Floats) -> _Diagonal:
    def terms(piece: Block) -> _Diagonal:
        entries = _Entries.of(piece.curves[0], mean.basis, mean.coefficients)
        design, weights = mean.basis(entries.time), piece.weights @ entries.seen
        fitted = weights * np.einsum("jk,jk->j", design @ covariance, design)
        rows = np.array([weights, piece.weights @ entries.residuals**2, fitted])
        middle = np.abs(entries.time - np.mean(mean.basis.domain)) <= mean.basis.span * (0.25 + 1e-7)
        scores = entries.residuals @ design * (piece.weights / np.maximum(piece.curves[0].counts, 1))[:, None]
        return _Diagonal(rows @ middle, rows.sum(axis=1), scores.T @ scores)

    return reduce(add, map(terms, _pieces(block)))
