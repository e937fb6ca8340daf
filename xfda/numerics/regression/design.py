"""The terms of a model, and the features that they give each subject.

A curve enters as its conditional expectation given all of the subject's predictors. A term's
features are the products of its parts' features; a coefficient matrix has a row for each feature.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from math import prod

import numpy as np

from xfda.numerics.arrays import Floats, combine
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Curves
from xfda.numerics.joint import Joint
from xfda.numerics.process import Process

MOST_UNCERTAIN = 200  # features; beyond this, no covariance is kept for each subject
_RUNNING_TICKS = 257


@dataclass(frozen=True)
class ScalarPart:
    """A number, or a factor's indicators: features are (values @ `coding` - `centre`) / `scale`."""

    variables: tuple[int, ...]  # places in the block
    coding: Floats  # (variable, feature)
    centre: Floats
    scale: float

    @property
    def size(self) -> int:
        return self.coding.shape[1]

    def values(self, block: Block) -> Floats:
        raw = np.column_stack([scalar_of(block.curves[v]) for v in self.variables])
        return (raw @ self.coding - self.centre) / self.scale


@dataclass(frozen=True)
class CurvePart:
    """Integrals of a centred curve against `functions`; its coefficient function is a combination of them.

    The kinds: "curve"; "historical", integrated up to the response's time; "concurrent", the smooth
    curve at that time; and "measured", the measurements themselves at that time.
    """

    kind: str
    variable: int
    basis: Basis
    functions: Floats  # (basis function, feature)

    @property
    def size(self) -> int:
        return self.functions.shape[1]

    def loadings(self, process: Process) -> Floats:
        """(latent, feature)."""
        finer = max(process.basis, self.basis, key=lambda basis: basis.size)
        nodes, weights = finer.quadrature
        return process.basis.evaluate(process.root, nodes).T @ (
            self.basis.evaluate(self.functions, nodes) * weights[:, None]
        )

    def running_loadings(self, process: Process) -> Floats:
        """(latent, tick, feature): the integrals from the start of the domain to each of some even ticks."""
        middles = np.linspace(*process.basis.domain, 8 * _RUNNING_TICKS - 7)[1::2]
        roots, functions = process.basis.evaluate(process.root, middles), self.basis.evaluate(self.functions, middles)
        steps = roots.T[:, :, None] * functions * (process.basis.span / middles.size)
        return np.pad(steps.cumsum(axis=1)[:, 3::4], ((0, 0), (1, 0), (0, 0)))


Part = ScalarPart | CurvePart


@dataclass(frozen=True)
class Term:
    """The product of its parts; with none, the intercept."""

    parts: tuple[Part, ...]

    @property
    def size(self) -> int:
        return prod(part.size for part in self.parts)

    @property
    def curves(self) -> list[CurvePart]:
        return [part for part in self.parts if isinstance(part, CurvePart)]

    @property
    def integrates(self) -> bool:
        """Whether its coefficient is a function of a predictor's own time."""
        return any(part.kind in ("curve", "historical") for part in self.curves)

    @property
    def timed(self) -> bool:
        """Whether its features change with the response's time."""
        return any(part.kind != "curve" for part in self.curves)


@dataclass(frozen=True)
class Features:
    """Of a piece of subjects."""

    block: Block
    latent: Floats
    mean: Floats  # (subject, feature), for the terms that are not timed
    latent_spread: Floats | None = None  # covariance given the measurements, (subject, k, k); None for zero
    slopes: Floats | None = None  # with it, the features' derivatives in `latent`, (subject or 1, feature, k)

    def covariance_with(self, weights: Floats) -> Floats | None:
        """Each subject's covariance of the features with their weighted sum, (subject, feature)."""
        if self.latent_spread is None or self.slopes is None:
            return None
        along = np.broadcast_to(weights @ self.slopes, self.latent.shape)
        return combine(self.slopes, combine(self.latent_spread, along))

    def covariance_of(self, weights: Floats) -> Floats | None:
        """Each subject's covariance of several weighted sums (feature, sum), as (subject, sum, sum)."""
        if self.latent_spread is None or self.slopes is None:
            return None
        along = weights.T @ self.slopes
        return along @ self.latent_spread @ np.ascontiguousarray(along.swapaxes(1, 2))


