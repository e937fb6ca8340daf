"""A scalar response in any family: Fisher scoring, with the solver tuning the priors at each step.

Where a predictor is sparse, the linear predictor is normal given the measurements. The response's
mean and variance are integrated over that normal (Gauss-Hermite), so slopes are not attenuated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from xfda.numerics.arrays import Additive, Floats
from xfda.numerics.blocks import Block
from xfda.numerics.regression.design import Design, Features, scalar_of
from xfda.numerics.regression.family import Family
from xfda.numerics.regression.solver import Normal, Smooth, Solution, solve

MAX_ITERATIONS = 60
RUNAWAY = 15.0  # a standardised coefficient on the logit or log scale that only separation produces


@dataclass(frozen=True)
class Point:
    """Where the sums are taken. The linear predictor is `origin` + `unit` (features @ `coefficients`) + offset."""

    family: Family
    origin: float
    unit: float
    coefficients: Floats
    dispersion: float
    plug_in: float = 0.0  # variance of the linear predictor that only widens the bands

    def predictor(self, features: Features, offset: Floats | float) -> tuple[Floats, Floats | None]:
        """Its mean, and its covariance with the features (None if they are certain)."""
        mean = self.origin + self.unit * (features.mean @ self.coefficients) + offset
        return mean, features.covariance_with(self.unit * self.coefficients)

    def variance(self, covariance: Floats | None) -> Floats | None:
        return None if covariance is None else np.maximum(self.unit * (covariance @ self.coefficients), 0)


@dataclass(frozen=True)
class Sums(Additive):
    normal: Normal
    pearson: float
    scaled: float  # the part of the count whose variance scales with the dispersion
    deviance: float
    squares: float  # of the errors on the response's scale
    absolute: float
    weight: float
    wrong: int  # of a binary response: cases on the wrong side of one half
    invalid: int  # means outside the family's range


def block_sums(block: Block, design: Design, point: Point) -> Sums:
    return sums(design.pieces(block), point)


def sums(pieces: Iterable[Features], point: Point) -> Sums:
    """The last two variables of each block are the offset and the response."""
    with np.errstate(all="ignore"):  # a trial step may leave the family's range; `invalid` counts that
        return reduce(add, (_piece_sums(features, point) for features in pieces))


def _piece_sums(features: Features, point: Point) -> Sums:
    family, weights = point.family, features.block.weights
    offset, y = (scalar_of(curves) for curves in features.block.curves[-2:])
    predictor, covariance = point.predictor(features, offset)
    moments = family.moments(predictor, point.variance(covariance))
    scaled = point.dispersion * moments.noise / weights
    variance, error = scaled + moments.spread, y - moments.mean
    slopes = features.mean * (point.unit * moments.slope)[:, None]
    if covariance is not None:
        slopes += covariance * (point.unit * moments.bend)[:, None]
    scale = 1 / np.sqrt(variance + point.plug_in * moments.slope**2)
    slopes *= scale[:, None]
    working = error * scale + slopes @ point.coefficients
    return Sums(
        Normal(slopes.T @ slopes, working @ slopes, float(working @ working), len(y)),
        pearson=float((error**2 / variance).sum()),
        scaled=float((scaled / variance).sum()),
        deviance=family.deviance(y, moments.mean, weights),
        squares=float(weights @ error**2),
        absolute=float(weights @ np.abs(error)),
        weight=float(weights.sum()),
        wrong=int(np.count_nonzero((y > 0) & (moments.mean <= 0.5) | (y < 1) & (moments.mean >= 0.5))),
        invalid=int(np.count_nonzero(~family.allows_mean(moments.mean) | ~np.isfinite(working))),
    )


@dataclass(frozen=True)
class Fit:
    point: Point
    solution: Solution
    sums: Sums
    converged: bool
    runaway: bool = False


class InvalidStartError(ValueError):
    """The offset alone puts some means outside the family's range."""


def iterate(
    evaluate: Callable[[Point], Sums],
    point: Point,
    smooths: Sequence[Smooth],
    tolerance: float,
    plug_in: Any = None,
    watched: Any = None,
    steps: int = 4,
) -> Fit:
    """Score until a step is under `tolerance` squared standard errors.

    `plug_in` is a covariance of the features that widens the bands. It gives up as `runaway` if one
    of the `watched` coefficients grows without bound.
    """
    family, found = point.family, evaluate(point)
    if found.invalid:
        raise InvalidStartError
    for _ in range(MAX_ITERATIONS):
        solution = solve(found.normal, smooths, 60 if family.linear else steps, family.free_dispersion)
        smooths, step = solution.smooths, solution.coefficients[:, 0] - point.coefficients
        size = solution.precision * float(step @ found.normal.gram @ step)
        dispersion = point.dispersion
        if family.free_dispersion:
            spare = max(found.normal.count - solution.df.sum(), 1.0)
            pearson = (
                found.normal.residual_squares(solution.coefficients) if not point.plug_in or size > 1 else found.pearson
            )
            # Only a share of the variance scales with the dispersion; the rest is the sparse curves' uncertainty.
            share = max(found.scaled / found.normal.count, 1e-3)
            dispersion *= np.clip(1 + (pearson / spare - 1) / share, 0.01, 100) if share < 0.999 else pearson / spare
            size += (
                0.1
                * min(found.scaled, 1e3)
                * np.log(dispersion / point.dispersion) ** 2
                * (dispersion > 1e-11 * family.scale_hint)
            )
        drifting = watched is not None and np.abs(step[watched]).max(initial=0) > 0.05
        if size < tolerance and not drifting:
            return Fit(point, solution, found, True)
        if drifting and np.abs(solution.coefficients[watched]).max() > RUNAWAY:
            return Fit(point, solution, found, False, runaway=True)
        for _ in range(20):
            coefficients = point.coefficients + step
            widening = 0.0 if plug_in is None else point.unit**2 * float(coefficients @ plug_in @ coefficients)
            trial = replace(
                point,
                coefficients=coefficients,
                dispersion=max(float(dispersion), 1e-12 * family.scale_hint),
                plug_in=widening,
            )
            there = evaluate(trial)
            if not there.invalid and (family.linear or there.deviance < 1.5 * found.deviance + 10 * point.dispersion):
                point, found = trial, there
                break
            step = step / 2
        else:
            break
    return Fit(point, solution, found, False)
