"""Families and links, from statsmodels, with moments over a normal linear predictor."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from xfda.numerics.arrays import Bools, Floats

# Each family's links, the default first.
LINKS = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog"),
    "quasibinomial": ("logit", "probit", "cloglog"),
    "poisson": ("log", "identity", "sqrt"),
    "quasipoisson": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "log", "identity"),
}
_LINK_CLASSES = {"cloglog": "CLogLog", "inverse": "InversePower"}
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()


@dataclass(frozen=True)
class Moments:
    mean: Floats
    slope: Floats  # of the mean in the linear predictor
    bend: Floats  # its second derivative
    noise: Floats  # the expected variance function
    spread: Floats  # variance of the conditional mean


@dataclass(frozen=True)
class Family:
    name: str
    link: str
    scale_hint: float = 1.0  # the dispersion of a model without predictors

    @property
    def base(self) -> str:
        return self.name.removeprefix("quasi")

    @property
    def linear(self) -> bool:
        return (self.name, self.link) == ("gaussian", "identity")

    @property
    def free_dispersion(self) -> bool:
        return self.name not in ("binomial", "poisson")

    @property
    def unitless(self) -> bool:
        """Whether the link's scale is the same for all data."""
        return self.link in ("logit", "probit", "cloglog", "log")

    @property
    def model(self) -> Any:
        return _statsmodels(self.base, self.link)

    def allows(self, y: Floats) -> Bools:
        """Whether each value is one that the family can produce."""
        return {"gaussian": y == y, "binomial": (y >= 0) & (y <= 1), "poisson": y >= 0, "gamma": y > 0}[self.base]

    def allows_mean(self, mean: Floats) -> Bools:
        return np.isfinite(mean) & ((mean > 0) | (self.base in ("gaussian", "binomial")))

    def mean(self, predictor: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return predictor if self.link == "identity" else self.model.link.inverse(predictor)

    def deviance(self, y: Floats, mean: Floats, weights: Floats) -> float:
        return float(
            weights @ (y - mean) ** 2 if self.base == "gaussian" else self.model.deviance(y, mean, var_weights=weights)
        )

    def moments(self, predictor: Floats, variance: Floats | None) -> Moments:
        """Of the response, when the linear predictor is normal with this mean and variance (None for 0)."""
        ones, zeros = np.ones_like(predictor), np.zeros_like(predictor)
        if self.linear:
            return Moments(predictor, ones, zeros, ones, zeros if variance is None else variance)
        link = self.model.link
        if not self.unitless and self.base != "gaussian":
            predictor = np.where(predictor > 0, predictor, np.nan)
        if variance is None:
            predictor = np.clip(predictor, -30, 30) if self.base == "binomial" else predictor
            mean = link.inverse(predictor)
            return Moments(mean, link.inverse_deriv(predictor) * ones, zeros, self.model.variance(mean), zeros)
        sd = np.sqrt(variance)
        nodes: Floats = predictor[:, None] + sd[:, None] * _NODES
        if self.base == "binomial":
            nodes = np.clip(nodes, -30, 30)
        elif not self.unitless:  # these links end at zero
            nodes = predictor[:, None] * np.maximum(nodes / predictor[:, None], 0.2)
        means, slopes = link.inverse(nodes), link.inverse_deriv(nodes) * np.ones_like(nodes)
        mean = means @ _WEIGHTS
        # Stein's identity
        bend = slopes @ (_WEIGHTS * _NODES) / np.where(sd > 1e-6 * (np.abs(predictor) + self.unitless), sd, np.inf)
        return Moments(
            mean,
            slopes @ _WEIGHTS,
            bend,
            self.model.variance(means) @ _WEIGHTS,
            (means - mean[:, None]) ** 2 @ _WEIGHTS,
        )


@cache
def _statsmodels(family: str, link: str) -> Any:
    from statsmodels.genmod import families

    with warnings.catch_warnings():  # that some of the usual links can leave the family's range
        warnings.simplefilter("ignore")
        return getattr(families, family.title())(getattr(families.links, _LINK_CLASSES.get(link, link.title()))())
