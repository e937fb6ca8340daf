"""Maximise the penalised likelihood of mean, covariance and noise, and tune its priors.

A pass over the data gives a quadratic model of the likelihood in (mean, covariance, noise).
Parameters, rank and priors then climb that model without the data, and the next pass checks
the result.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import Floats, eigen, square_root, triangle
from xfda.numerics.likelihood import Sums
from xfda.numerics.priors import NODES, inverse_root, matern32
from xfda.numerics.state import NOISE_FLOOR, State

MAX_RANK = 12
_FAINT = 6.0  # summed over its directions, the ratio of signal to noise of detail that goes unnoticed

# The sums over all subjects at a mean, a root of the covariance, and log noise variances.
Evaluate = Callable[[Floats, Floats, Floats], Sums]


@dataclass(frozen=True)
class Estimate:
    """A state, and what the Laplace approximation says of it."""

    state: State
    mean_error: Floats  # posterior covariance of the mean
    covariance_error: Floats  # E[dC W dC]: what the covariance's error adds to a typical subject's prediction
    mean_df: float = 0.0
    covariance_df: float = 0.0
    passes: int = 0
    converged: bool = False

    @classmethod
    def start(cls, state: State) -> Estimate:
        return cls(state, np.zeros_like(state.covariance), np.zeros_like(state.covariance))


class Quadratic:
    """The likelihood near `origin`, from one pass over the data."""

    def __init__(self, origin: State, evaluate: Evaluate) -> None:
        values, vectors = eigen(origin.covariance)
        scales = np.sqrt(np.maximum(values, 1e-12 * values[0]))
        self.origin, self.root, self.whitener = origin, vectors * scales, (vectors / scales).T
        own = origin.space.coefficients
        sums = evaluate(own @ origin.mean, own @ self.root, np.log(origin.noise_variance))
        self.log_likelihood, self.weight = sums.log_likelihood, sums.weight
        self.mean_gradient = self.whitener.T @ sums.latent
        self.mean_information = self.whitener.T @ sums.information @ self.whitener
        self.gradient, self.fisher = sums.gradient(), sums.fisher()
        self.rows, self.columns, self.place = triangle(len(values))

    def pack(self, covariance: Floats) -> Floats:
        """Changes of covariance (..., k, k) in the coordinates of `gradient`."""
        return (self.whitener @ covariance @ self.whitener.T)[..., self.rows, self.columns]

    def shift(self, state: State) -> Floats:
        noise = state.noise_variance / self.origin.noise_variance - 1
        return np.concatenate([self.pack(state.covariance - self.origin.covariance), noise])

    def overlap(self, one: State, other: State) -> float:
        """Inner product of the moves from the origin to two states, in squared standard errors."""
        means = (one.mean - self.origin.mean) @ self.mean_information @ (other.mean - self.origin.mean)
        return float(self.shift(one) @ self.fisher @ self.shift(other) + means)

    def pull(self, estimate: Estimate) -> Floats:
        """The gradient that restores the variance which fitting has used up, as REML does."""
        size = self.rows.size
        pull = self.fisher[:, :size] @ self.pack(estimate.mean_error)
        pull[size:] += self.fisher[size:, :size] @ self.pack(estimate.covariance_error)
        return pull


def maximise(estimate: Estimate, evaluate: Evaluate, tolerance: float, steps: int, max_passes: int) -> Estimate:
    """Alternate passes over the data with up to `steps` steps on each quadratic model.

    It has converged when a pass moves the fit by less than `tolerance` squared standard errors,
    or by a small part of its own sampling error.
    """
    model, before = Quadratic(estimate.state, evaluate), estimate.state
    caution = 1.0  # multiplies the curvature, which shortens the moves
    for passes in range(1, max_passes + 1):
        origin, pull = model.origin, model.pull(estimate)
        estimate = replace(_climb(model, pull, caution, tolerance, steps), passes=passes)
        state = estimate.state
        distance = model.overlap(state, state)
        if passes > 1 and distance * caution < max(tolerance, 0.015 * estimate.covariance_df):
            return replace(estimate, mean_error=_honest_mean_error(state, model), converged=True)
        if passes == max_passes:
            break
        trial = Quadratic(state, evaluate)
        gain = trial.log_likelihood - model.log_likelihood + pull @ model.shift(state)
        if gain - state.penalty(state) + origin.penalty(state) > -0.1:
            turned_back = model.overlap(state, before) > 0.5 * np.sqrt(abs(distance * model.overlap(before, before)))
            model, before, caution = trial, origin, caution * 2 if turned_back else max(1.0, caution / 1.3)
        else:
            caution *= 3
    return replace(estimate, state=model.origin)


def _climb(model: Quadratic, pull: Floats, caution: float, tolerance: float, steps: int) -> Estimate:
    state, surface = model.origin, _Surface(model, model.gradient + pull, caution)
    for _ in range(steps):
        state, mean_error, mean_df = _step_mean(state, model, caution)
        state, jacobian, spread, gain = _step_variances(state, surface)
        if gain < tolerance / 20:
            break
    errors = model.root @ (spread.T @ jacobian.T)[:, model.place] @ model.root.T
    typical = (errors @ (model.mean_information / model.weight) @ errors).sum(axis=0)
    return Estimate(state, mean_error, typical, mean_df, len(spread) - float(np.square(spread).sum()))


def _step_mean(state: State, model: Quadratic, caution: float) -> tuple[State, Floats, float]:
    """Generalised least squares under the mean's prior, then a step of that prior."""
    if not state.free_mean:
        return state, np.zeros_like(state.covariance), 0.0
    root, identity = state.mean_prior.root, np.eye(len(state.mean))
    spread = inverse_root(identity + root.T @ model.mean_information @ root)
    error = spread @ spread.T
    estimate = error @ root.T @ (model.mean_gradient + model.mean_information @ model.origin.mean)
    prior = state.mean_prior.tuned(estimate[None], (identity - error)[None])
    mean = model.origin.mean + (root @ estimate - model.origin.mean) / caution
    return replace(state, mean=mean, mean_prior=prior), root @ error @ root.T, float(np.trace(identity - error))


