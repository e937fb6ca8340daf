"""Errors against simulated truth: the published designs, rival methods, and growing samples."""

from __future__ import annotations

import numpy as np
import simulations as sim
import xarray as xr
from harness import main, replicate, row
from simulations import GRID, squared_error

# 5% upper trimmed MISE of FRRK in the paper's Tables 3 and 4, for signal-to-noise 2, 8 and infinity.
PUBLISHED = {
    (1, 25): (1.540, 1.172, 1.190),
    (1, 50): (0.801, 0.634, 0.636),
    (1, 100): (0.611, 0.527, 0.519),
    (2, 25): (0.506, 0.315, 0.291),
    (2, 50): (0.255, 0.1974, 0.200),
    (2, 100): (0.173, 0.151, 0.147),
}


def one_surface(case, n, ratio, seed):
    ds = sim.published_design(case, n, ratio, seed)
    return [
        squared_error(ds.fda.flm("y ~ x", method=m).coef_at("x", GRID), sim.published_surface(case))
        for m in ("frrk", "auto")
    ]


def surfaces(runs=200):
    row(
        "case",
        "subjects",
        "signal-to-noise",
        "paper's FRRK",
        "frrk",
        "ratio",
        "default",
        "default, untrimmed",
        header=True,
    )
    at_hundred = []
    for (case, n), theirs in PUBLISHED.items():
        for ratio, published in zip((2, 8, np.inf), theirs, strict=True):
            errors = replicate(one_surface, runs, case, n, ratio)
            frrk, default = np.sort(errors, axis=0)[: int(0.95 * runs)].mean(axis=0)
            row(case, n, ratio, published, frrk, frrk / published, default, errors[:, 1].mean())
            at_hundred += [frrk / published] * (n == 100)
    print(f"\nfrrk over the paper's at 100 subjects, geometric mean: {np.exp(np.mean(np.log(at_hundred))):.2f}")


def ridge_surface(s, t):
    return 4 * np.exp(-(((s[:, None] - t) / 0.15) ** 2))


def one_ridge(n, seed):
    ds = sim.published_design(2, n, 8, seed, ridge_surface)
    return [
        squared_error(ds.fda.flm("y ~ x", method=m).coef_at("x", GRID), ridge_surface(GRID, GRID))
        for m in ("frrk", "auto")
    ]


def ridge(runs=50):
    row("subjects", "frrk", "default", header=True)
    for n in 100, 400, 1600:
        row(n, *replicate(one_ridge, runs, n).mean(axis=0))
    truth = ridge_surface(GRID, GRID)
    seen = sim.published_modes(GRID) @ sim.published_modes(sim.FINE).T @ ridge_surface(sim.FINE, GRID) / sim.FINE.size
    print(f"\nOf the surface's {squared_error(0, truth):.2f}, {squared_error(seen, truth):.2f} is outside x's span.")


def one_covariance(name, n, seed):
    process = sim.PROCESSES[name]
    ds = process.draw(n, seed)[0]
    return [squared_error(ds.fda.cov("y", at=GRID, method=m), process.covariance) for m in ("rkhs", "auto")]


def covariance(runs=100):
    row("process", "subjects", "rkhs", "default", "ratio", header=True)
    for name in sim.PROCESSES:
        for n in 100, 400:
            rkhs, default = replicate(one_covariance, runs, name, n).mean(axis=0)
            row(name, n, rkhs, default, default / rkhs)


def one_cross(correlation, shared, n, seed):
    """With `shared`, both are measured at the same visits, with errors correlated 0.8."""
    rng = np.random.default_rng([seed, n])
    first, second = rng.standard_normal((2, n, 4))
    s = sim.visits(rng, n, 3, 7)
    t = s if shared else sim.visits(rng, n, 3, 7)
    errors = 0.6 * rng.standard_normal((2, *s.shape))
    x = sim.expand(sim.predictor_modes, first * sim.SDS, s) + errors[0]
    y = sim.expand(
        lambda u: sim.response_shapes("x1", u), correlation * first + np.sqrt(1 - correlation**2) * second, t
    )
    y += 0.8 * errors[0] + 0.6 * errors[1] if shared else errors[1]
    ds = xr.merge([sim.curve("x", s, x, "s"), sim.curve("y", t, y)]).fda.set_axes("subject", ["s", "time"])
    truth = correlation * (sim.predictor_modes(GRID) * sim.SDS) @ sim.response_shapes("x1", GRID).T
    return [squared_error(ds.fda.cross_cov("x", "y", at=GRID, method=m), truth) for m in ("rkhs", "auto")]


def cross_covariance(runs=100):
    row("correlation", "visits", "subjects", "rkhs", "default", "ratio", header=True)
    for correlation, shared in (0.0, True), (0.5, False), (0.5, True), (0.95, False), (0.95, True):
        for n in 100, 400, 5000:
            rkhs, default = replicate(one_cross, runs if n < 1000 else runs // 4, correlation, shared, n).mean(axis=0)
            row(correlation, "shared" if shared else "unrelated", n, rkhs, default, default / rkhs)


def one_growth(n, seed):
    process = sim.PROCESSES["waves"]
    errors = [squared_error(process.draw(n, seed)[0].fda.cov("y", at=GRID), process.covariance)]
    fit = sim.curve_response(n, seed, (4, 8))[0].fda.flm("y ~ x1 + x2 + age")
    errors += [squared_error(fit.coef_at(name, GRID), sim.surface(name)) for name in sim.SLOPES]
    errors.append(squared_error(fit.coef_at("age", GRID), sim.age_effect(GRID)))
    fit = sim.scalar_response(n, seed, (4, 8), "binomial").fda.flm("y ~ x1 + x2 + age", family="binomial")
    errors.append(squared_error(fit.coef_at("x1", GRID), sim.slope("x1", GRID)))
    directions = (
        sim.sir_design("B", n, seed, (5, 10))[0].fda.sir("y ~ x", by="w", n_directions=2).directions_at(sim.FINE)
    )
    overlap = np.linalg.qr(directions.values.T)[0].T @ np.linalg.qr(sim.cosines(sim.FINE, 2))[0]
    return [*errors, 2 - np.square(overlap).sum()]


def growth(runs=12):
    row(
        "subjects",
        "covariance",
        "surface of x1",
        "surface of x2",
        "effect of age",
        "logistic slope",
        "SIR directions",
        header=True,
    )
    for n in 500, 5000, 50_000:
        row(f"{n:,}", *replicate(one_growth, runs, n).mean(axis=0))


if __name__ == "__main__":
    main(__doc__, {f.__name__: f for f in (covariance, cross_covariance, surfaces, ridge, growth)})
