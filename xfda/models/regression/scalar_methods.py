"""The estimators for a scalar response, from a setup to a result."""

from __future__ import annotations

from functools import partial
from typing import Any

from xfda.data.names import listing
from xfda.errors import DataError, SeparationWarning, warn
from xfda.models.components import Counts, count_of
from xfda.models.regression.scalar_fit import ScalarFLM
from xfda.models.regression.setup import Setup
from xfda.numerics.blocks import Block
from xfda.numerics.process import Process
from xfda.numerics.regression import published, scalar_fit, selection
from xfda.numerics.regression.design import CurvePart, scalar_of
from xfda.numerics.regression.family import Family
from xfda.numerics.regression.scalar import InvalidStartError
from xfda.numerics.survey import survey


def fit_scalar_response(
    setup: Setup,
    formula: str,
    family: Family,
    method: str,
    counts: Counts,
    select: bool | str,
    lasso: tuple[float | None, bool, int],
) -> ScalarFLM:
    problem = _checked_problem(setup, family)
    model = setup.predictors(default=method == "auto")
    choices: dict[str, Any] = {"select": select} if select else {}
    found = None
    try:
        if select:
            penalty, standardize, order = lasso if select == "varying" else (None, True, 1)
            size = 20 if select == "varying" else 14

            def split(kind: str, place: int, process: Process, curves: int) -> CurvePart:
                return selection.split_part(
                    place, process, size if setup.study.bases[place] is None else 60, order, standardize
                )

            design, labels = setup.design(model, split, uncertain=select is True)
            _check_selectable(
                setup,
                [label.label for t, label in zip(design.terms, labels, strict=True) if t.curves and len(t.parts) > 1],
                family,
                select,
            )
            if select == "varying":
                estimate, found = selection.varying(problem, design, penalty)
                choices["penalty"] = found.chosen
            else:
                design, estimate, found = selection.by_evidence(problem, design)
        elif method == "fpc":
            names = [margin.variable.name for margin in model.margins]
            sizes = [
                count_of(counts, name, process, 0.85)
                for name, process in zip(names, model.joint.processes, strict=True)
            ]
            design, labels = setup.design(
                model,
                lambda kind, place, process, _: published.score_part(place, process, sizes[place]),
                uncertain=False,
            )
            if design.size >= setup.subjects:
                raise DataError(
                    f"method='fpc' would have {design.size} coefficients for {setup.subjects} subjects. "
                    "Lower n_components."
                )
            setup.check_distinct(design, labels)
            estimate = scalar_fit.fit(problem, design, penalised=False)
            choices = {f"components of {n}": k for n, k in zip(names, sizes, strict=True)}
        else:
            design, labels = setup.design(model, partial(setup.penalised_part, model))
            setup.check_distinct(design, labels)
            estimate = scalar_fit.fit(problem, design)
    except InvalidStartError:
        raise DataError(
            f"With the {family.link} link, the offset puts some means outside the {family.name} family's range. "
            "Use link='log'."
        ) from None
    if estimate.separated:
        warn(
            f"The predictors separate the values of {setup.formula.response.label!r}, so the likelihood alone has no "
            "finite maximum. A weak prior keeps the fit finite; the coefficients' sizes are lower bounds.",
            SeparationWarning,
        )
    return ScalarFLM(setup.specification(formula, model, labels), design, method, choices, estimate, found)


def _check_selectable(setup: Setup, interactions: list[str], family: Family, select: bool | str) -> None:
    if not setup.curves:
        raise DataError("select= chooses among curves, but the formula has none.")
    if interactions:
        raise DataError(f"select= takes curves as main effects only, not the interaction {listing(interactions)}.")
    if select == "varying" and not family.linear:
        raise ValueError("select='varying' is for the gaussian family; select=True serves every family.")
    if select == "varying" and len(setup.inputs) + 1 >= 0.75 * setup.subjects:
        raise DataError(
            f"select='varying' leaves a constant slope free for each of the {setup.curves} curves, "
            f"which {setup.subjects} subjects cannot support. select=True works with more curves than subjects."
        )


def _checked_problem(setup: Setup, family: Family) -> scalar_fit.Problem:
    name, factor = setup.formula.response.label, setup.responses[0].factor
    if factor and (len(factor.labels) > 2 or family.base != "binomial"):
        raise DataError(
            f"The response {name!r} has the levels {listing(factor.labels)}. Two levels need family='binomial'; "
            "more need sir."
        )
    found = setup.responses_alone.sum(partial(_response_survey, family=family, name=name))
    if found.variance <= 1e-26 * found.level**2:
        raise DataError(f"The response {name!r} does not vary: it is {found.level:g} for every subject.")
    if family.link in ("log", "inverse") and found.level <= 0:
        raise DataError(f"The {family.link} link needs a positive mean, but that of {name!r} is {found.level:g}.")
    return scalar_fit.Problem(setup.data, setup.sample, setup.responses_alone, found, family)


def _response_survey(block: Block, family: Family, name: str) -> Any:
    values = scalar_of(block.curves[-1])
    if not family.allows(values).all():
        allowed = {
            "binomial": "from 0 to 1 (proportions go with weights= for the trials)",
            "poisson": "0 or more",
            "gamma": "above 0",
        }
        raise DataError(
            f"{name!r} holds {values[~family.allows(values)][0]:g}, "
            f"but a {family.name} response must be {allowed[family.base]}."
        )
    return survey(block.only(-1))
