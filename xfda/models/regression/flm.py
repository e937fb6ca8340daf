"""The one call for every functional linear model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from xfda import engine
from xfda.data.names import find
from xfda.data.roles import Data
from xfda.errors import ConvergenceWarning, DataError, warn
from xfda.models.components import Counts
from xfda.models.regression.curve_fit import CurveFLM
from xfda.models.regression.curve_methods import fit_curve_response, fit_frrk
from xfda.models.regression.formula import Atom
from xfda.models.regression.inputs import opened
from xfda.models.regression.scalar_fit import ScalarFLM
from xfda.models.regression.scalar_methods import fit_scalar_response
from xfda.models.regression.setup import Setup
from xfda.models.study import Domain, Options, Weights, one_of
from xfda.numerics.regression.family import LINKS, Family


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
            fit = fit_frrk(setup, formula, n_components, criterion, same_time)
        else:
            fit = fit_curve_response(setup, formula, method, n_components, n_bootstrap * (n_bootstrap > 1), seed)
    elif method in ("frrk", "eigenbasis"):
        raise DataError(f"method={method!r} needs a curve response, but {name!r} has one value a subject.")
    else:
        fit = fit_scalar_response(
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
