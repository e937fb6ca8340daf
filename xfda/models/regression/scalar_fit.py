"""A fitted model for a scalar response."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, stdtr

from xfda.display import Summary, number, shortened
from xfda.engine import serial_blas
from xfda.errors import DataError
from xfda.models.margin import BOUNDS, labelled
from xfda.models.model import NewData
from xfda.models.regression.coefficients import Coefficient, Side
from xfda.models.regression.fit import FLM
from xfda.models.regression.setup import reporting_map
from xfda.models.study import one_of
from xfda.models.units import described
from xfda.models.units import product as unit_product
from xfda.numerics import bands
from xfda.numerics.arrays import Floats
from xfda.numerics.regression import scalar_prediction
from xfda.numerics.regression.design import CurvePart, Design, Part, ScalarPart, Term
from xfda.numerics.regression.scalar_fit import ScalarEstimate
from xfda.numerics.regression.selection import STATES, Selection

Scale = Literal["response", "link"]


@dataclass(frozen=True, repr=False, eq=False)
class ScalarFLM(FLM):
    """A fitted generalized functional linear model for a scalar response."""

    _estimate: ScalarEstimate
    _selection: Selection | None

    @property
    def family(self) -> str:
        return self._estimate.point.family.name

    @property
    def link(self) -> str:
        return self._estimate.point.family.link

    @property
    def converged(self) -> bool:
        return self._estimate.converged and all(margin.report.converged for margin in self._specification.margins)

    @property
    def separated(self) -> bool:
        """Whether the predictors separate the outcomes, so that a weak prior was needed to keep the fit finite."""
        return self._estimate.separated

    @property
    def statistics(self) -> pd.Series[float]:
        """Figures for comparing models: AIC, BIC, GCV, R², RMSE, MAE, deviance and dispersion."""
        return pd.Series(self._estimate.figures, name=self.formula)

    @property
    def r_squared(self) -> float:
        return self._estimate.figures["r_squared"]

    @property
    def table(self) -> pd.DataFrame:
        """The coefficients that are plain numbers, with Wald tests; for ``method="fpc"``, those of the scores too."""
        values, spread = self._parameters()
        rows: dict[str, tuple[float, float]] = {}
        for place, term in enumerate(self._design.terms):
            if self.method == "fpc" or not term.curves:
                matrix = (
                    reporting_map(self._design, self._specification.terms, place) * self._score_scales(term)[:, None]
                )
                estimates = matrix @ values[:, 0] + (0 if place else self._estimate.point.origin)
                errors = (
                    np.full(len(matrix), np.nan)
                    if self._no_inference
                    else np.linalg.norm(matrix @ spread[:, 0], axis=1)
                )
                rows |= dict(zip(self._columns(place), zip(estimates, errors, strict=True), strict=True))
        table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "se"]).rename_axis("coefficient")
        ratio, df = table.estimate / table.se, self._residual_df
        return table.assign(
            statistic=ratio, p_value=2 * (ndtr(-ratio.abs()) if np.isinf(df) else stdtr(df, -ratio.abs()))
        )

    @property
    def selected(self) -> list[str]:
        """The curves with an effect (``select=True``) or a varying one (``"varying"``); else all terms."""
        if self._selection is None:
            return super().selected
        dropped = "constant" if self._choices["select"] == "varying" else "absent"
        return [str(name) for name, state in self.selection.items() if state != dropped]

    @property
    def selection(self) -> pd.Series[str]:
        """Each curve's effect: absent, constant or varying."""
        return pd.Series([STATES[state] for state in self._selected().states], self._curve_terms, name="effect")

    @property
    def path(self) -> xr.Dataset:
        """Each curve's ``norm``, and the ``criterion``, along the penalty.

        The attribute ``chosen`` marks its minimum.
        """
        found = self._selected()
        along = {"penalty": xr.Variable("penalty", found.strengths, described("penalty"))}
        name = (
            "cross-validated squared error"
            if self._choices["select"] == "varying"
            else "−2 log posterior odds against no curves"
        )
        norms = labelled(
            found.norms, {"term": self._curve_terms} | along, "norm", {"long_name": "norm of the penalised effect"}
        )
        return xr.Dataset(
            {"norm": norms, "criterion": labelled(found.criterion, along, "criterion", {"long_name": name})},
            attrs={"chosen": found.chosen},
        )

    @serial_blas()
    def predict(self, new: NewData, *, scale: Scale = "response") -> xr.DataArray:
        """The expected response, or with ``scale="link"`` the linear predictor.

        A subject that lacks a scalar gets NaN.
        """
        one_of("scale", scale, ("response", "link"))
        panel = self._panel(new)
        rows = self._rows(panel, partial(scalar_prediction.expected, self._estimate, scale == "link"), ())
        return panel.subjects.label(rows, {}, self._specification.response.variable.label, self._attrs(scale))

    def forecast(self, new: NewData) -> xr.DataArray:
        """The same as `predict`: a scalar response has no earlier values to condition on."""
        return self.predict(new)

    @serial_blas()
    def predict_interval(
        self, new: NewData, *, level: float = 0.95, noise: bool | None = None, scale: Scale = "response"
    ) -> xr.DataArray:
        """Intervals with a dimension ``bound``.

        With `noise` they are for a new observation, and without it for the subject's own mean (or
        linear predictor). By default there is noise, except for a binomial response or on the link's scale.
        """
        self._require_inference()
        one_of("scale", scale, ("response", "link"))
        noise = scale == "response" and not self.family.endswith("binomial") if noise is None else noise
        if noise and scale == "link":
            raise ValueError("The linear predictor has no noise: pass noise=True or scale='link', not both.")
        panel, critical = self._panel(new), bands.pointwise(level, self._residual_df)
        kernel = partial(scalar_prediction.interval, self._estimate, scale == "link", noise, critical)
        rows = self._rows(panel, kernel, (2,), self._design.size + 300)
        return panel.subjects.label(
            rows, {"bound": BOUNDS}, self._specification.response.variable.label, self._attrs(scale)
        )

    @serial_blas()
    def residuals(
        self, data: NewData, *, kind: Literal["response", "pearson", "deviance"] = "response"
    ) -> xr.DataArray:
        """Each subject's response less its prediction; or the Pearson or deviance residual."""
        one_of("kind", kind, ("response", "pearson", "deviance"))
        panel = self._panel(data, response=True)
        response = self._specification.response.reading(panel), (0.0, 1.0)
        rows = self._rows(panel, partial(scalar_prediction.residuals, self._estimate, kind), (), response=response)
        variable = self._specification.response.variable
        attrs = described(
            f"{kind} residual of {variable.long_name}".removeprefix("response "), (variable.units, kind == "response")
        )
        return panel.subjects.label(rows, {}, variable.label, attrs)

    @serial_blas()
    def design_matrix(self, new: NewData) -> pd.DataFrame:
        """For ``method="fpc"``: the scores, their products and the scalars, with a column for each row of `table`."""
        if self.method != "fpc":
            raise DataError("Only method='fpc' is a plain GLM with a design matrix.")

        def raw(part: Part) -> Part:
            if isinstance(part, ScalarPart):
                return replace(part, centre=part.centre * (part.size > len(part.variables)), scale=1.0)
            return replace(part, functions=self._design.joint.processes[part.variable].eigenfunctions[:, : part.size])

        plain = replace(
            self, _design=replace(self._design, terms=tuple(Term(tuple(map(raw, t.parts))) for t in self._design.terms))
        )
        panel = self._panel(new)
        rows = plain._rows(panel, lambda features: features.mean, (self._design.size,))
        columns = [name for place in range(len(self._design.terms)) for name in self._columns(place)]
        index = panel.subjects.label(np.zeros(len(rows)), {}, "_", {}).to_series().index
        return pd.DataFrame(np.asarray(rows), index, columns)

    def plot(self, kind: str = "overview", *, ax: Any = None) -> Any:
        """Draw every coefficient (a Figure); or one term's, ``"scalars"``, ``"path"`` or ``"criterion"`` (an Axes)."""
        from xfda.plot import charts

        panels = self._term_panels()
        if self._selection:
            path, chosen = self.path, self._selection.chosen
            panels = {
                "path": lambda ax: charts.trace(path.norm, chosen, ax, log=True, named=self.selected[:10]),
                "criterion": lambda ax: charts.trace(path.criterion, chosen, ax, log=True),
            } | {name: draw for name, draw in panels.items() if name in self.selected or kind != "overview"}
        names = [
            name for place, term in enumerate(self._design.terms) if not term.curves for name in self._columns(place)
        ]
        if len(names) > 1 or not panels:
            table = self.table.loc[names[len(names) > 1 :]]
            half = bands.pointwise(0.95, self._residual_df) * table.se.to_numpy()
            panels["scalars"] = partial(charts.estimates, list(table.index), table.estimate.to_numpy(), half)
        return self._plot(panels, kind, ax)

    def plot_residuals(self, data: NewData, *, ax: Any = None) -> Any:
        """Draw the Pearson residuals against the predictions."""
        from xfda.plot import charts

        return charts.scatter(self.predict(data), self.residuals(data, kind="pearson"), ax, zero=True)

    def summary(self) -> Summary:
        figures, response = self._estimate.figures, self._specification.response
        facts = self._facts() | {"family": f"{self.family}, {self.link} link"}
        if response.factor:
            facts["response"] = f"1 for {response.factor.labels[1]!r}, 0 for {response.factor.labels[0]!r}"
        names = {
            "r_squared": "R²",
            "rmse": "RMSE",
            "mae": "MAE",
            "aic": "AIC",
            "gcv": "GCV",
            "dispersion": "dispersion",
        }
        facts["fit"] = ", ".join(
            f"{name} {number(figures[key])}" for key, name in names.items() if np.isfinite(figures.get(key, np.nan))
        )
        terms = self.tests
        if self._selection:
            terms = terms.assign(effect=self.selection)[["kind", "effect"]].fillna("kept")
            terms = terms[terms.index.isin(self.selected) | (terms.effect == "kept")]
            facts["selected"] = f"{len(self.selected)} of {len(self.selection)} curves"
        (terms, notes), (table, more) = (
            shortened(terms, "terms", 30),
            shortened(self.table.dropna(axis=1, how="all"), "coefficients", 40),
        )
        if self.separated:
            notes.append("The predictors separate the outcomes: a weak prior keeps the coefficients finite.")
        return Summary(
            f"Functional linear model: {self.formula}", facts, [t for t in (terms, table) if len(t)], notes + more
        )

    def _selected(self) -> Selection:
        if self._selection is None:
            raise DataError("This model was fitted without selection. Pass select=True or select='varying'.")
        return self._selection

    @property
    def _curve_terms(self) -> list[str]:
        return [
            label.label
            for term, label in zip(self._design.terms, self._specification.terms, strict=True)
            if term.curves
        ]

    def _columns(self, place: int) -> list[str]:
        """A name for each of a term's features."""
        term, label = self._design.terms[place], self._specification.terms[place]
        names = [
            [f"{own.label}[{key}]" for key in (range(1, part.size + 1) if isinstance(part, CurvePart) else own.levels)]
            or [own.label]
            for part, own in zip(term.parts, label.parts, strict=True)
        ]
        return [":".join(combination) or label.label for combination in product(*names)]

    def _score_scales(self, term: Term) -> Floats:
        """Turns coefficients of standardised scores into those of the scores."""
        design: Design = self._design
        scales = [
            np.ones(p.size)
            if isinstance(p, ScalarPart)
            else design.joint.processes[p.variable].eigenvalues[: p.size] ** -0.5
            for p in term.parts
        ]
        return np.array([np.prod(combination) for combination in product(*scales)])

    @property
    def _term_figures(self) -> tuple[Floats, Floats]:
        return self._estimate.df, self._estimate.tests * (np.nan if self._selection else 1)

    @property
    def _residual_df(self) -> float:
        return (
            max(self.n_subjects - float(np.nansum(self._estimate.df)), 1.0)
            if self._estimate.point.family.free_dispersion
            else np.inf
        )

    @property
    def _no_inference(self) -> str | None:
        if self._selection is None:
            return None
        return "they would ignore that the data chose the model. Refit the selected terms on other subjects."

    @property
    def _response_units(self) -> str | None:
        power = {"identity": 1, "inverse": -1, "sqrt": 0.5}.get(self.link, 0)
        return unit_product((self._specification.response.variable.units, power))

    def _attrs(self, scale: str) -> dict[str, str]:
        variable = self._specification.response.variable
        if scale == "link":
            return described(f"linear predictor of {variable.long_name}", (self._response_units, 1))
        return described(f"predicted {variable.long_name}", (variable.units, 1))

    def _parameters(self) -> tuple[Floats, Floats]:
        point = self._estimate.point
        return point.unit * point.coefficients[:, None], point.unit * self._estimate.spread[:, None]

    def _completed(self, coefficient: Coefficient, place: int, at: Any) -> Coefficient:
        return replace(
            coefficient,
            sides=[*coefficient.sides, Side(np.eye(1), None)],
            shift=0.0 if place else self._estimate.point.origin,
        )
