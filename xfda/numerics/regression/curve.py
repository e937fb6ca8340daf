"""A curve response: its residuals, their covariance for each subject, and the sums that the solver needs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from xfda.numerics.arrays import Floats, packed, square_root, triangle
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Curves, Grid, Points
from xfda.numerics.conditioning import Conditioned, condition, decorrelated, products
from xfda.numerics.process import Process
from xfda.numerics.regression.design import Design, Features
from xfda.numerics.regression.solver import Normal


@dataclass(frozen=True)
class Surface:
    """The expected response: `offset` plus the features times `coefficients`, each row a function in `basis`."""

    offset_basis: Basis
    offset: Floats
    basis: Basis
    coefficients: Floats  # (feature, basis function), in the response's units

    def at(self, design: Design, features: Features, owner: np.ndarray, time: Floats) -> Floats:
        """For subjects `owner` at these times."""
        own = (features.mean @ self.coefficients[: design.fixed])[owner]
        own += design.timed(features, owner, time) @ self.coefficients[design.fixed :]
        return self.offset_basis.evaluate(self.offset, time) + np.einsum("jk,jk->j", self.basis(time), own)

    def on(self, design: Design, features: Features, times: Floats) -> Floats:
        """(subject, time) for times (subject or 1, time)."""
        if len(times) == 1 and design.fixed == design.size:
            shapes = self.basis.evaluate(self.coefficients.T, times[0])
            return self.offset_basis.evaluate(self.offset, times[0]) + features.mean @ shapes.T
        count = len(features.mean)
        return self.at(design, features, *flattened(count, times)).reshape(count, times.shape[1])

    def residuals(self, design: Design, features: Features, curves: Curves) -> Curves:
        if isinstance(curves, Grid):
            return Grid(curves.time, curves.value - self.on(design, features, curves.time[None]))
        return replace(curves, value=curves.value - self.at(design, features, curves.owner, curves.time))


@dataclass(frozen=True)
class Errors:
    """A subject's residual covariance: `process`'s noise, `root` root', and what its own predictors leave unknown."""

    process: Process  # of the residuals, over all subjects
    root: Floats  # in the process's basis

    def own_root(self, surface: Surface, features: Features) -> Floats | None:
        """(subject, basis function, k): the response's uncertainty that comes from the predictors'."""
        slopes = surface.coefficients[: features.mean.shape[1]]
        covariance = features.covariance_of(slopes)
        if covariance is None:
            return None
        jitter = 1e-9 * np.einsum("nkk->n", covariance).clip(0) + 1e-13 * np.square(slopes).sum() + 1e-200
        return np.linalg.cholesky(covariance + jitter[:, None, None] * np.eye(slopes.shape[1]))

    def shapes(self, surface: Surface, own_root: Floats | None, owner: np.ndarray, time: Floats) -> Floats:
        """(measurement, k): residuals are these times a standard normal vector for each subject, plus noise."""
        common = self.process.basis.evaluate(self.root, time)
        if own_root is None:
            return common
        first, values = surface.basis.rows(time)
        own = np.einsum("ja,jak->jk", values, own_root[owner[:, None], first[:, None] + np.arange(values.shape[1])])
        return np.hstack([common, own])

    def condition(
        self, surface: Surface, own_root: Floats | None, residuals: Points, gain: bool = True
    ) -> tuple[Conditioned, Floats]:
        """The solve for these residuals, and each one's noise standard deviation."""
        noise = np.sqrt(self.process.noise_at(residuals.time))
        shapes = self.shapes(surface, own_root, residuals.owner, residuals.time)
        return condition(residuals.offsets, shapes / noise[:, None], residuals.value / noise, gain), noise

    def widened(self, covariance: Floats, basis: Basis) -> Errors:
        """With a covariance of coefficients in `basis` added for every subject."""
        root = square_root(covariance)
        root = root[:, np.square(root).sum(axis=0) > 1e-4 * np.square(root).sum()]
        return replace(self, root=_compact(np.hstack([self.root, carried(root, basis, self.process.basis)])))

    def narrowed(self, covariance: Floats, basis: Basis) -> Errors:
        """With one taken off, but never more than four fifths in any direction."""
        inside = np.linalg.lstsq(self.root, carried(square_root(covariance), basis, self.process.basis), rcond=1e-5)[0]
        values, vectors = np.linalg.eigh(inside @ inside.T)
        return replace(self, root=self.root @ (vectors * np.sqrt(1 - np.clip(values, 0, 0.8))))


