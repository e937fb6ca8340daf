"""Slices of the response, and the sums of scores within them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import scipy.sparse

from xfda.numerics.arrays import Additive, Floats, Ints, packed, triangle
from xfda.numerics.blocks import Block
from xfda.numerics.joint import Joint
from xfda.numerics.regression.design import scalar_of
from xfda.numerics.resampling import bootstrap_weights

_RIDGE = 20.0  # prior precision of each entry by which a level's covariance differs from the common one


def default_count(subjects: int) -> int:
    return int(np.clip(round(0.6 * np.sqrt(subjects)), min(2, subjects // 2), 20)) or 1


def edges_for(values: Floats, count: int) -> Floats:
    """Upper ends of all slices but the last: as even as can be without splitting equal values."""
    distinct, sizes = np.unique(values, return_counts=True)
    if distinct.size <= count:
        return distinct[:-1]
    ends = np.abs(np.cumsum(sizes)[:-1, None] - (values.size * np.arange(1, count) / count + 1e-6)).argmin(axis=0)
    return distinct[np.unique(ends)]


@dataclass(frozen=True)
class Slicing:
    """A block's variables are the curves, the level's code and the response."""

    joint: Joint
    onto: Floats  # the latent vector to standardised principal component scores
    sparse: bool
    within: tuple[Floats, ...]  # edges in each level
    overall: Floats  # edges that ignore the levels

    @property
    def starts(self) -> Ints:
        """Where each level's cells begin; the overall slices come last."""
        return np.cumsum([0, *(len(edges) + 1 for edges in (*self.within, self.overall))])

    def scores(self, block: Block) -> tuple[Floats, Floats | None]:
        """g = E[scores | measurements] and, if they are sparse, W = I - Cov[scores | measurements]."""
        curves, size = block.only(*range(len(self.joint.processes))), self.onto.shape[1]
        if not self.sparse:
            return self.joint.latent(curves, self.onto), None
        if len(self.joint.processes) == 1:
            return self.joint.processes[0].evidence(curves.curves[0], size)
        mean, covariance = self.joint.posterior(curves)
        return mean @ self.onto, np.eye(size) - self.onto.T @ covariance @ self.onto


@dataclass(frozen=True)
class Sums(Additive):
    """The first axis runs over the data and then their resamples."""

    cells: Floats  # (sample, cell, 1 + p [+ packed W]): weight, and sums of g and W
    second: Floats  # (sample, level, p, p): sums of g g'
    fourth: Floats  # (level, packed, packed): sums of vech(W) vech(W)', in the data alone


def sums(block: Block, slicing: Slicing, replicates: int = 0, seed: int = 0) -> Sums:
    overhead = 10 * replicates + (30 if slicing.sparse else 1)
    pieces = block.weighed().pieces(100_000 if slicing.sparse else 4_000_000, overhead)
    return reduce(add, (_piece_sums(piece, slicing, replicates, seed) for piece in pieces))


def _piece_sums(block: Block, slicing: Slicing, replicates: int, seed: int) -> Sums:
    (g, w), starts = slicing.scores(block), slicing.starts
    level, y = (scalar_of(curves) for curves in block.curves[-2:])
    weights = bootstrap_weights(block.keys, replicates, seed) * block.weights[:, None]
    by_level = w is not None and len(slicing.within) > 1
    informations = (
        np.broadcast_to(packed(w), (len(g), triangle(g.shape[1])[0].size)) if w is not None and by_level else g[:, :0]
    )
    cell, second, fourth = np.zeros(len(g), int), [], []
    for code, edges in enumerate(slicing.within):
        own = np.flatnonzero(level == code) if len(slicing.within) > 1 else slice(None)
        cell[own], scores = starts[code] + np.searchsorted(edges, y[own]), g[own]
        second.append([(scores * column[:, None]).T @ scores for column in weights[own].T])
        fourth.append((informations[own] * weights[own, :1]).T @ informations[own])
    both = np.column_stack([cell, starts[-2] + np.searchsorted(slicing.overall, y)])
    rows = both[:, None] + starts[-1] * np.arange(1 + replicates)[:, None]
    layout = np.repeat(weights.ravel(), 2), rows.ravel(), np.arange(len(g) + 1) * 2 * (1 + replicates)
    members = scipy.sparse.csc_array(layout, shape=(starts[-1] * (1 + replicates), len(g)))
    cells = members @ np.column_stack([np.ones(len(g)), g, informations])
    return Sums(cells.reshape(1 + replicates, starts[-1], -1), np.swapaxes(second, 0, 1), np.array(fourth))


@dataclass(frozen=True)
class Level:
    """What SIR needs of one group of subjects."""

    weight: float
    covariance: Floats
    between: Floats  # (slice, p): centred slice means, times the root of each slice's share

    def leading(self, count: int) -> Level:
        return Level(self.weight, self.covariance[:count, :count], self.between[:, :count])


def overall_level(found: Sums, slicing: Slicing, sample: int = 0) -> Level:
    return _plain(found.cells[sample, slicing.starts[-2] :], found.second[sample].sum(axis=0))


def levels_within(found: Sums, slicing: Slicing, sample: int = 0) -> list[Level]:
    result = []
    for code, (start, stop) in enumerate(zip(slicing.starts, slicing.starts[1:-1], strict=False)):
        cells, second = found.cells[sample, start:stop], found.second[sample, code]
        if cells[:, 0].any():
            fourth = found.fourth[code] * cells[:, 0].sum() / found.cells[0, start:stop, 0].sum()
            result.append(_own_expectations(cells, second, fourth) if fourth.size else _plain(cells, second))
    return result


def _plain(cells: Floats, second: Floats) -> Level:
    cells = cells[cells[:, 0] > 0]
    weights, totals = cells[:, :1], cells[:, 1 : 1 + len(second)]
    weight = float(weights.sum())
    mean = totals.sum(axis=0) / weight
    return Level(weight, second / weight - np.outer(mean, mean), (totals - weights * mean) / np.sqrt(weights * weight))


def _own_expectations(cells: Floats, second: Floats, fourth: Floats) -> Level:
    """The same, for the scores that the level's own mean and covariance would give.

    Scores shrunk toward the common mean, by the common covariance, would bend a level's directions.
    """
    cells, size = cells[cells[:, 0] > 0], len(second)
    place = triangle(size)[2]
    weights, totals, informations = cells[:, :1], cells[:, 1 : 1 + size], cells[:, 1 + size :][:, place]
    weight, information = float(weights.sum()), informations.sum(axis=0) + 1e-6 * np.eye(size)
    mean = np.linalg.solve(information, totals.sum(axis=0))
    # E[g g'] = W + W (D + mean mean') W, where the level's covariance is I + D.
    system = fourth[place[:, None, :, None], place[None, :, None, :]].reshape(size**2, -1)
    excess = (second - information).ravel() - system @ np.outer(mean, mean).ravel()
    values, vectors = np.linalg.eigh(np.linalg.solve(system + _RIDGE * np.eye(size**2), excess).reshape(size, size))
    change, unshrink = (vectors * values.clip(-0.95)) @ vectors.T, weight * np.linalg.inv(information)
    covariance = np.eye(size) + change
    shrink = covariance @ np.linalg.inv(unshrink + change)
    return Level(
        weight, shrink @ covariance, (totals - informations @ mean) @ (shrink @ unshrink).T / np.sqrt(weights * weight)
    )
