"""The spaces in which coefficient functions lie, and their priors."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import expit, softmax

from xfda.numerics.arrays import Floats, eigen, kronecker
from xfda.numerics.basis import Basis
from xfda.numerics.priors import Prior, Space, function_prior, gaussian, matern52
from xfda.numerics.process import Process
from xfda.numerics.regression.design import CurvePart, Part, ScalarPart, Term

FLAT = 1e10  # prior variance of a coefficient that is not penalised, on the standardised scale


def coarsened(basis: Basis, size: int) -> Basis:
    """At most `size` functions, spread like those of `basis`."""
    if basis.size <= size:
        return basis
    return Basis(basis.knots, size - 1 + size % 2, basis.period) if basis.period else Basis(basis.spread(size - 2))


def curve_part(kind: str, variable: int, process: Process, size: int, faint: float = 0.0) -> CurvePart:
    """A part whose features have a total variance of 1.

    Data say nothing of a coefficient along directions in which the curves do not vary, so those with
    under `faint` times the leading variance are damped toward zero.
    """
    if kind in ("concurrent", "measured"):
        scale = np.sqrt(process.total_variance / process.basis.span)
        return CurvePart(kind, variable, Basis(np.array(process.basis.domain), order=1), np.array([[1 / scale]]))
    basis = coarsened(process.basis, size)
    part = CurvePart(kind, variable, basis, Space.of(basis).coefficients)
    if faint and kind == "curve":
        orthonormal = np.linalg.inv(basis.metric)
        _, scales, directions = np.linalg.svd(
            replace(part, functions=orthonormal).loadings(process), full_matrices=False
        )
        damping = (directions.T * scales**2 / (scales**2 + faint * scales[0] ** 2)) @ directions
        part = replace(part, functions=orthonormal @ damping @ basis.metric @ part.functions)
    return standardised(part, process)


def standardised(part: CurvePart, process: Process) -> CurvePart:
    return replace(part, functions=part.functions / np.linalg.norm(part.loadings(process)))


def across(term: Term, flat: float, tuned: bool = True) -> Prior:
    """The prior over a term's features. Terms of scalars alone, or not `tuned`, get the variance `flat`."""
    if not term.curves or not tuned:
        return Prior.fixed(flat * _levels(term.parts))
    priors = [_curve_prior(part, lead=place == 0) for place, part in enumerate(term.curves)]
    scalars = [part for part in term.parts if isinstance(part, ScalarPart)]
    return reduce(_kronecker, [Prior.fixed(_levels(scalars))] * bool(scalars) + priors)


def _levels(parts: list[ScalarPart] | tuple[Part, ...]) -> Floats:
    """Levels' effects are exchangeable, so that the fit does not depend on which is the reference."""
    return kronecker([(np.eye(part.size) + 1) / 2 for part in parts])


def _curve_prior(part: CurvePart, lead: bool) -> Prior:
    """The first curve of a term carries the term's variance."""
    if part.size == 1:
        return Prior(lambda settings: np.exp(settings[0]) * np.ones((2, 1, 1)), np.zeros(1), np.zeros(1), 4.0, 2.0)
    space = Space.of(part.basis)
    if lead:
        # It starts flexible: from a stiff start the evidence can miss structure in the minor components.
        prior = function_prior(space, gaussian, 1.0)
        return replace(
            prior, settings=prior.usual + np.array([2.0, -0.5, 0.0]), width=np.array([5.0, 1.5, 3.0]), reach=1.5
        )

    def family(settings: Floats) -> Floats:
        stationary, by_length = space.stationary(gaussian, 0.0, settings[0])
        return np.array([stationary + space.trend + 1e-8 * np.eye(part.size), by_length])

    return Prior(family, np.log([0.25]), np.log([0.25]), 1.5)


def dense_prior(part: CurvePart, process: Process, minor: bool) -> Prior:
    """The prior for a well-measured curve's main effect, which can decide more settings.

    The effect may be larger where the curves vary less, as when a spectrum's channels are scaled to
    variance 1. With `minor` it may also reach into the minor components, whose variances can fall
    faster than a stationary prior makes up for.
    """
    smooth, space = _curve_prior(part, lead=True), Space.of(part.basis)
    variance = np.square(process.basis.evaluate(process.root, space.ticks)).sum(axis=1)
    shapes = np.column_stack([np.ones(variance.size), -np.log(variance / variance.mean() + 1e-3)])
    loadings, jitter = part.loadings(process), 1e-8 * np.eye(part.size)
    values, vectors = eigen(loadings.T @ loadings)
    reach = (vectors * values**2 * (np.abs(values) + 1e-10) ** -2.5) @ vectors.T

    def family(settings: Floats) -> Floats:
        varying, by_length, _, by_scaling = space.modulated(gaussian, shapes, settings[[0, 3]], settings[1])
        varying = varying + np.exp(settings[0]) * jitter
        trend, own = np.exp(settings[2]) * space.trend, [np.exp(setting) * reach for setting in settings[4:]]
        return np.array([varying + trend + sum(own), varying, by_length, trend, by_scaling, *own])

    count = 4 + minor
    settings, usual = np.append(smooth.settings, [0.5, -3.0]), np.append(smooth.usual, [0.5, -12.0])
    return Prior(family, settings[:count], usual[:count], np.append(smooth.width, [0.5, 4.0])[:count], smooth.reach)


def _kronecker(one: Prior, other: Prior) -> Prior:
    split = one.settings.size

    def family(settings: Floats) -> Floats:
        left, right = one.family(settings[:split]), other.family(settings[split:])
        return np.array([np.kron(a, right[0]) for a in left] + [np.kron(left[0], b) for b in right[1:]])

    widths = np.concatenate([np.broadcast_to(prior.width, prior.usual.shape) for prior in (one, other)])
    return Prior(
        family, np.concatenate([one.settings, other.settings]), np.concatenate([one.usual, other.usual]), widths, 1.5
    )


def along(term: Term, space: Space, response: Floats, size: float) -> Prior:
    """The prior along the response's time: a smooth process, and the response's own covariance.

    What a term explains is part of that covariance, so its shape is often the better guide; the
    evidence weighs the two. `size` is the mean square of the response's mean.
    """
    if not term.parts:
        return function_prior(space, matern52, size + 0.1, fixed=1.0)
    if not term.integrates:
        smooth = function_prior(space, matern52, 0.05)

        def effect(settings: Floats) -> Floats:
            stack, own = smooth.family(settings[:3]), np.exp(settings[3]) * response
            return np.array([stack[0] + own + level, *stack[1:], own])

        level = np.outer(*[space.projection.sum(axis=1)] * 2)
        usual = np.append(smooth.usual, np.log(0.05))
        return Prior(effect, usual, usual)
    jitter, (values, vectors) = 1e-8 * np.eye(len(response)), eigen(response)
    logs = np.log(np.maximum(values / values[0], 1e-12))

    def family(settings: Floats) -> Floats:
        stationary, by_length = space.stationary(matern52, np.log(0.5), settings[1])
        share, generic, power = expit(settings[0]), stationary + 0.4 * space.trend + jitter, np.exp(settings[2])
        weights = softmax(power * logs)
        own, by_power = (vectors * np.array([weights, power * weights * (logs - weights @ logs)])[:, None]) @ vectors.T
        mixed = share * own + (1 - share) * generic
        return np.array([mixed, share * (1 - share) * (own - generic), (1 - share) * by_length, share * by_power])

    usual = np.array([1.0, np.log(0.25), 0.0])
    return Prior(family, usual, usual, np.array([2.5, 1.0, 0.7]))