def flattened(count: int, times: Floats) -> tuple[np.ndarray, Floats]:
    """Times (subject or 1, time) for `count` subjects, as each entry's subject and its time."""
    return np.arange(count).repeat(times.shape[1]), np.broadcast_to(times, (count, times.shape[1])).ravel()


def carried(coefficients: Floats, source: Basis, target: Basis) -> Floats:
    """The nearest functions in another basis."""
    if source is target:
        return coefficients
    nodes, weights = max(source, target, key=lambda basis: basis.size).quadrature
    return np.linalg.solve(
        target.products(), (target(nodes) * weights[:, None]).T @ source.evaluate(coefficients, nodes)
    )


def _compact(root: Floats) -> Floats:
    return root if root.shape[1] <= len(root) else square_root(root @ root.T)


def block_sums(block: Block, design: Design, surface: Surface, errors: Errors, functions: Floats) -> Normal:
    """The block's last variable is the response."""
    overhead = 3 * surface.basis.size**2 + design.fixed**2 // 2
    if design.size > design.fixed or design.sparse or not block.curves[-1].complete:
        per_measurement = (design.size - design.fixed + 4) * surface.basis.size + 2 * errors.root.shape[1]
        overhead += per_measurement * int(block.curves[-1].counts.sum()) // max(1, len(block))
    return sums(design.pieces(block, overhead), design, surface, errors, functions)


def sums(pieces: Iterable[Features], design: Design, surface: Surface, errors: Errors, functions: Floats) -> Normal:
    """Generalised least squares for the coefficients of `functions`, under `errors` at `surface`."""
    return reduce(add, (_piece_sums(features, design, surface, errors, functions) for features in pieces))


def _piece_sums(features: Features, design: Design, surface: Surface, errors: Errors, functions: Floats) -> Normal:
    block, mean, width = features.block, features.mean, functions.shape[1]
    curves, weights = block.curves[-1], block.weights
    weighted, own_root = mean * weights[:, None], errors.own_root(surface, features)
    shared = curves.complete and own_root is None and design.fixed == design.size
    points = Points.blank(curves.time) if shared else curves.points
    offset = surface.offset_basis.evaluate(surface.offset, points.time)
    rows, noise = surface.basis.evaluate(functions, points.time), np.sqrt(errors.process.noise_at(points.time))[:, None]
    timed = (design.timed(features, points.owner, points.time)[:, :, None] * rows[:, None]).reshape(
        len(rows), (design.size - design.fixed) * width
    )
    values = (curves.value if shared else points.value[None]) - offset
    shapes = errors.shapes(surface, own_root, points.owner, points.time)
    ends, columns = decorrelated(points.offsets, shapes / noise, np.hstack([rows, timed, values.T]) / noise)
    if shared:
        rows = columns[:, :width]
        gram, moment = np.kron(weighted.T @ mean, rows.T @ rows), (weighted.T @ (columns[:, width:].T @ rows)).ravel()
    else:
        own, (left, right, place) = products(ends[:-1], ends[1:], columns[:, :width], columns), triangle(design.fixed)
        both = (weighted[:, left] * mean[:, right]).T @ packed(np.ascontiguousarray(own[:, :, :width]))
        gram = both[place[:, None, :, None], triangle(width)[2][None, :, None, :]].reshape(design.fixed * width, -1)
        cross = np.tensordot(weighted, own[:, :, width:], (0, 0)).reshape(len(gram), -1)
        rest = (columns[:, width:-1] * np.repeat(weights, np.diff(ends))[:, None]).T @ columns[:, width:]
        gram = np.block([[gram, cross[:, :-1]], [cross[:, :-1].T, rest[:, :-1]]])
        moment = np.append(cross[:, -1], rest[:, -1])
    return Normal(gram, moment, 0.0, 0.0)
