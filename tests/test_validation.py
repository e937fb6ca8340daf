"""Cross-validation, and the scikit-learn wrappers."""

import numpy as np
import pytest
import simulations as sim
from helpers import assert_close, rmse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

import xfda
from xfda.sklearn import FLMClassifier, FLMRegressor, FPCATransformer, SIRTransformer


@pytest.mark.parametrize("curve", [False, True])
def test_predictions_are_those_of_fits_without_the_fold(curve):
    ds = sim.curve_response(80)[0] if curve else sim.scalar_response(80)
    found = ds.fda.cross_validate("y ~ x1 + age", folds=4)
    own = (found.held_out == 3).values
    assert_close(found.predicted[own], ds.isel(subject=~own).fda.flm("y ~ x1 + age").predict(ds.isel(subject=own)))
    assert float(found.rmse) == pytest.approx(rmse(found.predicted, ds.y)) and int(found["count"]) == ds.y.size
    assert float(found.fold_rmse.sel(fold=3)) == pytest.approx(rmse(found.predicted[own], ds.y[own]))
    assert_close(
        ds.isel(subject=slice(None, None, -1)).chunk(subject=30).fda.cross_validate("y ~ x1 + age", folds=4).rmse,
        found.rmse,
    )


def test_groups_stay_together_and_binary_responses_get_a_log_loss(tmp_path):
    ds = sim.scalar_response(200, points=(4, 8), family="binomial")
    found = xfda.cross_validate(ds.assign(site=ds.subject % 7), "y ~ x1", family="binomial", groups="site", folds=3)
    assert (found.held_out.groupby(ds.subject % 7).std() == 0).all() and set(found.held_out.values) == {1, 2, 3}
    assert 0.4 < found.log_loss < np.log(2)
    found.to_netcdf(tmp_path / "a.nc")
    with pytest.raises(xfda.DataError, match="folds must be from 2 to 3"):
        xfda.cross_validate(ds, "y ~ x1", groups="group")


def test_sparse_curve_responses_and_categories():
    ds = sim.curve_response(100, points=(4, 8))[0]
    assert xfda.cross_validate(ds, "y ~ x1 + age", folds=3).rmse < xfda.cross_validate(ds, "y ~ 1", folds=3).rmse
    ds["side"] = ds.age.copy(data=np.where(ds.y.mean("obs_time") > 1, "up", "down"))
    assert xfda.cross_validate(ds, "side ~ y", estimator="sir", folds=3).error_rate < 0.2


@pytest.mark.parametrize("form", ["array", "frame", "ragged"])
@pytest.mark.filterwarnings("ignore::xfda.DataWarning")
def test_pipelines_and_grid_search(form):
    ds = sim.scalar_response(150, points=(6, 10) if form == "ragged" else 30)
    x, y = {"array": ds.x1.values, "frame": ds.x1.to_pandas(), "ragged": ds.x1}[form], ds.y.values
    search = GridSearchCV(
        make_pipeline(FPCATransformer(), LinearRegression()), {"fpcatransformer__n_components": [1, 3]}, cv=3
    ).fit(x, y)
    assert search.best_params_ == {"fpcatransformer__n_components": 3}
    assert cross_val_score(make_pipeline(SIRTransformer(1), LinearRegression()), x, y, cv=3).mean() > 0.2
    assert_close(clone(FLMRegressor()).fit(x, y).predict(x), ds.fda.flm("y ~ x1").predict(ds))
    assert FLMClassifier().fit(x, np.where(y > 0, "up", "down")).score(x, np.where(y > 0, "up", "down")) > 0.65


def test_transformers_name_their_output(dense):
    found = FPCATransformer(2, times=dense.time.values).set_output(transform="pandas").fit_transform(dense.y.values)
    assert list(found.columns) == ["fpcatransformer0", "fpcatransformer1"]
    assert_close(found, dense.fda.fpca("y", n_components=2).scores)
