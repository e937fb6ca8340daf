"""One test for each term, and the check that terms can be told apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, fdtrc

from xfda.numerics.arrays import Floats, eigen
from xfda.numerics.priors import Prior, inverse_root
from xfda.numerics.regression.solver import Normal, Smooth, Solution, solve, whiten


def term_tests(normal: Normal, solution: Solution, smooth_df: float, residual_df: float) -> Floats:
    """(term, 3): statistic, its degrees of freedom, and p-value, for all terms but the intercept.

    Each is a score test with the other terms integrated out. It weighs the term's directions by a
    prior that is fixed beforehand and has `smooth_df` degrees of freedom, so the tuning of the term
    cannot bias it. For a term without a penalty it is the usual Wald test.
    """
    results = []
    for place, tested in enumerate(solution.smooths[1:], start=1):
        smooths = [*solution.smooths[:place], *solution.smooths[place + 1 :], _usual(tested)]
        gram = whiten(smooths, whiten(smooths, normal.gram).T) * solution.precision
        moment = whiten(smooths, normal.moment[:, None])[:, 0] * solution.precision
        own = slice(len(gram) - int(np.prod(tested.shape)), None)
        others = np.flatnonzero(np.diag(gram)[: own.start] > 1e-3)
        spread = inverse_root(np.eye(others.size) + gram[np.ix_(others, others)])
        shared = gram[own][:, others] @ spread
        values, vectors = eigen(gram[own, own] - shared @ shared.T)
        keep = values > 1e-9 * max(values[0], 1e-4 * np.trace(gram[own, own]))
        scores = (moment[own] - shared @ (moment[others] @ spread)) @ vectors[:, keep] / np.sqrt(values[keep])
        free = not (tested.across.settings.size or tested.along.settings.size)
        weights = (
            np.ones(scores.size)
            if free or not scores.size
            else 1 - 1 / (1 + _strength(values[keep], smooth_df) * values[keep])
        )
        results.append([weights @ scores**2, weights.sum(), tail(weights @ scores**2, weights, residual_df)])
    return np.reshape(results, (-1, 3))


def _strength(values: Floats, df: float) -> float:
    """The c at which the weights c v / (1 + c v) add up to `df`, or to most of what there is."""
    factors = np.exp(np.linspace(-5, 25, 301)) / values.max()
    totals = (1 - 1 / (1 + np.outer(factors, values))).sum(axis=1)
    return float(np.interp(min(df, 0.82 * values.size), totals, factors))


def honest(normal: Normal, solution: Solution, hidden_df: float, slack: float = 1.0) -> Solution:
    """The same estimates, with the error that they have if each term also has structure just too faint to detect.

    Tuned priors treat such structure as absent, and bands from them alone are too narrow where the signal is weak.
    The tuned variances are themselves uncertain, so the error is taken under `slack` times them.
    """
    width, wider = solution.smooths[0].shape[1], []
    for smooth in solution.smooths:
        if smooth.across.settings.size:
            usual = _usual(smooth)
            own = slice(smooth.rows.start * width, smooth.rows.stop * width)
            alone = [replace(usual, rows=slice(0, smooth.shape[0]))]
            values = np.linalg.eigvalsh(whiten(alone, whiten(alone, normal.gram[own, own]).T)) * solution.precision
            hidden = _strength(values[values > 1e-6 * values[-1]], hidden_df) * usual.across.covariance
            smooth = Smooth(smooth.rows, Prior.fixed(slack * smooth.across.covariance + hidden), smooth.along)
        wider.append(smooth)
    weighted = replace(normal, gram=normal.gram * solution.precision, moment=normal.moment * solution.precision)
    found = solve(weighted, wider, steps=0)
    bias = (found.coefficients - solution.coefficients)[..., None]
    return replace(solution, spread=np.concatenate([found.spread, bias], axis=-1))


def _usual(smooth: Smooth) -> Smooth:
    across, along = (replace(prior, settings=prior.usual) for prior in (smooth.across, smooth.along))
    return Smooth(smooth.rows, across, along)


def tail(statistic: float, weights: Floats, residual_df: float = np.inf, counts: Floats | float = 1.0) -> float:
    """P(sum of weights x chi-square(counts) > statistic) by three moments; an F tail if the scale is estimated."""
    first, second, third = ((counts * weights**power).sum() for power in (1, 2, 3))
    if not second > 0:
        return np.nan
    df = second**3 / third**2
    value = max((statistic - first) * second / third + df, 0.0)
    return float(chdtrc(df, value) if np.isinf(residual_df) else fdtrc(df, max(residual_df, 1.0), value / df))


def first_collinear(groups: Sequence[Floats], whole: Sequence[bool]) -> tuple[int, list[int]] | None:
    """The first group of columns (subject, feature) that the earlier ones explain, and which of those it needs.

    Of a group that must be `whole`, any combination counts. Of the others, only the leading
    direction does, since a prior settles the rest.
    """
    count, kept, owners = len(groups[0]), np.empty((len(groups[0]), 0)), np.empty(0, int)
    room = max(
        1,
        (count // 2 - sum(g.shape[1] for g, w in zip(groups, whole, strict=True) if w))
        // max(1, sum(not w for w in whole)),
    )
    for place, (group, entire) in enumerate(zip(groups, whole, strict=True)):
        values, vectors = eigen(group.T @ group)
        size = group.shape[1] if entire else min(room, 10, int(np.sum(values > 1e-10 * values[0])))
        if not size or values[size - 1] <= 1e-12 * values[0]:
            return place, []
        directions = group @ (vectors[:, :size] / np.sqrt(values[:size]))
        tested = directions if entire else directions[:, :1]
        weights = (
            np.linalg.lstsq(kept.T @ kept, kept.T @ tested, rcond=1e-10)[0]
            if kept.size
            else np.zeros((0, tested.shape[1]))
        )
        rest = tested - kept @ weights
        left, combination = np.linalg.eigh(rest.T @ rest)
        if left[0] < 1e-9 and count > kept.shape[1] + 1:
            return place, np.unique(owners[np.abs(weights @ combination[:, 0]) > 1e-3]).tolist()
        kept, owners = np.hstack([kept, directions]), np.append(owners, np.full(size, place))
    return None
