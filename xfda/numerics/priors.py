"""Smoothness priors on functions, and the step that tunes them by the evidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import lapack

from xfda.numerics.arrays import Floats, Ints, eigen
from xfda.numerics.basis import Basis

NODES = 8  # a log variance that changes along the axis is linear between so many ticks of the clock

# A correlation function of distance / length, stacked on its derivative in log length.
Correlation = Callable[[Floats], Floats]


def gaussian(d: Floats) -> Floats:
    return np.array([np.ones_like(d), d * d]) * np.exp(-d * d / 2)


def matern32(d: Floats) -> Floats:
    d = d * 3**0.5
    return np.array([1 + d, d * d]) * np.exp(-d)


def matern52(d: Floats) -> Floats:
    d = d * 5**0.5
    return np.array([1 + d + d * d / 3, d * d * (1 + d) / 3]) * np.exp(-d)


def inverse_root(precision: Floats) -> Floats:
    """Upper triangular X with X X' the inverse of a positive definite matrix."""
    factor, failed = lapack.dpotrf(precision, lower=False)
    if failed:  # rounding has swallowed the smallest eigenvalues
        factor = np.linalg.cholesky(precision + np.diag(1e-9 * np.diag(precision))).T
    return np.asarray(lapack.dtrtri(factor, lower=False)[0])


@dataclass(frozen=True)
class Space:
    """A basis in orthonormal coordinates, on a clock that runs from 0 to 1 evenly through the knots.

    Distances on that clock are what the priors see, so they allow finer detail where the knots,
    and hence the measurements, are closer.
    """

    coefficients: Floats  # orthonormal coordinates to the basis's own
    ticks: Floats  # times at even steps of the clock
    projection: Floats  # values at the ticks to coordinates
    distances: Floats  # from the first tick to each
    trend: Floats  # covariance of a random level and slope

    @classmethod
    def of(cls, basis: Basis) -> Space:
        return _space(basis.knots.tobytes(), basis.order, basis.period)

    @classmethod
    def _built(cls, basis: Basis) -> Space:
        count = 3 * basis.size
        time = basis.spread(2 * count + 1)[1::2]
        orthonormal, triangular = np.linalg.qr(basis(time) / np.sqrt(count))
        projection = orthonormal.T / np.sqrt(count)
        distances = np.arange(count) / count
        shapes = [np.ones(count)]
        if basis.period:
            distances = np.abs(np.sin(np.pi * (time - time[0]) / basis.period)) * basis.period / basis.span / np.pi
        else:
            shapes.append(0.5 * (time - time.mean()) / time.std())
        trend = projection @ np.transpose(shapes)
        return cls(np.linalg.inv(triangular), time, projection, distances, trend @ trend.T)

    @cached_property
    def hats(self) -> Floats:
        """(tick, node): linear interpolation between the nodes."""
        count = len(self.distances)
        return Basis(np.linspace(0, 1, NODES), order=2)((np.arange(count) + 0.5) / count)

    @cached_property
    def _lags(self) -> Ints:
        ticks = np.arange(len(self.distances))
        return np.abs(ticks[:, None] - ticks)

    def stationary(self, correlation: Correlation, log_variance: float, log_length: float) -> Floats:
        """A stationary covariance in coordinates, stacked on its derivative in log length."""
        values = np.exp(log_variance) * correlation(self.distances * np.exp(-log_length))
        return self.projection @ values.take(self._lags, axis=1) @ self.projection.T

    def modulated(self, correlation: Correlation, shapes: Floats, profile: Floats, log_length: float) -> Floats:
        """The same with log variance `shapes` @ `profile`, stacked on its derivatives in length and profile."""
        scaled = self.projection * np.exp(shapes @ profile / 2)
        half = correlation(self.distances * np.exp(-log_length)).take(self._lags, axis=1) @ scaled.T
        by_shape = (scaled * shapes.T[:, None]) @ half[0]
        return np.concatenate([scaled @ half, (by_shape + by_shape.swapaxes(1, 2)) / 2])


@lru_cache(maxsize=16)
def _space(knots: bytes, order: int, period: float) -> Space:
    return Space._built(Basis(np.frombuffer(knots), order, period))


