"""New subjects' response curves, and their variance."""

from __future__ import annotations

import numpy as np

from xfda.numerics.arrays import Floats
from xfda.numerics.regression.curve_fit import CurveEstimate
from xfda.numerics.regression.design import Design, Features


def forecast(estimate: CurveEstimate, design: Design, features: Features, times: Floats) -> Floats:
    """The expected curves given the predictors and the response values in the block's last variable."""
    surface, errors = estimate.surface, estimate.errors
    own_root = errors.own_root(surface, features)
    solved, _ = errors.condition(
        surface, own_root, surface.residuals(design, features, features.block.curves[-1]).points
    )
    return surface.on(design, features, times) + np.einsum(
        "ntk,nk->nt", _shapes(estimate, features, own_root, times), solved.latent
    )


def variances(estimate: CurveEstimate, design: Design, features: Features, times: Floats, seen: bool) -> Floats:
    """(subject, time, part): each of the estimate's spreads, then the residual curve; given the response if `seen`."""
    surface, errors, count = estimate.surface, estimate.errors, len(features.mean)
    own_root = errors.own_root(surface, features)
    shapes = _shapes(estimate, features, own_root, times)
    residual = np.einsum("ntk,ntk->nt", shapes, shapes)
    owner, time = _flat(count, times)
    rows, timed = surface.basis(time).reshape(count, times.shape[1], -1), design.timed(features, owner, time)
    if seen:
        points = surface.residuals(design, features, features.block.curves[-1]).points
        solved, noise = errors.condition(surface, own_root, points)
        residual = np.maximum(residual - np.einsum("ntk,ntk->nt", shapes @ solved.information(), shapes), 0)
        # The residual curve also takes up the part of the coefficients' error that the measurements reveal.
        revealed = points.totals(solved.gain[:, :, None] * (surface.basis(points.time) / noise[:, None])[:, None])
        rows = rows - shapes @ revealed
    parts = []
    for spread in estimate.spreads.values():
        root = rows @ np.tensordot(features.mean, spread[: design.fixed], 1)
        for values, own in zip(timed.T, spread[design.fixed :], strict=True):
            root += values.reshape(count, -1, 1) * (rows @ own)
        parts.append(np.einsum("ntk,ntk->nt", root, root))
    return np.stack([*parts, residual], axis=-1)


def _flat(count: int, times: Floats) -> tuple[np.ndarray, Floats]:
    return np.arange(count).repeat(times.shape[1]), np.broadcast_to(times, (count, times.shape[1])).ravel()


def _shapes(estimate: CurveEstimate, features: Features, own_root: Floats | None, times: Floats) -> Floats:
    count = len(features.mean)
    shapes = estimate.errors.shapes(estimate.surface, own_root, *_flat(count, times))
    return shapes.reshape(count, times.shape[1], shapes.shape[1])
