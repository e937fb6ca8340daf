"""Cross-validation over subjects, or over groups of them."""

from __future__ import annotations

import warnings
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from xfda.data.factors import levels_of
from xfda.data.panel import Panel
from xfda.data.roles import Data
from xfda.engine import serial_blas
from xfda.errors import DataError, DataWarning
from xfda.models.regression.curve_fit import CurveFLM
from xfda.models.regression.flm import flm
from xfda.models.regression.inputs import Input, opened
from xfda.models.sir.fit import sir
from xfda.models.study import one_of
from xfda.numerics.resampling import uniforms

MOST_FOLDS = 1000


@serial_blas()
def cross_validate(
    data: Data,
    formula: str,
    *,
    estimator: Literal["flm", "sir"] = "flm",
    folds: int = 5,
    groups: str | None = None,
    seed: int = 0,
    **options: Any,
) -> xr.Dataset:
    """Fit on all folds but one and predict that one, for each fold in turn. All tuning is redone each time.

    Parameters
    ----------
    folds
        Subjects are dealt into folds by their labels and the `seed`, so their order does not matter.
    groups
        A scalar, such as the float or the hospital, whose subjects always share a fold.
    options
        Passed to the estimator.

    Returns
    -------
    xarray.Dataset
        ``observed`` and out-of-fold ``predicted`` values, laid out as the response is; each subject's ``held_out``
        fold; ``rmse`` and ``mae``, ``log_loss`` for a binomial response, or ``error_rate`` for a category;
        the same for each fold, as ``fold_rmse`` and so on; and the ``count`` of values scored.
        Times beyond those that a fold was fitted on have no prediction.
    """
    one_of("estimator", estimator, ("flm", "sir"))
    panel, _ = opened(data, formula, options.get("by"))
    if panel.subjects.is_map:
        raise DataError(
            "Subjects here are a map. Stack its dimensions into one first, and give blocks of it as groups=."
        )
    (dim,), fold = panel.subjects.dims, _dealt(panel, folds, groups, seed)
    ds = panel.ds.assign_coords({dim: panel.ds.get_index(dim)}) if dim not in panel.ds.indexes else panel.ds
    parts, fit = [], None
    for number in range(1, fold.max() + 1):
        try:
            fit = (flm if estimator == "flm" else sir)(ds.isel({dim: fold != number}), formula, **options)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DataWarning)
                parts.append(_held_out(fit, ds.isel({dim: fold == number})))
        except DataError as error:
            raise DataError(f"With fold {number} held out: {error}") from error
    found = xr.concat(parts, dim, coords="minimal", compat="override").isel(
        {dim: np.argsort(np.argsort(fold, kind="stable"))}
    )
    found = found.assign_coords(held_out=(dim, fold)).compute()
    for name, loss in _losses(found, str(getattr(fit, "family", ""))).items():
        power = 0.5 if name == "rmse" else 1
        owner = found.held_out.broadcast_like(loss).transpose(*loss.dims).values.ravel()
        each = pd.Series(loss.values.ravel()).groupby(owner).mean().rename_axis("fold") ** power
        attrs = {
            key: found.observed.attrs[key] for key in {"units"} & set(found.observed.attrs) if name in ("rmse", "mae")
        }
        found[name], found[f"fold_{name}"] = (
            ((), float(loss.mean()) ** power, attrs),
            each.to_xarray().assign_attrs(attrs),
        )
        found["count"] = int(loss.count())
    return found.assign_attrs(formula=formula, estimator=estimator)


def _dealt(panel: Panel, folds: int, groups: str | None, seed: int) -> Any:
    """Each subject's fold, from 1. The largest groups are dealt first, each to the smallest fold."""
    keys = panel.subjects.keys()
    chances = uniforms(keys.build(*keys.arrays), 1, seed)[:, 0]
    units = len(chances)
    if groups is not None:
        factor = levels_of(panel, panel.find(groups), units)
        codes, units = np.asarray(factor.codes(panel.column(factor.name))), len(factor.labels)
        if np.isnan(codes).any():
            raise DataError(
                f"{np.count_nonzero(np.isnan(codes))} subjects have no {groups!r}. Give them a group, "
                "or leave them out."
            )
    if not 2 <= folds <= min(units, MOST_FOLDS):
        raise DataError(
            f"folds must be from 2 to {min(units, MOST_FOLDS)} here, "
            f"with {units} {'groups' if groups else 'subjects'}, not {folds!r}."
        )
    if groups is None:
        return 1 + np.argsort(np.argsort(chances)) % folds
    sizes, loads, dealt = np.bincount(codes.astype(int)), np.zeros(folds), np.zeros(units, int)
    for group in np.lexsort([np.random.default_rng(seed).random(units), -sizes]):
        dealt[group] = loads.argmin()
        loads[dealt[group]] += sizes[group]
    return 1 + dealt[codes.astype(int)]


def _held_out(fit: Any, ds: xr.Dataset) -> xr.Dataset:
    panel = fit._panel(ds, response=True)
    if isinstance(fit, CurveFLM):
        observed = panel.cells(fit._specification.response.variable)[0].assign_attrs(fit._response.attrs("{}"))
        return xr.Dataset(
            {"observed": observed, "predicted": observed.copy(data=observed.data - fit.residuals(ds).data)}
        )
    predicted = fit.predict(ds)
    response: Input | None = fit._specification.response if hasattr(fit, "_specification") else None
    reading = response.reading(panel) if response else fit._labels.readings(panel)[-1]
    values = panel.source([reading]).collect().curves[0].value[:, 0]
    if predicted.dtype.kind == "U":
        values = np.array([*map(str, fit._labels.classes.labels), ""])[np.nan_to_num(values, nan=-1).astype(int)]
    return xr.Dataset(
        {
            "observed": predicted.copy(data=values).assign_attrs(long_name=reading.variable.long_name),
            "predicted": predicted,
        }
    )


def _losses(found: xr.Dataset, family: str) -> dict[str, xr.DataArray]:
    y, p = found.observed, found.predicted
    if y.dtype.kind == "U":
        return {"error_rate": (y != p).where((y != "") & (p != ""))}
    losses = {"rmse": (y - p) ** 2, "mae": abs(y - p)}
    if family.endswith("binomial"):
        p = p.clip(1e-15, 1 - 1e-15)
        losses["log_loss"] = -(y * np.log(p) + (1 - y) * np.log1p(-p))
    return losses