def _honest_mean_error(state: State, model: Quadratic) -> Floats:
    """The mean's squared error if it has detail just too faint to detect, which its tuned prior rules out."""
    if not state.free_mean:
        return np.zeros_like(state.covariance)
    information, faint = model.mean_information, state.space.stationary(matern32, 0.0, np.log(0.15))[0]
    root = square_root(state.mean_prior.covariance + _FAINT * faint / np.sum(faint * information))
    spread = root @ inverse_root(np.eye(len(root)) + root.T @ information @ root)
    bias = spread @ (spread.T @ (model.mean_gradient + information @ model.origin.mean)) - state.mean
    return spread @ spread.T + np.outer(bias, bias)


@dataclass(frozen=True)
class _Surface:
    """The objective that the variance parameters climb between two passes."""

    model: Quadratic
    gradient: Floats
    caution: float

    def at(self, state: State) -> tuple[float, Floats]:
        """Its height without the priors, and its slope in covariance and noise."""
        shift = self.model.shift(state)
        slope = self.gradient - self.caution * (self.model.fisher @ shift)
        return float(shift @ (self.gradient + slope)) / 2, slope

    def bend(self, slope: Floats, basis: Floats) -> Floats:
        """Second derivative of the negated, penalised objective along a new column of L."""
        full = slope[self.model.place]
        return np.eye(len(full)) - basis.T @ (full + np.diag(np.diag(full))) @ basis


