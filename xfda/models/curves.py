"""Kernels that evaluate each subject's curve, and its variance, at the times asked for."""

from __future__ import annotations

import numpy as np

from xfda.models.margin import with_bounds
from xfda.models.model import Model, restrict, target_times
from xfda.numerics.arrays import Floats, combine, stacked, variance_along
from xfda.numerics.blocks import Block


def predicted(
    block: Block, model: Model, v: int, onto: Floats, functions: Floats, shared: Floats | None, derivative: int
) -> Floats:
    """The mean plus `functions` weighted by the expected latent vector times `onto`."""
    process, weights = model.joint.processes[v], model.project(block, onto)
    step = max(1, len(block)) if shared is not None else max(1, 100_000 // block.columns[-1].shape[1])

    def part(start: int) -> Floats:
        some = slice(start, start + step)
        times = target_times(block.take(some), shared)
        shapes = process.basis.shapes(np.column_stack([process.mean, functions]), times, derivative)
        curves = combine(shapes[..., 1:], weights[some])
        return np.add(curves, shapes[..., 0], out=curves)

    curves = stacked(map(part, range(0, max(1, len(block)), step)), len(block))
    return np.add(curves, levels(block, model, v), out=curves) if model.anomalies and not derivative else curves


def interval(
    block: Block, model: Model, v: int, shared: Floats | None, derivative: int, critical: float, noise: bool
) -> Floats:
    """Lower and upper bounds, (subject, time, 2)."""
    joint, process, part = model.joint, model.joint.processes[v], model.joint.parts[v]

    def bounds(piece: Block) -> Floats:
        mean, covariance = joint.posterior(model.prepared(piece))
        times = target_times(piece, shared)
        shapes = process.basis.shapes(np.column_stack([process.mean, process.root]), times, derivative)
        centre = (
            shapes[..., 0] + combine(shapes[..., 1:], mean[:, part]) + (0.0 if derivative else levels(piece, model, v))
        )
        variance = variance_along(shapes[..., 1:], joint.honest(covariance)[:, part, part])
        return with_bounds(centre, critical * np.sqrt(variance + (process.noise_at(times) if noise else 0)))

    return joint.rows(block, bounds)


def levels(block: Block, model: Model, v: int) -> Floats | float:
    """What centring took off each subject."""
    if not model.anomalies:
        return 0.0
    curves = restrict(block, model.domains).curves[v]
    return np.where(curves.counts > 0, curves.levels(), np.nan)[:, None]
