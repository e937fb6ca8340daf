"""A fitted model for a curve response."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xfda.data import roles
from xfda.display import Summary, number, shortened
from xfda.engine import serial_blas
from xfda.models.covariance import own_times
from xfda.models.margin import BOUNDS, Margin, labelled, with_bounds
from xfda.models.model import NewData, Targets, target_times
from xfda.models.regression.coefficients import Coefficient
from xfda.models.regression.fit import FLM, side_along
from xfda.models.units import described
from xfda.numerics import bands
from xfda.numerics.arrays import Floats
from xfda.numerics.regression import curve_prediction
from xfda.numerics.regression.curve_fit import CurveEstimate, residual_df
from xfda.numerics.regression.design import Design, Features


@dataclass(frozen=True, repr=False, eq=False)
class CurveFLM(FLM):
    """A fitted functional linear model for a curve response."""

    _response: Margin
    _estimate: CurveEstimate

    @property
    def converged(self) -> bool:
        return self._estimate.converged and all(m.report.converged for m in self._margins)

    @property
    def r_squared(self) -> float:
        """The share of the response curves' variance, noise apart, that the predictors as measured explain."""
        times = self._estimate.explained_times
        explained, residual = (np.trapezoid(part, times) for part in self._variances(times))
        return float(explained / ((explained + residual) or 1))

    def r_squared_at(self, at: Any = None) -> xr.DataArray:
        """The same share at each of the response's times."""
        numbers, times = self._response.times(at)
        explained, residual = self._variances(numbers)
        shares = explained / np.where(explained + residual > 0, explained + residual, np.nan)
        return labelled(shares, {self._response.axis.name: times}, "r_squared", described("R²"))

    @property
    def residual_covariance(self) -> xr.DataArray:
        """The covariance of the residual curves on ``(s, t)``. Its attribute ``noise_variance`` is the errors' own."""
        process, (numbers, s) = self._estimate.errors.process, self._response.times(None, "s")
        root = process.basis.evaluate(process.root, numbers)
        attrs = self._response.attrs("residual covariance of {}", 2) | {"noise_variance": process.average_noise}
        return labelled(root @ root.T, {"s": s, "t": self._response.times(None, "t")[1]}, self._response.name, attrs)

    @serial_blas()
    def predict(self, new: NewData, *, at: Any = None) -> xr.DataArray:
        """The expected response curves (subject, time), from the predictors alone.

        `at` is shared times, or a DataArray with times for each subject. A subject that lacks a scalar gets NaN.
        """
        return self._curves(new, at, partial(_expected, False), False)

    @serial_blas()
    def forecast(self, new: NewData, *, at: Any = None) -> xr.DataArray:
        """The same, given also whatever values of the response `new` holds."""
        return self._curves(new, at, partial(_expected, True), True)

    @serial_blas()
    def predict_interval(
        self, new: NewData, *, at: Any = None, level: float = 0.95, noise: bool = False
    ) -> xr.DataArray:
        """Pointwise intervals for a new subject's curve, along ``bound``; with `noise`, for a measurement of it."""
        self._require_inference()
        return self._curves(
            new, at, partial(_interval, False, bands.pointwise(level, self._residual_df), noise), False, bound=BOUNDS
        )

    @serial_blas()
    def forecast_interval(
        self, new: NewData, *, at: Any = None, level: float = 0.95, noise: bool = False
    ) -> xr.DataArray:
        """The intervals that go with `forecast`."""
        self._require_inference()
        return self._curves(
            new, at, partial(_interval, True, bands.pointwise(level, self._residual_df), noise), True, bound=BOUNDS
        )

    @serial_blas()
    def prediction_variance(self, new: NewData, *, at: Any = None) -> xr.Dataset:
        """The parts that add up to the variance behind `predict_interval`.

        They are ``estimation`` and ``residual``; for ``method="eigenbasis"``, ``model`` (given the
        basis), ``bootstrap`` and ``residual``.
        """
        self._require_inference()
        parts = [*self._estimate.spreads, "residual"]
        found = self._curves(new, at, _variance_parts, False, part=np.array(parts))
        return xr.Dataset(
            {
                p: found.sel(part=p, drop=True).assign_attrs(self._response.attrs(p + " variance of {}", 2))
                for p in parts
            }
        )

    @serial_blas()
    def residuals(self, data: NewData) -> xr.DataArray:
        """Each measurement less its prediction, laid out as the data are."""
        panel = self._panel(data, response=True)
        observed, time = panel.cells(self._specification.response.variable)
        predicted = self._curves(panel.ds, time, partial(_expected, False), False)
        return observed.copy(data=observed.data - predicted.data).assign_attrs(self._response.attrs("residual of {}"))

    def plot(self, kind: str = "overview", *, ax: Any = None) -> Any:
        """Draw every coefficient (a Figure), or one term's or ``"r_squared"`` (an Axes).

        Surfaces are dotted where their pointwise band excludes zero.
        """
        from xfda.plot import charts

        return self._plot(
            self._term_panels() | {"r_squared": lambda ax: charts.band(self.r_squared_at(), None, ax)}, kind, ax
        )

    def plot_residuals(self, data: NewData, *, ax: Any = None) -> Any:
        """Draw the residuals against time."""
        from xfda.plot import charts

        residuals = self.residuals(data)
        time = residuals[roles.marked(residuals.to_dataset(name="_"), "time")[0]]
        return charts.scatter(time.broadcast_like(residuals).transpose(*residuals.dims), residuals, ax, zero=True)

    def plot_subjects(self, data: NewData, subjects: Any = None, *, ax: Any = None) -> Any:
        """Draw some subjects' measurements, and the curves that their predictors lead one to expect."""
        from xfda.plot import figures

        few = self._panel(data).few(subjects)
        bounds = None if self._no_inference else self.predict_interval(few)
        return figures.subjects(few, self._specification.response.variable, self.predict(few), bounds, ax)

    def summary(self) -> Summary:
        process = self._estimate.errors.process
        facts = self._facts() | {
            "response": f"curve, {self._response.describe(process.basis.domain)}",
            "R²": f"{self.r_squared:.3f}",
            "residual variance": f"{number(process.total_variance / process.basis.span)} in the curves, "
            f"{number(process.average_noise)} noise",
        }
        table, notes = shortened(self.tests.dropna(axis=1, how="all"), "terms", 30)
        return Summary(f"Functional linear model: {self.formula}", facts, [table] * bool(len(table)), notes)

    @property
    def _margins(self) -> tuple[Margin, ...]:
        return *self._specification.margins, self._response

    @property
    def _term_figures(self) -> tuple[Floats, Floats]:
        return self._estimate.df, self._estimate.tests

    @property
    def _residual_df(self) -> float:
        return residual_df(self.n_subjects, self._estimate.df, self._design)

    @property
    def _no_inference(self) -> str | None:
        remedy = "Use the default method, or method='eigenbasis' with n_bootstrap above 1."
        return None if self._estimate.spreads else f"method={self.method!r} gave none. {remedy}"

    def _parameters(self) -> tuple[Floats, Floats]:
        values = self._estimate.surface.coefficients
        return values, [np.zeros((*values.shape, 0)), *self._estimate.spreads.values()][-1]

    def _completed(self, coefficient: Coefficient, place: int, at: Any) -> Coefficient:
        surface, term = self._estimate.surface, self._design.terms[place]
        side = side_along(
            self._response, surface.basis, np.eye(surface.basis.size), at, "t" if term.integrates else None
        )
        coefficient = replace(coefficient, sides=[*coefficient.sides, side])
        times = self._response.times(own_times(at, self._response))[0]
        if not place:
            return replace(coefficient, shift=surface.offset_basis.evaluate(surface.offset, times))
        if term.timed and term.integrates:
            margin = self._specification.margins[term.curves[0].variable]
            return replace(
                coefficient,
                support=margin.times(own_times(at, margin))[0][:, None] <= times + 1e-9 * surface.basis.span,
            )
        return coefficient

    def _variances(self, times: Floats) -> tuple[Floats, Floats]:
        estimate, process = self._estimate, self._estimate.errors.process
        residual = np.square(process.basis.evaluate(process.root, times)).sum(axis=1)
        return np.interp(times, estimate.explained_times, estimate.explained), residual

    def _curves(self, new: NewData, at: Any, function: Callable[..., Floats], seen: bool, **more: Any) -> xr.DataArray:
        panel, estimate = self._panel(new, seen), self._estimate
        targets = Targets.of(panel, self._response, at)
        response = (
            (self._specification.response.reading(panel, required=False), estimate.surface.basis.domain)
            if seen
            else None
        )
        size, timed = estimate.surface.basis.size, self._design.size > self._design.fixed
        width = max(spread.shape[2] for spread in estimate.spreads.values()) if more and timed else 0
        personal = targets.columns or timed or (seen and more)  # whether each subject has its own shapes
        overhead = targets.size * (width + 4 * size + estimate.errors.root.shape[1] if personal else 2) + width * size
        overhead += 2 * size**2 * bool(more or seen) + self._design.fixed**2 * bool(more)
        kernel = partial(_at_targets, function, estimate, self._design, targets.shared)
        rows = self._rows(panel, kernel, (targets.size, *map(len, more.values())), overhead, response, targets.columns)
        return targets.label(panel, rows, self._response.name, self._response.attrs("{}"), **more)


def _at_targets(
    function: Callable[..., Floats], estimate: CurveEstimate, design: Design, shared: Floats | None, features: Features
) -> Floats:
    return function(estimate, design, features, target_times(features.block, shared))


def _expected(seen: bool, estimate: CurveEstimate, design: Design, features: Features, times: Floats) -> Floats:
    return (
        curve_prediction.forecast(estimate, design, features, times)
        if seen
        else estimate.surface.on(design, features, times)
    )


def _variance_parts(estimate: CurveEstimate, design: Design, features: Features, times: Floats) -> Floats:
    return np.stack(np.broadcast_arrays(*curve_prediction.variances(estimate, design, features, times, False)), axis=-1)


def _interval(
    seen: bool, critical: float, noise: bool, estimate: CurveEstimate, design: Design, features: Features, times: Floats
) -> Floats:
    errors = estimate.errors.process.noise_at(times) if noise else np.zeros(times.shape)
    variance = sum(curve_prediction.variances(estimate, design, features, times, seen), errors)
    return with_bounds(_expected(seen, estimate, design, features, times), critical * np.sqrt(variance))
