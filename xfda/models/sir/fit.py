"""The call that fits sliced inverse regression."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from xfda.data.factors import Factor, is_factor, levels_of
from xfda.data.names import listing
from xfda.data.panel import Panel, Variable
from xfda.data.roles import Data
from xfda.engine import serial_blas
from xfda.errors import DataError
from xfda.models.components import chosen_count, whole_number
from xfda.models.regression.formula import Atom
from xfda.models.regression.inputs import MOST_LEVELS, Input, inclusion, inputs_of, is_curve, opened, present
from xfda.models.regression.setup import is_sparse
from xfda.models.sir.labels import KINDS, Labels
from xfda.models.sir.result import SIR, Choices
from xfda.models.study import Domain, Options, Study, Weights, one_of
from xfda.numerics.arrays import Floats
from xfda.numerics.components import Components, principal
from xfda.numerics.process import components_for
from xfda.numerics.regression.design import scalar_of
from xfda.numerics.sir import directions
from xfda.numerics.sir.link import Link
from xfda.numerics.sir.slices import Level, Slicing, default_count, edges_for, levels_within, overall_level, sums

Slices = int | Sequence[int] | Mapping[Any, int | Sequence[int]] | None

FEWEST_SUBJECTS = 10
MOST_SLICES = 200
_MOST_COMPONENTS = {False: 25, True: 10}  # for dense and for sparse curves
_LINK_SUBJECTS = 2000


@serial_blas()
def sir(
    data: Data,
    formula: str,
    *,
    by: str | None = None,
    kind: Literal["marginal", "conditional", "partial"] | None = None,
    n_directions: int | None = None,
    n_components: int | float | None = None,
    slices: Slices = None,
    covariance: Literal["auto", "pooled", "separate"] = "auto",
    bic_penalty: float | None = None,
    domain: Domain = None,
    basis: Any = None,
    weights: Weights = None,
) -> SIR:
    """Find the few linear functionals of some curves through which a scalar response depends on them.

    Parameters
    ----------
    formula
        ``"y ~ x"`` or ``"y ~ x1 + x2"``. The response is a number or a category.
    by
        A categorical predictor.
    kind
        ``"marginal"`` ignores `by`; ``"conditional"`` fits each level, and sums their spaces;
        ``"partial"``, the default with `by`, slices within levels and pools them.
    n_directions
        By default 0 if the sequential test finds nothing, and else by the modified BIC.
    n_components
        The truncation: a number of principal components, or a share of variance. By default chosen from the data.
    slices
        Their number, their sizes in the order of the response, or a mapping from each level to either.
    covariance
        For ``"partial"``: ``"pooled"`` is the published estimator, and ``"separate"`` stays right
        when the levels' covariances differ. By default a test decides.
    bic_penalty
        The constant of the modified BIC; by default the root of the number of subjects.
    domain, basis, weights
        As for `fpca`.
    """
    chosen_kind = kind or ("marginal" if by is None else "partial")
    one_of("kind", chosen_kind, KINDS)
    one_of("covariance", covariance, ("auto", "pooled", "separate"))
    if by is None and chosen_kind != "marginal":
        raise ValueError(f"kind={kind!r} needs by=, the categorical predictor.")
    panel, curves, labels = _read(data, formula, by)
    readings = [one.reading(panel) for one in curves]
    ends = labels.readings(panel, strict=False)
    options = Options(basis=basis, domain=domain, components=-(-whole_number(n_components) // len(curves)))
    study = Study(panel, [*readings, *ends], options, inclusion(ends, panel.weights(weights)), FEWEST_SUBJECTS)
    response = study.census.surveys[-1]
    if response.variance <= 1e-26 * response.level**2:
        raise DataError(f"The response {labels.response.label!r} does not vary, so it cannot be sliced.")
    model = study.model(range(len(curves)), predictor=True)
    components, sample, sparse = principal(model.joint), study.sample, is_sparse(model)
    usable = components.values[components.values > 1e-9 * components.values[0]]
    if flat := [m.name for m, process in zip(model.margins, model.joint.processes, strict=True) if not process.varies]:
        raise DataError(f"{listing(flat)} does not vary: every subject has the same curve.")
    asked = n_components and chosen_count(n_components, usable, components.total, study.names[:-2])
    most = asked or max(1, min(usable.size, _MOST_COMPONENTS[sparse], study.census.subjects // 5))
    if most > (20 if sparse else 100):
        raise DataError(f"n_components={most} is more than SIR can take: 20 for sparse curves, and 100 for dense ones.")

    level, y = (scalar_of(own) for own in sample.curves[-2:])
    names = labels.by.labels if labels.by else (None,)
    marginal = chosen_kind == "marginal"
    if not marginal and not isinstance(slices, int | Mapping | None):
        raise DataError(f"With kind={chosen_kind!r}, give the slices' sizes for each level: slices={{level: sizes}}.")
    # Both slicings are summed, so that the three methods can be compared.
    overall = _edges(y, slices if marginal or isinstance(slices, int) else None, labels, study, None)
    within = [
        _edges(y[level == code], None if marginal else _slices_of(slices, name), labels, study, name)
        if labels.by
        else overall
        for code, name in enumerate(names)
    ]
    components = components.leading(most)
    slicing = Slicing(model.joint, components.scorers[0] / np.sqrt(components.values), sparse, tuple(within), overall)
    found = study.data().sum(partial(sums, slicing=slicing))
    whole, levels = overall_level(found, slicing), levels_within(found, slicing)
    smallest = min(own.weight for own in levels) if chosen_kind == "conditional" else whole.weight
    if chosen_kind == "conditional" and (len(levels) < len(names) or smallest < max(FEWEST_SUBJECTS, (asked or 0) + 2)):
        sizes = np.add.reduceat(found.cells[0, :, 0], slicing.starts[:-1])[:-1]
        raise DataError(
            f"The level {names[int(sizes.argmin())]!r} of {by!r} has {sizes.min():.0f} subjects, "
            "too few to be fitted on its own. Pool it with another, or use kind='partial'."
        )
    count = asked or max(
        min(n_directions or 0, most), _truncation(whole, [whole] if marginal else levels, components, smallest, sparse)
    )
    differ = covariance == "auto" and directions.covariances_differ([own.leading(count) for own in levels])
    choices = Choices(
        chosen_kind, count, covariance == "separate" or differ, bic_penalty, study.census.subjects, len(panel.subjects)
    )
    spectrum, own = directions.analyse(chosen_kind, whole, levels, count, choices.separate, bic_penalty)
    if n_directions is not None:
        if not 0 <= n_directions <= count:
            raise DataError(
                f"n_directions={n_directions} must be from 0 to the {count} components in use. Raise n_components."
            )
        spectrum = replace(spectrum, count=n_directions)
    result = SIR(formula, model, labels, components, slicing, found, choices, spectrum, tuple(own), ())
    return replace(result, _links=_links(result, sample.take(slice(_LINK_SUBJECTS * len(names)))))


def _read(data: Data, formula: str, by: str | None) -> tuple[Panel, list[Input], Labels]:
    panel, parsed = opened(data, formula, without=by)
    if (
        not parsed.terms
        or parsed.offsets
        or any(len(t) > 1 or t[0].role or not is_curve(panel, t[0]) for t in parsed.terms)
    ):
        raise DataError(
            f"sir takes a sum of curves, as in 'y ~ x1 + x2', not {formula!r}. A categorical predictor goes in by=."
        )
    response, group = parsed.response, None if by is None else panel.find(by)
    if is_curve(panel, response):
        raise DataError(f"The response {response.name!r} is a curve, but sir needs one value a subject.")
    if group is not None:
        is_curve(panel, Atom(group, role="C"))  # refuses one that is
    categorical = not response.log and is_factor(panel, response.name)
    among = present(panel, [response.name, *([group] if group else [])]) if group or categorical else None
    classes = levels_of(panel, response.name, MOST_LEVELS, among) if categorical else None
    variable = (
        Variable(response.name, response.name, None, None) if classes else inputs_of(panel, response, False)[0].variable
    )
    factor: Factor | None = levels_of(panel, group, MOST_LEVELS, among) if group else None
    return panel, [inputs_of(panel, atom, True)[0] for atom in parsed.atoms], Labels(variable, classes, factor)


def _slices_of(given: Slices, level: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    if level not in given:
        raise DataError(f"slices= has no entry for the level {level!r}; it has {listing(given)}.")
    return given[level]


def _edges(values: Floats, given: Any, labels: Labels, study: Study, level: Any) -> Floats:
    """Slices of the sample's responses. Equal values always share a slice."""
    if labels.classes:
        return np.arange(len(labels.classes.labels) - 1.0)
    if isinstance(given, Mapping):
        raise DataError("slices= for each level needs by=, and a kind other than 'marginal'.")
    if given is None or isinstance(given, int | np.integer):
        if given is not None and not 2 <= given <= MOST_SLICES:
            raise ValueError(f"slices must be from 2 to {MOST_SLICES}, not {given!r}.")
        count = default_count(values.size) if given is None else min(given, max(1, values.size // 2))
        return edges_for(values, int(count))
    ordered, ends = np.sort(values), np.cumsum(given)
    where = "" if level is None else f" in the level {level!r}"
    if not study.census.whole or ends[-1] != values.size or min(given) < 1:
        raise DataError(
            f"The slices' sizes add up to {ends[-1]}, but there are "
            f"{values.size}{'' if study.census.whole else ' or more'} subjects{where}. Give a number of slices instead."
        )
    if (tied := ordered[ends[:-1] - 1] == ordered[ends[:-1]]).any():
        raise DataError(
            f"The slices' sizes would split subjects{where} whose response is the same, "
            f"{ordered[ends[:-1]][tied][0]:g}."
        )
    return ordered[ends[:-1] - 1]


def _truncation(whole: Level, levels: list[Level], components: Components, smallest: float, sparse: bool) -> int:
    # A sparse component that the measurements barely see adds only noise.
    seen = np.diag(whole.covariance) > sparse * np.clip(5 / np.sqrt(whole.weight), 0.05, 0.25)
    most = max(1, min(int(np.cumprod(seen).sum()), int(smallest // 4)))
    neutral = min(components_for(components.values, 0.99 * components.total), 10, most)
    return directions.truncation([level.leading(most) for level in levels], neutral)


def _links(result: SIR, sample: Any) -> tuple[Link, ...]:
    """One for each level, or one for all."""
    labels, (level, y) = result._labels, (scalar_of(own) for own in sample.curves[-2:])
    indices = result._model.joint.latent(sample.only(*range(len(result._model.margins))), result._onto)
    outputs = np.eye(len(labels.classes.labels))[y.astype(int)] if labels.classes else y[:, None]
    if labels.by is None or result.kind == "marginal":
        return (Link.fit(indices, outputs, sample.weights),)
    groups = [level == code for code in range(len(labels.by.labels))]
    return tuple(
        Link.fit(indices[own], outputs[own], sample.weights[own]) for own in (g if g.any() else ~g for g in groups)
    )
