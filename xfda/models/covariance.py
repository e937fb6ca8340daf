"""Mean, covariance, cross-covariance and correlation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.factors import levels_of
from xfda.data.panel import Panel, Reading
from xfda.data.roles import Data
from xfda.data.scalars import is_scalar
from xfda.engine import serial_blas
from xfda.errors import DataError
from xfda.models.margin import BOUNDS, Margin, labelled, with_bounds
from xfda.models.model import Model
from xfda.models.study import Domain, Method, Options, Study, Weights
from xfda.models.units import described
from xfda.numerics import bands, rkhs
from xfda.numerics.arrays import Floats
from xfda.numerics.basis import Basis
from xfda.numerics.process import Process
from xfda.numerics.sparse import Report

MOST_GROUPS = 100


@serial_blas()
def mean(
    data: Data,
    variable: str | None = None,
    *,
    at: Any = None,
    by: str | None = None,
    derivative: int = 0,
    method: Method = "auto",
    basis: Any = None,
    domain: Domain = None,
    weights: Weights = None,
) -> xr.DataArray:
    """The mean curve. Its attributes say what the estimator chose.

    Parameters
    ----------
    variable
        May be left out if there is only one curve.
    at
        Times at which to evaluate it; by default the shared grid, or 101 points across the observed range.
    by
        A scalar whose levels each get a mean of their own.
    derivative
        1 or 2 for a derivative in time.
    method, basis, domain, weights
        As for `fpca`.
    """

    def one(study: Study, at: Any) -> xr.DataArray:
        if method == "rkhs":
            fitted = study.rkhs_mean(0)
            report = Report("rkhs", True, {"n_basis": fitted.basis.size, "mean_penalty": fitted.penalty})
            return mean_curve(
                study.margin(0, report, fitted.basis.domain), fitted.basis, fitted.coefficients, at, derivative
            )
        process, report = study.fit(0)
        return mean_curve(study.margin(0, report, process.basis.domain), process.basis, process.mean, at, derivative)

    return _by_group(data, variable, Options(method, basis, domain, weights=weights), at, by, one)


@serial_blas()
def mean_interval(
    data: Data,
    variable: str | None = None,
    *,
    at: Any = None,
    by: str | None = None,
    level: float = 0.95,
    simultaneous: bool = False,
    derivative: int = 0,
    method: Method = "auto",
    basis: Any = None,
    domain: Domain = None,
    weights: Weights = None,
) -> xr.DataArray:
    """A confidence band for the mean curve, with a dimension ``bound``: lower, upper.

    With `simultaneous`, the band holds at all times at once. Other arguments are as for `mean`.
    """

    def one(study: Study, at: Any) -> xr.DataArray:
        if method == "rkhs":
            study.require_covariance(0)
        process, report = study.fit(0)
        return mean_band(study.margin(0, report, process.basis.domain), process, at, level, simultaneous, derivative)

    return _by_group(data, variable, Options(method, basis, domain, weights=weights), at, by, one)


def _by_group(data: Data, variable: str | None, options: Options, at: Any, by: str | None, one: Any) -> xr.DataArray:
    panel = Panel(data, variable)
    readings = [panel.curve(panel.lead)]
    study = Study(panel, readings, options)
    if by is None:
        whole: xr.DataArray = one(study, at)
        return whole
    by = panel.find(by)
    factor = levels_of(panel, by, MOST_GROUPS)
    codes, own = factor.codes(panel.column(by)), panel.weights(options.weights).arrays[0]
    at = study.margin(0, Report("", True, {}), study.domain(0)).times(at)[1].values
    groups = []
    for code, label in enumerate(factor.labels):
        weights = xr.DataArray(np.where(codes == code, own, 0).reshape(panel.subjects.shape), dims=panel.subjects.dims)
        try:
            groups.append(one(Study(panel, readings, replace(options, weights=weights)), at))
        except DataError as error:
            raise DataError(f"Where {by!r} is {label!r}: {error}") from error
    return xr.concat(groups, xr.Variable(by, list(factor.labels)), combine_attrs="drop_conflicts")


def mean_curve(margin: Margin, basis: Basis, coefficients: Floats, at: Any, derivative: int = 0) -> xr.DataArray:
    attrs = margin.attrs("mean of {}", derivative=derivative) | margin.choices()
    numbers, times = margin.times(at)
    return labelled(basis.evaluate(coefficients, numbers, derivative), {margin.axis.name: times}, margin.name, attrs)


def mean_band(
    margin: Margin, process: Process, at: Any, level: float, simultaneous: bool, derivative: int
) -> xr.DataArray:
    attrs = margin.attrs("mean of {}", derivative=derivative) | {"level": level}
    (numbers, times), basis, df = margin.times(at), process.basis, max(margin.subjects - 1, 1)
    critical = bands.pointwise(level, df)
    if simultaneous:
        everywhere = basis.evaluate(process.mean_error, basis.spread(max(200, 2 * basis.size)), derivative)
        critical = bands.simultaneous(everywhere[None], level, df)
    error = np.linalg.norm(basis.evaluate(process.mean_error, numbers, derivative), axis=1)
    values = with_bounds(basis.evaluate(process.mean, numbers, derivative), critical * error)
    return labelled(values, {margin.axis.name: times, "bound": BOUNDS}, margin.name, attrs)


@serial_blas()
def cov(
    data: Data,
    variable: str | None = None,
    *,
    at: Any = None,
    method: Method = "auto",
    basis: Any = None,
    domain: Domain = None,
    weights: Weights = None,
    penalty: float | None = None,
) -> xr.DataArray:
    """The covariance surface on ``(s, t)``, without the measurement noise.

    Its attributes hold the noise variance, and what the estimator chose. Arguments are as for
    `mean`; `penalty` fixes the smoothing of ``method="rkhs"`` in place of cross-validation.
    """
    panel = Panel(data, variable)
    model = Study(
        panel, [panel.curve(panel.lead)], Options(method, basis, domain, weights=weights, penalty=penalty)
    ).model()
    return covariance_surface(model, 0, at)


def covariance_surface(model: Model, v: int, at: Any) -> xr.DataArray:
    margin, process = model.margins[v], model.joint.processes[v]
    numbers, s = margin.times(at, "s")
    root = process.basis.evaluate(process.root, numbers)
    attrs = margin.attrs("covariance of {}", 2) | margin.choices() | {"noise_variance": process.average_noise}
    return labelled(root @ root.T, {"s": s, "t": margin.times(at, "t")[1]}, margin.name, attrs)


@serial_blas()
def cross_cov(
    data: Data,
    x: str,
    y: str,
    *,
    at: Any = None,
    method: Method = "auto",
    basis: Any = None,
    domain: Domain = None,
    weights: Weights = None,
    penalty: float | None = None,
    same_time: bool = False,
) -> xr.DataArray:
    """The covariance of ``x(s)`` and ``y(t)``; with a scalar, a curve along the other's time.

    The two may have different times and domains. Errors that they share at a visit do not bias it.

    Parameters
    ----------
    at
        Times for both, or a mapping from each name to its times.
    method
        By default the joint model of `fpca`; ``"rkhs"`` is the published moment estimator.
    penalty, same_time
        For ``"rkhs"``: a fixed smoothing parameter; and whether to use products at the same instant,
        as the paper does, which assumes independent errors.
    basis, domain, weights
        As for `fpca`.
    """
    study = paired(data, x, y, Options(method, basis, domain, weights=weights, penalty=penalty), scalars=True)
    if len(study.names) == 1:
        return covariance_surface(study.model(), 0, at)
    if method == "rkhs":
        means = study.rkhs_mean(0), study.rkhs_mean(1)
        surface, report = rkhs_surface(study, (0, 1), same_time)
        bases = [fitted.basis for fitted in means]
        margins = [study.margin(v, report, own.domain) for v, own in enumerate(bases)]
        attrs = margins[0].choices()
    else:
        model = study.model()
        surface, bases, margins = joint_surface(model), [p.basis for p in model.joint.processes], list(model.margins)
        attrs = {"method": "joint", "converged": int(all(margin.report.converged for margin in margins))}
    one, other = (margin.variable for margin in margins)
    attrs |= described(f"covariance of {one.long_name} and {other.long_name}", (one.units, 1), (other.units, 1))
    (s, t), coords = _pair_times(margins, at)
    values = bases[1].evaluate(bases[0].evaluate(surface, s).T, t).T
    return labelled(values.reshape([c.size for c in coords.values()]), coords, f"{one.name}_{other.name}", attrs)


@serial_blas()
def corr(
    data: Data,
    x: str | None = None,
    y: str | None = None,
    *,
    at: Any = None,
    basis: Any = None,
    domain: Domain = None,
    weights: Weights = None,
) -> xr.DataArray:
    """The correlation surface of one variable or between two, without the measurement noise.

    Arguments are as for `cross_cov`. It is NaN where a variable does not vary.
    """
    x = x or Panel(data, None).lead
    model = paired(data, x, y or x, Options("auto", basis, domain, weights=weights), scalars=True).model()
    joint, margins = model.joint, [model.margins[0], model.margins[-1]]
    times, coords = _pair_times(margins, at)
    units = []
    for v, numbers in zip((0, -1), times, strict=True):
        root = joint.processes[v].basis.evaluate(joint.processes[v].root, numbers)
        sizes = np.linalg.norm(root, axis=1, keepdims=True)
        units.append(root / np.where(sizes > 0, sizes, np.nan))
    values = np.clip(units[0] @ joint.covariance[joint.parts[0], joint.parts[-1]] @ units[1].T, -1, 1)
    attrs = described(f"correlation of {' and '.join(m.variable.long_name for m in model.margins)}")
    return labelled(
        values.reshape([c.size for c in coords.values()]), coords, "_".join(m.name for m in model.margins), attrs
    )


def paired(data: Data, x: str, y: str, options: Options, scalars: bool = False) -> Study:
    """A study of two variables, or of one if it is named twice. With `scalars`, one of them may be a scalar."""
    panel = Panel(data, x)
    names = list(dict.fromkeys([panel.lead, panel.find(y)]))
    plain = [name for name in names if scalars and is_scalar(panel.ds, name, panel.subjects.dims)]
    if plain == names:
        plain = plain[1:]  # a call that needs a curve reads the first as one, if it can
    if plain and options.method == "rkhs":
        raise DataError(f"method='rkhs' needs two curves, but {plain[0]!r} is a scalar. The default method takes it.")
    readings: list[Reading] = [panel.scalar(name) if name in plain else panel.curve(name) for name in names]
    return Study(panel, readings, options)


def joint_surface(model: Model) -> Floats:
    """Coefficients of the cross-covariance of the first and last variables."""
    joint = model.joint
    return joint.processes[0].root @ joint.covariance[joint.parts[0], joint.parts[-1]] @ joint.processes[-1].root.T


def rkhs_surface(study: Study, pair: tuple[int, int], same_time: bool) -> tuple[Floats, Report]:
    means = tuple(map(study.rkhs_mean, pair))
    try:
        surface, penalty = rkhs.fit_surface(study.alone(*pair), means, same_time, study.options.penalty)
    except rkhs.NoPairsError:
        raise DataError(
            f"No subject has {study.names[pair[0]]!r} and {study.names[pair[1]]!r} at different times, "
            "so their cross-covariance cannot be estimated. Check that the ids match, in type too."
        ) from None
    return surface, Report("rkhs", True, {"n_basis": means[0].basis.size, "penalty": penalty})


def _pair_times(margins: list[Margin], at: Any) -> tuple[list[Floats], dict[str, xr.Variable]]:
    curves = sum(margin.variable.axis is not None for margin in margins)
    numbers, coords = [], {}
    for margin, dim in zip(margins, "st", strict=True):
        if margin.variable.axis is None:
            numbers.append(np.array([0.5]))
            continue
        times, coordinate = margin.times(own_times(at, margin), dim if curves == 2 else None)
        numbers.append(times)
        coords[str(coordinate.dims[0])] = coordinate
    return numbers, coords


def own_times(at: Any, margin: Margin) -> Any:
    """`at` is one for all variables, or a mapping by name."""
    return at.get(margin.variable.name) if isinstance(at, dict) else at
