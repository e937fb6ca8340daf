"""The parameters of one process while it is being fitted, with their priors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xfda.numerics.arrays import Floats, eigen
from xfda.numerics.priors import NODES, Prior, Space, function_prior, gaussian, matern32, matern52, profile_prior

NOISE_FLOOR = 1e-7  # relative to the variance around the mean
USUAL = -2.0  # where the log variances and the log length are centred


@dataclass(frozen=True)
class State:
    """Parameters in the orthonormal coordinates of `space`, for data of unit variance around the mean.

    The covariance is L L' + S: a few smooth components, and a rougher Matern remainder.
    """

    space: Space
    mean: Floats
    free_mean: bool
    loadings: Floats  # L, (k, rank)
    length: float  # log length of S, less USUAL; its prior is standard normal
    remainder: Floats  # log variance of S at each node, less USUAL
    noise: Floats  # log noise variance at each node, less USUAL
    mean_prior: Prior
    loading_prior: Prior
    remainder_prior: Prior
    noise_prior: Prior

    @classmethod
    def start(cls, space: Space, mean: Floats, free_mean: bool) -> State:
        loading_prior = function_prior(space, gaussian, 0.15)
        values, vectors = eigen(loading_prior.root @ loading_prior.root.T)
        # Unequal shares: columns of equal length could be rotated into each other by rounding.
        loadings = (vectors * np.sqrt(np.abs(values) * 0.6 / values.sum()))[:, :4] * np.linspace(1.1, 0.8, 4)[
            : len(values)
        ]
        return cls(
            space,
            mean,
            free_mean,
            loadings,
            length=0.0,
            remainder=np.zeros(NODES),
            noise=np.full(NODES, 0.8),
            mean_prior=function_prior(space, matern52, float(mean @ mean) + 0.1, fixed=1.0),
            loading_prior=loading_prior,
            remainder_prior=profile_prior(9.0),
            noise_prior=profile_prior(100.0),
        )

    def refreshed(self) -> State:
        """The same, with priors that are free to move again on new data."""
        names = "mean_prior", "loading_prior", "remainder_prior", "noise_prior"
        priors: dict[str, Any] = {name: getattr(self, name).refreshed() for name in names}
        return replace(self, **priors)

    @cached_property
    def rough(self) -> Floats:
        """S, stacked on its derivatives in `length` and `remainder`."""
        return self.space.modulated(matern32, self.space.hats, USUAL + self.remainder, USUAL + self.length)

    @cached_property
    def covariance(self) -> Floats:
        return self.loadings @ self.loadings.T + self.rough[0]

    @cached_property
    def noise_variance(self) -> Floats:
        return NOISE_FLOOR + np.exp(USUAL + self.noise)

    def position(self, priors: State) -> Floats:
        """The variance parameters, in coordinates that are standard normal under the priors of a state."""
        return np.concatenate(
            [
                (priors.loading_prior.whitener @ self.loadings).T.ravel(),
                [self.length],
                priors.remainder_prior.whitener @ self.remainder,
                priors.noise_prior.whitener @ self.noise,
            ]
        )

    def penalty(self, priors: State) -> float:
        """Minus the log prior density of all parameters."""
        return 0.5 * float(
            np.square(self.position(priors)).sum() + np.square(priors.mean_prior.whitener @ self.mean).sum()
        )
