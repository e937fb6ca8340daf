"""Several variables: joint components, cross-covariance, correlation and singular components."""

import accuracy
import numpy as np
import pytest
import simulations as sim
import xarray as xr
from helpers import assert_close, cosine, rmse
from simulations import GRID

import xfda

TRUTH = 0.6 * (sim.predictor_modes(GRID) * sim.SDS**2) @ sim.predictor_modes(GRID).T  # of x1 and x2


def pair(n, points=(4, 8), **options):
    return sim.predictors(np.random.default_rng(0), n, points, **options)


@pytest.mark.parametrize("points", [(4, 8), 40])
def test_cross_covariance_with_a_curve_and_with_a_scalar(points):
    ds, _ = pair(3000, points)
    assert rmse(ds.fda.cross_cov("x1", "x2", at=GRID), TRUTH) < 0.06
    assert_close(ds.fda.cross_cov("x2", "x1", at=GRID).T, ds.fda.cross_cov("x1", "x2", at=GRID))
    with_age = ds.fda.cross_cov("x1", "age", at=GRID)
    assert with_age.dims == ("s_x1",) and rmse(with_age, 0.6) < 0.06
    assert_close(ds.fda.cross_cov("age", "x1", at=GRID), with_age)
    assert rmse(np.diag(ds.fda.corr("x1", "x2", at=GRID)), 0.6) < 0.04
    assert_close(np.diag(ds.fda.corr("x1")), 1)


def test_the_default_beats_the_moment_estimator():
    rkhs, default = np.mean([accuracy.one_cross(0.5, True, 300, seed) for seed in range(8)], axis=0)
    assert default < 0.8 * rkhs


def test_errors_shared_at_a_visit_do_not_bias_either_method():
    rng = np.random.default_rng(0)
    time = sim.visits(rng, 3000, 3, 6)
    error, levels = rng.standard_normal(time.shape), rng.standard_normal((2, 3000, 1))
    ds = sim.curve("x", time, levels[0] + error).assign(y=(("subject", "obs_time"), levels[1] + error))
    for method in "auto", "rkhs":
        assert np.abs(np.diag(ds.fda.cross_cov("x", "y", method=method))).mean() < 0.05
    assert np.diag(ds.fda.cross_cov("x", "y", method="rkhs", same_time=True)).mean() > 0.3


def test_dense_joint_components_are_those_of_the_stacked_scaled_curves():
    ds, _ = pair(200, 201, noise=0.0)
    pc, weights = ds.fda.fpca(["x1", "x2"], n_components=4), np.sqrt(np.r_[0.5, np.ones(199), 0.5] / 200)
    blocks = [(ds[name] - ds[name].mean("subject")).values * weights for name in ("x1", "x2")]
    u, s, _ = np.linalg.svd(np.hstack([block / np.linalg.norm(block) for block in blocks]), full_matrices=False)
    assert_close(pc.eigenvalues, s[:4] ** 2, 1e-3)
    assert all(cosine(pc.scores[:, k], u[:, k]) > 0.9999 for k in range(4))


def test_joint_components_ignore_each_variables_units():
    ds, _ = pair(200)
    ds = ds.assign_coords(s_x2=ds.s_x2 + 5)
    one = ds.fda.fpca(["x1", "x2"])
    other = ds.assign(x2=ds.x2 * 1e4).assign_coords(s_x2=ds.s_x2 * 365).fda.fpca(["x1", "x2"])
    assert_close(other.scores, one.scores)
    assert_close(other.eigenfunctions["x2"], 1e4 * one.eigenfunctions["x2"])


def test_one_variable_helps_to_predict_another():
    ds, scores = pair(1000, (2, 4), correlation=0.95)
    truth = np.sin(3 * GRID) + scores["x2"] @ sim.predictor_modes(GRID).T
    joint = ds.fda.fpca(["x1", "x2"])
    alone = rmse(ds.fda.fpca("x2").predict(ds, at=GRID), truth)
    assert rmse(joint.predict(ds, at=GRID)["x2"], truth) < 0.85 * alone
    bounds = joint.predict_interval(ds[["x1"]], at=GRID)["x2"].values
    assert rmse(bounds.mean(axis=-1), truth) < 0.7 * truth.std(axis=0).mean()
    assert 0.92 < np.mean((bounds[..., 0] < truth) & (truth < bounds[..., 1])) < 0.98


def test_variables_on_one_axis_keep_their_own_domains(sparse):
    ds = sparse.assign(early=sparse.y.where(sparse.time < 0.5) ** 2)
    means = ds.fda.fpca(["y", "early"]).mean
    assert isinstance(means, xr.Dataset) and means.sizes["time"] == 101
    assert means.y.notnull().all() and means.early.sel(time=slice(0.5, None)).isnull().all()
    assert float(ds.fda.cross_cov("early", "y").s.max()) < 0.5


@pytest.mark.parametrize("method", ["auto", "rkhs"])
def test_singular_components_rebuild_the_cross_covariance(method):
    ds, _ = pair(400)
    sv = ds.fda.fsvd("x1", "x2", method=method, n_components=12)
    assert_close(
        (sv.left.T.values * sv.singular_values.values) @ sv.right.values,
        ds.fda.cross_cov("x1", "x2", method=method, basis=sv._model.joint.processes[0].basis.size),
        1e-3,
    )
    assert_close(sv.left_at(sim.FINE).values @ sv.left_at(sim.FINE).values.T / sim.FINE.size, np.eye(12), 1e-2)
    xr.testing.assert_allclose(sv.transform(ds), sv.scores)


def test_singular_scores_covary_by_the_singular_values():
    sv = pair(500, 60, noise=0.05)[0].fda.fsvd("x1", "x2", n_components=3)
    assert_close(xr.cov(sv.scores["x1"], sv.scores["x2"], "subject"), sv.singular_values, 1e-3)


def test_variables_without_common_subjects_are_refused():
    ds, _ = pair(60)
    ds = ds.assign(x1=ds.x1.where(ds.subject < 30), x2=ds.x2.where(ds.subject >= 30))
    for method in "auto", "rkhs":
        with pytest.raises(xfda.DataError, match=r"No subject has .*'x1' and 'x2'"):
            ds.fda.cross_cov("x1", "x2", method=method)
