"""Simulated curves with known truth, shared by the benchmarks and the tests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

GRID = np.linspace(0, 1, 41)
FINE = (np.arange(400) + 0.5) / 400  # for integrals


def cosines(t, count, first=1):
    """sqrt(2) cos(k pi t) for `count` values of k, on a last axis."""
    k = np.arange(first, first + count)
    return np.where(k, np.sqrt(2), 1) * np.cos(np.pi * k * np.asarray(t)[..., None])


def visits(rng, n, low, high):
    """Padded uniform times. The first subject spans [0, 1], so that every sample has the same domain."""
    time = rng.random((n, high))
    time[0, :2] = 0, 1
    time[np.arange(high) >= rng.integers(low, high + 1, (n, 1))] = np.nan
    return np.sort(time, axis=1)


def schedule(rng, n, points):
    """A shared grid of so many points, or visits for a range (low, high)."""
    return np.linspace(0, 1, points) if isinstance(points, int) else visits(rng, n, *points)


def curve(name, time, value, axis="time"):
    """A Dataset of one variable, in the layout that its times call for."""
    dims = ("subject", axis if time.ndim == 1 else f"obs_{axis}")
    return xr.Dataset({name: (dims, value)}, {"subject": np.arange(len(value)), axis: (dims[-time.ndim :], time)})


def expand(functions, scores, time):
    """Each subject's sum of scores times functions, at shared or at its own times."""
    return scores @ functions(time).T if time.ndim == 1 else np.einsum("ntk,nk->nt", functions(time), scores)


@dataclass(frozen=True)
class Process:
    mean: Callable
    modes: Callable  # scaled by their standard deviations
    noise: float  # variance
    points: int | tuple[int, int] = (3, 7)

    def draw(self, n, seed=0, points=None):
        """A Dataset with the variable y, and the true curves on GRID."""
        rng = np.random.default_rng([seed, n])
        time = schedule(rng, n, points or self.points)
        scores = rng.standard_normal((n, self.modes(GRID).shape[1]))
        value = self.mean(time) + expand(self.modes, scores, time)
        value += np.sqrt(self.noise) * rng.standard_normal(value.shape)
        return curve("y", time, value), self.mean(GRID) + scores @ self.modes(GRID).T

    @property
    def covariance(self):
        return self.modes(GRID) @ self.modes(GRID).T


def _brownian(t):
    k = np.arange(40) + 0.5
    return np.sqrt(2) * np.sin(np.pi * k * t[..., None]) / (np.pi * k)


PROCESSES = {
    "waves": Process(lambda t: np.sin(4 * t) + t, lambda t: cosines(t, 3) * [1.2, 0.8, 0.4], 0.25),
    "lines": Process(lambda t: 1 - t, lambda t: np.stack([1 + 0 * t, 1.5 * t], -1), 0.3, (2, 5)),
    "bumps": Process(
        lambda t: 3 * np.exp(-50 * (t - 0.4) ** 2),
        lambda t: np.stack([1.5 * np.exp(-40 * (t - 0.3) ** 2), np.exp(-60 * (t - 0.7) ** 2), 0.5 + 0 * t], -1),
        0.1,
        (4, 8),
    ),
    "rough": Process(np.exp, lambda t: cosines(t, 20) / np.arange(1, 21), 0.2, (5, 10)),
    "brownian": Process(lambda t: 2 * t, _brownian, 0.05, (2, 8)),
}


def squared_error(estimate, truth):
    """Integrated over [0, 1] along every axis, on even grids."""
    error = (np.asarray(estimate) - truth) ** 2
    while error.ndim:
        error = np.trapezoid(error, dx=1 / (error.shape[-1] - 1))
    return float(error)


SDS = np.array([1.0, 0.8, 0.55, 0.35])


def predictor_modes(t):
    return cosines(t, 4, first=0)


def predictors(rng, n, points, correlation=0.6, noise=0.4):
    """Curves x1, x2 and x0, the scalars age and null, and the factor group; also the curves' true scores.

    x2 and age are correlated with x1. The rest are independent.
    """
    first, second, idle = rng.standard_normal((3, n, 4))
    scores = {
        "x1": first * SDS,
        "x2": (correlation * first + np.sqrt(1 - correlation**2) * second) * SDS,
        "x0": idle * SDS,
    }
    parts = []
    for name, own in scores.items():
        time = schedule(rng, n, points)
        value = np.sin(3 * time) + expand(predictor_modes, own, time)
        parts.append(curve(name, time, value + noise * rng.standard_normal(value.shape), f"s_{name}"))
    ds = xr.merge(parts).fda.set_axes("subject", [f"s_{name}" for name in scores])
    ds["age"] = "subject", 0.6 * first[:, 0] + 0.8 * rng.standard_normal(n)
    ds["null"] = "subject", rng.standard_normal(n)
    ds["group"] = "subject", np.array(["a", "b", "c"])[np.arange(n) % 3]
    return ds, scores


SLOPES = {"x1": np.array([0.6, 0.8, -0.5, 0.0]), "x2": np.array([-0.4, 0.0, 0.6, 0.3])}


def slope(name, s):
    """A scalar response's coefficient function, which lies in the span of the predictor."""
    return predictor_modes(s) @ SLOPES[name]


