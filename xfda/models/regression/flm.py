"""The one call for every functional linear model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from xfda import engine
from xfda.data.names import find, listing
from xfda.data.roles import Data
from xfda.errors import ConvergenceWarning, DataError, SeparationWarning, warn
from xfda.models.covariance import rkhs_surface
from xfda.models.fpca import chosen_count, whole_number
from xfda.models.model import Model
from xfda.models.regression.curve_fit import CurveFLM
from xfda.models.regression.formula import Atom
from xfda.models.regression.inputs import opened
from xfda.models.regression.scalar_fit import ScalarFLM
from xfda.models.regression.setup import Setup
from xfda.models.study import Domain, Options, Weights, one_of
from xfda.numerics import rkhs
from xfda.numerics.blocks import Block
from xfda.numerics.process import Process
from xfda.numerics.regression import curve_fit, published, scalar_fit, selection, terms
from xfda.numerics.regression.design import CurvePart, scalar_of
from xfda.numerics.regression.family import LINKS, Family
from xfda.numerics.regression.scalar import InvalidStartError
from xfda.numerics.survey import survey

Counts = int | float | Mapping[str, int | float] | None


@engine.serial_blas()
def flm(
    data: Data,
    formula: str,
    *,
    family: str = "gaussian",
    link: str | None = None,
    method: Literal["auto", "frrk", "eigenbasis", "fpc"] = "auto",
    select: bool | Literal["varying"] = False,
    weights: Weights = None,
    offset: str | None = None,
    domain: Domain = None,
    basis: Any = None,
    n_components: Counts = None,
    criterion: Literal["aic", "bic"] = "aic",
    penalty: float | None = None,
    same_time: bool = False,
    standardize: bool = True,
    penalty_order: Literal[1, 2] = 1,
    n_bootstrap: int = 200,
    seed: int = 0,
) -> Any:
    """Fit a functional linear model. Returns a `CurveFLM` or a `ScalarFLM`, as the response is a curve or a scalar.

    Parameters
    ----------
    formula
        Such as ``"y ~ x1*x2 + age + C(site) + concurrent(z)"``. The variables' kinds choose the
        model. Nothing is evaluated; the calls that are known are ``log``, ``C``, ``concurrent``,
        ``historical`` and ``offset``.
    family, link
        For a scalar response: gaussian, binomial, poisson, gamma, quasibinomial or quasipoisson.
    method
        By default, penalised coefficients that tune themselves. The published estimators are
        ``"frrk"`` and ``"eigenbasis"`` for a curve response, and ``"fpc"`` for a scalar one.
    select
        For a scalar response. True sorts each curve into absent, constant or time-varying;
        ``"varying"`` is the published group penalty, which selects time-varying effects.
    weights
        Of subjects. For a scalar response they divide its variance, as numbers of trials do.
    offset
        A scalar that is added to the linear predictor.
    domain, basis
        As for `fpca`. A predictor's domain makes a landmark model, to which `predict` keeps.
    n_components
        A number or a share of variance, or a mapping by variable: for the response with
        ``"eigenbasis"`` (0.85), the predictors with ``"fpc"`` (0.85), and either with ``"frrk"``.
    criterion, same_time
        For ``"frrk"``: what chooses the numbers of components; and as for `cross_cov`.
    penalty
        For ``"frrk"`` and ``select="varying"``: a fixed penalty, in place of cross-validation.
    standardize, penalty_order
        For ``select="varying"``: whether curves are scaled to variance 1 for the penalty, and which derivative it
        measures.
    n_bootstrap, seed
        For ``"eigenbasis"``: the resamples behind its standard errors and prediction variance.
    """
    chosen = _family(family, link)
    one_of("method", method, ("auto", "frrk", "eigenbasis", "fpc"))
    one_of("select", select, (False, True, "varying"))
    one_of("criterion", criterion, ("aic", "bic"))
    one_of("penalty_order", penalty_order, (1, 2))
    if n_components is not None and method == "auto":
        raise ValueError(
            "n_components= goes with method='frrk', 'eigenbasis' or 'fpc'; the default method truncates nothing."
        )
    if penalty is not None and ((method != "frrk" and select != "varying") or not penalty > 0):
        raise ValueError("penalty= is a positive number, and goes with method='frrk' or select='varying'.")
    if select and method != "auto":
        raise ValueError(f"select= does not go with method={method!r}.")
    if not 0 <= n_bootstrap <= 10_000:
        raise ValueError(f"n_bootstrap must be from 0 to 10,000, not {n_bootstrap!r}.")
    panel, parsed = opened(data, formula)
    if offset is not None:
        parsed = replace(parsed, offsets=[*parsed.offsets, Atom(panel.find(offset), role="offset")])
    options = Options("rkhs", penalty=penalty) if method == "frrk" else Options()
    setup = Setup(panel, parsed, replace(options, basis=basis, domain=domain, weights=weights))
    name = parsed.response.label
    if isinstance(n_components, Mapping):
        n_components = {
            find(key, [a.name for a in (parsed.response, *parsed.atoms)]): count for key, count in n_components.items()
        }
    fit: CurveFLM | ScalarFLM
    if setup.curve_response:
        if not chosen.linear or select or parsed.offsets or method == "fpc":
            raise DataError(
                f"{name!r} is a curve, but family=, link=, select=, offsets and method='fpc' are for a scalar response."
            )
        if method == "frrk":
            fit = _frrk(setup, formula, n_components, criterion, same_time)
        else:
            fit = _curve_response(setup, formula, method, n_components, n_bootstrap * (n_bootstrap > 1), seed)
    elif method in ("frrk", "eigenbasis"):
        raise DataError(f"method={method!r} needs a curve response, but {name!r} has one value a subject.")
    else:
        fit = _scalar_response(
            setup, formula, chosen, method, n_components, select, (penalty, standardize, penalty_order)
        )
    if not fit._estimate.converged:
        warn(
            f"The fit of {formula!r} did not converge, so its estimates may be off. Look for outliers, or simplify it.",
            ConvergenceWarning,
        )
    return fit


def _family(name: str, link: str | None) -> Family:
    name = name.lower() if isinstance(name, str) else name
    one_of("family", name, tuple(LINKS))
    one_of(f"link for family={name!r}", link or LINKS[name][0], LINKS[name])
    return Family(name, link or LINKS[name][0])


def _count(counts: Counts, name: str, process: Process, default: float | None) -> int:
    """The number of components asked for; 0 if none was, and there is no default."""
    asked = (counts.get(name) if isinstance(counts, Mapping) else counts) or default
    usable = process.eigenvalues[process.eigenvalues > 1e-9 * process.eigenvalues[0]]
    return chosen_count(asked, usable, process.total_variance, [name]) if asked else 0


def _penalised_part(setup: Setup, model: Model, kind: str, place: int, process: Process, curves: int) -> CurvePart:
    """More functions where the system can afford them, and all that the user asked for."""
    large = setup.subjects > 2000
    if curves == 2:
        size = 5 if setup.curve_response else 8 if large else 6
    elif kind == "historical":
        size = 8
    elif setup.study.bases[place] is not None:
        size = 60
    elif setup.curve_response:
        size = 20 if large else 14
    else:
        size = int(np.clip(170 // setup.curves, 12, 40))
    # Sparse curves' smallest components are artefacts of estimation; dense ones' are real, however small.
    return terms.curve_part(kind, place, process, size, 2e-3 * (model.margins[place].report.method == "likelihood"))


def _curve_response(setup: Setup, formula: str, method: str, counts: Counts, replicates: int, seed: int) -> CurveFLM:
    model, own = setup.predictors(default=True), setup.study.model([setup.response])
    (margin,), (response,) = own.margins, own.joint.processes
    if not response.varies:
        raise DataError(f"The response {margin.name!r} does not vary: every subject has the same curve.")
    projected = margin.report.method == "projection"
    choices: dict[str, Any] = {}
    if method == "auto":
        design, labels = setup.design(model, partial(_penalised_part, setup, model))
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
        _count(share, margin.name, response, None)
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


def _frrk(setup: Setup, formula: str, counts: Counts, criterion: str, same_time: bool) -> CurveFLM:
    if [atom.role for term in setup.formula.terms for atom in term] != [None] or not setup.curves:
        raise DataError(
            f"method='frrk' takes one curve as its predictor, as in 'y ~ x', not {formula!r}. "
            "The default method takes any."
        )
    study, model = setup.study, setup.predictors(default=False)
    own = study.model([setup.response])
    kept = [
        _count(counts, margin.variable.name, process, None)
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


def _scalar_response(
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
                _count(counts, name, process, 0.85) for name, process in zip(names, model.joint.processes, strict=True)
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
            design, labels = setup.design(model, partial(_penalised_part, setup, model))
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
