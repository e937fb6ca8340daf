"""The default estimator for curves on a shared grid: one projection, one eigendecomposition.

Curves are projected on the smallest spline space that leaves white residuals, which may be the
whole grid. The residuals give the noise, and its share is taken out of the eigenvalues.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import Additive, Floats, eigen
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Blocks, Grid
from xfda.numerics.priors import NODES
from xfda.numerics.process import Process, oriented
from xfda.numerics.projection import Projection
from xfda.numerics.sparse import Report
from xfda.numerics.survey import Survey

LARGEST = 1000  # basis functions
PREDICTOR = 120  # a coefficient function is coarser than this, so its predictor needs no more
MOST_COMPONENTS = 100
_PILOT = 300


@dataclass(frozen=True)
class Request:
    domain: tuple[float, float]
    basis: Basis | int | None
    free_mean: bool
    components: int  # the fewest to keep
    predictor: bool = False  # whether the curves are wanted for a regression


def suits(survey: Survey, request: Request) -> bool:
    """Whether the curves share a grid, and are complete or have only holes that their neighbours settle."""
    grid, domain, basis = survey.sample.curves[0], request.domain, request.basis
    if not isinstance(grid, Grid) or grid.time.size < 12 or survey.subjects < 3:
        return False
    steps = np.diff(grid.time)
    periodic = isinstance(basis, Basis) and basis.period
    if not periodic and (grid.time[0] - domain[0] > steps[0] or domain[1] - grid.time[-1] > steps[-1]):
        return False  # only a prior reaches beyond the grid
    if isinstance(basis, Basis) and np.linalg.cond(basis.gram(basis.rows(grid.time), np.ones(grid.time.size))) > 1e10:
        return False
    if basis is not None and not isinstance(basis, Basis) and not 4 <= basis <= grid.time.size:
        return False
    if survey.measurements == survey.subjects * grid.time.size:
        return True
    if grid.time.size < 60 or survey.measurements < 0.6 * survey.subjects * grid.time.size:
        return False
    missing = np.pad(np.isnan(grid.value), ((0, 0), (1, 1))).ravel()
    gaps = np.diff(np.flatnonzero(np.diff(missing)))[::2]
    return bool(gaps[gaps > grid.time.size / 10].sum() < 0.01 * grid.value.size)


def fit(data: Blocks, survey: Survey, request: Request) -> tuple[Process, Report]:
    """Fit a one-variable source."""
    pilot = survey.sample.take(slice(_PILOT // 2 if request.predictor else _PILOT))
    grid = pilot.curves[0]
    assert isinstance(grid, Grid)
    filled, process = _interpolated(grid), None
    complete = survey.measurements == survey.subjects * grid.time.size
    if not complete:
        # Holes take their conditional expectations under the pilot's fit, which settles in a few rounds.
        for _ in range(3):
            plan = _plan(grid, filled, request, len(pilot))
            process = _process(_sums(replace(pilot, curves=(filled,)), plan, None), plan, request.components)
            filled = _filled(grid, process)
    plan = _plan(grid, filled, request, survey.subjects)
    process = _process(data.sum(partial(_sums, plan=plan, filler=process)), plan, request.components)
    return process, Report("projection", True, {"n_basis": plan.projection.basis.size, "rank": process.size})


@dataclass(frozen=True)
class _Plan:
    projection: Projection  # weighted by the noise's shape
    free_mean: bool
    nodes: Floats
    noise: Floats  # the pilot's residual variance at the nodes
    white: float  # the share of it that is noise, and not a rough signal

    @cached_property
    def level(self) -> float:
        return float(self.noise.mean())


@dataclass(frozen=True)
class _Sums(Additive):
    subjects: int
    weight: float
    squared_weight: float
    cells: float
    squares: float
    first: Floats
    second: Floats


def _sums(block: Block, plan: _Plan, filler: Process | None) -> _Sums:
    grid = block.curves[0]
    assert isinstance(grid, Grid)
    seen = (grid.counts > 0) & (block.weights > 0)
    if not seen.all():
        return _sums(block.take(np.flatnonzero(seen)), plan, filler)
    moments, squares = plan.projection.moments((grid if filler is None else _filled(grid, filler)).value)
    weights = block.weights
    scaled = moments if (weights == 1).all() else moments * np.sqrt(weights)[:, None]
    weight, squared, count, total = map(
        float, (weights.sum(), weights @ weights, weights @ grid.counts, weights @ squares)
    )
    return _Sums(len(block), weight, squared, count, total, weights @ moments, scaled.T @ scaled)


def _process(sums: _Sums, plan: _Plan, components: int) -> Process:
    projection, basis = plan.projection, plan.projection.basis
    count = sums.weight**2 / sums.squared_weight  # the effective number of subjects
    first = projection.whiten(sums.first) / sums.weight * plan.free_mean
    second = projection.whiten(projection.whiten(sums.second).T) / sums.weight
    df = count - plan.free_mean
    values, vectors = eigen((second - np.outer(first, first)) * count / df)
    values = np.maximum(values, 0)

    # In these coordinates the noise is white. A basis nearly as large as the grid leaves too little to measure it.
    spare = sums.cells / sums.weight - basis.size
    noise = (
        max(sums.squares / sums.weight - np.trace(second), 0) / spare
        if spare > 0.15 * projection.time.size
        else plan.level
    )
    noise *= plan.white
    signal = _without_noise(values, noise, basis.size / df)
    rank = int(np.count_nonzero(signal > 1e-10 * values[0]))
    kept = min(max(min(rank, MOST_COMPONENTS), components, 1), basis.size)
    rest = signal[kept:].sum() if rank < df - 0.5 else signal[min(kept, rank - 1) :].sum()  # as a new curve would leave
    noise = max(noise, rest / projection.time.size, 1e-10 * values.sum() / projection.time.size)

    roots = projection.coefficients(vectors * np.sqrt(np.maximum(signal, 1e-12 * values[0])))
    directions, scales, _ = np.linalg.svd(basis.metric @ roots[:, :kept], full_matrices=False)
    functions = oriented(basis, scipy.linalg.solve_triangular(basis.metric, directions, check_finite=False))
    total = float(np.square(basis.metric @ roots).sum())
    mean_error = projection.coefficients(vectors[:, :MOST_COMPONENTS] * np.sqrt(values[:MOST_COMPONENTS] / count))
    mean = projection.centre + projection.coefficients(first)
    shape = plan.noise / plan.level if plan.level else np.ones(NODES)
    # A fitted eigenfunction is off by noise in every basis function, which acts on a prediction as extra variance.
    return Process(
        basis,
        mean,
        scales**2,
        functions,
        total,
        plan.nodes,
        noise * shape,
        mean_error * plan.free_mean,
        np.eye(kept) / count,
    )


def _without_noise(values: Floats, noise: float, aspect: float) -> Floats:
    """Population variances behind the sample eigenvalues that stand clear of the noise (the spiked model)."""
    gap = values - noise * (1 + aspect)
    clear = values > noise * (1 + np.sqrt(aspect)) ** 2
    return np.where(clear, (gap + np.sqrt(np.maximum(gap**2 - 4 * aspect * noise**2, 0))) / 2, 0)


def _plan(grid: Grid, filled: Grid, request: Request, subjects: int) -> _Plan:
    """Choose the basis and the noise's shape from the pilot."""
    time, seen, basis, domain = grid.time, ~np.isnan(grid.value), request.basis, request.domain
    mean = filled.value.mean(axis=0) * request.free_mean
    deviations = filled.value - mean
    probe, white = None, 1.0
    if basis is None:
        basis, probe, white = _choose_size(time, mean, deviations, float(seen.mean()), subjects, request.predictor)
        # With few subjects, components that noise hides still help to predict, and the regression shrinks them itself.
        white *= not (request.predictor and subjects < 4 * basis)
        basis = min(max(basis, request.components), time.size)
    if not isinstance(basis, Basis):
        basis = _on_splines(time.tobytes(), int(basis)).basis
        basis = basis if basis.domain == domain else Basis(np.concatenate([domain[:1], basis.knots[1:-1], domain[1:]]))
    if probe is None:
        probe = Projection.of(basis if basis.size < 0.85 * time.size else _splines(time, time.size * 2 // 3), time)
    nodes = np.interp(np.linspace(0, time.size - 1, NODES), np.arange(time.size), time)
    noise = _noise_profile(probe, deviations, seen, nodes)
    if np.ptp(noise):
        projection = Projection.of(basis, time, np.exp(-np.interp(time, nodes, np.log(noise / noise.mean()))))
    else:
        shared = _on_splines(time.tobytes(), basis.size) if request.basis is None else None
        projection = shared if shared and shared.basis is basis else Projection.of(basis, time)
    return _Plan(projection.centred(mean), request.free_mean, nodes, noise, white)


def _choose_size(
    time: Floats, mean: Floats, deviations: Floats, seen: float, subjects: int, predictor: bool
) -> tuple[int, Projection, float]:
    """Grow the basis until growing it further removes nothing but white noise.

    Also returns the last projection tried, and the share of its residuals that is noise.
    """
    n, size = len(deviations), min(8, time.size // 2)
    total, curves = float(np.vdot(deviations, deviations)), np.vstack([mean - mean.mean(), deviations])
    largest, negligible = (PREDICTOR, 1e-7) if predictor else (LARGEST, 1e-9)
    tried: list[tuple[Projection, float, float]] = []
    while size <= min(0.8 * seen * time.size, largest):
        projection = _on_splines(time.tobytes(), size)
        squares = projection.residual_squares(curves)
        around, of_mean = float(squares[1:].sum()), n * float(squares[0])
        tried.append((projection, around, of_mean))
        if len(tried) >= 3:
            small, small_around, small_mean = tried[-3]
            added = size - small.basis.size
            noise = around / ((n - 1) * (seen * time.size - size))
            excess = 1.0 if seen == 1 else 1.3  # filled holes are not quite white
            white = small_around - around <= excess * noise * (n - 1) * added * (
                1.02 + 3 * np.sqrt(2 / ((n - 1) * added))
            )
            white &= small_mean - of_mean <= excess * noise * added * (1 + 3 * np.sqrt(2 / added))
            if white or small_around + small_mean <= negligible * total:
                # All the subjects can resolve more than the pilot does.
                return tried[-3 + (subjects > 4 * n) + (subjects > 1000 * n)][0].basis.size, projection, 1.0
        size = int(size * 1.4 + 0.5)
    # Still not white: split the residuals into a flat spectrum and a random walk's.
    ends = tried[max(-3, -len(tried))], tried[-1]
    cutoffs = np.array([projection.basis.size for projection, _, _ in ends]) / (seen * time.size)
    levels = np.array([around for _, around, _ in ends]) / (1 - cutoffs)
    walk = 1 / np.tan(np.pi * cutoffs / 2) / (1 - cutoffs)
    rough = (levels[0] - levels[1]) / max(walk[0] - walk[1], 1e-9) * walk[1]
    return min(time.size, largest), tried[-1][0], float(np.clip(1 - rough / (levels[1] or 1), 0, 1))


@lru_cache(maxsize=32)
def _on_splines(grid: bytes, size: int) -> Projection:
    """Shared among variables on the same grid."""
    time = np.frombuffer(grid)
    return Projection.of(_splines(time, size), time)


def _splines(time: Floats, size: int) -> Basis:
    """Cubic splines with as many times between any two knots; with one function a time, they interpolate."""
    if size == time.size:
        return Basis(np.delete(time, [1, time.size - 2]))
    return Basis(np.interp(np.linspace(0, time.size - 1, size - 2), np.arange(time.size), time))


def _noise_profile(probe: Projection, deviations: Floats, seen: np.ndarray, nodes: Floats) -> Floats:
    """Residual variance near each node, or its average where it does not clearly vary."""
    hats = Basis(nodes, order=2)(probe.time)
    df = np.maximum(
        seen.sum(axis=0) * (1 - 1 / len(seen)) * np.maximum(1 - probe.leverage / seen.mean(), 0.05) @ hats, 1e-9
    )
    squares = np.square(probe.residuals(deviations) * seen).sum(axis=0) @ hats
    level = squares.sum() / df.sum()
    if level <= 1e-20 * np.square(deviations).mean():
        return np.zeros(NODES)
    ratio = np.maximum((squares + 2 * level) / (df + 2) / level, 1e-6)
    return level * (ratio if df @ (ratio - 1 - np.log(ratio)) > 3 * NODES else np.ones(NODES))


def _interpolated(grid: Grid) -> Grid:
    value = grid.value.copy()
    for i in np.flatnonzero(grid.counts < grid.time.size):
        seen = ~np.isnan(value[i])
        value[i] = np.interp(grid.time, grid.time[seen], value[i, seen])
    return Grid(grid.time, value)


def _filled(grid: Grid, process: Process) -> Grid:
    holed = np.flatnonzero(grid.counts < grid.time.size)
    value, part = grid.value.copy(), grid.take(holed)
    shapes = process.basis.evaluate(np.column_stack([process.mean, process.root]), grid.time)
    value[holed] = np.where(np.isnan(part.value), shapes[:, 0] + process.latent(part) @ shapes[:, 1:].T, part.value)
    return Grid(grid.time, value)