@dataclass(frozen=True)
class Design:
    """The block's first variables are those of `joint`. Timed terms come last."""

    joint: Joint
    terms: tuple[Term, ...]
    sparse: bool  # whether the predictors are uncertain for a typical subject
    typical_counts: tuple[float, ...]  # if not, they are for subjects with under half as many measurements

    @cached_property
    def rows(self) -> list[slice]:
        """Each term's rows of the coefficient matrix."""
        return [slice(a, b) for a, b in pairwise(np.cumsum([0, *(term.size for term in self.terms)]).tolist())]

    @property
    def size(self) -> int:
        return self.rows[-1].stop

    @cached_property
    def fixed(self) -> int:
        """The number of features that are not timed."""
        return sum(term.size for term in self.terms if not term.timed)

    @cached_property
    def _loadings(self) -> dict[int, Floats]:
        parts = [part for term in self.terms for part in term.curves if part.kind in ("curve", "historical")]
        return {
            id(part): (part.loadings if part.kind == "curve" else part.running_loadings)(
                self.joint.processes[part.variable]
            )
            for part in parts
        }

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_loadings"}  # it is keyed by identity

    @cached_property
    def _used(self) -> list[int]:
        return sorted({part.variable for term in self.terms if term.size for part in term.curves})

    def pieces(self, block: Block, overhead: int = 0) -> Iterator[Features]:
        """Features of a few subjects at a time. `overhead` is the caller's own storage for each, in numbers."""
        uncertain = self.fixed <= MOST_UNCERTAIN and (self.sparse or self._thin(block).any())
        latent = sum(process.size for process in self.joint.processes)
        overhead += (self.fixed + 2 * latent) * latent if uncertain or self.joint.coupling.size else self.size
        for piece in block.pieces(2_000_000, overhead=overhead + 1):
            yield self._features(piece, bool(uncertain))

    def _thin(self, block: Block) -> np.ndarray:
        return np.any(
            [np.zeros(len(block), bool), *(block.curves[v].counts < self.typical_counts[v] / 2 for v in self._used)],
            axis=0,
        )

    def _features(self, block: Block, uncertain: bool) -> Features:
        joint, count, covariance = self.joint, len(block), None
        if joint.coupling.size or (self.sparse and uncertain):
            latent, covariance = joint.posterior(block)
            covariance = np.broadcast_to(covariance, (count, *covariance.shape[1:]))
        else:
            latent = np.zeros((count, sum(process.size for process in joint.processes)))
            for v in self._used:
                latent[:, joint.parts[v]] = joint.processes[v].latent(block.curves[v])
            if uncertain and (thin := np.flatnonzero(self._thin(block))).size:
                covariance = np.zeros((count, latent.shape[1], latent.shape[1]))
                covariance[thin] = joint.posterior(block.take(thin))[1]
        mean = np.empty((count, self.fixed))
        for term, rows in zip(self.terms, self.rows, strict=True):
            if not term.timed:
                mean[:, rows] = self._term_mean(term, block, latent, covariance)
        if covariance is None or not uncertain:
            return Features(block, latent, mean)
        return Features(block, latent, mean, covariance, self._slopes(block, latent))

    def _part_mean(self, part: Part, block: Block, latent: Floats) -> Floats:
        if isinstance(part, ScalarPart):
            return part.values(block)
        return latent[:, self.joint.parts[part.variable]] @ self._loadings[id(part)]

    def _term_mean(self, term: Term, block: Block, latent: Floats, covariance: Floats | None) -> Floats:
        factors = [self._part_mean(part, block, latent) for part in term.parts]
        if len(term.curves) == 2 and covariance is not None:  # the curves come last: E[u v] = E[u] E[v] + Cov[u, v]
            one, other = term.curves
            between = covariance[:, self.joint.parts[one.variable], self.joint.parts[other.variable]]
            between = self._loadings[id(one)].T @ between @ self._loadings[id(other)]
            factors[-2:] = [_outer(factors[-2:]) + between.reshape(len(block), -1)]
        return _outer(factors) if factors else np.ones((len(block), 1))

    def _slopes(self, block: Block, latent: Floats) -> Floats:
        terms = [
            (term, rows) for term, rows in zip(self.terms, self.rows, strict=True) if term.curves and not term.timed
        ]
        shared = all(len(term.parts) == 1 for term, _ in terms)
        slopes = np.zeros((1 if shared else len(block), self.fixed, latent.shape[1]))
        for term, rows in terms:
            for curve in term.curves:
                factors = [
                    self._loadings[id(p)].T[None] if p is curve else self._part_mean(p, block, latent)[:, :, None]
                    for p in term.parts
                ]
                slopes[:, rows, self.joint.parts[curve.variable]] += _outer(factors)
        return slopes

    def timed(self, features: Features, owner: np.ndarray, time: Floats) -> Floats:
        """The timed terms' features for subjects `owner` at these times, (measurement, feature)."""

        def values(part: Part) -> Floats:
            if isinstance(part, ScalarPart):
                return part.values(features.block)[owner]
            process, latent = self.joint.processes[part.variable], features.latent[:, self.joint.parts[part.variable]]
            inside = np.clip(np.nan_to_num(time), *process.basis.domain)
            if part.kind == "historical":
                running = np.tensordot(latent, self._loadings[id(part)], 1)
                place = (inside - process.basis.domain[0]) / process.basis.span * (_RUNNING_TICKS - 1)
                left = np.minimum(place.astype(int), _RUNNING_TICKS - 2)
                share = (place - left)[:, None]
                return running[owner, left] * (1 - share) + running[owner, left + 1] * share
            if part.kind == "measured":
                return (
                    _interpolated(features.block.curves[part.variable], process, owner, inside)[:, None]
                    * part.functions[0]
                )
            return (
                np.einsum("jk,jk->j", process.basis.evaluate(process.root, inside), latent[owner])[:, None]
                * part.functions[0]
            )

        columns = [_outer([values(part) for part in term.parts]) for term in self.terms if term.timed]
        return np.hstack(columns) if columns else np.empty((len(time), 0))


