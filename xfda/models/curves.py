"""Kernels that evaluate each subject's curve, and its variance, at the times asked for."""

from __future__ import annotations

import numpy as np

from xfda.models.model import Model, restrict, target_times
from xfda.numerics.arrays import Floats
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block


def shapes_at(basis: Basis, coefficients: Floats, times: Floats, derivative: int = 0) -> Floats:
    """Functions (basis function, k) at times (subject or 1, time), as (subject or 1, time, k)."""
    return basis.evaluate(coefficients, times.ravel(), derivative).reshape(*times.shape, coefficients.shape[1])


def combine(shapes: Floats, weights: Floats) -> Floats:
    """Each subject's sum of shapes times weights (subject, k)."""
    return weights @ shapes[0].T if len(shapes) == 1 else np.einsum("ntk,nk->nt", shapes, weights)


def variance_along(shapes: Floats, covariance: Floats) -> Floats:
    """Variance of `combine` when the weights have this covariance (subject or 1, k, k)."""
    return np.maximum(((shapes @ covariance) * shapes).sum(axis=-1), 0)


def predicted(
    block: Block, model: Model, v: int, onto: Floats, functions: Floats, shared: Floats | None, derivative: int
) -> Floats:
    """The mean plus `functions` weighted by the expected latent vector times `onto`."""
    process, weights = model.joint.processes[v], model.project(block, onto)
    step = max(1, len(block)) if shared is not None else max(1, 100_000 // block.columns[-1].shape[1])
    parts = []
    for start in range(0, max(1, len(block)), step):
        some = slice(start, start + step)
        times = target_times(block.take(some), shared)
        shapes = shapes_at(process.basis, np.column_stack([process.mean, functions]), times, derivative)
        curves = combine(shapes[..., 1:], weights[some])
        parts.append(np.add(curves, shapes[..., 0], out=curves))
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)) + (0.0 if derivative else levels(block, model, v))


def interval(
    block: Block, model: Model, v: int, shared: Floats | None, derivative: int, critical: float, noise: bool
) -> Floats:
    """Lower and upper bounds, (subject, time, 2)."""
    joint, process, part = model.joint, model.joint.processes[v], model.joint.parts[v]

    def bounds(piece: Block) -> Floats:
        mean, covariance = joint.posterior(model.prepared(piece))
        times = target_times(piece, shared)
        shapes = shapes_at(process.basis, np.column_stack([process.mean, process.root]), times, derivative)
        centre = (
            shapes[..., 0] + combine(shapes[..., 1:], mean[:, part]) + (0.0 if derivative else levels(piece, model, v))
        )
        variance = variance_along(shapes[..., 1:], joint.honest(covariance)[:, part, part])
        half = critical * np.sqrt(variance + (process.noise_at(times) if noise else 0))
        return np.stack([centre - half, centre + half], axis=-1)

    return joint.rows(block, bounds)


def levels(block: Block, model: Model, v: int) -> Floats | float:
    """What centring took off each subject."""
    if not model.anomalies:
        return 0.0
    curves = restrict(block, model.domains).curves[v]
    return np.where(curves.counts > 0, curves.levels(), np.nan)[:, None]
