"""The kernels against dense linear algebra, scipy and finite differences."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.stats
from helpers import assert_close
from hypothesis import given
from hypothesis import strategies as st

from xfda.numerics import bands, likelihood, survey
from xfda.numerics.arrays import triangle
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Grid, Points, join
from xfda.numerics.conditioning import condition, decorrelated, whitened
from xfda.numerics.joint import Joint
from xfda.numerics.process import Process
from xfda.numerics.regression.inference import tail
from xfda.numerics.resampling import bootstrap_weights

seeds = st.integers(0, 10_000)


def ragged(rng, counts):
    time = np.where(np.arange(max(counts)) < np.array(counts)[:, None], rng.random((len(counts), max(counts))), np.nan)
    return Points.from_padded(time, rng.standard_normal(time.shape))


@given(seeds, st.integers(1, 6), st.integers(0, 2))
def test_splines_match_scipy(seed, order, derivative):
    rng = np.random.default_rng(seed)
    knots, time = np.cumsum(rng.random(7) + 0.1), rng.random(50)
    time = knots[0] + np.append(time, [0, 1]) * np.ptp(knots)
    basis = Basis(knots, order)
    theirs = scipy.interpolate.BSpline(np.pad(knots, order - 1, "edge"), np.eye(basis.size), order - 1)
    np.testing.assert_allclose(basis(time, derivative), theirs(time, derivative), atol=1e-9)


def test_fourier_functions_are_orthogonal_and_differentiate():
    basis, time = Basis(np.array([2.0, 6.0]), 7, period=4.0), np.linspace(2.1, 5.9, 9)
    assert_close(basis.products(), np.diag([4] + [2] * 6), 1e-9)
    assert_close(basis(time, 1), (basis(time + 1e-6) - basis(time - 1e-6)) / 2e-6)


@given(seeds)
def test_conditioning_matches_dense_algebra_for_short_and_long_subjects(seed):
    rng, basis = np.random.default_rng(seed), Basis.even((0, 1), 7)
    points, root, mean = ragged(rng, [0, 1, 4, 5, 6, 30]), rng.standard_normal((7, 5)), rng.standard_normal(7)
    noise = rng.random(points.time.size) + 0.1
    solved = condition(points.offsets, *whitened(basis.rows(points.time), points.value, mean, root, noise))
    ends, white = decorrelated(points.offsets, solved.design, solved.design)
    for i in range(len(points)):
        own = slice(*points.offsets[i : i + 2])
        z, r = basis(points.time[own]) @ root, points.value[own] - basis(points.time[own]) @ mean
        v = z @ z.T + np.diag(noise[own])
        np.testing.assert_allclose(solved.latent[i], z.T @ np.linalg.solve(v, r), atol=1e-10)
        np.testing.assert_allclose(solved.information()[i], z.T @ np.linalg.solve(v, z), atol=1e-10)
        np.testing.assert_allclose(
            white[ends[i] : ends[i + 1]].T @ white[ends[i] : ends[i + 1]], solved.information()[i], atol=1e-10
        )
        np.testing.assert_allclose(solved.precision[own], np.diag(np.linalg.inv(v)) * noise[own], atol=1e-10)
        assert solved.deviance[i] == pytest.approx(
            np.linalg.slogdet(v)[1] - np.log(noise[own]).sum() + r @ np.linalg.solve(v, r)
        )


@given(seeds, st.sampled_from([2, 30]))
def test_joint_posterior_matches_dense_algebra_with_few_or_many_measurements(seed, usual):
    rng, basis, ends = np.random.default_rng(seed), Basis.even((0, 1), 5), np.array([0.0, 1.0])
    roots = rng.standard_normal((2, 5, 5))
    processes = [Process.from_covariance(basis, r[0], r @ r.T, ends, np.array([0.1, 0.3]), r) for r in roots]
    processes.append(Process.of_scalar(50.0, 4.0, 100))
    correlations = {(0, 1): 0.2 * rng.standard_normal((5, 5)), (0, 2): 0.3 * rng.standard_normal((5, 1))}
    joint = Joint.of(processes, correlations)
    curves = ragged(rng, [0, 14, *[usual] * 4]), ragged(rng, [0, 1, 0, *[usual] * 3])
    curves += (Grid(np.array([0.5]), 50 + rng.standard_normal((6, 1))),)
    mean, covariance = joint.posterior(Block(np.zeros(6), np.ones(6), curves))
    for i in range(6):
        own = list(zip(processes, (c.points.take(slice(i, i + 1)) for c in curves), strict=True))
        z = scipy.linalg.block_diag(*(p.basis(c.time) @ p.root for p, c in own))
        r = np.concatenate([c.value - p.basis(c.time) @ p.mean for p, c in own])
        v = z @ joint.covariance @ z.T + np.diag(np.concatenate([p.noise_at(c.time) for p, c in own]))
        gain = np.linalg.solve(v, z @ joint.covariance).T
        np.testing.assert_allclose(mean[i], gain @ r, atol=1e-7)
        np.testing.assert_allclose(covariance[i], joint.covariance - gain @ z @ joint.covariance, atol=1e-7)


def test_likelihood_gradient_and_information_match_their_definitions():
    rng, basis, size = np.random.default_rng(0), Basis.even((0, 1), 5), 5
    points, weights, nodes = ragged(rng, [1, 3, 4, 12, 2]), rng.random(5) + 0.5, np.linspace(0, 1, 3)
    root, mean, log_noise = rng.standard_normal((size, size)), rng.standard_normal(size), rng.standard_normal(3)
    found = likelihood.sums(
        Block(np.zeros(5), weights, (points,)), likelihood.Frame(basis, nodes, 0, 1), mean, root, log_noise
    )

    def covariances(shift):
        inner = np.eye(size) + shift[:-3][triangle(size)[2]]
        for i in range(len(points)):
            t, y = points.take(slice(i, i + 1)).time, points.take(slice(i, i + 1)).value
            noise = np.exp(np.interp(t, nodes, log_noise + shift[-3:]))
            yield y - basis(t) @ mean, basis(t) @ root @ inner @ root.T @ basis(t).T + np.diag(noise)

    def value(shift):
        return weights @ [
            scipy.stats.multivariate_normal(cov=v).logpdf(r) + len(r) / 2 * np.log(2 * np.pi)
            for r, v in covariances(shift)
        ]

    steps = 1e-6 * np.eye(18)
    assert found.log_likelihood == pytest.approx(value(0 * steps[0]))
    assert_close(found.gradient(), [(value(step) - value(-step)) / 2e-6 for step in steps])
    base = [v for _, v in covariances(0 * steps[0])]
    slopes = [
        [np.linalg.solve(v, (moved - v) / 1e-6) for v, (_, moved) in zip(base, covariances(step), strict=True)]
        for step in steps
    ]
    fisher = np.array(
        [
            [weights @ [np.trace(a @ b) / 2 for a, b in zip(one, other, strict=True)] for other in slopes]
            for one in slopes
        ]
    )
    assert_close(found.fisher()[:15], fisher[:15], 1e-5)
    assert found.fisher()[15:, 15:].sum() == pytest.approx(fisher[15:, 15:].sum(), rel=1e-4)


@given(seeds, st.integers(2, 9))
def test_the_sample_does_not_depend_on_how_blocks_are_cut(seed, parts):
    rng = np.random.default_rng(seed)
    block = Block(rng.random(300), np.ones(300), (ragged(rng, rng.integers(0, 30, 300)),))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survey, "SAMPLE_SUBJECTS", 120)
        patch.setattr(survey, "SAMPLE_MEASUREMENTS", 1500)
        pieces = [block.take(some) for some in np.array_split(rng.permutation(300), parts)]
        together = sum(map(survey.survey, pieces[1:]), survey.survey(pieces[0]))
        np.testing.assert_array_equal(together.sample.keys, survey.survey(join(pieces)).sample.keys)


def test_ties_pair_every_reading_at_one_time():
    one = Points(np.array([0, 3, 4]), np.array([0.0, 1, 1, 5]), np.zeros(4))
    other = Points(np.array([0, 3, 5]), np.array([1.0, 1, 5, 0, 5]), np.zeros(5))
    assert list(zip(*one.ties(other), strict=True)) == [(1, 0), (1, 1), (2, 0), (2, 1), (3, 4)]


@pytest.mark.parametrize("surface", [False, True])
def test_simultaneous_critical_value_matches_simulation(surface):
    root = Basis.even((0, 1), 8)(np.linspace(0, 1, 41))
    root = np.einsum("sa,tb->stab", root, root).reshape(41, 41, -1) if surface else root
    flat = root.reshape(-1, root.shape[-1]) / np.linalg.norm(root, axis=-1).reshape(-1, 1)
    maxima = np.abs(flat @ np.random.default_rng(0).standard_normal((flat.shape[1], 6000))).max(axis=0)
    assert 0.945 < np.mean(maxima < bands.simultaneous(root[None], 0.95)) < 0.975


def test_weighted_chi_square_tail_matches_simulation():
    weights = np.array([1, 0.7, 0.2, 0.05])
    draws = np.random.default_rng(0).chisquare(1, (200_000, 4)) @ weights
    assert tail(np.quantile(draws, 0.95), weights) == pytest.approx(0.05, abs=0.003)


def test_bootstrap_weights_are_independent_poisson_draws():
    weights = bootstrap_weights(np.arange(20_000) / 20_000, 4, seed=1)[:, 1:]
    np.testing.assert_allclose(weights.mean(axis=0), 1, atol=0.03)
    np.testing.assert_allclose(np.cov(weights.T), np.eye(4), atol=0.05)