def _step_variances(state: State, surface: _Surface) -> tuple[State, Floats, Floats, float]:
    """A Gauss-Newton step in loadings, remainder and noise, then a step of their priors.

    Also returns the Jacobian, a root of the posterior covariance, and the gain.
    """
    basis = surface.model.whitener @ state.loading_prior.root
    state, grown = _with_best_rank(state, surface, basis)
    size, rank = state.loadings.shape
    count = size * rank
    height, slope = surface.at(state)
    jacobian, position = _jacobian(state, surface.model, basis), state.position(state)
    information = jacobian.T @ (surface.model.fisher @ jacobian)
    ascent, identity = slope @ jacobian - position, np.eye(len(position))

    # The loadings enter as L L', which bends the objective in the same way for each column.
    values, vectors = np.linalg.eigh(surface.bend(slope, basis))
    hessian = surface.caution * information + identity
    own = np.arange(count).reshape(rank, size)
    hessian[own[:, :, None], own[:, None, :]] += (vectors * (np.abs(values) - 0.9)) @ vectors.T
    factor = inverse_root(hessian)
    step = factor @ (ascent @ factor)
    loadings = state.loading_prior.root @ step[:count].reshape(rank, size).T
    remainder, noise = state.remainder_prior.root @ step[-2 * NODES : -NODES], state.noise_prior.root @ step[-NODES:]
    share, gain = 1 / max(1, np.abs([step[count], *remainder, *noise]).max() / 1.5), 0.0
    for _ in range(12):
        trial = replace(
            state,
            loadings=state.loadings + share * loadings,
            length=state.length + share * step[count],
            remainder=state.remainder + share * remainder,
            noise=state.noise + share * noise,
        )
        gain = surface.at(trial)[0] - height - share * float(step @ (position + share * step / 2))
        if gain > 0.1 * share * (step @ ascent):
            state, position = trial, position + share * step
            break
        share /= 2

    spread = inverse_root(information + identity)

    def evidence(part: slice, draws: int, size: int) -> tuple[Floats, Floats]:
        blocks = spread[part].reshape(draws, size, -1)
        return position[part].reshape(draws, size), np.eye(size) - blocks @ blocks.swapaxes(1, 2)

    tuned = replace(
        state,
        loading_prior=state.loading_prior.tuned(*evidence(slice(count), rank, size)) if rank else state.loading_prior,
        remainder_prior=state.remainder_prior.tuned(*evidence(slice(-2 * NODES, -NODES), 1, NODES)),
        noise_prior=state.noise_prior.tuned(*evidence(slice(-NODES, None), 1, NODES)),
    )
    return tuned, jacobian, spread, gain + grown


def _jacobian(state: State, model: Quadratic, basis: Floats) -> Floats:
    """Derivatives of `model.shift` in `state.position`."""
    u, v, count = model.rows, model.columns, state.loadings.size
    whitened = model.whitener @ state.loadings
    jacobian = np.zeros((u.size + NODES, count + 1 + 2 * NODES))
    by_loading = whitened[u][:, :, None] * basis[v][:, None] + whitened[v][:, :, None] * basis[u][:, None]
    by_rough = model.pack(state.rough[1:]).T
    by_noise = (state.noise_variance - NOISE_FLOOR) / model.origin.noise_variance
    jacobian[: u.size, :count] = by_loading.reshape(u.size, count)
    jacobian[: u.size, count] = by_rough[:, 0]
    jacobian[: u.size, count + 1 : -NODES] = by_rough[:, 1:] @ state.remainder_prior.root
    jacobian[u.size :, -NODES:] = by_noise[:, None] * state.noise_prior.root
    return jacobian


def _with_best_rank(state: State, surface: _Surface, basis: Floats) -> tuple[State, bool]:
    """Drop the columns of L that have died, and add one where the objective would rise along it."""
    model, root = surface.model, state.loading_prior.root
    directions, lengths, _ = np.linalg.svd(state.loading_prior.whitener @ state.loadings)
    rank = int(np.count_nonzero(lengths > 0.03))
    draws, others = directions[:, :rank] * lengths[:rank], directions[:, rank:]
    if rank < min(MAX_RANK, len(draws)):
        values, vectors = np.linalg.eigh(others.T @ surface.bend(surface.at(state)[1], basis) @ others)
        direction = others @ vectors[:, 0]
        whitened = basis @ direction
        change = whitened[model.rows] * whitened[model.columns]
        stiffness = surface.caution * change @ model.fisher[: change.size, : change.size] @ change
        if values[0] < 0 and values[0] ** 2 / 8 > 0.05 * stiffness > 0:  # it gains over 0.05 in log likelihood
            draws = np.column_stack([draws, direction * np.sqrt(-values[0] / (2 * stiffness))])
    return replace(state, loadings=root @ draws), draws.shape[1] > rank
