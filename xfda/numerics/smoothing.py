"""Penalised least squares along a whole path of penalties, from one eigendecomposition."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from xfda.numerics.arrays import Floats
from xfda.numerics.basis import Basis

PENALTIES = 10 ** np.arange(-12, 2.1, 0.25)
_PIVOT = 1e-4


def roughness(basis: Basis) -> Floats:
    """The integral of the squared second derivative, with the domain scaled to [0, 1]."""
    return basis.products(2) * basis.span**3


def path(gram: Floats, moment: Floats, penalty: Floats, strengths: Floats = PENALTIES) -> tuple[Floats, Floats]:
    """Minimisers (strength, coefficient) of c' gram c - 2 c' moment + strength c' penalty c, and their df."""
    both = gram + _PIVOT * penalty
    share, vectors = scipy.linalg.eigh(gram, both + 1e-13 * np.diag(np.diag(both) + np.trace(gram)), check_finite=False)
    share = np.clip(share, 0, 1)
    inverse = 1 / (share + np.outer(strengths / _PIVOT, 1 - share))
    return (inverse * (moment @ vectors)) @ vectors.T, inverse @ share


def pooled_mean(basis: Basis, time: Floats, value: Floats) -> tuple[Floats, float]:
    """A smoothing spline through all points as if independent, tuned by GCV; and its df."""
    design, count, centre = basis(time), len(time), value.mean()
    value = value - centre
    gram, moment = design.T @ design / count, value @ design / count
    fits, df = path(gram, moment, roughness(basis))
    error = value @ value / count - 2 * fits @ moment + np.einsum("sk,sk->s", fits @ gram, fits)
    # Errors that rounding cannot tell from zero count alike, and the smoothest fit wins.
    score = (np.maximum(error, 0) + 1e-8 * value.var()) / np.maximum(1 - 1.4 * df / count, 1e-3) ** 2
    best = len(score) - 1 - int(np.argmin(score[::-1]))
    return fits[best] + centre * basis.constant, float(df[best])
