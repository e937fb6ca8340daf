"""The default estimator for a curve response: weights tuned on a sample, then one pass over everything."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from xfda.numerics import dense, estimator
from xfda.numerics.arrays import Floats, square_root, triangle
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Blocks, join
from xfda.numerics.priors import Space
from xfda.numerics.process import Process
from xfda.numerics.regression import curve, terms
from xfda.numerics.regression.curve import Errors, Surface, carried
from xfda.numerics.regression.design import Design, Features
from xfda.numerics.regression.inference import honest, term_tests
from xfda.numerics.regression.solver import Smooth, solve
from xfda.numerics.regression.uncertainty import plug_in_variance
from xfda.numerics.survey import survey

ROUNDS = 2  # of fitting the coefficients, then their residuals' covariance
_TEST_DF = 6.0
_HIDDEN_DF = 3.0


@dataclass(frozen=True)
class CurveEstimate:
    """What every estimator of a curve response returns."""

    surface: Surface
    errors: Errors
    # Named roots of the coefficients' covariance, (feature, basis function, k). The last gives the bands.
    spreads: dict[str, Floats]
    df: Floats  # of each term
    tests: Floats  # (term but the intercept, 3)
    explained: Floats  # variance of the fitted curves, at `explained_times`
    explained_times: Floats
    converged: bool

    @cached_property
    def paired_spreads(self) -> list[Floats]:
        """For each spread, the map from a subject's packed products of features to its curve's packed covariance."""
        features, size = self.surface.coefficients.shape
        (f, g, _), (a, b, _) = triangle(features), triangle(size)
        maps = []
        for spread in self.spreads.values():
            flat = spread.reshape(features * size, -1)
            covariance = (flat @ flat.T).reshape(features, size, features, size)[f, :, g]
            maps.append((covariance[:, a, b] + covariance[:, b, a]) / (1 + (f == g))[:, None])
        return maps


def response_basis(response: Process, features: int, subjects: int) -> Basis:
    """As fine as the response's own, as far as the size of the whole system allows."""
    budget = 480 if subjects < 2000 else 900
    return terms.coarsened(response.basis, int(np.clip(budget // features, 16, 120)))


def fit(
    data: Blocks | None, sample: Block, subjects: int, design: Design, response: Process, projected: bool
) -> CurveEstimate:
    """`data` is None where the sample holds every subject. The last variable of each block is the response."""
    basis = response_basis(response, design.size, subjects)
    space, scale = Space.of(basis), np.sqrt(response.total_variance / response.basis.span + response.average_noise)
    functions = space.coefficients * scale
    # The intercept takes over the mean's shape, as far as its basis can hold it.
    level = float(response.basis.integrals() @ response.mean / response.basis.span) * response.basis.constant
    shape = carried(response.mean - level, response.basis, basis)
    offset = response.mean - carried(shape, basis, response.basis)
    surface = Surface(response.basis, offset, basis, np.zeros((design.size, basis.size)))
    root = np.linalg.solve(functions, carried(response.root, response.basis, basis))
    own, size = root @ root.T / np.square(root).sum(), float(np.square(np.linalg.solve(functions, shape)).sum())
    smooths = [
        Smooth(rows, terms.across(term, 1.0, tuned=term.integrates), terms.along(term, space, own, size))
        for term, rows in zip(design.terms, design.rows, strict=True)
    ]

    pieces = list(design.pieces(sample, 3 * basis.size**2))
    errors = weights = Errors(response, response.root)
    if basis is not response.basis:
        start = replace(surface, offset=response.mean)
        weights = residual_errors(pieces, design, start, projected, None)
    for _ in range(ROUNDS):
        found = curve.sums(pieces, design, surface, weights, functions)
        solution = solve(found, smooths, tolerance=0.2)
        smooths = [s.refreshed() for s in solution.smooths]
        surface = replace(surface, coefficients=solution.coefficients @ functions.T)
        errors = residual_errors(pieces, design, surface, projected, functions @ solution.spread)
        slopes = surface.coefficients[: design.fixed]
        weights = (
            errors.widened(slopes.T @ plug_in_variance(design, pieces, subjects) @ slopes, basis)
            if design.sparse
            else errors
        )
    if data is None:
        found = curve.sums(pieces, design, surface, weights, functions)
    else:
        found = data.sum(partial(curve.block_sums, design=design, surface=surface, errors=weights, functions=functions))
    solution = solve(found, smooths)
    surface = replace(surface, coefficients=solution.coefficients @ functions.T)
    tests = term_tests(found, solution, _TEST_DF, residual_df(subjects, solution.df, design))
    times, explained = explained_variance(pieces, design, surface)
    return CurveEstimate(
        surface,
        errors,
        {"estimation": functions @ honest(found, solution, _HIDDEN_DF, slack=1.4).spread},
        solution.df,
        tests,
        explained,
        times,
        solution.converged,
    )


def residual_df(subjects: int, term_df: Floats, design: Design) -> float:
    return max(subjects - sum(min(term.size, df) for term, df in zip(design.terms, term_df, strict=True)), subjects / 3)


def residual_errors(
    pieces: Sequence[Features], design: Design, surface: Surface, projected: bool, spread: Floats | None
) -> Errors:
    """The residuals' own process, corrected for the fit's optimism and split into its common and personal parts."""
    block = join(
        [Block(f.block.keys, f.block.weights, (surface.residuals(design, f, f.block.curves[-1]),)) for f in pieces]
    )
    request = dense.Request(surface.basis.domain, surface.basis, False, 0)
    process, _ = estimator.fit(block, survey(block), request, projected)
    errors, weight = Errors(process, process.root), block.weights.sum()
    if spread is not None:
        second = sum((f.mean * f.block.weights[:, None]).T @ f.mean for f in pieces) / weight
        fitted = np.tensordot(square_root(second).T, spread[: design.fixed], 1)
        errors = errors.widened(np.einsum("fak,fbk->ab", fitted, fitted, optimize=True), surface.basis)
    own = ((f.block.weights, f.covariance_of(surface.coefficients[: design.fixed])) for f in pieces)
    if personal := [np.tensordot(weights, covariance, 1) for weights, covariance in own if covariance is not None]:
        errors = errors.narrowed(np.sum(personal, axis=0) / weight, surface.basis)
    return errors


def explained_variance(pieces: Sequence[Features], design: Design, surface: Surface) -> tuple[Floats, Floats]:
    """Times across the domain, and the variance of the sample's fitted curves at each."""
    times = surface.basis.spread(max(101, 2 * surface.basis.size))
    fitted = np.concatenate([surface.on(design, f, times[None]) for f in pieces])
    weights = np.concatenate([f.block.weights for f in pieces])
    return times, np.average((fitted - np.average(fitted, 0, weights)) ** 2, 0, weights)
