"""The published estimators for a curve response: FRRK, and regression on the response's eigenbasis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import Floats, eigen, square_root
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Blocks
from xfda.numerics.components import inner_products
from xfda.numerics.process import Process, components_for
from xfda.numerics.regression.curve import Surface, carried
from xfda.numerics.regression.curve_fit import CurveEstimate, explained_variance, residual_errors
from xfda.numerics.regression.design import CurvePart, Design, Features
from xfda.numerics.regression.inference import tail
from xfda.numerics.regression.terms import coarsened
from xfda.numerics.resampling import bootstrap_weights
from xfda.numerics.smoothing import path, roughness

SPLINES = 8  # for each coefficient function of the eigenbasis estimator
_MOST_SCORES = 25
_STRENGTHS = 10 ** np.arange(-10, 2.1, 0.5)


def score_part(variable: int, process: Process, count: int) -> CurvePart:
    """A curve's first principal component scores, each scaled to variance 1."""
    return CurvePart(
        "curve", variable, process.basis, process.eigenfunctions[:, :count] / np.sqrt(process.eigenvalues[:count])
    )


def frrk(sample: Block, design: Design, response: Process, count: int, cross_covariance: Floats) -> CurveEstimate:
    """Equation (15): the cross-covariance between the kept components, over the predictor's eigenvalues."""
    predictor, (part,) = design.joint.processes[0], design.terms[1].curves
    kept = response.eigenfunctions[:, :count]
    slopes = (
        inner_products(response.basis, inner_products(predictor.basis, part.functions, cross_covariance).T, kept)
        @ kept.T
    )
    surface = Surface(response.basis, response.mean, response.basis, np.vstack([np.zeros(response.basis.size), slopes]))
    df = np.array([np.nan, part.size * count])
    return _finished(list(design.pieces(sample)), design, surface, response, False, {}, df, np.full((1, 3), np.nan))


def _finished(
    pieces: list[Features],
    design: Design,
    surface: Surface,
    response: Process,
    projected: bool,
    spreads: dict[str, Floats],
    df: Floats,
    tests: Floats,
) -> CurveEstimate:
    errors = residual_errors(pieces, design, surface, projected, None)
    times, explained = explained_variance(pieces, design, surface)
    return CurveEstimate(surface, errors, spreads, df, tests, explained, times, True)


@dataclass(frozen=True)
class _Layout:
    """Each subject is one vector: its fixed features, its concurrent curves' coordinates, and the response's."""

    design: Design
    response: Process
    replicates: int
    seed: int

    def vectors(self, features: Features) -> Floats:
        design, block = self.design, features.block
        curves = [
            features.latent[:, design.joint.parts[term.curves[0].variable]][:, :_MOST_SCORES]
            for term in design.terms
            if term.timed
        ]
        scores = self.response.latent(block.curves[-1]) * np.sqrt(self.response.eigenvalues)
        return np.hstack([features.mean, *curves, scores])

    def moments(self, block: Block) -> Floats:
        """(1 + replicates, m, m): the vectors' second moments in the data, then in each resample."""

        def piece(features: Features) -> Floats:
            vectors = self.vectors(features)
            weights = (
                bootstrap_weights(features.block.keys, self.replicates, self.seed) * features.block.weights[:, None]
            )
            return np.tensordot(weights, vectors[:, :, None] * vectors[:, None], (0, 0))

        return reduce(add, map(piece, self.design.pieces(block, (self.design.size + 2 * _MOST_SCORES) ** 2)))


def eigenbasis(
    data: Blocks,
    sample: Block,
    design: Design,
    response: Process,
    projected: bool,
    share: float | int,
    replicates: int,
    seed: int,
    each: Callable[[Callable[[Any], Any], list[Any]], list[Any]],
) -> tuple[CurveEstimate, dict[str, float]]:
    """Penalised regression of the response's scores on spline features; `each` maps a function over the resamples."""
    kept = response.leading(min(max(response.count_for(0.9999), int(share)), _MOST_SCORES))
    moments = data.sum(_Layout(design, kept, replicates, seed).moments)
    fit = partial(_fit_scores, problem=_Problem.of(design, kept), share=share)
    first, *resampled = each(fit, list(moments))
    surface = Surface(response.basis, response.mean, response.basis, first.coefficients)
    spreads, tests = {}, np.full((len(design.terms) - 1, 3), np.nan)
    if resampled:
        draws = np.stack([one.coefficients for one in resampled], axis=-1)
        given = np.concatenate([one.spread for one in resampled], axis=-1) / np.sqrt(replicates)
        flat = given.reshape(-1, given.shape[-1])
        given = square_root(flat @ flat.T)[:, : 2 * first.spread.shape[-1]] if len(flat) < 1500 else first.spread
        deviations = (draws - draws.mean(axis=-1, keepdims=True)) / np.sqrt(replicates)
        spreads = {"model": given.reshape(*draws.shape[:2], -1), "bootstrap": deviations}
        tests = np.array(
            [
                _bootstrap_test(design, response.basis, moments[0], first.coefficients, deviations, rows)
                for rows in design.rows[1:]
            ]
        )
    estimate = _finished(
        list(design.pieces(sample)), design, surface, response, projected, spreads, first.df, tests.reshape(-1, 3)
    )
    return estimate, {"n_components": first.count, "penalty": first.strength, "n_bootstrap": replicates}


