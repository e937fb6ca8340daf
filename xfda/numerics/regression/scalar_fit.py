"""Fitting a scalar response: on a sample first, then on everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import Floats
from xfda.numerics.blocks import Block, Blocks
from xfda.numerics.priors import Prior
from xfda.numerics.regression import scalar, terms
from xfda.numerics.regression.design import Design, Features, Term, scalar_of
from xfda.numerics.regression.family import Family
from xfda.numerics.regression.inference import honest, term_tests
from xfda.numerics.regression.scalar import Fit, Point, Sums
from xfda.numerics.regression.solver import Smooth, averaged, solve
from xfda.numerics.regression.uncertainty import plug_in_variance
from xfda.numerics.survey import Survey

_TEST_DF = 3.0
_HIDDEN_DF = 3.5
_ONE = Prior.fixed(np.eye(1))
_WEAK = 2.5**2  # prior variance of standardised coefficients where the data are separable


@dataclass(frozen=True)
class ScalarEstimate:
    point: Point
    spread: Floats  # root of the coefficients' covariance, (feature, k)
    df: Floats  # of each term
    tests: Floats  # (term but the intercept, 3)
    figures: dict[str, float]  # for comparing models
    separated: bool
    converged: bool


@dataclass(frozen=True)
class Problem:
    """`data` is None where the sample holds every subject. The last two variables are the offset and the response."""

    data: Blocks | None
    sample: Block
    responses: Blocks  # all the subjects, without their predictors
    response: Survey
    family: Family

    def start(self, design: Design) -> Point:
        """The model without predictors."""
        family, level, variance = self.family, self.response.level, self.response.variance
        offset = float(np.average(scalar_of(self.sample.curves[-2]), weights=self.sample.weights))
        if family.linear:
            return Point(
                replace(family, scale_hint=variance), level - offset, np.sqrt(variance), np.zeros(design.size), variance
            )
        link, mean = family.model.link, np.array([level])
        unit = 1.0 if family.unitless else float(np.abs(link.deriv(mean))[0] * np.sqrt(variance))
        dispersion = float(variance / family.model.variance(mean)[0]) if family.free_dispersion else 1.0
        return Point(
            replace(family, scale_hint=dispersion),
            float(link(mean)[0]) - offset,
            unit,
            np.zeros(design.size),
            dispersion,
        )

    def evaluator(self, design: Design, pieces: Sequence[Features]) -> Callable[[Point], Sums]:
        """Sums over all subjects."""
        data = self.data
        if data is None:
            return partial(scalar.sums, pieces)
        return lambda point: data.sum(partial(scalar.block_sums, design=design, point=point))


def fit(problem: Problem, design: Design, penalised: bool = True) -> ScalarEstimate:
    """Without `penalised`, plain maximum likelihood."""
    pieces, family = list(design.pieces(problem.sample)), problem.family
    start, subjects = problem.start(design), problem.response.subjects
    plug_in = plug_in_variance(design, pieces, subjects) if design.sparse else None
    everything = problem.evaluator(design, pieces)

    def attempt(flat: float) -> Fit:
        smooths = _smooths(design, flat, minor=False) if penalised else _flat_smooths(design, flat)
        watched = None
        if family.base in ("binomial", "poisson") and family.unitless and flat == terms.FLAT:
            watched = np.concatenate(
                [np.arange(s.rows.start, s.rows.stop) for s in smooths if not s.across.settings.size]
            )
        tolerance = 0.01 if penalised else 1e-14
        found = scalar.iterate(partial(scalar.sums, pieces), start, smooths, tolerance, plug_in, watched)
        if problem.data is None:
            return found
        point, smooths = start if found.runaway else found.point, [s.refreshed() for s in found.solution.smooths]
        return scalar.iterate(everything, point, smooths, 0.5 if penalised else 1e-12, plug_in, watched, steps=30)

    found = attempt(terms.FLAT)
    separated = found.runaway or (family.base == "binomial" and not found.sums.wrong)
    if separated:
        found = attempt(_WEAK)
    if penalised:
        found = replace(found, solution=honest(found.sums.normal, found.solution, _HIDDEN_DF))
    if penalised and not design.sparse and not separated:
        found = _with_rival(found, design, everything)
    solution, used = found.solution, np.array([term.size > 0 for term in design.terms])
    df, tests = np.zeros(len(used)), np.full((len(used) - 1, 3), np.nan)
    df[used] = solution.df
    residual_df = subjects - df.sum() if family.free_dispersion else np.inf
    tests[used[1:]] = term_tests(found.sums.normal, solution, _TEST_DF, residual_df)
    point = replace(found.point, coefficients=solution.coefficients[:, 0], plug_in=0.0)
    return ScalarEstimate(
        point, solution.spread[:, 0], df, tests, _figures(found, problem, float(df.sum())), separated, found.converged
    )


def _flat_smooths(design: Design, flat: float) -> list[Smooth]:
    return [
        Smooth(rows, Prior.fixed(np.eye(term.size) * (flat if term.parts else terms.FLAT)), _ONE)
        for term, rows in zip(design.terms, design.rows, strict=True)
    ]


def _smooths(design: Design, flat: float, minor: bool) -> list[Smooth]:
    def smooth(term: Term, rows: slice) -> Smooth:
        plain = len(term.parts) == len(term.curves) == 1 and term.size > 1
        if plain and not design.sparse:
            return Smooth(
                rows,
                terms.dense_prior(term.curves[0], design.joint.processes[term.curves[0].variable], minor),
                _ONE,
                True,
            )
        return Smooth(rows, terms.across(term, flat if term.parts else terms.FLAT), _ONE, plain)

    return [smooth(term, rows) for term, rows in zip(design.terms, design.rows, strict=True) if term.size]


def _with_rival(found: Fit, design: Design, evaluate: Callable[[Point], Sums]) -> Fit:
    """Average in the fit whose priors reach into dense curves' minor components, at the same working weights."""
    if not any(smooth.pooled for smooth in found.solution.smooths):
        return found
    rival = solve(
        found.sums.normal, _smooths(design, terms.FLAT, minor=True), free_scale=found.point.family.free_dispersion
    )
    solution = averaged(found.solution, honest(found.sums.normal, rival, _HIDDEN_DF))
    point = replace(found.point, coefficients=solution.coefficients[:, 0])
    sums = evaluate(point)
    if sums.invalid:
        return found
    if point.family.free_dispersion:
        dispersion = point.dispersion * sums.pearson / max(sums.normal.count - solution.df.sum(), 1.0)
        point = replace(point, dispersion=float(dispersion))
    # The tests keep the normal equations to which the first prior's solution belongs.
    return Fit(point, solution, replace(sums, normal=found.sums.normal), found.converged)


