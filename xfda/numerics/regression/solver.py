"""Penalised least squares over terms, with the priors tuned by the evidence (REML).

Coefficients form a matrix (feature, function of the response's time); a scalar response has one
column. Each term's prior is the Kronecker product of one across its features and one along time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from xfda.numerics.arrays import Additive, Floats
from xfda.numerics.priors import Prior, inverse_root

_TEMPERATURE = 10.0


@dataclass(frozen=True)
class Smooth:
    rows: slice
    across: Prior
    along: Prior
    pooled: bool = False  # whether it shares what it learns with other such terms

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, len(self.along.root)

    def refreshed(self) -> Smooth:
        return replace(self, across=self.across.refreshed(), along=self.along.refreshed())


@dataclass(frozen=True)
class Normal(Additive):
    """The weighted sum of squares is `squares` - 2 c' `moment` + c' `gram` c, for flattened coefficients c."""

    gram: Floats
    moment: Floats
    squares: float
    count: float

    def residual_squares(self, coefficients: Floats) -> float:
        flat = coefficients.ravel()
        return max(float(self.squares - flat @ (2 * self.moment - self.gram @ flat)), 1e-13 * self.squares, 1e-300)


@dataclass(frozen=True)
class Solution:
    smooths: tuple[Smooth, ...]
    coefficients: Floats  # (feature, time)
    spread: Floats  # a root of the posterior covariance, (feature, time, k)
    df: Floats  # effective degrees of freedom of each term
    precision: float  # what the weights were multiplied by
    converged: bool
    log_evidence: float


def whiten(smooths: Sequence[Smooth], matrix: Floats) -> Floats:
    """R' matrix, R being the root of the whole prior; the rows of `matrix` are flattened coefficients."""
    width = smooths[0].shape[1]
    blocks = matrix.reshape(-1, width, matrix.shape[1])
    parts = [s.across.root.T @ blocks[s.rows].reshape(s.shape[0], -1) for s in smooths]
    parts = [s.along.root.T @ part.reshape(*s.shape, -1) for s, part in zip(smooths, parts, strict=True)]
    return np.concatenate(parts).reshape(-1, matrix.shape[1])


def _colour(smooths: Sequence[Smooth], standard: Floats, features: int) -> Floats:
    """R standard, as (feature, time, column)."""
    width = smooths[0].shape[1]
    blocks = standard.reshape(-1, width, standard.shape[1])
    result = np.zeros((features, width, standard.shape[1]))
    start = 0
    for s in smooths:
        part = s.along.root @ blocks[start : start + s.shape[0]]
        result[s.rows] = (s.across.root @ part.reshape(s.shape[0], -1)).reshape(part.shape)
        start += s.shape[0]
    return result


def solve(
    normal: Normal, smooths: Sequence[Smooth], steps: int = 60, free_scale: bool = False, tolerance: float = 0.02
) -> Solution:
    """Tune the priors for up to `steps` steps, and solve. With `free_scale` the weights are known up to a factor."""
    smooths = [s for s in smooths if s.shape[0]]
    features = len(normal.moment) // smooths[0].shape[1]
    precision, calm = 1.0, 0
    previous: Floats = np.zeros(len(normal.moment))
    for step in range(steps + 1):
        last = step == steps or calm == 2
        gram = whiten(smooths, whiten(smooths, normal.gram).T) * precision
        moment = whiten(smooths, normal.moment[:, None])[:, 0] * precision
        # Coordinates that the data barely see keep their prior, and stay out of the tuning steps.
        live = np.arange(len(gram)) if last else np.flatnonzero(np.diag(gram) > 0.01)
        live = live if live.size else np.arange(1)
        spread = inverse_root(np.eye(live.size) + (gram if live.size == len(gram) else gram[np.ix_(live, live)]))
        standard = np.zeros(len(gram))
        standard[live] = spread @ (moment[live] @ spread)
        coefficients = _colour(smooths, standard[:, None], features)[..., 0]
        resolved = np.zeros(len(gram))
        resolved[live] = 1 - np.einsum("ij,ij->i", spread, spread)
        ends = np.cumsum([0, *(np.prod(s.shape) for s in smooths)])
        if last:
            df = np.add.reduceat(resolved, ends[:-1])
            evidence = (
                np.log(np.diag(spread)).sum()
                + (moment @ standard - precision * normal.squares + normal.count * np.log(precision)) / 2
            )
            return Solution(
                tuple(smooths),
                coefficients,
                _colour(smooths, spread, features),
                df,
                precision,
                calm == 2,
                float(evidence),
            )
        if free_scale:
            precision = max(normal.count - resolved.sum(), 1.0) / normal.residual_squares(coefficients)
        smooths = [_tuned(s, standard[a:b], spread, live - a) for s, a, b in zip(smooths, ends, ends[1:], strict=False)]
        smooths = _pooled(smooths)
        move, previous = coefficients.ravel() - previous, coefficients.ravel()
        calm = calm + 1 if precision * (move @ normal.gram @ move) < tolerance * max(1, resolved.sum() / 10) else 0
    raise AssertionError


def _pooled(smooths: list[Smooth]) -> list[Smooth]:
    """Draw the settings of three or more curves together, as they are too many to tune freely."""
    alike = [s.across.settings for s in smooths if s.pooled]
    if len(alike) < 3:
        return smooths
    usual = np.mean(alike, axis=0)
    return [replace(s, across=replace(s.across, peers=usual)) if s.pooled else s for s in smooths]


def averaged(one: Solution, other: Solution) -> Solution:
    """Weigh two priors' solutions by their evidence, tempered because real errors are not as the model has them."""
    share = float(expit((other.log_evidence - one.log_evidence) / _TEMPERATURE))
    gap = other.coefficients - one.coefficients
    roots = (
        np.sqrt(1 - share) * one.spread,
        np.sqrt(share) * other.spread,
        np.sqrt(share * (1 - share)) * gap[..., None],
    )
    flat = np.concatenate(roots, axis=-1).reshape(gap.size, -1)
    spread = np.transpose(np.linalg.qr(flat.T, mode="r")).reshape(*gap.shape, -1)
    return replace(
        one, coefficients=one.coefficients + share * gap, spread=spread, df=one.df + share * (other.df - one.df)
    )


def _tuned(smooth: Smooth, standard: Floats, spread: Floats, live: np.ndarray) -> Smooth:
    """One evidence step on each side; each side sees the other's coordinates as repeated draws."""
    if not smooth.across.settings.size and not smooth.along.settings.size:
        return smooth
    (height, width), own = smooth.shape, (live >= 0) & (live < standard.size)
    rows, columns = np.divmod(live[own], width)
    resolved = np.eye(len(rows)) - spread[own] @ spread[own].T
    by_column, by_row = np.zeros((width, height, height)), np.zeros((height, width, width))
    a, b = np.nonzero(columns[:, None] == columns)
    by_column[columns[a], rows[a], rows[b]] = resolved[a, b]
    a, b = np.nonzero(rows[:, None] == rows)
    by_row[rows[a], columns[a], columns[b]] = resolved[a, b]
    estimates = standard.reshape(height, width)
    return replace(
        smooth, across=smooth.across.tuned(estimates.T, by_column), along=smooth.along.tuned(estimates, by_row)
    )
