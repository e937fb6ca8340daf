"""How many B-splines the likelihood estimator uses, and where their knots go."""

from __future__ import annotations

import numpy as np

from xfda.numerics.arrays import Floats
from xfda.numerics.basis import Basis
from xfda.numerics.smoothing import pooled_mean
from xfda.numerics.survey import Survey

LARGEST = 40  # the Fisher information grows as the fourth power of the size


def choose_basis(survey: Survey, domain: tuple[float, float], size: int | None, smallest: int) -> Basis:
    """More functions for more subjects, for longer curves, and for a mean with fine detail."""
    points = survey.sample.take(slice(1000)).curves[0].points
    times = np.sort(points.time)
    if size is not None:
        return Basis(_knots(times, domain, size))
    distinct = 1 + np.count_nonzero(np.diff(np.sort(survey.sample.curves[0].time)) > 1e-9 * (domain[1] - domain[0]))
    _, df = pooled_mean(Basis(_knots(times, domain, LARGEST)), points.time[:10_000], points.value[:10_000])
    by_subjects = 16 * max(1, survey.subjects / 2000) ** 0.06
    by_length = 12 + 0.5 * survey.measurements / survey.subjects
    size = min(round(max(by_subjects, by_length, 1.4 * df)), int(distinct) + 2)
    return Basis(_knots(times, domain, min(max(size, smallest, 4), LARGEST)))


def _knots(times: Floats, domain: tuple[float, float], size: int) -> Floats:
    """Knots at even steps of a blend of the times' distribution and the uniform one."""
    ticks = np.linspace(*domain, 513)
    position = (times - domain[0]) / (domain[1] - domain[0]) * 512
    # Linear binning, so that no knot jumps when rounding moves a time across a tick.
    left = np.clip(position.astype(int), 0, 511)
    mass = np.bincount(left, left + 1 - position, 513) + np.bincount(left + 1, position - left, 513)
    cells = (mass[:-1] + mass[1:]) / (mass[:-1] + mass[1:]).sum()
    blend = np.concatenate([[0], np.cumsum(0.6 * cells + 0.4 / 512)])
    return np.interp(np.linspace(0, 1, size - 2) * blend[-1], blend, ticks)
