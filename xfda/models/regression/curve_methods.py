"""The estimators for a curve response, from a setup to a result."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from xfda import engine
from xfda.errors import DataError
from xfda.models.components import Counts, count_of, whole_number
from xfda.models.covariance import rkhs_surface
from xfda.models.regression.curve_fit import CurveFLM
from xfda.models.regression.setup import Setup
from xfda.numerics import rkhs
from xfda.numerics.process import Process
from xfda.numerics.regression import curve_fit, published, terms
from xfda.numerics.regression.design import CurvePart


def fit_curve_response(setup: Setup, formula: str, method: str, counts: Counts, replicates: int, seed: int) -> CurveFLM:
    model, own = setup.predictors(default=True), setup.study.model([setup.response])
    (margin,), (response,) = own.margins, own.joint.processes
    if not response.varies:
        raise DataError(f"The response {margin.name!r} does not vary: every subject has the same curve.")
    projected = margin.report.method == "projection"
    choices: dict[str, Any] = {}
    if method == "auto":
        design, labels = setup.design(model, partial(setup.penalised_part, model))
        setup.check_distinct(design, labels)
        estimate = curve_fit.fit(setup.data, setup.sample, setup.subjects, design, response, projected)
    else:
        for atoms in setup.formula.terms:
            roles = [atom.role for atom in atoms if setup.inputs[setup.places[atom][0]].variable.axis]
            if len(roles) > 1 or "historical" in roles or ("concurrent" in roles and len(atoms) > 1):
                label = ":".join(atom.label for atom in atoms)
                raise DataError(f"method='eigenbasis' cannot fit the term {label!r}. The default method can.")

        def part(kind: str, place: int, process: Process, curves: int) -> CurvePart:
            return terms.curve_part(kind.replace("measured", "concurrent"), place, process, published.SPLINES)

        design, labels = setup.design(model, part, uncertain=False)
        setup.check_distinct(design, labels)
        share = (counts.get(margin.variable.name) if isinstance(counts, Mapping) else counts) or 0.85
        count_of(share, margin.name, response, None)
        each = partial(engine.each, label="bootstrap")
        estimate, choices = published.eigenbasis(
            setup.everything,
            setup.sample,
            design,
            response,
            projected,
            whole_number(share) or share,
            replicates,
            seed,
            each,
        )
    return CurveFLM(setup.specification(formula, model, labels), design, method, choices, margin, estimate)


def fit_frrk(setup: Setup, formula: str, counts: Counts, criterion: str, same_time: bool) -> CurveFLM:
    if [atom.role for term in setup.formula.terms for atom in term] != [None] or not setup.curves:
        raise DataError(
            f"method='frrk' takes one curve as its predictor, as in 'y ~ x', not {formula!r}. "
            "The default method takes any."
        )
    study, model = setup.study, setup.predictors(default=False)
    own = study.model([setup.response])
    kept = [
        count_of(counts, margin.variable.name, process, None)
        or rkhs.choose_count(study.data(v), process, margin.subjects, criterion)
        for v, margin, process in zip(
            (0, setup.response), model.margins + own.margins, model.joint.processes + own.joint.processes, strict=True
        )
    ]
    surface, report = rkhs_surface(study, (0, setup.response), same_time)
    design, labels = setup.design(
        model, lambda kind, place, process, curves: published.score_part(place, process, kept[0]), uncertain=False
    )
    estimate = published.frrk(setup.sample, design, own.joint.processes[0], kept[1], surface)
    choices = {
        "criterion": criterion,
        "predictor_components": kept[0],
        "response_components": kept[1],
        "penalty": report.choices["penalty"],
    }
    return CurveFLM(setup.specification(formula, model, labels), design, "frrk", choices, own.margins[0], estimate)
