"""From slice means to directions, and the choice of their number and of the truncation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.special import chdtrc

from xfda.numerics.arrays import Floats
from xfda.numerics.regression.inference import tail
from xfda.numerics.sir.slices import Level


@dataclass(frozen=True)
class Spectrum:
    """The solution of M b = value * Gamma b, on the standardised scores."""

    values: Floats
    vectors: Floats
    criterion: Floats  # the modified BIC for 1, 2, ... directions; higher is better
    tests: Floats  # statistic, df and p-value for there being no more than 0, 1, ... directions
    count: int


def pooled_covariance(levels: Sequence[Level]) -> Floats:
    covariance = np.average([level.covariance for level in levels], 0, [level.weight for level in levels])
    return covariance + 1e-12 * np.eye(len(covariance))


def _eigen(kernel: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    values, vectors = scipy.linalg.eigh(kernel, covariance, check_finite=False)
    return values[::-1].clip(0), vectors[:, ::-1]


def _kernel(levels: Sequence[Level]) -> Floats:
    return np.average([level.between.T @ level.between for level in levels], 0, [level.weight for level in levels])


def _as_if_pooled(level: Level, covariance: Floats) -> Level:
    """Slice means that give, under the pooled covariance, the directions that these give under the level's own."""
    if level.weight < 3 * len(covariance):
        return level
    carry = np.linalg.solve(level.covariance + 1e-9 * covariance, covariance)
    return Level(level.weight, covariance @ carry, level.between @ carry)


def spectrum(levels: Sequence[Level], separate: bool, penalty: float | None, alpha: float = 0.05) -> Spectrum:
    """Partial SIR, which for one level is plain SIR. With `separate`, each level keeps its own covariance."""
    covariance, subjects = pooled_covariance(levels), sum(level.weight for level in levels)
    levels = [_as_if_pooled(level, covariance) for level in levels] if separate else levels
    values, vectors = _eigen(_kernel(levels), covariance)
    size, slices = len(values), np.array([len(level.between) - 1 for level in levels])
    tests = np.empty((min(size, slices.sum()), 3))
    for k in range(len(tests)):
        statistic, df = subjects * values[k:].sum(), (size - k) * (slices.sum() - k)
        chance = chdtrc(df, statistic)
        if separate:  # each level's slice means then vary by a covariance of their own
            weights = np.array(
                [np.linalg.eigvalsh(vectors[:, k:].T @ level.covariance @ vectors[:, k:]) for level in levels]
            )
            chance = tail(statistic, weights, counts=slices[:, None] * (1 - k / slices.sum()))
        tests[k] = statistic, df, chance
    criterion = modified_bic(values, subjects, penalty)
    return Spectrum(
        values, vectors, criterion, tests, 1 + int(np.argmax(criterion)) if len(tests) and tests[0, 2] < alpha else 0
    )


def modified_bic(values: Floats, subjects: float, penalty: float | None) -> Floats:
    gains, k = np.log1p(values) - values, np.arange(1, len(values) + 1)
    weight = np.sqrt(subjects) if penalty is None else penalty
    return subjects / 2 * np.cumsum(gains) / (gains.sum() or 1) - weight * k * (k + 1) / (2 * len(values))


def summed(levels: Sequence[Level], spectra: Sequence[Spectrum], penalty: float | None) -> Spectrum:
    """The sum of the levels' own spaces. Directions that they share, but for sampling error, count once."""
    covariance, subjects = pooled_covariance(levels), sum(level.weight for level in levels)
    kernel = np.zeros_like(covariance)
    for level, own in zip(levels, spectra, strict=True):
        vectors = own.vectors[:, : own.count]
        images = covariance @ vectors / np.sqrt(np.einsum("pk,pk->k", vectors, covariance @ vectors))
        kernel += level.weight / subjects * (images * own.values[: own.count]) @ images.T
    values, vectors = _eigen(kernel, covariance)
    criterion, fewest = modified_bic(values, subjects, penalty), max(own.count for own in spectra)
    return Spectrum(values, vectors, criterion, np.empty((0, 3)), fewest and max(fewest, 1 + int(np.argmax(criterion))))


def truncation(levels: Sequence[Level], neutral: int) -> int:
    """The number of components, by the BIC of a reduced-rank regression of the slices on them.

    Choosing it by the response would bias the test for any signal, so where that test finds none
    among the first `neutral` components and BIC wants no more, the answer is `neutral`.
    """
    covariance, kernel, subjects = pooled_covariance(levels), _kernel(levels), sum(level.weight for level in levels)
    # In Cholesky coordinates, the leading block is the problem for the leading components.
    whitener = scipy.linalg.solve_triangular(
        np.linalg.cholesky(covariance), np.eye(len(kernel)), lower=True, check_finite=False
    )
    kernel, slices, scores = whitener @ kernel @ whitener.T, sum(len(level.between) - 1 for level in levels), []
    for count in range(1, len(kernel) + 1):
        gains = -subjects * np.log1p(-np.linalg.eigvalsh(kernel[:count, :count])[::-1].clip(0, 0.999)).cumsum()
        ranks = np.arange(1, count + 1)
        # A direction's slice means count as AIC counts them: many slices are no reason to drop a component.
        scores.append(np.max(gains - ranks * (np.log(subjects) * (count - ranks + 1) + 2 * slices)))
    best = 1 + int(np.argmax(scores))
    if best < neutral and not spectrum([level.leading(neutral) for level in levels], False, None).count:
        return neutral
    return best


def covariances_differ(levels: Sequence[Level]) -> bool:
    """Box's M test at the 0.1% level, among the levels that are large enough to tell."""
    size = len(levels[0].covariance)
    levels = [level for level in levels if level.weight >= 3 * size]
    if len(levels) < 2:
        return False
    dfs, pooled = np.array([level.weight - 1 for level in levels]), pooled_covariance(levels)
    own = np.array([np.linalg.slogdet(level.covariance + 1e-9 * pooled)[1] for level in levels])
    correction = (2 * size**2 + 3 * size - 1) / (6 * (size + 1) * (len(levels) - 1)) * ((1 / dfs).sum() - 1 / dfs.sum())
    statistic = (1 - correction) * dfs @ (np.linalg.slogdet(pooled)[1] - own)
    return bool(chdtrc((len(levels) - 1) * size * (size + 1) / 2, statistic) < 1e-3)


def analyse(
    kind: str, overall: Level, levels: Sequence[Level], count: int, separate: bool, penalty: float | None
) -> tuple[Spectrum, list[Spectrum]]:
    """One of the three methods on the first `count` components; for the conditional one, also each level's own."""
    levels = [level.leading(count) for level in levels]
    if kind == "conditional":
        own = [spectrum([level], False, penalty) for level in levels]
        return summed(levels, own, penalty), own
    return spectrum(
        levels if kind == "partial" else [overall.leading(count)], separate and kind == "partial", penalty
    ), []