def scalar_of(curves: Curves) -> Floats:
    """A scalar's value for each subject; NaN where it is missing."""
    return curves.value[:, 0] if curves.value.ndim == 2 else np.full(len(curves), np.nan)


def _outer(factors: list[Floats]) -> Floats:
    """Products of all combinations along axis 1, for each entry of the other axes."""

    def two(left: Floats, right: Floats) -> Floats:
        product = left[:, :, None] * right[:, None]
        return product.reshape(len(product), left.shape[1] * right.shape[1], *product.shape[3:])

    return reduce(two, factors)


def _interpolated(curves: Curves, process: Process, owner: np.ndarray, time: Floats) -> Floats:
    """Each subject's centred measurements, joined by lines and held level beyond them; 0 without any."""
    points, (start, _) = curves.points, process.basis.domain
    if not points.time.size:
        return np.zeros(len(time))
    # Subjects lie end to end on one axis, so that one interpolation serves them all.
    places, merged = np.unique(2 * points.owner + (points.time - start) / process.basis.span, return_inverse=True)
    centred = np.bincount(merged, points.value - process.basis.evaluate(process.mean, points.time)) / np.bincount(
        merged
    )
    ends = points.time[np.clip([points.offsets[:-1], points.offsets[1:] - 1], 0, points.time.size - 1)][:, owner]
    found = np.interp(2 * owner + (np.clip(time, *ends) - start) / process.basis.span, places, centred)
    return np.where(points.counts[owner] > 0, found, 0)