def scalar_response(n, seed=0, points=50, family="gaussian", interaction=0.0):
    """y depends on x1, x2 and age (with coefficient 0.5), and not on x0, null or group."""
    rng = np.random.default_rng([seed, n, 1])
    ds, scores = predictors(rng, n, points)
    linear = sum(scores[name] @ weights for name, weights in SLOPES.items()) + 0.5 * ds.age.values
    linear += interaction * scores["x1"][:, 0] * scores["x2"][:, 1]
    draw = {
        "gaussian": lambda: linear + 0.7 * rng.standard_normal(n),
        "binomial": lambda: (rng.random(n) < 1 / (1 + np.exp(-linear))) * 1.0,
        "poisson": lambda: rng.poisson(np.exp(0.5 + linear / 2)) * 1.0,
        "gamma": lambda: rng.gamma(5, np.exp(linear / 2) / 5),
    }
    return ds.assign(y=("subject", draw[family]()))


def response_shapes(name, t):
    """What each of a predictor's four scores adds to a response curve, (..., 4)."""
    if name == "x1":
        return np.stack([0.5 + t, np.sin(np.pi * t), -0.6 * t**2, 0 * t], -1)
    return np.stack([0.5 * np.cos(3 * t), 0 * t, 0.8 * (1 - t), 0.3 + 0 * t], -1)


def surface(name, s=GRID, t=GRID):
    return predictor_modes(s) @ response_shapes(name, t).T


def age_effect(t):
    return 0.6 * np.sin(2 * np.pi * t) + 0.2


def curve_response(n, seed=0, points=30, response_points=None):
    """y(t) depends on x1, x2 and age, with errors that are correlated within subjects.

    Also y on GRID, without noise.
    """
    rng = np.random.default_rng([seed, n, 2])
    ds, scores = predictors(rng, n, points)
    time, own = schedule(rng, n, response_points or points), rng.standard_normal((n, 3)) * [0.6, 0.4, 0.25]

    def response(t):
        explained = sum(expand(lambda u, name=name: response_shapes(name, u), scores[name], t) for name in SLOPES)
        return 2 * t + explained + ds.age.values[:, None] * age_effect(t) + expand(lambda u: cosines(u, 3, 0), own, t)

    value = response(time)
    return ds.merge(
        curve("y", time, value + 0.4 * rng.standard_normal(value.shape)).fda.set_axes("subject", "time")
    ), response(GRID)


def published_surface(case, s=GRID, t=GRID):
    """The two coefficient surfaces of the sparse function-on-function paper's section 5.1."""
    if case == 2:
        return 4 * t * np.exp(s[:, None] - 2 * t)
    j = np.arange(1, 11)
    return np.outer(
        published_modes(s) @ (3 / np.sqrt(j) / 2.0**j),
        np.sqrt(2) * np.sin(np.pi * np.outer(t, j)) @ ((-1.0) ** j / j**2),
    )


def published_modes(s):
    return np.concatenate([cosines(s, 1, 0), cosines(s, 9, 2)], axis=-1)


def published_design(case, n, signal_to_noise, seed, beta=None):
    """That section's curves x and y, with 2 to 5 unrelated times each. `beta(s, t)` replaces the case's surface."""
    rng, j = np.random.default_rng([seed, n, case]), np.arange(1, 11)
    scores = (-1.0) ** j * (4 / j**2 + np.sqrt(3) * rng.uniform(-1, 1, (n, 10)) / np.sqrt(j))
    s, t = visits(rng, n, 2, 5), visits(rng, n, 2, 5)
    kernel = beta(FINE, t.ravel()) if beta else published_surface(case, FINE, t.ravel())
    y = np.einsum("knt,nk->nt", (published_modes(FINE).T @ kernel / FINE.size).reshape(10, *t.shape), scores)
    x = expand(published_modes, scores, s) + 1.8031 / signal_to_noise * rng.standard_normal(s.shape)
    y += (2.5096, 1.1721)[case - 1] / signal_to_noise * rng.standard_normal(t.shape)
    return xr.merge([curve("x", s, x, "s"), curve("y", t, y)]).fda.set_axes("subject", ["s", "time"])


def many_curves(n, seed=0, curves=50, active=(5, 25, 45), points=100):
    """Curves of 8 cosine scores, correlated 0.9^|i - j|; the `active` ones act through scores 1, 2, 3 at R² = 0.8."""
    rng, k, time = np.random.default_rng([seed, n, 3]), np.arange(1, 9), np.linspace(0, 1, points)
    between = np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(np.arange(curves), np.arange(curves))))
    standard = np.tensordot(between, rng.standard_normal((curves, n, 8)), 1)
    signal = sum((standard[number - 1, :, place] for place, number in enumerate(active)), np.zeros(n))
    variables = {f"x{j + 1}": (("subject", "time"), own / k @ cosines(time, 8).T) for j, own in enumerate(standard)}
    y = signal + np.sqrt(max(len(active), 1) / 4) * rng.standard_normal(n)
    return xr.Dataset(variables | {"y": ("subject", y)}, {"subject": np.arange(n), "time": time})


def sir_design(name, n=600, seed=0, points=50, noise=0.5):
    """Designs A, B and C for SIR by level, and "none" without signal. Also the true indices (subject, dimension)."""
    rng, k = np.random.default_rng([seed, n, 4]), np.arange(1, 7)
    z, level, time = rng.standard_normal((n, 6)), np.arange(n) % 2, schedule(rng, n, points)
    y = {"A": (1 - 2 * level) * z[:, 0], "B": np.where(level, z[:, 1], z[:, 0]), "C": z[:, 0] + 4 * level, "none": 0}[
        name
    ]
    if name == "C":
        z[:, 2] += 3 * level
    x = expand(lambda t: cosines(t, 6), z / k, time)
    ds = curve("x", time, x + noise * rng.standard_normal(x.shape))
    return ds.assign(y=("subject", y + 0.2 * rng.standard_normal(n)), w=("subject", level)), z[
        :, : 2 if name == "B" else 1
    ]
