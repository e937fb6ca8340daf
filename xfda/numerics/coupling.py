"""How the latent coordinates of two fitted processes are correlated.

With each variable's own g = E[x | measurements] and W = I - Cov[x | measurements],
E[g1 g2'] = W1 R W2, R being the correlation. Solving that over subjects is a Fisher scoring step of the
joint likelihood. Errors shared at one visit get a parameter of their own, so they do not bias R.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from xfda.numerics.arrays import Additive, Floats, packed, triangle
from xfda.numerics.blocks import Block
from xfda.numerics.conditioning import products
from xfda.numerics.priors import inverse_root
from xfda.numerics.process import Process

MOST = 12  # components of each variable that can be correlated, unless both are projected
_USUAL, _PRECISION = np.array([-2.0, 2.0, 2.0]), np.array([1 / 16, 1 / 4, 1 / 4])


@dataclass(frozen=True)
class Pair:
    """Two variables of a block, and how many components of each are coupled."""

    first: int
    second: int
    sizes: tuple[int, int]
    exact: bool  # both are so well measured that the plain covariance of their scores will do
    shared_visits: bool


@dataclass(frozen=True)
class PairSums(Additive):
    weight: float  # of the subjects measured on both
    cross: Floats  # sum of g1 g2'
    information: Floats  # sum of vech(W1) vech(W2)'; if exact, of diag(W1) diag(W2)'
    visit: Floats  # score and information of the errors' correlation
    visit_cross: Floats


@dataclass(frozen=True)
class Sums:
    pairs: tuple[PairSums, ...]

    def __add__(self, other: Sums) -> Sums:
        return Sums(tuple(map(add, self.pairs, other.pairs)))


def pair(processes: list[Process], first: int, second: int, exact: bool, shared_visits: bool) -> Pair:
    one, other = (p.size if exact else min(p.count_for(0.9999), MOST) for p in (processes[first], processes[second]))
    return Pair(first, second, (one, other), exact, shared_visits and not exact)


def sums(block: Block, processes: list[Process], pairs: list[Pair]) -> Sums:
    size = 500_000 if all(curves.complete for curves in block.curves) and all(p.exact for p in pairs) else 30_000
    return reduce(add, (_piece_sums(piece, processes, pairs) for piece in block.pieces(size, overhead=10)))


def _piece_sums(block: Block, processes: list[Process], pairs: list[Pair]) -> Sums:
    evidence = [process.evidence(curves) for process, curves in zip(processes, block.curves, strict=True)]
    results = []
    for p in pairs:
        (g1, w1), (g2, w2), (a, b) = evidence[p.first], evidence[p.second], p.sizes
        if p.exact:
            left, right = np.einsum("nkk->nk", w1), np.einsum("nkk->nk", w2)
        else:
            left, right = packed(w1[:, :a, :a]), packed(w2[:, :b, :b])
        both = block.weights * (block.curves[p.first].counts > 0) * (block.curves[p.second].counts > 0)
        information = (left * both[:, None]).T @ np.broadcast_to(right, (len(block), right.shape[1]))
        visits = _visit_sums(block, processes, p) if p.shared_visits else (np.zeros(2), np.zeros((a, b)))
        results.append(PairSums(float(both.sum()), (g1[:, :a] * both[:, None]).T @ g2[:, :b], information, *visits))
    return Sums(tuple(results))


def _visit_sums(block: Block, processes: list[Process], p: Pair) -> tuple[Floats, Floats]:
    x, y = block.curves[p.first].points, block.curves[p.second].points
    here, there = x.ties(y)
    # Of several readings at one time, the first of each variable stand for the visit.
    once = (np.diff(here, prepend=-1) > 0) & (np.diff(np.maximum.accumulate(there), prepend=-1) > 0)
    here, there = here[once], there[once]
    if not here.size:
        return np.zeros(2), np.zeros(p.sizes)
    one, other = processes[p.first].condition(x), processes[p.second].condition(y)
    owner = x.owner[here]
    weights, bounds = block.weights[owner], np.searchsorted(owner, np.arange(len(block) + 1))
    designs = products(bounds[:-1], bounds[1:], one.design[here], other.design[there])
    gains = products(bounds[:-1], bounds[1:], one.gain[here], other.gain[there])
    # The sum over pairs of visits of V1^-1 V2^-1, from V^-1 = I - Z H'.
    information = weights @ (one.precision[here] + other.precision[there] - 1)
    information += block.weights @ np.einsum("nab,nab->n", designs, gains)
    cross = np.tensordot(block.weights, gains[:, : p.sizes[0], : p.sizes[1]], 1)
    return np.array([weights @ (one.residual[here] * other.residual[there]), information]), cross


def correlation(found: PairSums, p: Pair, processes: list[Process], ddof: int) -> Floats:
    """R for one pair; `ddof` is 1 if the means were estimated."""
    cross = found.cross * found.weight / max(found.weight - ddof, 1)
    if p.exact:
        return cross / np.maximum(found.information, 1e-300)
    a, b = p.sizes
    information = found.information[triangle(a)[2][:, None, :, None], triangle(b)[2][None, :, None, :]].reshape(
        a * b, -1
    )
    # Integrate out the errors' correlation, under a standard normal prior.
    link, (score, precision) = found.visit_cross.ravel(), found.visit
    information = information - np.outer(link, link) / (precision + 1)
    moment = cross.ravel() - link * score / (precision + 1)
    # The correlations' prior variance is a power of each component's eigenvalue, tuned by the evidence.
    left, right = _log_shares(processes[p.first], a), _log_shares(processes[p.second], b)
    features = np.array([np.ones(a * b), np.repeat(left, b), np.tile(right, a)])
    settings = _USUAL
    identity = np.eye(a * b)
    for _ in range(15):
        scale = np.exp(np.clip(settings @ features, -30, 0) / 2)
        spread = inverse_root(identity + information * np.outer(scale, scale))
        estimate, resolved = spread @ (scale * moment @ spread), identity - spread @ spread.T
        gradient = features @ (estimate**2 - np.diag(resolved)) / 2 - (settings - _USUAL) * _PRECISION
        step = 0.7 * np.linalg.solve(features @ resolved**2 @ features.T / 2 + np.diag(_PRECISION), gradient)
        if np.abs(step).max() < 0.03:
            break
        settings = settings + step / max(1, np.abs(step).max() / 2)
    return (scale * estimate).reshape(a, b)


def _log_shares(process: Process, count: int) -> Floats:
    return np.log(np.maximum(process.eigenvalues[:count] / (process.eigenvalues[0] or 1), 1e-12)) / 4
