"""scikit-learn's interface to the estimators, for use in ``Pipeline`` and ``GridSearchCV``.

``X`` is a (subject, time) array or DataFrame with NaN where nothing was measured, or a DataArray
with subjects first, which may be ragged. The fitted xfda result is ``result_``.
"""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted

from xfda.data.tables import from_wide
from xfda.errors import DataError
from xfda.models.fpca import fpca
from xfda.models.regression.flm import flm
from xfda.models.sir.fit import sir


class _Curves(BaseEstimator):  # type: ignore[misc]
    """`times` gives the times of an array's columns; by default a DataFrame's numeric headers, or else 0, 1, 2, ..."""

    times: Any

    def _dataset(self, X: Any, y: Any = None) -> xr.Dataset:
        if isinstance(X, xr.DataArray):
            ds = X.drop_vars([X.dims[0]], errors="ignore").to_dataset(name="x")
        else:
            table = pd.DataFrame(X)
            times = pd.Index(
                pd.to_numeric(table.columns.to_numpy(), errors="coerce") if self.times is None else self.times
            )
            if len(times) != table.shape[1]:
                raise DataError(f"X has {table.shape[1]} columns, but there are {len(times)} times.")
            places = range(len(times))
            table = table.set_axis(places, axis=1).reset_index(drop=True).assign(subject=range(len(table)))
            ds = from_wide(
                table,
                "subject",
                name="x",
                times=dict(zip(map(str, places), places if times.hasnans else times, strict=True)),
            )
        return ds if y is None else ds.assign(y=(ds.x.dims[0], np.asarray(y)))

    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in self.get_params(deep=False).items() if name != "times"}

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.result_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Curves):  # type: ignore[misc]
    def transform(self, X: Any) -> Any:
        return np.array(self._fitted().transform(self._dataset(X)))


class FPCATransformer(_Transformer):
    """Curves to principal component scores. The parameters are those of `xfda.fpca`."""

    def __init__(
        self,
        n_components: Any = None,
        *,
        times: Any = None,
        method: str = "auto",
        basis: Any = None,
        domain: Any = None,
    ) -> None:
        self.n_components, self.times, self.method, self.basis, self.domain = n_components, times, method, basis, domain

    def fit(self, X: Any, y: Any = None) -> Self:
        self.result_ = fpca(self._dataset(X), "x", **self._options())
        self._n_features_out = self.result_.n_components
        return self


class SIRTransformer(_Transformer):
    """Curves to the indices of sliced inverse regression. The parameters are those of `xfda.sir`."""

    def __init__(
        self,
        n_directions: int | None = None,
        *,
        times: Any = None,
        n_components: Any = None,
        slices: Any = None,
        basis: Any = None,
        domain: Any = None,
    ) -> None:
        self.n_directions, self.times, self.n_components = n_directions, times, n_components
        self.slices, self.basis, self.domain = slices, basis, domain

    def fit(self, X: Any, y: Any) -> Self:
        self.result_ = sir(self._dataset(X, y), "y ~ x", **self._options())
        self._n_features_out = self.result_.n_directions
        return self


class FLMRegressor(RegressorMixin, _Curves):  # type: ignore[misc]
    """A scalar response on one curve. The parameters are those of `xfda.flm`."""

    def __init__(
        self,
        *,
        times: Any = None,
        family: str = "gaussian",
        link: str | None = None,
        method: str = "auto",
        n_components: Any = None,
        basis: Any = None,
        domain: Any = None,
    ) -> None:
        self.times, self.family, self.link, self.method = times, family, link, method
        self.n_components, self.basis, self.domain = n_components, basis, domain

    def fit(self, X: Any, y: Any) -> Self:
        self.result_ = flm(self._dataset(X, y), "y ~ x", **self._options())
        return self

    def predict(self, X: Any) -> Any:
        return np.array(self._fitted().predict(self._dataset(X)))


class FLMClassifier(ClassifierMixin, _Curves):  # type: ignore[misc]
    """Two classes from one curve, by `xfda.flm` with the binomial family."""

    def __init__(
        self,
        *,
        times: Any = None,
        link: str | None = None,
        method: str = "auto",
        n_components: Any = None,
        basis: Any = None,
        domain: Any = None,
    ) -> None:
        self.times, self.link, self.method = times, link, method
        self.n_components, self.basis, self.domain = n_components, basis, domain

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise DataError(
                f"y has {len(self.classes_)} classes, but a binomial model takes two. Wrap it in OneVsRestClassifier."
            )
        self.result_ = flm(self._dataset(X, codes), "y ~ x", family="binomial", **self._options())
        return self

    def predict_proba(self, X: Any) -> Any:
        chance = np.array(self._fitted().predict(self._dataset(X)))
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> Any:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
