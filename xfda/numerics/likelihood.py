"""The Gaussian likelihood of a block of curves, its gradient and its Fisher information.

Derivatives are taken in the coordinates x in which the current covariance is the identity, so
they do not depend on how mean and covariance are parametrised.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from operator import add

import numpy as np

from xfda.numerics.arrays import Additive, Bools, Floats, Ints, packed, triangle
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block
from xfda.numerics.compiled import kernel, read_only
from xfda.numerics.conditioning import condition, products, whitened

PIECE = 6000  # measurements solved at a time, so that their matrices stay in cache


@dataclass(frozen=True)
class Frame:
    """What stays fixed while one variable is fitted."""

    basis: Basis
    nodes: Floats  # times between which the log noise variance is linear
    centre: float
    scale: float  # values are fitted as (value - centre) / scale
    share: float = 1.0  # subjects with keys below this supply the Fisher information


@dataclass(frozen=True)
class Sums(Additive):
    """With g = Z' V^-1 r and W = Z' V^-1 Z for each subject."""

    weight: float
    log_likelihood: float
    latent: Floats  # sum of g: gradient in the mean
    latent_products: Floats  # sum of g g'
    information: Floats  # sum of W: information on the mean
    noise_gradient: Floats
    informing_weight: float  # the rest is summed over the informing subjects alone
    fourth: Floats | float  # sum of vech(W) vech(W)'
    noise_cross: Floats  # (node, k, k)
    noise_information: Floats

    def gradient(self) -> Floats:
        """In the lower triangle of the covariance, then the relative noise variance at each node."""
        rows, columns, _ = triangle(len(self.latent))
        covariance = (self.latent_products - self.information)[rows, columns]
        return np.concatenate([covariance * np.where(rows == columns, 0.5, 1.0), self.noise_gradient])

    def fisher(self) -> Floats:
        """The expected information that goes with `gradient`."""
        rows, columns, _ = triangle(len(self.latent))
        half = np.where(rows == columns, 0.5, 1.0)
        one, other = _exchanges(len(self.latent))
        fourth = np.ravel(self.fourth)
        covariance = (fourth.take(one) + fourth.take(other)) * np.outer(half, half)
        cross = self.noise_cross[:, rows, columns] * half
        fisher = np.vstack([np.hstack([covariance, cross.T]), np.hstack([cross, self.noise_information])])
        return fisher * (self.weight / self.informing_weight)


def sums(block: Block, frame: Frame, mean: Floats, root: Floats, log_noise: Floats) -> Sums:
    """The sums at coefficients `mean` + `root` x and the given log noise variance at each node."""

    def batch(part: Block) -> Sums:
        pieces = [_piece_sums(piece, frame, mean, root, log_noise) for piece in part.pieces(PIECE)]
        informations = np.concatenate([information for _, information in pieces])
        return replace(reduce(add, (first for first, _ in pieces)), fourth=informations.T @ informations)

    return reduce(add, map(batch, block.pieces(int(2 * PIECE / frame.share))))


def _piece_sums(piece: Block, frame: Frame, mean: Floats, root: Floats, log_noise: Floats) -> tuple[Sums, Floats]:
    """All but `fourth`; and the packed W of the informing subjects, from which that is made."""
    points, weights, informs = piece.curves[0].points, piece.weights, piece.keys < frame.share
    offsets, counts, nodes = points.offsets, points.counts, len(frame.nodes)
    ticks, log_variance = _noise_levels(read_only(points.time), read_only(frame.nodes), read_only(log_noise))
    value = (points.value - frame.centre) / frame.scale
    solved = condition(offsets, *whitened(frame.basis.rows(points.time), value, mean, root, np.exp(log_variance)))
    design, gain, latent = solved.design, solved.gain, solved.latent
    noise = _noise_sums(offsets, read_only(weights), informs, ticks, nodes, gain, solved.residual, solved.precision)
    information = packed(products(offsets[:-1][informs], offsets[1:][informs], design, gain))
    weighted = latent
    if (weights != 1).any():
        each = np.repeat(weights, counts)
        gain, log_variance, weighted = gain * each[:, None], log_variance * each, latent * weights[:, None]
        information *= np.sqrt(weights[informs, None])
    first = Sums(
        weight=float(weights @ (counts > 0)),
        log_likelihood=-0.5 * float(weights @ solved.deviance + log_variance.sum()),
        latent=weights @ latent,
        latent_products=weighted.T @ latent,
        information=design.T @ gain,
        noise_gradient=noise[0],
        informing_weight=float(weights @ ((counts > 0) & informs)),
        fourth=0.0,
        noise_cross=noise[1],
        noise_information=noise[2],
    )
    return first, information


@kernel
def _noise_levels(time: Floats, nodes: Floats, log_noise: Floats) -> tuple[Floats, Floats]:
    """Each time's place among the nodes, and its log noise variance."""
    ticks, levels = np.zeros(len(time)), np.full(len(time), log_noise[0])
    for node in range(len(nodes) - 1):
        start, rate, rise = nodes[node], 1 / (nodes[node + 1] - nodes[node]), log_noise[node + 1] - log_noise[node]
        for j in range(len(time)):
            share = min(max((time[j] - start) * rate, 0.0), 1.0)
            ticks[j] += share
            levels[j] += share * rise
    return ticks, levels


