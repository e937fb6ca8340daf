"""The Gaussian likelihood of a block of curves, its gradient and its Fisher information.

Derivatives are taken in the coordinates x in which the current covariance is the identity, so
they do not depend on how mean and covariance are parametrised.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from xfda.numerics.arrays import Additive, Bools, Floats, Ints, packed, triangle
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block
from xfda.numerics.compiled import kernel, read_only
from xfda.numerics.conditioning import Conditioned, condition, products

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

    def terms(piece: Block) -> Terms:
        points = piece.curves[0].points
        log_variance = np.interp(points.time, frame.nodes, log_noise)
        value = (points.value - frame.centre) / frame.scale
        solved = condition(points.offsets, frame.basis.rows(points.time), value, mean, root, np.exp(log_variance), True)
        return terms_of(piece, solved, frame, log_variance, root.shape[1])

    return total(terms(piece) for piece in block.pieces(PIECE))


# The first-order sums of a piece, and the packed W of its informing subjects.
Terms = tuple[Sums, Floats]


def total(terms: Iterable[Terms]) -> Sums:
    """Add up the pieces, multiplying out their packed W a few thousand subjects at a time."""
    result, waiting = None, []
    for piece, information in terms:
        result = piece if result is None else result + piece
        waiting.append(information)
        if sum(map(len, waiting)) > 2000:
            result, waiting = _with_fourth(result, waiting), []
    assert result is not None
    return _with_fourth(result, waiting) if waiting else result


def _with_fourth(result: Sums, informations: list[Floats]) -> Sums:
    stacked = informations[0] if len(informations) == 1 else np.concatenate(informations)
    return replace(result, fourth=result.fourth + stacked.T @ stacked)


def terms_of(piece: Block, solved: Conditioned, frame: Frame, log_variance: Floats, size: int) -> Terms:
    """A solved piece's share of the sums, for the covariance of the first `size` coordinates of x."""
    points, weights = piece.curves[0].points, piece.weights
    counts, latent = points.counts, solved.latent[:, :size]
    design, gain, informs = solved.design[:, :size], solved.gain[:, :size], piece.keys < frame.share
    ticks = np.interp(points.time, frame.nodes, np.arange(len(frame.nodes)))
    noise = _noise_sums(
        points.offsets, read_only(weights), informs, ticks, len(frame.nodes), solved.gain, size, solved.residual, solved.precision
    )
    information = packed(products(points.offsets[:-1][informs], points.offsets[1:][informs], design, gain))
    if (weights != 1).any():
        each = np.repeat(weights, counts)
        gain, log_variance = gain * each[:, None], log_variance * each
        information *= np.sqrt(weights[informs, None])
    first = Sums(
        weight=float(weights @ (counts > 0)),
        log_likelihood=-0.5 * float(weights @ solved.deviance + log_variance.sum()),
        latent=weights @ latent,
        latent_products=(latent * weights[:, None]).T @ latent,
        information=design.T @ gain,
        noise_gradient=noise[0],
        informing_weight=float(weights @ ((counts > 0) & informs)),
        fourth=0.0,
        noise_cross=noise[1],
        noise_information=noise[2],
    )
    return first, information


@kernel
def _noise_sums(
    offsets: Ints,
    weights: Floats,
    informs: Bools,
    ticks: Floats,
    nodes: int,
    gain: Floats,
    size: int,
    residual: Floats,
    precision: Floats,
) -> tuple[Floats, Floats, Floats]:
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
            for c in range(gain.shape[1]):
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
