"""Choosing among curves for a scalar response.

A selectable term's first feature is the curve's integral, whose coefficient is the constant d;
the rest are orthonormal in the norm of the varying part b, which integrates to zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.special import gammaln, logsumexp

from xfda.numerics.arrays import Floats, eigen
from xfda.numerics.blocks import Block
from xfda.numerics.priors import Space, inverse_root, matern32
from xfda.numerics.process import Process
from xfda.numerics.regression import scalar, scalar_fit, terms
from xfda.numerics.regression.design import CurvePart, Design, Term
from xfda.numerics.regression.lasso import GroupLasso
from xfda.numerics.regression.scalar import Point
from xfda.numerics.regression.scalar_fit import Problem, ScalarEstimate
from xfda.numerics.regression.solver import Normal

STATES = "absent", "constant", "varying"
FOLDS = 5
_EFFECT_SIZES = 4.0 ** np.arange(-3, 4)  # a term's variance over the noise's, equally likely beforehand

State = tuple[int, ...]  # each curve's place in STATES


@dataclass(frozen=True)
class Selection:
    states: State
    strengths: Floats
    norms: Floats  # (curve, strength)
    criterion: Floats  # at each strength; lower is better
    chosen: float  # the strength whose model was kept, or from which the search set out


def split_part(variable: int, process: Process, size: int, order: int, standardise: bool) -> CurvePart:
    """Features for d and b, with the domain mapped to [0, 1]. The norm of b is that of its derivative of this order."""
    basis = terms.coarsened(process.basis, size)
    level, slope = basis.integrals() / basis.span, basis.integrals(1)
    norm = basis.products(order) * basis.span ** (2 * order - 1) + np.outer(slope, slope) * (order == 2)
    centred = scipy.linalg.null_space(level[None])
    functions = np.column_stack([basis.constant, centred @ inverse_root(centred.T @ norm @ centred)]) / basis.span
    return CurvePart(
        "curve", variable, basis, functions / (np.sqrt(process.total_variance / basis.span) if standardise else 1)
    )


def _curve_rows(design: Design) -> list[slice]:
    return [rows for term, rows in zip(design.terms, design.rows, strict=True) if term.curves]


def _without(normal: Normal, free: np.ndarray, kept: np.ndarray) -> tuple[Normal, Floats]:
    """Profile out the `free` coefficients. Also returns their solution, as a map from (1, kept coefficients)."""
    both = np.column_stack([normal.moment[free], -normal.gram[np.ix_(free, kept)]])
    solution = np.linalg.pinv(normal.gram[np.ix_(free, free)], rcond=1e-9, hermitian=True) @ both
    taken = both.T @ solution
    gram, moment = normal.gram[np.ix_(kept, kept)] - taken[1:, 1:], normal.moment[kept] + taken[1:, 0]
    return Normal(gram, moment, float(normal.squares - taken[0, 0]), normal.count - len(free)), solution


def _fold_sums(block: Block, design: Design, point: Point) -> Floats:
    """A `Normal` for each fold."""
    folds, found = (block.keys * FOLDS).astype(int), np.empty(FOLDS, object)
    found[:] = [scalar.block_sums(block.take(np.flatnonzero(folds == f)), design, point).normal for f in range(FOLDS)]
    return found


def varying(problem: Problem, design: Design, strength: float | None) -> tuple[ScalarEstimate, Selection]:
    """The published estimator: (1/n) RSS + strength * sum ||b_j||, by cross-validation unless `strength` is given."""
    point, rows = problem.start(design), _curve_rows(design)
    folds = (problem.data or problem.sample).sum(partial(_fold_sums, design=design, point=point))
    kept = np.concatenate([np.arange(r.start + 1, r.stop) for r in rows])
    free = np.setdiff1d(np.arange(design.size), kept)

    def path(normal: Normal, strengths: Floats | None, gap: float) -> tuple[Floats, Floats, Floats]:
        reduced, solution = _without(normal, free, kept)
        count = normal.count
        lasso = GroupLasso.of(
            reduced.gram / count, reduced.moment / count, reduced.squares / count, [r.stop - r.start - 1 for r in rows]
        )
        if strengths is None:
            strengths = max(lasso.emptying, 1e-12) * np.geomspace(1, 1e-3, 31)
            if strength is not None:
                strengths = np.append(strengths[strengths > strength / point.unit], strength / point.unit)
        found = lasso.path(strengths, gap)
        coefficients = np.empty((len(found), design.size))
        coefficients[:, kept], coefficients[:, free] = found, solution[:, 0] + found @ solution[:, 1:].T
        return strengths, coefficients, lasso.norms(found)

    whole = np.add.reduce(folds)
    strengths, coefficients, norms = path(whole, None, 1e-12 if strength is not None else 1e-7)
    errors = np.zeros(len(strengths))
    for fold in range(FOLDS):
        trained = path(np.add.reduce(np.delete(folds, fold)), strengths, 1e-5)[1]
        errors += [folds[fold].residual_squares(one) for one in trained]
    best = len(strengths) - 1 if strength is not None else int(np.argmin(errors))
    point = replace(point, coefficients=coefficients[best])
    found = problem.evaluator(design, list(design.pieces(problem.sample)))(point)
    figures = {"r_squared": 1 - found.squares / found.weight / (problem.response.squares / problem.response.weight)}
    figures |= {"rmse": float(np.sqrt(found.squares / found.weight)), "mae": found.absolute / found.weight}
    count = len(design.terms)
    estimate = ScalarEstimate(
        point, np.zeros((design.size, 0)), np.full(count, np.nan), np.full((count - 1, 3), np.nan), figures, False, True
    )
    states = tuple(1 + int(norm > 0) for norm in norms[best])
    unit = point.unit
    return estimate, Selection(
        states, strengths * unit, norms.T * unit, errors * unit**2 / whole.count, float(strengths[best] * unit)
    )


def by_evidence(problem: Problem, design: Design) -> tuple[Design, ScalarEstimate, Selection]:
    """Sort each curve into absent, constant or varying: the path proposes models, and the evidence chooses."""
    evaluate = problem.evaluator(design, list(design.pieces(problem.sample)))
    point = problem.start(design)
    tried: list[Any] = []
    while True:
        # Outside the linear model, the evidence is that of a quadratic approximation around the last choice.
        selection = _Search(evaluate(point).normal, design, problem.family.free_dispersion).run()
        chosen = _restricted(design, selection.states)
        estimate = scalar_fit.fit(problem, chosen)
        if problem.family.linear or selection.states in tried or len(tried) == 3:
            return chosen, estimate, selection
        tried.append(selection.states)
        coefficients = np.zeros(design.size)
        for old, new, rows, own in zip(design.terms, chosen.terms, design.rows, chosen.rows, strict=True):
            fitted = estimate.point.coefficients[own]
            coefficients[rows] = (
                np.linalg.solve(old.curves[0].functions, new.curves[0].functions @ fitted) if old.curves else fitted
            )
        point = replace(estimate.point, coefficients=coefficients)


def _restricted(design: Design, states: State) -> Design:
    remaining, kept = iter(states), []
    for term in design.terms:
        if term.curves:
            (part,), state = term.curves, next(remaining)
            process = design.joint.processes[part.variable]
            if state == 2:
                part = terms.standardised(replace(part, functions=Space.of(part.basis).coefficients), process)
            else:
                part = replace(part, functions=part.functions[:, :state])
            term = Term((terms.standardised(part, process) if state == 1 else part,))
        kept.append(term)
    return replace(design, terms=tuple(kept))


class _Search:
    """Models' log posterior probabilities, with everything but the curves profiled out."""

    def __init__(self, normal: Normal, design: Design, free_dispersion: bool) -> None:
        rows = _curve_rows(design)
        kept = np.concatenate([np.arange(r.start, r.stop) for r in rows])
        reduced, _ = _without(normal, np.setdiff1d(np.arange(design.size), kept), kept)
        self.count, self.squares, self.free_dispersion = max(reduced.count, 1.0), reduced.squares, free_dispersion
        # Group 2j is curve j's constant and 2j + 1 its varying part, each scaled so that its prior explains a variance
        # of 1.
        roots, start, shapes = [], 0, {}
        for part in (term.curves[0] for term in design.terms if term.curves):
            key = (
                np.round((part.basis.knots - part.basis.knots[0]) / part.basis.span, 9).tobytes(),
                part.basis.order,
                part.basis.period,
            )
            if key not in shapes:
                space = Space.of(part.basis)
                shapes[key] = space.coefficients @ np.linalg.cholesky(
                    space.stationary(matern32, 0.0, np.log(0.2))[0] + 1e-9 * np.eye(part.size)
                )
            shape, own = np.linalg.solve(part.functions, shapes[key]), slice(start, start + part.size)
            gram, start = reduced.gram[own, own] / self.count, own.stop
            values, vectors = eigen(shape[1:].T @ gram[1:, 1:] @ shape[1:])
            level, total = gram[0, 0], max(values.sum(), 1e-300)
            size = max(1, int(np.sum(values > 1e-4 * total)))
            root = np.zeros((part.size, 1 + size))
            root[0, 0] = 1 / np.sqrt(level) if level * np.square(shape[0]).sum() > 1e-4 * total else 0
            root[1:, 1:] = (
                shape[1:] @ vectors[:, :size] / np.sqrt(total) * (total > 1e-6 * level * np.square(shape[0]).sum())
            )
            roots.append(root)
        whole = scipy.sparse.block_diag([scipy.sparse.coo_array(root) for root in roots], format="csr")
        self.gram, self.moment = np.asarray((reduced.gram @ whole).T @ whole), reduced.moment @ whole
        self.sizes = [size for root in roots for size in (1, root.shape[1] - 1)]
        ends = np.cumsum([0, *self.sizes])
        self.columns = [
            [np.arange(0), np.arange(a, a + 1), np.arange(a, b)] for a, b in zip(ends[::2], ends[2::2], strict=False)
        ]
        self.known: dict[State, float] = {}

    def _chosen(self, state: State) -> np.ndarray:
        return np.concatenate([np.arange(0), *(self.columns[j][s] for j, s in enumerate(state) if s)])

    def score(self, state: State) -> float:
        if state not in self.known:
            chosen, curves, size = self._chosen(state), len(state), np.count_nonzero(state)
            values, vectors = np.linalg.eigh(self.gram[np.ix_(chosen, chosen)])
            stretch = 1 + np.outer(_EFFECT_SIZES, values.clip(0))
            left = np.maximum(
                self.squares - _EFFECT_SIZES * ((self.moment[chosen] @ vectors) ** 2 / stretch).sum(axis=1),
                1e-12 * self.squares,
            )
            fit = self.count * np.log(left) if self.free_dispersion else left
            # Every size of model is equally likely beforehand, and so is every model of one size.
            models = gammaln(curves + 1) - gammaln(size + 1) - gammaln(curves - size + 1) + size * np.log(2)
            self.known[state] = float(logsumexp(-(np.log(stretch).sum(axis=1) + fit) / 2) - models)
        return self.known[state]

    def _candidates(self, state: State, count: int) -> np.ndarray:
        """The absent curves that would explain the most of a model's residuals."""
        chosen, absent = self._chosen(state), np.flatnonzero(np.equal(state, 0))
        inverse = np.linalg.inv(self.gram[np.ix_(chosen, chosen)] + np.eye(chosen.size))
        cross = self.gram[:, chosen] @ inverse
        residual = self.moment - cross @ self.moment[chosen]
        gains = residual**2 / (1 + np.diag(self.gram) - np.einsum("jk,jk->j", cross, self.gram[:, chosen]))
        return absent[np.argsort([-gains[self.columns[j][2]].sum() for j in absent])[:count]]

    def _neighbours(self, state: State) -> Iterator[State]:
        def changed(base: State, curve: int, to: int) -> State:
            return (*base[:curve], to, *base[curve + 1 :])

        for curve in self._candidates(state, 5):
            yield from (changed(state, curve, to) for to in (1, 2))
        for curve in np.flatnonzero(state).tolist():
            yield from (changed(state, curve, to) for to in range(3))
            without = changed(state, curve, 0)
            yield from (changed(without, other, state[curve]) for other in self._candidates(without, 3))

    def run(self) -> Selection:
        lasso = GroupLasso.of(self.gram / self.count, self.moment / self.count, self.squares / self.count, self.sizes)
        strengths = max(lasso.emptying, 1e-12) * np.geomspace(1, 0.01, 25)
        norms = lasso.norms(lasso.path(strengths, 1e-4, most=int(min(max(self.count / 6, 4), 40))))
        states = [tuple(np.where(row[1::2] > 0, 2, row[::2] > 0).tolist()) for row in norms]
        scores = np.array([self.score(state) for state in states])
        best = int(np.argmax(scores))
        # The path shrinks, and so takes in a true curve's correlated neighbours: finish by single moves.
        state = states[best]
        while (better := max([state, *self._neighbours(state)], key=self.score)) != state:
            state = better
        sizes = np.sqrt(norms[:, ::2] ** 2 + norms[:, 1::2] ** 2).T
        return Selection(
            state,
            strengths[: len(states)],
            sizes,
            -2 * (scores - self.score((0,) * len(state))),
            float(strengths[best]),
        )
