"""Each subject's Gaussian solve, on which likelihoods, scores and intervals all rest.

In units of the noise, a subject's residuals are r = Z x + e with x and e standard normal, so
their covariance is V = I + Z Z'. The solve runs in the m points or the k coordinates of x,
whichever are fewer.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xfda.numerics.arrays import Floats, Ints
from xfda.numerics.compiled import kernel, read_only


@dataclass(frozen=True)
class Conditioned:
    """The solve for n subjects with N measurements in all."""

    offsets: Ints
    design: Floats  # Z, (N, k)
    gain: Floats  # H = V^-1 Z, (N, k); empty unless asked for
    residual: Floats  # V^-1 r, (N,)
    precision: Floats  # diagonal of V^-1, (N,); filled along with the gain
    latent: Floats  # E[x | r] = Z' V^-1 r, (n, k)
    deviance: Floats  # log det V + r' V^-1 r, (n,)

    def information(self, size: int | None = None) -> Floats:
        """Each subject's W = Z' V^-1 Z = I - Cov[x | r], in the first `size` coordinates."""
        return products(self.offsets[:-1], self.offsets[1:], self.design[:, :size], self.gain[:, :size])


def products(starts: Ints, stops: Ints, left: Floats, right: Floats) -> Floats:
    """left' right over each run of rows, (run, a, b)."""
    return _products(starts, stops, np.ascontiguousarray(left), np.ascontiguousarray(right))


