"""Functional principal component analysis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.names import find, listing, several
from xfda.data.panel import Panel
from xfda.data.roles import Data
from xfda.data.skfda import export_basis, to_fdatabasis
from xfda.display import Summary, number
from xfda.engine import Source, serial_blas
from xfda.errors import DataError
from xfda.models import curves
from xfda.models.components import chosen_count, component_table, whole_number
from xfda.models.covariance import covariance_surface, mean_band, mean_curve, own_times
from xfda.models.margin import BOUNDS, labelled, numbered, one_or_all
from xfda.models.model import Model, NewData, Targets, per_subject
from xfda.models.result import Result, frozen, stored_scores
from xfda.models.study import Center, Domain, Method, Options, Study, Weights
from xfda.models.units import described
from xfda.numerics import bands
from xfda.numerics.components import Components, principal


@serial_blas()
def fpca(
    data: Data,
    variables: str | Sequence[str] | None = None,
    *,
    n_components: int | float | None = None,
    method: Method = "auto",
    basis: Any = None,
    domain: Domain = None,
    center: Center = True,
    weights: Weights = None,
    penalty: float | None = None,
) -> FPCA:
    """Principal components of sparse or dense curves, with scores by conditional expectation.

    Parameters
    ----------
    variables
        One curve, or a list for joint components. May be left out if there is only one.
    n_components
        A number, or a share of the variance below 1. If it is not given, enough for 99% are
        reported, and `predict` uses the whole covariance.
    method
        ``"auto"`` projects curves that fill a shared grid, and fits all others by penalised
        likelihood. ``"likelihood"`` insists on the latter; ``"rkhs"`` is the moment estimator.
    basis
        A number of cubic B-splines, or a scikit-fda basis, such as ``FourierBasis`` for periodic
        data. By default the resolution follows the data. May be a mapping by variable.
    domain
        ``(start, end)``, or a mapping by variable. By default the range of the measurements.
    center
        True takes off the mean curve. ``"subject"`` takes off each subject's own average instead,
        which on a gridded field gives the EOFs of its anomalies. False takes off nothing.
    weights
        Subjects' weights, such as cell areas: a scalar's name, or a DataArray.
    penalty
        For ``"rkhs"``: the covariance's smoothing parameter, in place of cross-validation.
    """
    names = several(variables)
    if variables is not None and not names:
        raise DataError("The list of variables is empty.")
    panel = Panel(data, names[0] if names else None)
    names = [panel.find(name) for name in names] or [panel.lead]
    if len(set(names)) < len(names):
        raise DataError(f"A variable is listed twice in {listing(names)}.")
    if method == "rkhs" and len(names) > 1:
        raise ValueError("method='rkhs' takes one variable; joint components need the default method.")
    options = Options(method, basis, domain, center, weights, -(-whole_number(n_components) // len(names)), penalty)
    study = Study(panel, [panel.curve(name) for name in names], options)
    if len(names) > 1:
        study.share_domains()
    model = study.model()
    components = principal(model.joint)
    count = chosen_count(n_components, components.values, components.total, names)
    listed = variables is not None and not isinstance(variables, str)
    result = FPCA(model, components.leading(count), n_components is not None, listed, None)
    return replace(result, _scores=frozen(result._score(panel, study.raw)))


@dataclass(frozen=True, repr=False, eq=False)
class FPCA(Result):
    """Fitted principal components. For a list of variables, curves come as a Dataset with one variable each."""

    _model: Model
    _components: Components
    _truncated: bool
    _listed: bool
    _scores: xr.DataArray | None

    @property
    def n_components(self) -> int:
        return len(self._components.values)

    @property
    def mean(self) -> Any:
        """The mean curve."""
        return self.mean_at(None)

    @property
    def eigenfunctions(self) -> Any:
        """(component, time), of unit L2 norm. Joint ones are in each variable's units per unit of score."""
        return self.eigenfunctions_at(None)

    @property
    def eigenvalues(self) -> xr.DataArray:
        """The variance of each component's scores."""
        return labelled(
            self._components.values.copy(), self._numbers, "eigenvalue", self._score_attrs("eigenvalue of {}", 2)
        )

    @property
    def explained_variance_ratio(self) -> xr.DataArray:
        """Each component's share of the curves' total variance, noise apart."""
        shares = self._components.values / (self._components.total or 1)
        return labelled(shares, self._numbers, "explained_variance_ratio", described("share of variance"))

    @property
    def noise_variance(self) -> Any:
        """The variance of the measurement error, averaged along the axis."""
        margins, processes = self._model.margins, self._model.joint.processes
        return self._each(
            lambda v: labelled(
                processes[v].average_noise, {}, margins[v].name, margins[v].attrs("noise variance of {}", 2)
            )
        )

    @property
    def scores(self) -> xr.DataArray:
        """(subject, component); lazy if the data were chunked."""
        scores: xr.DataArray = stored_scores(self._scores)
        return scores

    @property
    def converged(self) -> bool:
        return all(margin.report.converged for margin in self._model.margins)

    @property
    def choices(self) -> dict[str, dict[str, Any]]:
        """For each variable, the estimator and what it chose: basis size, rank, degrees of freedom or penalties."""
        return {margin.name: margin.choices() for margin in self._model.margins}

    @property
    def basis(self) -> Any:
        """The scikit-fda basis in which the curves lie; for several variables, one by name."""
        bases = {
            m.name: export_basis(p.basis) for m, p in zip(self._model.margins, self._model.joint.processes, strict=True)
        }
        return bases if self._listed else next(iter(bases.values()))

    def mean_at(self, at: Any = None, *, derivative: int = 0) -> Any:
        """The mean, or a derivative of it, at any times."""
        margins, processes = self._model.margins, self._model.joint.processes
        return self._each(
            lambda v: mean_curve(
                margins[v], processes[v].basis, processes[v].mean, own_times(at, margins[v]), derivative
            )
        )

    def mean_interval(
        self, at: Any = None, *, level: float = 0.95, simultaneous: bool = False, derivative: int = 0
    ) -> Any:
        """A confidence band for the mean, with a dimension ``bound``."""
        margins, processes = self._model.margins, self._model.joint.processes
        return self._each(
            lambda v: mean_band(margins[v], processes[v], own_times(at, margins[v]), level, simultaneous, derivative)
        )

    def eigenfunctions_at(self, at: Any = None, *, derivative: int = 0) -> Any:
        """The eigenfunctions, or a derivative of them, at any times."""

        def one(v: int) -> xr.DataArray:
            margin, basis = self._model.margins[v], self._model.joint.processes[v].basis
            powers = (1, 0.0) if self._joint else (0, -0.5)
            attrs = margin.attrs("eigenfunction of {}", *powers, derivative)
            numbers, times = margin.times(own_times(at, margin))
            values = basis.evaluate(self._components.functions[v], numbers, derivative).T
            return labelled(values, self._numbers | {margin.axis.name: times}, margin.name, attrs)

        return self._each(one)

    def noise_at(self, at: Any = None) -> Any:
        """The variance of the measurement error along the axis."""

        def one(v: int) -> xr.DataArray:
            margin, process = self._model.margins[v], self._model.joint.processes[v]
            numbers, times = margin.times(own_times(at, margin))
            values = np.where(process.basis.covers(numbers), process.noise_at(numbers), np.nan)
            return labelled(values, {margin.axis.name: times}, margin.name, margin.attrs("noise variance of {}", 2))

        return self._each(one)

    def covariance(self, at: Any = None, *, variable: str | None = None) -> xr.DataArray:
        """The whole covariance surface of a variable; by default the first."""
        return covariance_surface(self._model, self._place(variable), at)

    @serial_blas()
    def transform(self, new: NewData) -> xr.DataArray:
        """Scores (subject, component) of new subjects, from whatever times they were measured at."""
        panel = self._model.panel(new)
        return self._score(panel, self._model.read(panel))

    @serial_blas()
    def predict(self, new: NewData, *, at: Any = None, derivative: int = 0) -> Any:
        """Each subject's curve (subject, time), as its conditional expectation.

        Parameters
        ----------
        new
            A Dataset or a long table. A variable of a joint fit that it lacks is predicted from the others.
        at
            Shared times, or a DataArray with times for each subject. Times outside the domain give NaN.
        derivative
            1 or 2 for a derivative in time.
        """

        def kernel(v: int, targets: Targets) -> Any:
            onto, functions = self._expansion(v)
            options: dict[str, Any] = {"shared": targets.shared, "derivative": derivative}
            return partial(curves.predicted, model=self._model, v=v, onto=onto, functions=functions, **options)

        return self._curves(new, at, derivative, kernel, {})

    @serial_blas()
    def predict_interval(
        self, new: NewData, *, at: Any = None, level: float = 0.95, noise: bool = False, derivative: int = 0
    ) -> Any:
        """Pointwise intervals for each subject's curve, with a dimension ``bound``: lower, upper.

        They come from the whole covariance, and allow for its having been estimated. With `noise`
        they are for a new measurement instead. Other arguments are as for `predict`.
        """
        if noise and derivative:
            raise ValueError("A derivative has no measurement noise: pass noise= or derivative=, not both.")
        options: dict[str, Any] = {"derivative": derivative, "critical": bands.pointwise(level), "noise": noise}

        def kernel(v: int, targets: Targets) -> Any:
            return partial(curves.interval, model=self._model, v=v, shared=targets.shared, **options)

        return self._curves(new, at, derivative, kernel, {"bound": BOUNDS})

    def inverse_transform(self, scores: xr.DataArray, *, at: Any = None) -> Any:
        """The curves that have these scores; they may be for only some components."""
        functions, means = self.eigenfunctions_at(at).sel(component=scores.component), self.mean_at(at)

        def one(v: int) -> xr.DataArray:
            name, attrs = self._model.margins[v].name, self._model.margins[v].attrs("{}")
            own, mean = (functions[name], means[name]) if self._listed else (functions, means)
            return xr.DataArray(
                (xr.dot(scores, own, dim="component") + mean).drop_attrs(deep=False), name=name, attrs=attrs
            )

        return self._each(one)

    @serial_blas()
    def to_skfda(self, new: NewData, *, variable: str | None = None) -> Any:
        """The curves that `predict` gives, as a scikit-fda ``FDataBasis``."""
        panel, v = self._model.panel(new), self._place(variable)
        (onto, functions), process = self._expansion(v), self._model.joint.processes[v]
        block = self._model.read(panel).collect()
        coefficients = process.mean + self._model.project(block, onto) @ functions.T
        coefficients += curves.levels(block, self._model, v) * process.basis.constant
        return to_fdatabasis(
            process.basis, coefficients, panel, self._model.margins[v].name, self._model.margins[v].axis
        )

    def plot(self, kind: str = "overview", *, ax: Any = None, variable: str | None = None, component: int = 1) -> Any:
        """Draw the fit. Returns a Figure for the overview, else an Axes.

        Parameters
        ----------
        kind
            ``"overview"``, ``"mean"``, ``"eigenfunctions"``, ``"modes"``, ``"covariance"``, ``"scree"`` or
            ``"scores"``.
        variable, component
            Which variable of a joint fit to draw; and which component's mode, or map of scores.
        """
        from xfda.plot import charts, figures

        def own(curve: Any, name: str | None) -> xr.DataArray:
            array: xr.DataArray = curve[self._model.margins[self._place(name)].name] if self._listed else curve
            return array

        def panels(name: str | None) -> dict[str, Callable[[Any], Any]]:
            functions, mean = own(self.eigenfunctions, name), own(self.mean, name)
            return {
                "mean": lambda ax: charts.band(mean, own(self.mean_interval(), name), ax),
                "eigenfunctions": lambda ax: charts.lines(functions[:4], ax, self.explained_variance_ratio),
                "modes": lambda ax: charts.mode(mean, functions.sel(component=component), self.eigenvalues, ax),
                "covariance": lambda ax: charts.surface(self.covariance(variable=name), ax),
                "scree": lambda ax: charts.scree(self.explained_variance_ratio, ax),
                "scores": lambda ax: charts.scores(self.scores, component, ax),
            }

        if kind != "overview":
            return figures.one(panels(variable), kind, ax)
        each = [panels(m.name) for m in self._model.margins]
        drawings = [own[name] for own in each for name in ("mean", "eigenfunctions", "covariance")]
        return figures.grid(
            [*drawings, each[0]["modes"], each[0]["scree"], *[each[0]["scores"]] * (self._scores is not None)], 3, ax
        )

    def plot_subjects(self, data: NewData, subjects: Any = None, *, variable: str | None = None, ax: Any = None) -> Any:
        """Draw some subjects' measurements, predicted curves and intervals; by default the first six."""
        from xfda.plot import figures

        own = self._model.margins[self._place(variable)].variable
        few = self._model.panel(data).few(subjects)
        fitted, bounds = self.predict(few), self.predict_interval(few)
        return figures.subjects(
            few, own, *((fitted[own.name], bounds[own.name]) if self._listed else (fitted, bounds)), ax
        )

    def summary(self) -> Summary:
        shares = self.explained_variance_ratio.values
        table, notes = component_table("eigenvalue", self._components.values, shares)
        facts = self._model.facts()
        for margin, process in zip(self._model.margins, self._model.joint.processes, strict=True):
            low, high = process.noise.min(), process.noise.max()
            varies = f" (from {number(low)} to {number(high)} along {margin.axis.name})" if high > 2 * low else ""
            facts[f"{margin.name}: noise"] = f"variance {number(process.average_noise)}{varies}"
        return Summary(f"FPCA of {', '.join(margin.name for margin in self._model.margins)}", facts, [table], notes)

    def _exports(self) -> dict[str, xr.DataArray]:
        exports = {"eigenvalues": self.eigenvalues, "explained_variance_ratio": self.explained_variance_ratio}
        for what in "mean", "eigenfunctions", "noise_variance":
            found = getattr(self, what)
            exports |= {f"{what}_{name}": array for name, array in found.items()} if self._listed else {what: found}
        return exports

    @property
    def _joint(self) -> bool:
        return len(self._model.margins) > 1

    @property
    def _numbers(self) -> dict[str, Any]:
        return {"component": numbered(self.n_components)}

    def _place(self, variable: str | None) -> int:
        names = [margin.name for margin in self._model.margins]
        return 0 if variable is None else names.index(find(variable, names))

    def _each(self, one: Callable[[int], xr.DataArray]) -> Any:
        return one_or_all(one, len(self._model.margins), self._listed)

    def _score_attrs(self, what: str, power: int) -> dict[str, str]:
        return (
            described(what.format("the joint components"))
            if self._joint
            else self._model.margins[0].attrs(what, power, power / 2)
        )

    def _score(self, panel: Panel, source: Source) -> xr.DataArray:
        rows = per_subject(
            source, panel, partial(self._model.project, onto=self._components.scorers[0]), (self.n_components,)
        )
        return panel.subjects.label(rows, self._numbers, "score", self._score_attrs("score of {}", 1))

    def _expansion(self, v: int) -> tuple[Any, Any]:
        """The map from the latent vector to weights, and the functions that they weight."""
        if self._truncated:
            return self._components.scorers[0], self._components.functions[v]
        joint = self._model.joint
        return np.eye(len(joint.covariance))[:, joint.parts[v]], joint.processes[v].root

    def _curves(self, new: NewData, at: Any, derivative: int, kernel: Any, more: dict[str, Any]) -> Any:
        panel = self._model.panel(new)

        def one(v: int) -> xr.DataArray:
            margin = self._model.margins[v]
            attrs, targets = margin.attrs("{}", derivative=derivative), Targets.of(panel, margin, own_times(at, margin))
            source = self._model.read(panel, targets.columns, quiet=v > 0)
            rows = per_subject(source, panel, kernel(v, targets), (targets.size, *map(len, more.values())))
            return targets.label(panel, rows, margin.name, attrs, **more)

        return self._each(one)
