"""Functional singular component analysis."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xfda.data.panel import Panel
from xfda.data.roles import Data
from xfda.display import Summary, number
from xfda.engine import Source, serial_blas
from xfda.errors import DataError
from xfda.models.components import chosen_count, component_table, whole_number
from xfda.models.covariance import joint_surface, paired, rkhs_surface
from xfda.models.margin import labelled, numbered
from xfda.models.model import Model, NewData, per_subject
from xfda.models.result import Result, frozen, stored_scores
from xfda.models.study import Center, Domain, Method, Options, Weights
from xfda.models.units import described
from xfda.numerics.arrays import Floats
from xfda.numerics.components import Components, singular


@serial_blas()
def fsvd(
    data: Data,
    x: str,
    y: str,
    *,
    n_components: int | float | None = None,
    method: Method = "auto",
    basis: Any = None,
    domain: Domain = None,
    center: Center = True,
    weights: Weights = None,
    penalty: float | None = None,
    same_time: bool = False,
) -> FSVD:
    """The pairs of functions along which two curves covary most: the SVD of their cross-covariance.

    `n_components` is a number, or a share of the squared cross-covariance (by default 99%).
    Other arguments are as for `cross_cov` and `fpca`.
    """
    study = paired(data, x, y, Options(method, basis, domain, center, weights, whole_number(n_components), penalty))
    if len(study.names) < 2:
        raise DataError(f"fsvd needs two different curves. The components of {x!r} with itself are those of fpca.")
    model, chosen = study.model(coupled=method != "rkhs"), None
    if method == "rkhs":
        surface, report = rkhs_surface(study, (0, 1), same_time)
        chosen = report.choices["penalty"]
    else:
        surface = joint_surface(model)
    components = singular(model.joint, surface)
    count = chosen_count(n_components, components.values**2, components.total, study.names)
    result = FSVD(model, components.leading(count), surface, chosen, None)
    return replace(result, _scores=frozen(result._score(study.panel, study.raw)))


@dataclass(frozen=True, repr=False, eq=False)
class FSVD(Result):
    """Fitted singular components of two curves."""

    _model: Model
    _components: Components
    _surface: Floats
    _penalty: float | None
    _scores: xr.Dataset | None

    @property
    def n_components(self) -> int:
        return len(self._components.values)

    @property
    def singular_values(self) -> xr.DataArray:
        """The covariance of each pair of scores."""
        factors = [f for m in self._model.margins for f in ((m.variable.units, 1), (m.axis.units, 0.5))]
        return labelled(
            self._components.values.copy(), self._numbers, "singular_value", described("singular value", *factors)
        )

    @property
    def explained_covariance_ratio(self) -> xr.DataArray:
        """Each component's share of the squared cross-covariance."""
        shares = self._components.values**2 / (self._components.total or 1)
        return labelled(shares, self._numbers, "explained_covariance_ratio", described("share of squared covariance"))

    @property
    def left(self) -> xr.DataArray:
        """The first variable's singular functions, (component, time), of unit L2 norm."""
        return self.left_at(None)

    @property
    def right(self) -> xr.DataArray:
        """The second variable's singular functions."""
        return self.right_at(None)

    @property
    def scores(self) -> xr.Dataset:
        """For each variable, (subject, component): the expected projection of its centred curve."""
        scores: xr.Dataset = stored_scores(self._scores)
        return scores

    @property
    def cross_cov(self) -> xr.DataArray:
        """The whole surface that was decomposed."""
        (one, other), bases = self._model.margins, [process.basis for process in self._model.joint.processes]
        (s, s_times), (t, t_times) = one.times(None, "s"), other.times(None, "t")
        name = f"covariance of {one.variable.long_name} and {other.variable.long_name}"
        attrs = described(name, (one.variable.units, 1), (other.variable.units, 1))
        values = bases[1].evaluate(bases[0].evaluate(self._surface, s).T, t).T
        return labelled(values, {"s": s_times, "t": t_times}, f"{one.name}_{other.name}", attrs)

    def left_at(self, at: Any = None) -> xr.DataArray:
        return self._functions(0, at)

    def right_at(self, at: Any = None) -> xr.DataArray:
        return self._functions(1, at)

    @serial_blas()
    def transform(self, new: NewData) -> xr.Dataset:
        """Scores of new subjects."""
        panel = self._model.panel(new)
        return self._score(panel, self._model.read(panel))

    def plot(self, kind: str = "overview", *, ax: Any = None) -> Any:
        """Draw the ``"overview"`` (a Figure), or ``"cross_cov"``, ``"left"``, ``"right"`` or ``"scree"`` (an Axes)."""
        from xfda.plot import charts, figures

        shares = self.explained_covariance_ratio
        panels: dict[str, Any] = {
            "cross_cov": partial(charts.surface, self.cross_cov),
            "scree": partial(charts.scree, shares),
            "left": lambda ax: charts.lines(self.left[:3], ax, shares),
            "right": lambda ax: charts.lines(self.right[:3], ax, shares),
        }
        return figures.grid(list(panels.values()), 2, ax) if kind == "overview" else figures.one(panels, kind, ax)

    def summary(self) -> Summary:
        shares = self.explained_covariance_ratio.values
        table, notes = component_table("singular value", self._components.values, shares)
        how = "joint model" if self._penalty is None else f"rkhs (penalty {number(self._penalty)})"
        names = " and ".join(margin.name for margin in self._model.margins)
        return Summary(f"FSVD of {names}", self._model.facts() | {"cross-covariance": how}, [table], notes)

    def _exports(self) -> dict[str, xr.DataArray]:
        return {
            name: getattr(self, name) for name in ("singular_values", "explained_covariance_ratio", "left", "right")
        }

    @property
    def _numbers(self) -> dict[str, Any]:
        return {"component": numbered(self.n_components)}

    def _functions(self, v: int, at: Any) -> xr.DataArray:
        margin, basis = self._model.margins[v], self._model.joint.processes[v].basis
        numbers, times = margin.times(at)
        values = basis.evaluate(self._components.functions[v], numbers).T
        return labelled(
            values,
            self._numbers | {margin.axis.name: times},
            margin.name,
            margin.attrs("singular function of {}", 0, -0.5),
        )

    def _score(self, panel: Panel, source: Source) -> xr.Dataset:
        onto, count = np.hstack(self._components.scorers), self.n_components
        rows = per_subject(source, panel, partial(self._model.project, onto=onto), (2 * count,))
        return xr.Dataset(
            {
                margin.name: panel.subjects.label(
                    part, self._numbers, margin.name, margin.attrs("singular score of {}", 1, 0.5)
                )
                for margin, part in zip(self._model.margins, (rows[:, :count], rows[:, count:]), strict=True)
            }
        )
