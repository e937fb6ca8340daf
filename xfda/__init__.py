"""Functional data analysis on xarray: sparse or dense curves, in memory or on a cluster.

Importing xfda adds the accessor ``.fda`` to Datasets and DataArrays. The estimators load on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xfda import accessor as accessor
from xfda.errors import ConvergenceWarning as ConvergenceWarning
from xfda.errors import DataError as DataError
from xfda.errors import DataWarning as DataWarning
from xfda.errors import SeparationWarning as SeparationWarning

if TYPE_CHECKING:
    from xfda.data.cf import open_dataset as open_dataset
    from xfda.data.cf import to_ragged as to_ragged
    from xfda.data.combine import concat as concat
    from xfda.data.combine import merge as merge
    from xfda.data.describe import describe as describe
    from xfda.data.periods import fold as fold
    from xfda.data.periods import window as window
    from xfda.data.quality import qc as qc
    from xfda.data.roles import set_axes as set_axes
    from xfda.data.skfda import from_skfda as from_skfda
    from xfda.data.skfda import to_skfda as to_skfda
    from xfda.data.tables import from_dataframe as from_dataframe
    from xfda.data.tables import from_wide as from_wide
    from xfda.data.tables import to_dataframe as to_dataframe
    from xfda.models.covariance import corr as corr
    from xfda.models.covariance import cov as cov
    from xfda.models.covariance import cross_cov as cross_cov
    from xfda.models.covariance import mean as mean
    from xfda.models.covariance import mean_interval as mean_interval
    from xfda.models.fpca import FPCA as FPCA
    from xfda.models.fpca import fpca as fpca
    from xfda.models.fsvd import FSVD as FSVD
    from xfda.models.fsvd import fsvd as fsvd
    from xfda.models.regression.curve_fit import CurveFLM as CurveFLM
    from xfda.models.regression.flm import flm as flm
    from xfda.models.regression.scalar_fit import ScalarFLM as ScalarFLM
    from xfda.models.sir.fit import sir as sir
    from xfda.models.sir.result import SIR as SIR
    from xfda.models.storage import load as load
    from xfda.models.validation import cross_validate as cross_validate
    from xfda.plot.data import plot_curves as plot_curves
    from xfda.plot.data import plot_design as plot_design

__version__ = "0.1.0"

_MODULES = {
    "data.cf": ["open_dataset", "to_ragged"],
    "data.combine": ["concat", "merge"],
    "data.describe": ["describe"],
    "data.periods": ["fold", "window"],
    "data.quality": ["qc"],
    "data.roles": ["set_axes"],
    "data.skfda": ["from_skfda", "to_skfda"],
    "data.tables": ["from_dataframe", "from_wide", "to_dataframe"],
    "models.covariance": ["corr", "cov", "cross_cov", "mean", "mean_interval"],
    "models.fpca": ["FPCA", "fpca"],
    "models.fsvd": ["FSVD", "fsvd"],
    "models.regression.curve_fit": ["CurveFLM"],
    "models.regression.flm": ["flm"],
    "models.regression.scalar_fit": ["ScalarFLM"],
    "models.sir.fit": ["sir"],
    "models.sir.result": ["SIR"],
    "models.storage": ["load"],
    "models.validation": ["cross_validate"],
    "plot.data": ["plot_curves", "plot_design"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}


def __dir__() -> list[str]:
    return [*_HOMES, "ConvergenceWarning", "DataError", "DataWarning", "SeparationWarning"]


if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __all__ = __dir__()

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'xfda' has no attribute {name!r}")
        return getattr(import_module(f"xfda.{_HOMES[name]}"), name)
