"""From a Dataset and options to fitted processes: what every estimator does first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, Literal

import numpy as np
import xarray as xr

from xfda.data.names import find
from xfda.data.panel import Panel, Reading
from xfda.data.skfda import import_basis
from xfda.engine import Feed, Local, Source
from xfda.errors import ConvergenceWarning, DataError, warn
from xfda.models.margin import Margin
from xfda.models.model import Model, restrict
from xfda.numerics import coupling, dense, estimator, rkhs
from xfda.numerics.basis import Basis, within
from xfda.numerics.blocks import Block
from xfda.numerics.joint import Joint
from xfda.numerics.process import Process
from xfda.numerics.sparse import Report
from xfda.numerics.survey import census, if_small, rekeyed
from xfda.numerics.survey import survey as take_survey

Method = Literal["auto", "likelihood", "rkhs"]
Center = bool | Literal["subject"]
Weights = str | xr.DataArray | None
Domain = tuple[Any, Any] | Mapping[str, tuple[Any, Any]] | None

FEWEST_SUBJECTS = 3
LARGEST_BASIS = 50  # for estimators whose cost grows as the fourth power of it
GRID_POINTS = 101


@dataclass(frozen=True)
class Options:
    """`basis` and `domain` are one for all variables, or a mapping by name."""

    method: Method = "auto"
    basis: Any = None
    domain: Domain = None
    center: Center = True
    weights: Weights = None
    components: int = 0  # that each process must have
    penalty: float | None = None  # of the RKHS surfaces

    def __post_init__(self) -> None:
        one_of("method", self.method, ("auto", "likelihood", "rkhs"))
        one_of("center", self.center, (True, False, "subject"))
        if self.penalty is not None and (self.method != "rkhs" or not self.penalty > 0):
            raise ValueError("penalty= is a positive number, and goes with method='rkhs'.")


def one_of(name: str, value: Any, allowed: Sequence[Any]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be {', '.join(map(repr, allowed[:-1]))} or {allowed[-1]!r}, not {value!r}.")


class Study:
    """Variables that have been surveyed, in one pass. Data that fit in the sample are not read again.

    `include` gives the subjects' weights in place of the options'; at least `fewest` must be above 0.
    """

    def __init__(
        self, panel: Panel, readings: Sequence[Reading], options: Options, include: Feed | None = None, fewest: int = 0
    ) -> None:
        self.panel, self.readings, self.options = panel, list(readings), options
        self.names = [reading.variable.label for reading in readings]
        self.raw = panel.source(readings, include or panel.weights(options.weights))
        self.bases = [_basis(given) for given in self._each(options.basis)]
        self.limits = [self._limits(v, domain) for v, domain in enumerate(self._each(options.domain))]
        self.anomalies = options.center == "subject"
        everything = self._restricted(self.raw, range(len(readings)))
        small = if_small(everything.blocks) if isinstance(everything, Local) else None
        if small is None:
            self.census = everything.sum(census)
            small = self.census.sample if self.census.whole else None
        self._local: Local | None = None
        if small is not None:
            block = rekeyed(small, [*range(len(readings))[:2], *range(len(readings))[2:][-1:]])
            block = replace(block, weights=block.weights / block.weights.mean()) if len(block) else block
            self.census, self._local = census(block), Local.of(block)
        if self.census.subjects < fewest:
            raise DataError(
                f"Only {self.census.subjects} subjects have {self.names[-1]!r} and every scalar, but at least {fewest} "
                "are needed. Look for a variable that is mostly missing, or ids that do not match."
            )
        self._widened: dict[int, tuple[float, float]] = {}
        self._shown: dict[int, tuple[float, float]] = {}
        self._rkhs_means: dict[int, rkhs.Mean] = {}
        for name, survey, limits in zip(self.names, self.census.surveys, self.limits, strict=True):
            if not survey.subjects:
                where = " in the domain asked for" if np.isfinite(limits).any() else ""
                raise DataError(f"{name!r} has no measurements{where}: every value, or its time, is missing or masked.")

    def _each(self, option: Any) -> list[Any]:
        if isinstance(option, Mapping):
            option = {find(name, {r.variable.name for r in self.readings}): value for name, value in option.items()}
        return [
            None if r.variable.axis is None else option.get(r.variable.name) if isinstance(option, dict) else option
            for r in self.readings
        ]

    def _limits(self, v: int, domain: Any) -> tuple[float, float]:
        if domain is None:
            return -np.inf, np.inf
        axis = self.readings[v].variable.axis
        assert axis is not None
        if isinstance(domain, str) or np.shape(np.asarray(domain, object)) != (2,):
            raise ValueError(f"domain must be (start, end), not {domain!r}.")
        low, high = (
            sign * np.inf if end is None else float(axis.numbers([end])[0])
            for end, sign in zip(domain, (-1, 1), strict=True)
        )
        if not low < high:
            raise DataError(f"The domain of {self.names[v]!r} must start before it ends, but is {domain!r}.")
        return low, high

    def _restricted(self, source: Source, variables: Sequence[int]) -> Source:
        limits = [self.limits[v] for v in variables]
        if not self.anomalies and np.isinf(limits).all():
            return source
        return source.mapped(partial(restrict, domains=limits, anomalies=self.anomalies))

    def data(self, *variables: int) -> Source:
        """Blocks of some variables, or of everything, cut to their domains and with weights that average 1."""
        if self._local is not None:
            return self._local.only(*variables) if variables else self._local
        source = self._restricted(
            self.raw.only(*variables) if variables else self.raw, variables or range(len(self.names))
        )
        return source if self._weight_factor == 1 else source.mapped(partial(_reweighted, factor=self._weight_factor))

    def alone(self, *variables: int) -> Source:
        """The same, with the keys these variables would have alone, so that others change no fold or sample."""
        if self._local is None or len(self.names) == 1:
            return self.data(*variables)
        block = self.census.sample.only(*variables)
        block = block.take(np.flatnonzero(block.counts))
        return Local.of(rekeyed(block, np.argsort([self.names[v] for v in variables]).tolist()))

    @property
    def _weight_factor(self) -> float:
        return self.census.subjects / self.census.weight

    @property
    def sample(self) -> Block:
        """A bounded sample of whole subjects."""
        return _reweighted(self.census.sample, self._weight_factor)

    def domain(self, v: int) -> tuple[float, float]:
        """The range of the valid measurements, or what the user asked for."""
        survey, basis, axis = self.census.surveys[v], self.bases[v], self.readings[v].variable.axis
        assert axis is not None
        if isinstance(basis, Basis):
            if not basis.covers(np.array([survey.first, survey.last])).all():
                raise DataError(
                    f"{self.names[v]!r} is measured on {axis.range(survey.first, survey.last)}, but the basis covers "
                    f"{axis.range(*basis.domain)}. Give the basis a wider domain_range, or cut the data with domain=."
                )
            return basis.domain
        if survey.first == survey.last:
            raise DataError(
                f"{self.names[v]!r} is only measured at one {axis.name!r}, so it is a scalar and not a curve."
            )
        low, high = np.where(
            np.isfinite(self.limits[v]), self.limits[v], self._widened.get(v, (survey.first, survey.last))
        )
        return float(low), float(high)

    def share_domains(self) -> None:
        """Give variables on one axis the same grid, and the same domain where each one's own is nearly all of it."""
        for axis in {reading.variable.axis.name for reading in self.readings if reading.variable.axis}:
            group = [v for v, r in enumerate(self.readings) if r.variable.axis and r.variable.axis.name == axis]
            ends = np.array([self.domain(v) for v in group])
            whole = float(ends.min()), float(ends.max())
            for v, (low, high) in zip(group, ends, strict=True):
                self._shown[v] = whole
                if high - low >= 0.9 * (whole[1] - whole[0]) and np.isinf(self.limits[v]).all():
                    self._widened[v] = whole

    def margin(self, v: int, report: Report, domain: tuple[float, float]) -> Margin:
        reading, survey, grid = self.readings[v], self.census.surveys[v], None
        if axis := reading.variable.axis:
            domain = self._shown.get(v, domain)
            if reading.grid is None:
                times = axis.times(np.linspace(*domain, GRID_POINTS))
            else:
                times = reading.grid.values[within(axis.numbers(reading.grid.values), domain)]
            grid = xr.DataArray(times, dims=axis.name)
        if not report.converged:
            warn(
                f"The fit of {self.names[v]!r} did not converge in {report.choices['passes']} passes, "
                "so its estimates may be off. Look for outliers, transform skewed values, or pass a smaller basis=.",
                ConvergenceWarning,
            )
        return Margin(
            reading.variable,
            grid,
            survey.subjects,
            survey.measurements,
            report,
            bool(np.isfinite(self.limits[v]).any()),
        )

    def require_covariance(self, v: int) -> None:
        survey, name = self.census.surveys[v], self.names[v]
        if survey.subjects < FEWEST_SUBJECTS:
            raise DataError(
                f"{name!r} has too few subjects for a covariance: {survey.subjects}, where at least {FEWEST_SUBJECTS} "
                "are needed. Join more with xfda.concat, or cut long series into curves with ds.fda.fold."
            )
        if survey.revisited < FEWEST_SUBJECTS and self.readings[v].variable.axis:
            raise DataError(
                f"The covariance of {name!r} cannot be estimated: {survey.revisited or 'no'} subjects are measured at "
                "more than one time, so variation between subjects cannot be told from noise. Its mean can be; "
                "or use it as a scalar."
            )

    def fit(self, v: int, predictor: bool = False) -> tuple[Process, Report]:
        """One variable's process, by the estimator that the options and the design call for."""
        survey, basis, options = self.census.surveys[v], self.bases[v], self.options
        if self.readings[v].variable.axis is None:
            mean, variance = (
                (survey.level, survey.variance) if options.center is True else (0.0, survey.variance + survey.level**2)
            )
            return Process.of_scalar(mean, variance, survey.subjects), Report("scalar", True, {})
        if options.method == "rkhs":
            return rkhs.fit_process(self.alone(v), self.rkhs_mean(v), options.penalty)
        survey = replace(survey, sample=_reweighted(survey.sample, self._weight_factor))
        request = dense.Request(self.domain(v), basis, options.center is True, options.components, predictor)
        project = options.method == "auto" and dense.suits(survey.without_empty_times(), request)
        if project:
            return estimator.fit(self.data(v), survey, request, project)
        self._check_size(v)
        data = self.alone(v)
        return estimator.fit(
            data, data.sum(take_survey) if self._local and len(self.names) > 1 else survey, request, project
        )

    def rkhs_mean(self, v: int) -> rkhs.Mean:
        if v not in self._rkhs_means:
            self._rkhs_means[v] = self._fit_rkhs_mean(v)
        return self._rkhs_means[v]

    def _fit_rkhs_mean(self, v: int) -> rkhs.Mean:
        self._check_size(v)
        survey, basis, domain = self.census.surveys[v], self.bases[v], self.domain(v)
        if not isinstance(basis, Basis):
            basis = (
                Basis.even(domain, basis)
                if basis
                else rkhs.default_basis(domain, survey.subjects, self.options.components)
            )
        if self.options.center is not True:
            return rkhs.zero_mean(basis)
        return rkhs.fit_mean(self.alone(v), basis, float(survey.sample.curves[0].points.value.mean()))

    def _check_size(self, v: int) -> None:
        basis = self.bases[v]
        size = basis.size if isinstance(basis, Basis) else 4 if basis is None else basis
        if size > LARGEST_BASIS or (size < 4 and not isinstance(basis, Basis)):
            raise DataError(
                f"The basis for {self.names[v]!r} has {size} functions, but from 4 to {LARGEST_BASIS} can be fitted. "
                "Only curves that are complete on a shared grid take more, up to the size of the grid."
            )

    def model(self, variables: Sequence[int] | None = None, coupled: bool = True, predictor: bool = False) -> Model:
        """Fit each variable and, if `coupled`, the correlation between them."""
        fit = partial(self.fit, predictor=predictor)
        variables = range(len(self.names)) if variables is None else variables
        for v in variables:
            self.require_covariance(v)
        fits = list(map(fit, variables))
        processes = [process for process, _ in fits]
        margins = tuple(self.margin(v, report, p.basis.domain) for v, (p, report) in zip(variables, fits, strict=True))
        model = Model(margins, Joint.independent(*processes), self.panel.subjects.dims, self.anomalies)
        return self.coupled(model, variables) if coupled else model

    def coupled(self, model: Model, variables: Sequence[int]) -> Model:
        """The same processes with their correlation, from one more pass."""
        processes, margins = list(model.joint.processes), model.margins
        if len(processes) < 2:
            return model
        pairs = []
        for one, other in combinations(range(len(processes)), 2):
            exact = all(margins[k].report.method in ("projection", "scalar") for k in (one, other))
            timed = all(margins[k].variable.axis for k in (one, other))
            pairs.append(coupling.pair(processes, one, other, exact, timed))
        found = self.data(*variables).sum(partial(coupling.sums, processes=processes, pairs=pairs))
        correlations = {}
        for pair, sums in zip(pairs, found.pairs, strict=True):
            if not sums.weight:
                names = margins[pair.first].name, margins[pair.second].name
                raise DataError(
                    f"No subject has both {names[0]!r} and {names[1]!r}. Check that the ids match, in type too."
                )
            correlations[pair.first, pair.second] = coupling.correlation(
                sums, pair, processes, self.options.center is True
            )
        return replace(model, joint=Joint.of(processes, correlations))


def _reweighted(block: Block, factor: float) -> Block:
    return replace(block, weights=block.weights * factor)


def _basis(given: Any) -> Basis | int | None:
    if given is None:
        return None
    return int(given) if isinstance(given, int | np.integer) else import_basis(given)