def whitened(
    rows: tuple[Ints, Floats], value: Floats, mean: Floats, root: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """Z and r for curves with coefficients `mean` + `root` x, measured with variances `noise`."""
    return _whiten(*rows, read_only(value), read_only(mean), read_only(root), noise)


def condition(offsets: Ints, design: Floats, residual: Floats, gain: bool = True) -> Conditioned:
    design = np.ascontiguousarray(design)
    return Conditioned(offsets, design, *_solve(offsets, design, residual, gain))


def decorrelated(offsets: Ints, design: Floats, columns: Floats) -> tuple[Ints, Floats]:
    """New offsets and rows A*, such that A*' A* = A' V^-1 A for each subject's rows A of `columns`."""
    return _decorrelated(offsets, np.ascontiguousarray(design), np.ascontiguousarray(columns))


@kernel
def _whiten(
    first: Ints, band: Floats, value: Floats, mean: Floats, root: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    design = np.zeros((len(value), root.shape[1]))
    residual = np.empty(len(value))
    for j in range(len(value)):
        scale, fitted = 1 / np.sqrt(noise[j]), 0.0
        for a in range(band.shape[1]):
            row, weight = first[j] + a, band[j, a] * scale
            fitted += band[j, a] * mean[row]
            for c in range(root.shape[1]):
                design[j, c] += weight * root[row, c]
        residual[j] = (value[j] - fitted) * scale
    return design, residual


@kernel
def _invert(matrix: Floats, size: int, work: Floats) -> float:
    """Replace the leading block, given by its lower triangle, with its inverse; return its log det."""
    log_det, product = 0.0, 1.0
    for a in range(size):  # rows of the Cholesky factor in `matrix`, of its inverse in the columns of `work`
        for b in range(a + 1):
            total = matrix[a, b]
            for c in range(b):
                total -= matrix[a, c] * matrix[b, c]
            if b < a:
                matrix[a, b] = total * work[b, b]
            else:
                total = max(total, 1.0)  # a pivot of I + Z Z' falls below 1 by rounding alone
                work[a, a] = 1 / np.sqrt(total)
                product *= total
        if product > 1e200:
            log_det, product = log_det + np.log(product), 1.0
        for b in range(a):
            total = 0.0
            for c in range(b, a):
                total += matrix[a, c] * work[b, c]
            work[b, a] = -total * work[a, a]
    for a in range(size):
        for b in range(a + 1):
            total = 0.0
            for c in range(a, size):
                total += work[a, c] * work[b, c]
            matrix[a, b] = matrix[b, a] = total
    return log_det + np.log(product)


@kernel
def _invert_short(design: Floats, start: int, m: int, inverse: Floats, work: Floats) -> float:
    """Invert I + Z Z' for the m rows from `start`."""
    for a in range(m):
        for b in range(a + 1):
            total = 1.0 if a == b else 0.0
            for c in range(design.shape[1]):
                total += design[start + a, c] * design[start + b, c]
            inverse[a, b] = total
    return _invert(inverse, m, work)


@kernel
def _invert_long(design: Floats, inverse: Floats, work: Floats) -> float:
    """Invert I + Z' Z."""
    np.dot(design.T, design, inverse)
    for c in range(len(inverse)):
        inverse[c, c] += 1.0
    return _invert(inverse, len(inverse), work)


@kernel
def _solve(
    offsets: Ints, design: Floats, raw: Floats, with_gain: bool
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    n, k = len(offsets) - 1, design.shape[1]
    gain = np.zeros((len(raw) if with_gain else 0, k))
    residual, precision = np.empty(len(raw)), np.zeros(len(raw))
    latent, deviance = np.zeros((n, k)), np.zeros(n)
    inverse, work, moment = np.empty((k, k)), np.empty((k, k)), np.empty(k)
    for i in range(n):
        start, m = offsets[i], offsets[i + 1] - offsets[i]
        if m <= k:
            deviance[i] = _invert_short(design, start, m, inverse, work)
            for a in range(m):
                j, total = start + a, 0.0
                for b in range(m):
                    total += inverse[a, b] * raw[start + b]
                residual[j], precision[j] = total, inverse[a, a]
                deviance[i] += total * raw[j]
                for c in range(k):
                    latent[i, c] += total * design[j, c]
                for b in range(m if with_gain else 0):
                    weight = inverse[a, b]
                    for c in range(k):
                        gain[j, c] += weight * design[start + b, c]
            continue
        own = design[start : start + m]
        deviance[i], moment[:] = _invert_long(own, inverse, work), 0.0
        for j in range(start, start + m):
            for c in range(k):
                moment[c] += raw[j] * design[j, c]
        for a in range(k):
            total = 0.0
            for c in range(k):
                total += inverse[a, c] * moment[c]
            latent[i, a] = total
            deviance[i] += total * total
        if with_gain:
            np.dot(own, inverse, gain[start : start + m])
        for j in range(start, start + m):
            total, leverage = raw[j], 0.0
            for c in range(k):
                total -= design[j, c] * latent[i, c]
            for c in range(k if with_gain else 0):
                leverage += design[j, c] * gain[j, c]
            residual[j], precision[j] = total, 1 - leverage
            deviance[i] += total * total
    return gain, residual, precision, latent, deviance


@kernel
def _decorrelated(offsets: Ints, design: Floats, columns: Floats) -> tuple[Ints, Floats]:
    n, k, width = len(offsets) - 1, design.shape[1], columns.shape[1]
    ends = np.zeros(n + 1, np.int64)
    for i in range(n):
        m = offsets[i + 1] - offsets[i]
        ends[i + 1] = ends[i] + m + (k if m > k else 0)
    result, inverse, work = np.zeros((ends[-1], width)), np.empty((k, k)), np.empty((k, k))
    for i in range(n):
        start, m, place = offsets[i], offsets[i + 1] - offsets[i], ends[i]
        if m <= k:
            _invert_short(design, start, m, inverse, work)
            for a in range(m):
                for b in range(a + 1):
                    weight = work[b, a]
                    for c in range(width):
                        result[place + a, c] += weight * columns[start + b, c]
            continue
        # The residuals of a ridge regression on Z, above its coefficients: sums of squares, which cannot cancel.
        own, slopes = design[start : start + m], result[place + m : place + m + k]
        _invert_long(own, inverse, work)
        np.dot(inverse, np.dot(own.T, columns[start : start + m]), slopes)
        np.dot(own, slopes, result[place : place + m])
        for j in range(m):
            for c in range(width):
                result[place + j, c] = columns[start + j, c] - result[place + j, c]
    return ends, result


@kernel
def _products(starts: Ints, stops: Ints, left: Floats, right: Floats) -> Floats:
    result = np.zeros((len(starts), left.shape[1], right.shape[1]))
    for i in range(len(starts)):
        if stops[i] > starts[i]:
            np.dot(left[starts[i] : stops[i]].T, right[starts[i] : stops[i]], result[i])
    return result