@dataclass(frozen=True)
class Prior:
    """A centred Gaussian prior whose covariance has a few log-scale `settings`.

    `family` gives the covariance stacked on its derivatives. The settings have a wide normal
    prior of their own around `usual`, which decides only what the data leave open.
    """

    family: Callable[[Floats], Floats]
    settings: Floats
    usual: Floats
    width: Floats | float = 2.0  # standard deviation of the settings' own prior
    reach: float = 1.0  # the longest step in any setting
    peers: Floats | None = None  # if given, the settings are held near these instead
    pace: float = 0.8  # the share of a full step that is taken
    last_step: Floats | float = 0.0

    @cached_property
    def _stack(self) -> Floats:
        return self.family(self.settings)

    @property
    def covariance(self) -> Floats:
        return self._stack[0]

    @cached_property
    def _factors(self) -> tuple[Floats, Floats]:
        values, vectors = eigen(self._stack[0])
        scales = np.sqrt(np.maximum(values, 1e-14 * values[0]))
        return vectors * scales, (vectors / scales).T

    @property
    def root(self) -> Floats:
        """Maps standard normal coordinates, the weightiest first, to a draw."""
        return self._factors[0]

    @property
    def whitener(self) -> Floats:
        """Maps a draw to standard normal coordinates."""
        return self._factors[1]

    def refreshed(self) -> Prior:
        return Prior(self.family, self.settings, self.usual, self.width, self.reach)

    @classmethod
    def fixed(cls, covariance: Floats) -> Prior:
        return cls(lambda settings: covariance[None], np.zeros(0), np.zeros(0))

    def tuned(self, estimates: Floats, resolved: Floats) -> Prior:
        """One scoring step on the Laplace evidence, which generalises the Fellner-Schall update.

        `estimates` (draw, k) are posterior modes in standard normal coordinates, and `resolved`
        (draw, k, k) is the identity less their posterior covariance.
        """
        if not self.settings.size:
            return self
        centre, width = (self.usual, self.width) if self.peers is None else (self.peers, np.minimum(self.width, 1))
        change = self.whitener @ self._stack[1:] @ self.whitener.T
        excess = estimates.T @ estimates - resolved.sum(axis=0)
        gradient = 0.5 * change.reshape(len(change), -1) @ excess.ravel() - (self.settings - centre) / width**2
        seen = resolved @ change[:, None]
        information = 0.5 * seen.reshape(len(seen), -1) @ seen.swapaxes(2, 3).reshape(len(seen), -1).T
        step = np.linalg.solve(information + np.eye(len(seen)) / width**2, gradient)
        step *= self.pace / max(1, np.abs(step).max() / self.reach)
        pace = self.pace * (0.7 if np.sum(gradient * self.last_step) < -0.02 else 1.0)  # slow down after overshooting
        return replace(self, settings=self.settings + step, pace=pace, last_step=step)


def function_prior(space: Space, correlation: Correlation, variance: float, fixed: float = 0.0) -> Prior:
    """A stationary process plus a random line. Settings: log variance, log length, the line's log variance."""
    identity = np.eye(len(space.trend))

    def family(settings: Floats) -> Floats:
        stationary, by_length = space.stationary(correlation, settings[0], settings[1])
        stationary = stationary + 1e-8 * np.exp(settings[0]) * identity
        trend = np.exp(settings[2]) * space.trend
        return np.array([stationary + trend + fixed * space.trend, stationary, by_length, trend])

    usual = np.log([variance, 0.25, variance])
    return Prior(family, usual, usual)


def profile_prior(level_variance: float) -> Prior:
    """A log variance at the nodes: a level, plus a departure whose own log variance is the one setting."""
    ticks = np.linspace(0, 1, NODES)
    departure = matern32(np.abs(ticks[:, None] - ticks) / 0.5)[0]

    def family(settings: Floats) -> Floats:
        scaled = np.exp(settings[0]) * departure
        return np.array([scaled + level_variance, scaled])

    return Prior(family, np.array([-2.0]), np.array([-3.0]))
