"""New subjects' scalar responses. The block's variables end with the offset, and then the response if it is needed."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from xfda.numerics.arrays import Floats
from xfda.numerics.regression.design import Features, scalar_of
from xfda.numerics.regression.scalar_fit import ScalarEstimate


def _predictor(estimate: ScalarEstimate, features: Features, offset: int = -1) -> tuple[Floats, Floats | None]:
    mean, covariance = estimate.point.predictor(features, scalar_of(features.block.curves[offset]))
    return mean, estimate.point.variance(covariance)


def expected(estimate: ScalarEstimate, on_link: bool, features: Features) -> Floats:
    mean, variance = _predictor(estimate, features)
    return mean if on_link else estimate.point.family.moments(mean, variance).mean


def residuals(estimate: ScalarEstimate, kind: str, features: Features) -> Floats:
    family, y = estimate.point.family, scalar_of(features.block.curves[-1])
    moments = family.moments(*_predictor(estimate, features, -2))
    if kind == "deviance":
        return family.model.resid_dev(y, moments.mean)
    return (y - moments.mean) / (
        np.sqrt(estimate.point.dispersion * moments.noise + moments.spread) if kind == "pearson" else 1
    )


def interval(estimate: ScalarEstimate, on_link: bool, noise: bool, critical: float, features: Features) -> Floats:
    """(subject, 2). The linear predictor is uncertain through the coefficients and through sparse predictors."""
    point, family = estimate.point, estimate.point.family
    mean, variance = _predictor(estimate, features)
    variance = np.square(point.unit * features.mean @ estimate.spread).sum(axis=1) + (
        0 if variance is None else variance
    )
    sides = np.array([-critical, critical])
    if not noise:
        ends = mean[:, None] + np.sqrt(variance)[:, None] * sides
        return (
            ends
            if on_link
            else np.sort(
                family.mean(ends if family.unitless or family.base == "gaussian" else ends.clip(1e-300)), axis=1
            )
        )
    # The family's own distribution, with the mean and variance that the uncertain linear predictor gives it.
    moments = family.moments(mean, variance)
    centre, total = moments.mean[:, None], (point.dispersion * moments.noise + moments.spread)[:, None]
    if family.base == "gaussian":
        return centre + np.sqrt(total) * sides
    from scipy import stats

    if family.base == "binomial":
        return stats.bernoulli.ppf(ndtr(sides), centre)
    if family.base == "gamma":
        return stats.gamma.ppf(ndtr(sides), centre**2 / total, scale=total / centre)
    chance = np.minimum(centre / total, 1 - 1e-6)
    return stats.nbinom.ppf(ndtr(sides), centre * chance / (1 - chance), chance)
