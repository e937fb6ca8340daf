"""Slow, literal forms of the published estimators, written from their equations alone."""

from math import factorial

import numpy as np
import scipy.linalg

BERNOULLI = {
    0: lambda x: 1 + 0 * x,
    1: lambda x: x - 1 / 2,
    2: lambda x: x**2 - x + 1 / 6,
    4: lambda x: x**4 - 2 * x**3 + x**2 - 1 / 30,
}


def sobolev_kernel(s, t, first=0):
    """K_2 on [0, 1]; from first=2, only the part that the curvature penalises."""
    s, t = np.asarray(s)[:, None], np.asarray(t)[None]
    lower = sum(BERNOULLI[k](s) * BERNOULLI[k](t) / factorial(k) ** 2 for k in range(first, 3))
    return lower - BERNOULLI[4](np.abs(s - t)) / factorial(4)


def subjects_of(ds, name, time):
    """(times, values) for each subject."""
    return [(t[~np.isnan(y)], y[~np.isnan(y)]) for t, y in zip(ds[time].values, ds[name].values, strict=True)]


def smoothing_spline(subjects, penalty):
    """Minimise the subjects' average mean squared error plus penalty times the curvature."""
    t, y = (np.concatenate(column) for column in zip(*subjects, strict=True))
    counts = np.concatenate([np.full(len(own), len(own)) for own, _ in subjects])
    lines = np.column_stack([np.ones_like(t), t])
    system = np.block(
        [[sobolev_kernel(t, t, 2) + penalty * len(subjects) * np.diag(counts), lines], [lines.T, np.zeros((2, 2))]]
    )
    solution = np.linalg.solve(system, np.append(y, [0, 0]))
    return lambda at: sobolev_kernel(at, t, 2) @ solution[:-2] + solution[-2] + solution[-1] * at


def representer(xs, ys, penalty, keep=lambda j, k, s, t: True):
    """Equations (13) and (14) for centred data: the matrix A of Lemma 2, and all the times S and T."""
    s, t = (np.concatenate([times for times, _ in own]) for own in (xs, ys))
    rows, start_x, start_y = [], 0, 0
    for (own_s, u), (own_t, v) in zip(xs, ys, strict=True):
        pairs = [(j, k) for j in range(len(u)) for k in range(len(v)) if keep(j, k, own_s[j], own_t[k])]
        rows += [(start_x + j, start_y + k, u[j] * v[k], len(pairs)) for j, k in pairs]
        start_x, start_y = start_x + len(u), start_y + len(v)
    j, k, products, pairs = map(np.array, zip(*rows, strict=True))
    gram = sobolev_kernel(s[j], s[j]) * sobolev_kernel(t[k], t[k])
    matrix = np.zeros((len(s), len(t)))
    matrix[j, k] = np.linalg.solve(gram + penalty * (1 / pairs).sum() * np.diag(pairs), products)
    return matrix, s, t


def lemma_2(matrix, s, t, at, count):
    """Singular values, and both sets of singular functions at `at`."""
    nodes = (np.arange(2000) + 0.5) / 2000
    p, q = (sobolev_kernel(own, nodes) @ sobolev_kernel(nodes, own) / nodes.size for own in (s, t))

    def side(p, middle, times):
        values, vectors = np.linalg.eigh(p)
        half = (vectors * np.sqrt(values.clip(0))) @ vectors.T
        squares, w = (part[..., ::-1][..., :count] for part in np.linalg.eigh(half @ middle @ half))
        # P^(-1/2) W, without inverting the nearly singular P.
        return np.sqrt(squares), (sobolev_kernel(at, times) @ middle @ half @ w / squares).T

    (values, left), (_, right) = side(p, matrix @ q @ matrix.T, s), side(q, matrix.T @ p @ matrix, t)
    return values, left, right


def sliced_inverse_regression(x, y, level, sizes):
    """Partial SIR's eigenvalues and directions; `sizes` has each level's slices."""
    kernel = covariance = 0
    for code, own in enumerate(sizes):
        z = x[level == code][np.argsort(y[level == code], kind="stable")]
        z = z - z.mean(axis=0)
        covariance = covariance + z.T @ z / len(x)
        kernel = kernel + sum(
            len(part) / len(x) * np.outer(part.mean(0), part.mean(0)) for part in np.split(z, np.cumsum(own)[:-1])
        )
    values, vectors = scipy.linalg.eigh(kernel, covariance)
    return values[::-1], vectors[:, ::-1]


def conditional_curve(mean, covariance, noise, seen, values):
    """The normal conditional mean and variance on a grid, given noisy values at the places `seen`."""
    gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)] + np.diag(noise[seen]))
    return mean + gain @ (values - mean[seen]), np.diag(covariance - gain @ covariance[seen])