@kernel
def _noise_sums(
    offsets: Ints,
    weights: Floats,
    informs: Bools,
    ticks: Floats,
    nodes: int,
    gain: Floats,
    residual: Floats,
    precision: Floats,
) -> tuple[Floats, Floats, Floats]:
    size = gain.shape[1]
    gradient, cross, information = np.zeros(nodes), np.zeros((nodes, size, size)), np.zeros((nodes, nodes))
    # Rows of the gain wait beside each node, and are multiplied out together.
    waiting, filled = np.zeros((nodes, 64, size)), np.zeros(nodes, np.int64)
    product = np.empty((size, size))
    for i in range(len(weights)):
        for j in range(offsets[i], offsets[i + 1]):
            left = min(int(ticks[j]), nodes - 2)
            above = ticks[j] - left
            score = 0.5 * weights[i] * (residual[j] ** 2 - precision[j])
            gradient[left] += (1 - above) * score
            gradient[left + 1] += above * score
            if not informs[i]:
                continue
            # The diagonal of V^-2 stands for all squared entries of V^-1: exact for the level, safe for the shape.
            squared = precision[j]
            for c in range(size):
                squared -= gain[j, c] ** 2
            for node in range(left, left + 2):
                hat = weights[i] * (above if node > left else 1 - above)
                information[node, left] += 0.5 * max(squared, 0.0) * hat * (1 - above)
                information[node, left + 1] += 0.5 * max(squared, 0.0) * hat * above
                scale, row = np.sqrt(hat), filled[node]
                for c in range(size):
                    waiting[node, row, c] = scale * gain[j, c]
                filled[node] = (row + 1) % 64
                if row == 63:
                    _add_square(cross[node], waiting[node], product)
    for node in range(nodes):
        if filled[node]:
            _add_square(cross[node], waiting[node, : filled[node]], product)
    return gradient, cross, information


@kernel
def _add_square(target: Floats, rows: Floats, work: Floats) -> None:
    np.dot(rows.T, rows, work)
    for a in range(len(work)):
        for b in range(len(work)):
            target[a, b] += work[a, b]


@lru_cache(maxsize=4)
def _exchanges(size: int) -> tuple[Ints, Ints]:
    """Where W[u, x] W[v, y] and W[u, y] W[v, x] stand in the flat `fourth`, for packed (u, v) and (x, y)."""
    u, v, place = triangle(size)
    return place[u][:, u] * u.size + place[v][:, v], place[u][:, v] * u.size + place[v][:, u]
