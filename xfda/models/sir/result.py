"""A fitted sliced inverse regression."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from xfda import engine
from xfda.data.panel import Panel, Variable
from xfda.display import Summary, shortened
from xfda.errors import DataError
from xfda.models.covariance import own_times
from xfda.models.margin import BOUNDS, labelled, numbered, one_or_all
from xfda.models.model import Model, NewData, new_panel, per_subject, reading_of
from xfda.models.regression.inputs import inclusion
from xfda.models.result import Result
from xfda.models.sir.labels import KINDS, Labels
from xfda.models.units import described
from xfda.numerics import bands
from xfda.numerics.arrays import Floats, signs
from xfda.numerics.blocks import Block
from xfda.numerics.components import Components
from xfda.numerics.sir.directions import Spectrum, analyse
from xfda.numerics.sir.link import Link
from xfda.numerics.sir.slices import Slicing, Sums, levels_within, overall_level, sums


@dataclass(frozen=True)
class Choices:
    kind: str
    components: int
    separate: bool
    bic_penalty: float | None
    subjects: int
    offered: int  # subjects, before those without a response or a level were left out


@dataclass(frozen=True, repr=False, eq=False)
class SIR(Result):
    """Fitted directions. For several curves, they come as a Dataset with one variable each."""

    formula: str
    _model: Model
    _labels: Labels
    _components: Components
    _slicing: Slicing
    _sums: Sums
    _choices: Choices
    _spectrum: Spectrum
    _own: tuple[Spectrum, ...]
    _links: tuple[Link, ...]

    @property
    def kind(self) -> str:
        return self._choices.kind

    @property
    def n_directions(self) -> int:
        return self._spectrum.count

    @property
    def n_components(self) -> int:
        """The principal components in whose span the directions lie."""
        return self._choices.components

    @property
    def n_slices(self) -> int:
        """In all levels together."""
        cells, start = self._sums.cells[0, :, 0], self._slicing.starts[-2]
        return int(np.count_nonzero(cells[start:] if self.kind == "marginal" else cells[:start]))

    @property
    def eigenvalues(self) -> xr.DataArray:
        """For each possible direction, the share of its index's variance that lies between slices."""
        return self._along(self._spectrum.values, "eigenvalue")

    @property
    def criterion(self) -> xr.DataArray:
        """The modified BIC for each number of directions; the highest wins."""
        return self._along(self._spectrum.criterion, "modified BIC")

    @property
    def tests(self) -> pd.DataFrame:
        """The sequential test: for each number of directions, whether there are more.

        Conditional fits have it `by_level`.
        """
        return _tests(self._spectrum)

    @property
    def directions(self) -> Any:
        """(direction, time), of unit L2 norm. For a conditional fit, they span the sum of the levels' spaces."""
        return self.directions_at(None)

    def directions_at(self, at: Any = None) -> Any:
        return self._functions(self._unit(self._spectrum), at)

    @property
    def by_level(self) -> dict[Any, xr.Dataset]:
        """Of a conditional fit: each level's own directions, eigenvalues, criterion and p-values."""
        if not self._own or self._labels.by is None:
            raise DataError("Only kind='conditional' fits each level on its own.")
        found = {}
        for level, own in zip(self._labels.by.labels, self._own, strict=True):
            functions = self._functions(self._unit(own), None)
            named = (
                {"directions": functions}
                if isinstance(functions, xr.DataArray)
                else {f"directions_{k}": v for k, v in functions.items()}
            )
            rest = {
                "eigenvalues": ("component", own.values),
                "criterion": ("component", own.criterion),
                "p_value": _tests(own).p_value,
            }
            found[level] = xr.Dataset(
                named | rest, {"component": numbered(len(own.values))}, {"n_directions": own.count}
            )
        return found

    @engine.serial_blas()
    def angles(self) -> pd.DataFrame:
        """The principal angles, in degrees, between the spaces that the three methods find.

        They are angles between indices: the arccosines of their canonical correlations.
        """
        if self._labels.by is None:
            raise DataError("The three methods differ only with by=.")
        spectra = {
            kind: self._spectrum if kind == self.kind else self._analyse(self._sums, kind, 0, self.n_components)
            for kind in KINDS
        }
        root = np.linalg.cholesky(
            overall_level(self._sums, self._slicing).leading(self.n_components).covariance
            + 1e-12 * np.eye(self.n_components)
        )
        spaces, rows = {kind: root.T @ own.vectors[:, : own.count] for kind, own in spectra.items()}, {}
        for one, other in combinations(KINDS, 2):
            sizes = {"first dimension": spectra[one].count, "second dimension": spectra[other].count}
            found = (
                np.degrees(scipy.linalg.subspace_angles(spaces[one], spaces[other]))[::-1]
                if all(sizes.values())
                else []
            )
            rows[f"{one}, {other}"] = sizes | {f"angle {k}": angle for k, angle in enumerate(found, start=1)}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("methods")

    @engine.serial_blas()
    def confint(
        self,
        data: NewData,
        level: float = 0.95,
        *,
        at: Any = None,
        n_bootstrap: int = 200,
        seed: int = 0,
        weights: Any = None,
    ) -> Any:
        """Pointwise bootstrap bands for the directions, along ``bound``, from the fitted `data` and `weights`.

        Subjects are resampled, with the principal components and the slices held fixed. Only the
        directions' span is identified, so each is matched to the nearest in a resample's span.
        """
        bands.pointwise(level)
        if not 20 <= n_bootstrap <= 10_000:
            raise ValueError(f"n_bootstrap must be from 20 to 10,000, not {n_bootstrap!r}.")
        panel = self._panel(data, response=True)
        ends = self._labels.readings(panel)
        source = panel.source(
            [*(reading_of(panel, m.variable) for m in self._model.margins), *ends],
            inclusion(ends, panel.weights(weights)),
        )
        found = source.mapped(self._model.prepared).sum(
            partial(sums, slicing=self._slicing, replicates=n_bootstrap, seed=seed)
        )
        # In no more components than directions, every resample would span the same space.
        count = min(len(self._components.values), max(self.n_components, self.n_directions + 2))
        own = np.pad(self._unit(self._spectrum), ((0, count - self.n_components), (0, 0)))
        scales = np.sqrt(self._components.values[:count, None])

        def matched(sample: int) -> Floats:
            vectors = self._analyse(found, self.kind, sample, count).vectors[:, : self.n_directions]
            span = np.linalg.qr(vectors / scales)[0]
            nearest = span @ (span.T @ own)
            return nearest / np.linalg.norm(nearest, axis=0)

        draws = own + np.array(engine.each(matched, range(1, n_bootstrap + 1), "bootstrap")) - matched(0)

        def band(v: int) -> xr.DataArray:
            centre, shapes = self._functions_of(v, own, at), self._functions_of(v, np.eye(count), at).values
            ends = np.quantile(draws.swapaxes(1, 2) @ shapes, [(1 - level) / 2, (1 + level) / 2], axis=0)
            return labelled(
                np.moveaxis(ends, 0, -1),
                {d: centre[d].variable for d in map(str, centre.dims)} | {"bound": BOUNDS},
                str(centre.name),
                centre.attrs,
            )

        return one_or_all(band, len(self._model.margins), len(self._model.margins) > 1)

    @engine.serial_blas()
    def transform(self, new: NewData) -> xr.DataArray:
        """Indices (subject, direction): each centred curve's expected integral against the directions."""
        panel = self._model.panel(new)
        rows = per_subject(
            self._model.read(panel), panel, partial(self._model.project, onto=self._onto), (self.n_directions,)
        )
        attrs = (
            self._model.margins[0].attrs("index of {}", 1, 0.5) if len(self._model.margins) == 1 else described("index")
        )
        return panel.subjects.label(rows, {"direction": numbered(self.n_directions)}, "index", attrs)

    @engine.serial_blas()
    def predict(self, new: NewData) -> xr.DataArray:
        """The response, by a smooth link on the indices, within each level; for a category, the likeliest one."""
        panel = self._panel(new, by=len(self._links) > 1)
        response = self._labels.response
        classes = self._labels.classes
        columns = [self._labels.level_codes(panel)] * (len(self._links) > 1)
        rows = per_subject(
            self._model.read(panel, columns), panel, partial(_linked, self._model, self._onto, self._links), ()
        )
        found = panel.subjects.label(
            rows, {}, response.label, described(f"predicted {response.long_name}", (response.units, 1))
        )
        if classes is None:
            return found
        names = np.array([*map(str, classes.labels), ""])
        return xr.apply_ufunc(
            names.take, found.fillna(-1).astype(int), dask="parallelized", output_dtypes=[names.dtype], keep_attrs=True
        )

    def plot(self, kind: str = "overview", *, ax: Any = None, data: NewData | None = None) -> Any:
        """Draw the ``"overview"``, which returns a Figure, or one panel, which returns an Axes.

        The panels are ``"directions"``, ``"eigenvalues"``, ``"criterion"``, ``"index 1"``, ``"index 2"``, ...

        With the fitted `data`, the directions get bootstrap bands, and the response is drawn against each index.
        """
        from xfda.plot import charts, figures

        panels: dict[str, Any] = {}
        several = len(self._model.margins) > 1

        def directions(name: str, ax: Any) -> Any:
            def shown(found: Any) -> Any:
                return (found[name] if several else found)[:4]

            bounds = None if data is None else shown(self.confint(data))
            return charts.band(shown(self.directions), bounds, ax, zero=True)

        def index(number: int, ax: Any) -> Any:
            assert data is not None
            panel, labels = self._panel(data, response=True), self._labels
            indices = self.transform(panel.ds).sel(direction=number, drop=True)
            codes, y = (
                panel.subjects.label(np.ravel(c.value), {}, "_", {})
                for c in panel.source(labels.readings(panel)).collect().curves
            )
            groups = (
                None
                if labels.by is None
                else codes.copy(data=np.array([*map(str, labels.by.labels), ""])[codes.fillna(-1).astype(int)]).rename(
                    labels.by.name
                )
            )
            y = y.assign_attrs(described(labels.response.long_name, (labels.response.units, 1)))
            ax = charts.scatter(indices.assign_attrs(long_name=f"index {number}"), y, ax, groups)
            if labels.classes:
                ax.set_yticks(range(len(labels.classes.labels)), list(map(charts.text, labels.classes.labels)))
            return ax

        for margin in self._model.margins if self.n_directions else ():
            panels[f"directions of {margin.name}" if several else "directions"] = partial(directions, margin.name)
        for name in "eigenvalues", "criterion":
            panels[name] = partial(charts.trace, getattr(self, name).rename(direction="directions"), self.n_directions)
        panels |= {f"index {k}": partial(index, k) for k in numbered(min(self.n_directions, 3) * (data is not None))}
        return (
            figures.grid(list(panels.values()), 2 if len(panels) == 4 else 3, ax)
            if kind == "overview"
            else figures.one(panels, kind, ax)
        )

    def summary(self) -> Summary:
        choices, by = self._choices, self._labels.by
        left_out = choices.offered - choices.subjects
        facts = {
            "subjects": f"{choices.subjects:,}"
            + f" ({left_out:,} left out for a missing response or level)" * bool(left_out)
        }
        facts |= {
            m.name: m.describe(domain) for m, domain in zip(self._model.margins, self._model.domains, strict=True)
        }
        how = f" by {by.name} ({len(by.labels)} levels)" if by and self.kind != "marginal" else ""
        facts["method"] = (
            self.kind
            + how
            + f", {'separate covariances' if choices.separate else 'pooled covariance'}" * (self.kind == "partial")
        )
        facts["chosen"] = (
            f"{self.n_directions} directions, from {self.n_components} components and {self.n_slices} slices"
        )
        if by and self._own:
            facts["by level"] = ", ".join(
                f"{level}: {own.count}" for level, own in zip(by.labels, self._own, strict=True)
            )
        table = pd.DataFrame(
            {"eigenvalue": self._spectrum.values, "modified BIC": self._spectrum.criterion},
            pd.Index(numbered(self.n_components), name="direction"),
        )
        table = table.join(self.tests.p_value.rename(lambda k: k + 1).rename("p_value of needing it")).dropna(
            axis=1, how="all"
        )
        table, notes = shortened(table, "possible directions", max(6, self.n_directions + 1))
        return Summary(f"Sliced inverse regression: {self.formula}", facts, [table], notes)

    def _exports(self) -> dict[str, xr.DataArray]:
        found = self.directions
        named = (
            {"directions": found}
            if isinstance(found, xr.DataArray)
            else {f"directions_{name}": own for name, own in found.items()}
        )
        return (named if self.n_directions else {}) | {
            "eigenvalues": self.eigenvalues.rename(direction="possible_direction")
        }

    def _panel(self, new: NewData, by: bool = True, response: bool = False) -> Panel:
        factor = self._labels.by
        scalars = [Variable(factor.name, factor.name, None, None)] if factor and by else []
        variables = [margin.variable for margin in self._model.margins] + scalars + [self._labels.response] * response
        return new_panel(new, variables, self._model.subject_dims)

    def _analyse(self, found: Sums, kind: str, sample: int, count: int) -> Spectrum:
        overall, levels = overall_level(found, self._slicing, sample), levels_within(found, self._slicing, sample)
        levels = [level for level in levels if kind != "conditional" or level.weight > count + 1] or [overall]
        return analyse(kind, overall, levels, count, self._choices.separate, self._choices.bic_penalty)[0]

    @property
    def _scales(self) -> Floats:
        return np.sqrt(self._components.values[: self.n_components])

    def _unit(self, spectrum: Spectrum) -> Floats:
        """Directions as unit vectors of coefficients on the eigenfunctions."""
        vectors = spectrum.vectors[:, : spectrum.count] / self._scales[:, None]
        basis = self._model.joint.processes[0].basis
        shapes = basis.evaluate(
            self._components.functions[0][:, : self.n_components] @ vectors, np.linspace(*basis.domain, 101)
        )
        return vectors * signs(shapes) / np.linalg.norm(vectors, axis=0)

    @cached_property
    def _onto(self) -> Floats:
        """The latent vector to indices."""
        return self._components.scorers[0][:, : self.n_components] @ self._unit(self._spectrum)

    def _functions_of(self, v: int, vectors: Floats, at: Any) -> xr.DataArray:
        margin, process, several = self._model.margins[v], self._model.joint.processes[v], len(self._model.margins) > 1
        numbers, times = margin.times(own_times(at, margin))
        coefficients = (
            self._components.functions[v][:, : len(vectors)] @ vectors / (process.total_variance if several else 1)
        )
        attrs = margin.attrs("direction of {}", *((-1, -1) if several else (0, -0.5)))
        return labelled(
            process.basis.evaluate(coefficients, numbers).T,
            {"direction": numbered(vectors.shape[1]), margin.axis.name: times},
            margin.name,
            attrs,
        )

    def _functions(self, vectors: Floats, at: Any) -> Any:
        return one_or_all(
            lambda v: self._functions_of(v, vectors, at), len(self._model.margins), len(self._model.margins) > 1
        )

    def _along(self, values: Floats, name: str) -> xr.DataArray:
        return labelled(values.copy(), {"direction": numbered(len(values))}, name, described(name))


def _tests(spectrum: Spectrum) -> pd.DataFrame:
    return pd.DataFrame(spectrum.tests, columns=["statistic", "df", "p_value"]).rename_axis("at_most")


def _linked(model: Model, onto: Floats, links: tuple[Link, ...], block: Block) -> Floats:
    indices, found = model.project(block, onto), np.full(len(block), np.nan)
    for code, link in enumerate(links):
        own = block.columns[0] == code if block.columns else np.ones(len(block), bool)
        outputs = link(indices[own])
        found[own] = outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(axis=1)
    return found
