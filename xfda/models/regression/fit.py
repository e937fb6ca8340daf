"""What every fitted functional linear model offers, whatever its response."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data.panel import Panel, Reading
from xfda.engine import Feed
from xfda.errors import DataError
from xfda.models.covariance import own_times
from xfda.models.margin import Margin
from xfda.models.model import Limits, NewData, new_panel, restrict, warn_outside
from xfda.models.regression.coefficients import ByTerm, Coefficient, Side, coarse_times, term_place
from xfda.models.regression.inputs import offset_reading
from xfda.models.regression.setup import Specification, reporting_map
from xfda.models.result import Result
from xfda.models.units import described
from xfda.numerics.arrays import Floats, stacked
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block
from xfda.numerics.regression.design import CurvePart, Design, Features, ScalarPart


@dataclass(frozen=True, repr=False, eq=False)
class FLM(Result):
    _specification: Specification
    _design: Design
    method: str
    _choices: dict[str, Any]

    @property
    def formula(self) -> str:
        return self._specification.formula

    @property
    def n_subjects(self) -> int:
        """The subjects that were fitted."""
        return self._specification.subjects

    @property
    def coef(self) -> Mapping[str, xr.DataArray]:
        """Each term's coefficient: a number, a curve, or a surface on ``(s, t)``, s being the predictor's time."""
        return ByTerm(self._specification.terms, self.coef_at)

    @property
    def se(self) -> Mapping[str, xr.DataArray]:
        """Their standard errors."""
        self._require_inference()
        return ByTerm(self._specification.terms, lambda term: self._coefficient(term, None).error())

    def coef_at(self, term: str, at: Any = None) -> xr.DataArray:
        """A coefficient at any times: one list for all its axes, or a mapping from variables' names to theirs."""
        return self._coefficient(term, at).estimate()

    def confint(self, term: str, level: float = 0.95, simultaneous: bool = False, *, at: Any = None) -> xr.DataArray:
        """A coefficient's band, with a dimension ``bound``. With `simultaneous` it holds everywhere at once."""
        self._require_inference()
        return self._coefficient(term, at).band(level, simultaneous, self._residual_df)

    @property
    def tests(self) -> pd.DataFrame:
        """A row for each term: its kind, effective degrees of freedom, and the test that it has no effect."""
        df, tests = self._term_figures
        columns = {
            "kind": self._kinds[1:],
            "edf": df[1:],
            "statistic": tests[:, 0],
            "df": tests[:, 1],
            "p_value": tests[:, 2],
        }
        return pd.DataFrame(columns, pd.Index([label.label for label in self._specification.terms[1:]], name="term"))

    @property
    def selected(self) -> list[str]:
        """The terms that selection kept; without selection, all of them."""
        return [label.label for label in self._specification.terms[1:]]

    @property
    def choices(self) -> dict[str, Any]:
        """What the estimator chose, and under each curve's name what its own fit chose."""
        return self._choices | {m.name: m.choices() for m in self._specification.margins if m.variable.axis}

    @property
    @abstractmethod
    def converged(self) -> bool: ...

    @property
    @abstractmethod
    def _term_figures(self) -> tuple[Floats, Floats]:
        """Each term's effective degrees of freedom, and the tests."""

    @property
    @abstractmethod
    def _residual_df(self) -> float: ...

    @property
    @abstractmethod
    def _no_inference(self) -> str | None:
        """Why there are no standard errors, if there are none."""

    @abstractmethod
    def _parameters(self) -> tuple[Floats, Floats]:
        """Coefficients (feature, function of the response's time), and a root of their covariance."""

    @abstractmethod
    def _completed(self, coefficient: Coefficient, place: int, at: Any) -> Coefficient:
        """Add the response's side."""

    def _require_inference(self) -> None:
        if self._no_inference:
            raise DataError(f"This fit has no standard errors or intervals: {self._no_inference}")

    @property
    def _kinds(self) -> list[str]:
        def kind(part: Any, levels: Any) -> str:
            if isinstance(part, ScalarPart):
                return "factor" if levels else "scalar"
            return {"measured": "concurrent, as measured", "concurrent": "concurrent, smoothed"}.get(
                part.kind, part.kind
            )

        pairs = zip(self._design.terms, self._specification.terms, strict=True)
        return [
            " x ".join(kind(p, name.levels) for p, name in zip(t.parts, label.parts, strict=True)) for t, label in pairs
        ]

    def _coefficient(self, name: str, at: Any) -> Coefficient:
        specification = self._specification
        place = term_place(name, specification.terms)
        term, label, response = self._design.terms[place], specification.terms[place], specification.response.variable
        integrated = [part for part in term.curves if part.kind in ("curve", "historical")]
        names: Any = iter("sr" if response.axis else "st" if len(integrated) == 2 else [None])
        sides, units = [], [(self._response_units, 1.0)]
        for part, own in zip(term.parts, label.parts, strict=True):
            variable = specification.inputs[own.input].variable
            units.append((variable.units, -1))
            if isinstance(part, ScalarPart):
                sides.append(
                    Side(np.eye(part.size), xr.Variable(variable.name, list(own.levels)) if own.levels else None)
                )
            elif any(part is other for other in integrated):
                sides.append(side_along(specification.margins[own.input], part.basis, part.functions, at, next(names)))
                units.append((specification.margins[own.input].axis.units, -1))
            else:
                sides.append(Side(part.functions, None))
        matrix, (values, spread) = reporting_map(self._design, specification.terms, place), self._parameters()
        shape = *(part.size for part in term.parts), values.shape[1]
        attrs = described(
            f"effect of {label.label} on {response.long_name}" if place else f"intercept of {response.long_name}",
            *units,
        )
        rows = np.flatnonzero(matrix.any(axis=0))
        spread = np.tensordot(matrix[:, rows], spread[rows], 1).reshape(*shape, spread.shape[2])
        return self._completed(
            Coefficient(label.label, attrs, sides, (matrix @ values).reshape(shape), spread), place, at
        )

    @property
    def _margins(self) -> tuple[Margin, ...]:
        return self._specification.margins

    @property
    def _response_units(self) -> str | None:
        return self._specification.response.variable.units

    def _panel(self, new: NewData, response: bool = False) -> Panel:
        own = self._specification
        inputs = [*own.inputs, *own.offsets, *[own.response] * (response or not own.inputs)]
        return new_panel(new, [one.variable for one in inputs], own.subject_dims)

    def _rows(
        self,
        panel: Panel,
        function: Callable[[Features], Floats],
        shape: tuple[int, ...],
        overhead: int = 0,
        response: tuple[Reading, Limits] | None = None,
        columns: Sequence[Feed] = (),
    ) -> Any:
        """A function of each subject's features. The block ends with the offset and, if given, the response."""
        own, design = self._specification, self._design
        used = {part.variable for term in design.terms if term.size for part in term.curves}
        readings = [one.reading(panel, v in used or one.variable.axis is None) for v, one in enumerate(own.inputs)]
        readings.append(offset_reading(panel, own.offsets))
        processes = design.joint.processes
        domains = [processes[v].basis.domain if r.variable.axis else (0.0, 1.0) for v, r in enumerate(readings)]
        if response:
            readings, domains = [*readings, response[0]], [*domains, response[1]]
        source = panel.source(readings, columns=columns)
        warn_outside(source, readings, domains, self._margins)
        scalars = [v for v, reading in enumerate(readings) if reading.variable.axis is None]
        curves = [v for v in range(len(own.inputs)) if v not in scalars] if panel.subjects.is_map else []
        return source.rows(partial(_each_subject, design, function, shape, overhead, domains, scalars, curves), shape)

    def _facts(self) -> dict[str, str]:
        own = self._specification
        left_out = f" ({own.left_out:,} left out for a missing response or scalar)" if own.left_out else ""
        method = ", ".join(
            f"{name} {value:.4g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in self._choices.items()
        )
        facts = {"subjects": f"{own.subjects:,}{left_out}", "method": self.method + f" ({method})" * bool(method)}
        curves = [(m, p) for m, p in zip(own.margins, self._design.joint.processes, strict=True) if m.variable.axis]
        facts |= {m.name: f"curve, {m.describe(p.basis.domain)}" for m, p in curves if len(curves) <= 8}
        return facts | ({} if self.converged else {"warning": "DID NOT CONVERGE"})

    def _exports(self) -> dict[str, xr.DataArray]:
        return {f"coef_{name}": values for name, values in self.coef.items()}

    def _term_panels(self) -> dict[str, Callable[[Any], Any]]:
        """A drawing for each curve and surface among the coefficients."""
        from xfda.plot import charts

        def draw(name: str, level: dict[str, Any], ax: Any) -> Any:
            values = self.coef[name].sel(level)
            bounds = None if self._no_inference else self.confint(name).sel(level)
            if level:
                values.attrs["long_name"] += f" ({', '.join(map(str, level.values()))})"
            if "s" in values.dims:
                return charts.surface(values, ax, bounds, diverging=True)
            return charts.band(values, bounds, ax, zero=name != "Intercept")

        panels: dict[str, Callable[[Any], Any]] = {}
        for term, label in zip(self._design.terms, self._specification.terms, strict=True):
            axes = sum(isinstance(p, CurvePart) and p.kind in ("curve", "historical") for p in term.parts)
            axes += self._specification.response.variable.axis is not None
            factors = {self._specification.inputs[p.input].variable.name: p.levels for p in label.parts if p.levels}
            if axes == 2 and factors:
                for key in pd.MultiIndex.from_product(list(factors.values())):
                    panels[f"{label.label}[{', '.join(map(str, key))}]"] = partial(
                        draw, label.label, dict(zip(factors, key, strict=True))
                    )
            elif axes in (1, 2) and term.size:
                panels[label.label] = partial(draw, label.label, {})
        return panels

    def _plot(self, panels: dict[str, Callable[[Any], Any]], kind: str, ax: Any) -> Any:
        from xfda.plot import figures

        if kind == "overview":
            return figures.grid(list(panels.values())[:12], 2 if len(panels) == 4 else 3, ax)
        terms = self._specification.terms
        return figures.one(panels, terms[term_place(kind, terms)].label if kind in self.coef else kind, ax)


def side_along(margin: Margin, basis: Basis, functions: Floats, at: Any, dim: str | None) -> Side:
    numbers, times = margin.times(own_times(at, margin), dim)
    if dim:
        times.attrs["long_name"] += f" of {margin.name}"
    return Side(basis.evaluate(functions, numbers), times, basis.evaluate(functions, coarse_times(basis)))


def _each_subject(
    design: Design,
    function: Callable[[Features], Floats],
    shape: tuple[int, ...],
    overhead: int,
    domains: list[Limits],
    scalars: list[int],
    curves: list[int],
    block: Block,
) -> Floats:
    """NaN for a subject that lacks one of the `scalars`, or all of the `curves` (land, on a map)."""
    usable = np.all([block.curves[v].counts > 0 for v in scalars], axis=0)
    if curves:
        usable &= np.any([block.curves[v].counts > 0 for v in curves], axis=0)

    def found(block: Block) -> Floats:
        return stacked(map(function, design.pieces(restrict(block, domains), overhead)), len(block))

    if usable.all() and len(block):
        return found(block)
    rows = np.full((len(block), *shape), np.nan)
    if usable.any():
        rows[usable] = found(block.take(np.flatnonzero(usable)))
    return rows
