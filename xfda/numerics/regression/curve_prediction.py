"""New subjects' response curves, and their variance. `times` is (subject or 1, time)."""

from __future__ import annotations

import numpy as np

from xfda.numerics.arrays import Floats, combine, triangle, variance_along
from xfda.numerics.blocks import Points
from xfda.numerics.conditioning import products
from xfda.numerics.regression.curve import flattened
from xfda.numerics.regression.curve_fit import CurveEstimate
from xfda.numerics.regression.design import Design, Features


def forecast(estimate: CurveEstimate, design: Design, features: Features, times: Floats) -> Floats:
    """The expected curves given the predictors and the response values in the block's last variable."""
    surface, errors = estimate.surface, estimate.errors
    own_root, shared = errors.own_root(surface, features), errors.root.shape[1]
    residuals = surface.residuals(design, features, features.block.curves[-1])
    if residuals.complete and own_root is None:
        solved, noise = errors.condition(surface, None, Points.blank(residuals.time))
        latent: Floats = residuals.value @ (solved.gain / noise[:, None])
    else:
        latent = errors.condition(surface, own_root, residuals.points, gain=False)[0].latent
    curves = surface.on(design, features, times)
    curves += combine(errors.process.basis.shapes(errors.root, times), latent[:, :shared])
    if own_root is not None:
        curves += combine(_rows(estimate, times), combine(own_root, latent[:, shared:]))
    return curves


def variances(estimate: CurveEstimate, design: Design, features: Features, times: Floats, seen: bool) -> list[Floats]:
    """From each of the estimate's spreads, then the residual curve; given the response if `seen`."""
    surface, errors = estimate.surface, estimate.errors
    rows, shapes = _rows(estimate, times), errors.process.basis.shapes(errors.root, times)
    if not seen:
        own = features.covariance_of(surface.coefficients[: design.fixed])
        residual = np.square(shapes).sum(axis=-1) + (0 if own is None else variance_along(rows, own))
        return [*_estimation(estimate, design, features, times, rows), residual]
    own_root, curves = errors.own_root(surface, features), features.block.curves[-1]
    points = Points.blank(curves.time) if curves.complete and own_root is None else curves.points
    if own_root is not None:
        shapes = np.concatenate([np.broadcast_to(shapes, (len(own_root), *shapes.shape[1:])), rows @ own_root], axis=-1)
    solved, noise = errors.condition(surface, own_root, points)  # the values play no part in a variance
    residual = variance_along(shapes, np.eye(shapes.shape[2]) - solved.information())
    # The residual curve also takes up the part of the coefficients' error that the measurements reveal.
    measured = surface.basis(points.time) / noise[:, None]
    rows = rows - shapes @ products(points.offsets[:-1], points.offsets[1:], solved.gain, measured)
    return [*_estimation(estimate, design, features, times, rows), residual]


def _rows(estimate: CurveEstimate, times: Floats) -> Floats:
    return estimate.surface.basis.shapes(np.eye(estimate.surface.basis.size), times)


def _estimation(
    estimate: CurveEstimate, design: Design, features: Features, times: Floats, rows: Floats
) -> list[Floats]:
    """Variances of `rows` times each subject's estimated coefficients."""
    mean, count = features.mean, len(features.mean)
    if design.fixed == design.size:
        left, right, _ = triangle(design.fixed)
        pairs, place = mean.take(left, axis=1) * mean.take(right, axis=1), triangle(rows.shape[2])[2]
        return [variance_along(rows, (pairs @ paired).take(place, axis=1)) for paired in estimate.paired_spreads]
    timed, parts = design.timed(features, *flattened(count, times)), []
    for spread in estimate.spreads.values():
        root = rows @ np.tensordot(mean, spread[: design.fixed], 1)
        for values, own in zip(timed.T, spread[design.fixed :], strict=True):
            root += values.reshape(count, -1, 1) * (rows @ own)
        parts.append(np.einsum("ntk,ntk->nt", root, root))
    return parts
