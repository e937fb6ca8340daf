"""``ds.fda``: the package's functions as methods. It keeps no state, so it follows changes to its Dataset."""

from __future__ import annotations

import sys
from types import MethodType
from typing import Any

import xarray as xr


class _Method:
    """The function of this name, with its signature and docstring, and the data as its first argument."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, accessor: _Accessor | None, owner: type) -> Any:
        function = getattr(sys.modules["xfda"], self.name)
        return function if accessor is None else MethodType(function, accessor._data)


class _Accessor:
    def __init__(self, data: xr.Dataset | xr.DataArray) -> None:
        self._data = data

    def __repr__(self) -> str:
        return repr(self.describe())

    def _repr_html_(self) -> str:
        return str(self.describe()._repr_html_())

    describe = _Method()
    set_axes = _Method()
    window = _Method()
    fold = _Method()
    to_dataframe = _Method()
    to_ragged = _Method()
    to_skfda = _Method()
    mean = _Method()
    mean_interval = _Method()
    cov = _Method()
    corr = _Method()
    fpca = _Method()
    plot_curves = _Method()
    plot_design = _Method()


@xr.register_dataarray_accessor("fda")
class DataArrayAccessor(_Accessor):
    """Functional data analysis of one variable."""


@xr.register_dataset_accessor("fda")
class DatasetAccessor(_Accessor):
    """Functional data analysis of a Dataset's curves."""

    qc = _Method()
    cross_cov = _Method()
    fsvd = _Method()
    flm = _Method()
    sir = _Method()
    cross_validate = _Method()
