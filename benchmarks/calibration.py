"""How often intervals cover, tests reject and selections are right, on simulated truth."""

from __future__ import annotations

import numpy as np
import simulations as sim
from harness import main, replicate, row
from simulations import GRID


def inside(bounds, truth):
    bounds = np.asarray(bounds)
    return (bounds[..., 0] <= truth) & (truth <= bounds[..., 1])


def percent(values):
    return [f"{100 * value:.1f}" for value in np.mean(values, axis=0)]


def one_fpca(name, n, seed):
    process = sim.PROCESSES[name]
    ds, curves = process.draw(n, seed)
    pc, mean = ds.fda.fpca("y"), process.mean(GRID)
    bands = inside(pc.mean_interval(GRID), mean).mean(), inside(pc.mean_interval(GRID, simultaneous=True), mean).all()
    return inside(pc.predict_interval(ds, at=GRID), curves).mean(), *bands, float(pc.noise_variance) / process.noise


def fpca(runs=1000):
    row("process", "subjects", "curves %", "mean %", "mean, simultaneous %", "noise variance, % of true", header=True)
    for name in sim.PROCESSES:
        for n in 100, 400:
            row(name, n, *percent(replicate(one_fpca, runs, name, n)))


def one_curve_response(n, points, seed):
    ds, curves = sim.curve_response(n + 30, seed, points)
    fit = ds.isel(subject=slice(n)).fda.flm("y ~ x1 + x2 + x0 + age + null")
    truths = {"x1": sim.surface("x1"), "x2": sim.surface("x2"), "age": sim.age_effect(GRID)}
    pointwise = [inside(fit.confint(term, at=GRID), truth).mean() for term, truth in truths.items()]
    everywhere = [inside(fit.confint(term, simultaneous=True, at=GRID), truth).all() for term, truth in truths.items()]
    new = inside(fit.predict_interval(ds.isel(subject=slice(n, None)), at=GRID), curves[n:]).mean()
    return *pointwise, *everywhere, new, *(fit.tests.p_value[["x0", "null"]] < 0.05)


def curve_response(runs=1000):
    terms = ["x1", "x2", "age"]
    row(
        "design",
        *(f"{t} %" for t in terms),
        *(f"{t}, simultaneous %" for t in terms),
        "new curves %",
        "null curve rejected %",
        "null scalar rejected %",
        header=True,
    )
    for label, n, points in ("dense, 100", 100, 30), ("sparse, 300", 300, (4, 8)):
        row(label, *percent(replicate(one_curve_response, runs, n, points)))


def one_scalar_response(n, points, family, seed):
    ds, factor = sim.scalar_response(n, seed, points, family), 0.5 if family == "poisson" else 1
    fit = ds.fda.flm("y ~ x1*x2 + age", family=family)
    pointwise = [inside(fit.confint(term, at=GRID), factor * sim.slope(term, GRID)).mean() for term in sim.SLOPES]
    everywhere = [
        inside(fit.confint(term, simultaneous=True, at=GRID), factor * sim.slope(term, GRID)).all()
        for term in sim.SLOPES
    ]
    return *pointwise, inside(fit.confint("age"), factor * 0.5), *everywhere, fit.tests.p_value["x1:x2"] < 0.05


def scalar_response(runs=1000):
    row(
        "design",
        "x1 %",
        "x2 %",
        "age %",
        "x1, simultaneous %",
        "x2, simultaneous %",
        "null interaction rejected %",
        header=True,
    )
    cases = [
        (200, 50, "gaussian"),
        (500, 50, "binomial"),
        (300, 50, "poisson"),
        (500, (4, 8), "gaussian"),
        (5000, (4, 8), "binomial"),
    ]
    for n, points, family in cases:
        design = f"{family}, {'dense' if isinstance(points, int) else 'sparse'}, {n:,}"
        row(design, *percent(replicate(one_scalar_response, runs, n, points, family)))


def one_selection(active, seed):
    chosen = set(sim.many_curves(200, seed, active=active).fda.flm("y ~ .", select=True).selected)
    true = {f"x{number}" for number in active}
    return true <= chosen, not chosen, len(chosen - true) / 100


def selection(runs=1000):
    row("true curves", "all found %", "none chosen %", "false curves, on average", header=True)
    for active in (5, 25, 45), ():
        found = replicate(one_selection, runs, active)
        row(len(active), *percent(found[:, :2]), float(100 * found[:, 2].mean()))


def one_sir(name, seed):
    ds, truth = sim.sir_design(name, seed=seed)
    partial, marginal = (ds.fda.sir("y ~ x", by="w", kind=kind) for kind in ("partial", "marginal"))
    dimension, correlation = truth.shape[1] * (name != "none"), np.nan
    if partial.n_directions >= dimension > 0:
        both = [np.linalg.qr(m - m.mean(axis=0))[0] for m in (truth, partial.transform(ds).values[:, :dimension])]
        correlation = np.linalg.svd(both[0].T @ both[1])[1].min()
    return partial.n_directions == dimension, marginal.n_directions == dimension, correlation


def sir(runs=1000):
    row(
        "design",
        "partial: true dimension %",
        "marginal: true dimension %",
        "least canonical correlation: mean",
        "its 1% quantile",
        header=True,
    )
    for name in "A", "B", "C", "none":
        found = replicate(one_sir, runs, name)
        correlations = found[np.isfinite(found[:, 2]), 2]
        row(
            name,
            *percent(found[:, :2]),
            *((correlations.mean(), np.quantile(correlations, 0.01)) if correlations.size else ("", "")),
        )


if __name__ == "__main__":
    main(__doc__, {f.__name__: f for f in (fpca, curve_response, scalar_response, selection, sir)})