def _figures(found: Fit, problem: Problem, df: float) -> dict[str, float]:
    sums, count, response = found.sums, found.sums.normal.count, problem.response
    family, spare = problem.family, max(count - df, 1.0)
    # The log likelihood, from the deviance and that of the saturated model.
    saturated = (
        0.0
        if family.name.startswith("quasi") or family.linear
        else problem.responses.sum(partial(_saturated, family=family, dispersion=found.point.dispersion))
    )
    if family.name.startswith("quasi"):
        log_likelihood = np.nan
    elif family.base == "gaussian":
        log_likelihood = -count / 2 * (np.log(2 * np.pi * max(sums.deviance, 1e-300) / count) + 1)
    else:
        log_likelihood = saturated - sums.deviance / (2 * found.point.dispersion)
    return {
        "aic": float(-2 * log_likelihood + 2 * df),
        "bic": float(-2 * log_likelihood + np.log(count) * df),
        "gcv": count * sums.deviance / spare**2,
        "r_squared": 1 - sums.squares / sums.weight / (response.squares / response.weight),
        "rmse": float(np.sqrt(sums.squares / sums.weight)),
        "mae": sums.absolute / sums.weight,
        "deviance": sums.deviance,
        "dispersion": found.point.dispersion,
    }


def _saturated(block: Block, family: Family, dispersion: float) -> float:
    y = scalar_of(block.curves[-1])
    mean = np.clip(y, 1e-15, 1 - 1e-15 if family.base == "binomial" else None)
    return float(family.model.loglike(y, mean, var_weights=block.weights, scale=dispersion))