@dataclass(frozen=True)
class _Problem:
    design: Design
    response: Process
    gammas: Floats  # (response's basis function, spline): what a concurrent effect is made of
    triples: list[Floats]  # for each concurrent term, integrals of (its coordinate, response's eigenfunction, spline)
    curvature: Floats  # over the fixed features
    gamma_curvature: Floats

    @classmethod
    def of(cls, design: Design, response: Process) -> _Problem:
        small = coarsened(response.basis, SPLINES)
        nodes, weights = response.basis.quadrature
        triples, curvature = [], np.zeros((design.fixed, design.fixed))
        for term, rows in zip(design.terms, design.rows, strict=True):
            if term.timed:
                process = design.joint.processes[term.curves[0].variable]
                root = (
                    process.basis.evaluate(process.root[:, :_MOST_SCORES], np.clip(nodes, *process.basis.domain))
                    * term.curves[0].functions[0]
                )
                triples.append(
                    np.einsum(
                        "q,qj,qk,qm->jkm",
                        weights,
                        root,
                        response.basis.evaluate(response.eigenfunctions, nodes),
                        small(nodes),
                        optimize=True,
                    )
                )
            elif term.curves:
                (part,) = term.curves
                own = part.functions.T @ roughness(part.basis) @ part.functions
                size = np.trace(part.functions.T @ part.basis.products() @ part.functions) / part.basis.span / part.size
                curvature[rows, rows] = np.kron(np.eye(term.size // part.size), own / size)
        gammas = carried(np.eye(small.size), small, response.basis)
        return cls(design, response, gammas, triples, curvature, roughness(small) * small.span)


@dataclass(frozen=True)
class _Fit:
    coefficients: Floats
    spread: Floats  # given the eigenbasis and the penalty
    df: Floats
    count: int
    strength: float


def _fit_scores(moments: Floats, problem: _Problem, share: float | int) -> _Fit:
    """One joint penalised least squares, which is where alternating (21) and (22) ends; the penalty is by GCV."""
    design, response, weight = problem.design, problem.response, moments[0, 0]
    moments, fixed, scores = moments / weight, design.fixed, slice(-response.size, None)
    mean = moments[0, scores]
    values, vectors = eigen(moments[scores, scores] - np.outer(mean, mean))
    count = components_for(values, share * values.sum()) if isinstance(share, float) else min(share, len(values))
    vectors, inputs = vectors[:, :count], slice(-response.size)

    # The slopes on (input, score) are `linear` times the parameters: free for fixed features, tied for concurrent ones.
    tied = [np.einsum("jkm,kc->jcm", triple, vectors).reshape(-1, triple.shape[2]) for triple in problem.triples]
    linear = scipy.linalg.block_diag(np.eye(fixed * count), *tied)
    penalty = scipy.linalg.block_diag(np.kron(problem.curvature, np.eye(count)), *[problem.gamma_curvature] * len(tied))
    second = moments[inputs, inputs]
    cross = moments[inputs, scores] @ vectors
    own = vectors.T @ moments[scores, scores] @ vectors
    gram, moment = linear.T @ np.kron(second, np.eye(count)) @ linear, cross.ravel() @ linear
    fits, dfs = path(gram, moment, penalty, _STRENGTHS)
    errors = np.trace(own) - 2 * fits @ moment + np.einsum("sk,sk->s", fits @ gram, fits)
    best = int(
        np.argmin((np.maximum(errors, 0) + 1e-9 * np.trace(own)) / np.maximum(1 - dfs / (weight * count), 1e-3) ** 2)
    )

    slopes = (linear @ fits[best]).reshape(-1, count)
    residual = own - slopes.T @ cross - cross.T @ slopes + slopes.T @ second @ slopes
    bread = np.linalg.pinv(gram + _STRENGTHS[best] * penalty, hermitian=True)
    spread = bread @ square_root(linear.T @ np.kron(second, residual) @ linear / max(weight - dfs[best] / count, 1))
    functions = response.eigenfunctions @ vectors

    def curves(parameters: Floats) -> Floats:
        free = functions @ parameters[: fixed * count].reshape(fixed, count, -1)
        return np.concatenate(
            [
                free,
                problem.gammas
                @ parameters[fixed * count :].reshape(len(tied), problem.gammas.shape[1], parameters.shape[1]),
            ]
        )

    coefficients = curves(fits[best][:, None])[..., 0]
    coefficients[0] += response.eigenfunctions @ (mean - vectors @ (mean @ vectors))
    sizes = [problem.gammas.shape[1] if term.timed else term.size * count for term in design.terms]
    df = np.add.reduceat(np.diag(bread @ gram), np.cumsum([0, *sizes[:-1]]))
    return _Fit(coefficients, curves(spread), df, count, float(_STRENGTHS[best]))


def _bootstrap_test(
    design: Design, basis: Basis, moments: Floats, coefficients: Floats, deviations: Floats, rows: slice
) -> list[float]:
    """The variance that a term explains, against its bootstrap distribution around the estimate."""
    weigh = square_root(moments[rows, rows]).T if rows.stop <= design.fixed else np.eye(rows.stop - rows.start)
    size = np.square(weigh @ coefficients[rows] @ basis.metric.T).sum()
    flat = np.tensordot(weigh, basis.metric @ deviations[rows], 1).reshape(-1, deviations.shape[-1])
    weights = np.linalg.eigvalsh(flat.T @ flat).clip(0)
    unit = np.square(weights).sum() / weights.sum()
    return [size / unit, weights.sum() / unit, tail(size, weights)]
