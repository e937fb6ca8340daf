"""The default estimator for sparse and irregular curves, from a survey to a fitted process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xfda.numerics.arrays import Floats, square_root
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Blocks
from xfda.numerics.likelihood import Frame, Sums, sums
from xfda.numerics.priors import NODES, Space
from xfda.numerics.process import Process
from xfda.numerics.scoring import Estimate, Evaluate, maximise
from xfda.numerics.smoothing import pooled_mean
from xfda.numerics.state import State
from xfda.numerics.survey import Survey

MAX_PASSES = 100
_PILOT = 1000  # subjects on which a larger fit is started


@dataclass(frozen=True)
class Report:
    """What an estimator chose for itself."""

    method: str
    converged: bool
    choices: dict[str, float]


def fit(data: Blocks, survey: Survey, basis: Basis, free_mean: bool) -> tuple[Process, Report]:
    """Fit a one-variable source. Without `free_mean` the mean is held at zero."""
    pilot = survey.sample.take(slice(_PILOT))
    frame, state = start(pilot, basis, free_mean)
    if frame.scale == 0:
        return _without_variance(frame, state)
    estimate = Estimate.start(state)
    if survey.subjects > 1.5 * len(pilot):
        estimate = maximise(estimate, partial(sums, pilot, frame), tolerance=5.0, steps=3, max_passes=10)
        estimate = Estimate.start(estimate.state.refreshed())
    frame = replace(frame, share=informing_share(survey.subjects))
    estimate = converge(estimate, _evaluator(data, frame), survey.subjects)
    return process_of(estimate, frame), report_of(estimate)


def start(pilot: Block, basis: Basis, free_mean: bool) -> tuple[Frame, State]:
    """Units in which the variance around the mean is 1, and a first state."""
    points, space = pilot.curves[0].points, Space.of(basis)
    centre = float(points.value.mean()) if free_mean else 0.0
    mean = pooled_mean(basis, points.time, points.value - centre)[0] if free_mean else np.zeros(basis.size)
    residual = points.value - centre - basis.evaluate(mean, points.time)
    scale = float(np.sqrt(np.mean(residual**2)))
    if scale <= max(1e-7 * points.value.std(), 1e-14 * abs(centre)):
        scale = 0.0
    state = State.start(space, np.linalg.solve(space.coefficients, mean) / (scale or 1.0), free_mean)
    return Frame(basis, basis.spread(NODES), centre, scale), state


def informing_share(subjects: int) -> float:
    """The Fisher information only steers the steps, so a part of a large data set is enough for it."""
    return min(1.0, max(3000 / subjects, 1 / 32))


def converge(estimate: Estimate, evaluate: Evaluate, subjects: int) -> Estimate:
    """The dearer a pass, the more is done between two."""
    if subjects <= 1.5 * _PILOT:
        return maximise(estimate, evaluate, tolerance=0.3, steps=3, max_passes=MAX_PASSES)
    return maximise(estimate, evaluate, tolerance=4.0, steps=4 if subjects < 30_000 else 8, max_passes=MAX_PASSES // 3)


def _evaluator(data: Blocks, frame: Frame) -> Callable[[Floats, Floats, Floats], Sums]:
    return lambda mean, root, noise: data.sum(partial(sums, frame=frame, mean=mean, root=root, log_noise=noise))


def process_of(estimate: Estimate, frame: Frame) -> Process:
    """Back to the data's units."""
    state, own = estimate.state, estimate.state.space.coefficients * frame.scale
    process = Process.from_covariance(
        frame.basis,
        own @ state.mean + frame.centre * frame.basis.constant,
        own @ state.covariance @ own.T,
        frame.nodes,
        state.noise_variance * frame.scale**2,
        own @ square_root(estimate.mean_error),
    )
    # The covariance's error counts twice: once in the prediction, once as the bias of its plug-in variance.
    return process.with_error(own @ (estimate.mean_error + 2 * estimate.covariance_error) @ own.T)


def report_of(estimate: Estimate) -> Report:
    choices = {
        "n_basis": len(estimate.state.mean),
        "rank": estimate.state.loadings.shape[1],
        "mean_df": estimate.mean_df,
        "covariance_df": estimate.covariance_df,
        "passes": estimate.passes,
    }
    return Report("likelihood", estimate.converged, choices)


def _without_variance(frame: Frame, state: State) -> tuple[Process, Report]:
    """Every subject has the same curve."""
    basis, zero = frame.basis, np.zeros_like(state.covariance)
    mean = state.space.coefficients @ state.mean + frame.centre * basis.constant
    process = Process.from_covariance(basis, mean, zero, frame.nodes, np.zeros(NODES), zero)
    return process, Report("likelihood", True, {"n_basis": basis.size, "rank": 0})
