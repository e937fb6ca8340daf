"""What it costs a regression that its sparse predictors' mean and covariance were estimated."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from xfda.numerics.arrays import Floats
from xfda.numerics.regression.design import Design, Features


def plug_in_variance(design: Design, sample: Sequence[Features], subjects: int) -> Floats:
    """A covariance of the features which, added to each subject's, widens the bands by the right amount.

    An error dC in the covariance moves a subject's expected latent vector by S dC g, S being its
    conditional covariance. That is shared among subjects and lies in as many directions as the
    covariance has resolved, so it acts on the coefficients like independent noise of this size.
    """
    found = [(f.slopes, f.latent_spread) for f in sample if f.slopes is not None and f.latent_spread is not None]
    if not design.sparse or not found:
        return np.zeros((design.fixed, design.fixed))
    count = sum(len(spread) for _, spread in found)
    spread = np.sum([spread.sum(axis=0) for _, spread in found], axis=0) / count
    slopes = np.sum([slopes.mean(axis=0) * len(spread) for slopes, spread in found], axis=0) / count
    error = design.joint.estimation_error / 2
    resolved = np.sum((design.joint.covariance - spread) * error)
    return slopes @ spread @ error @ spread @ slopes.T * np.sqrt(subjects / max(resolved, 1 / subjects))
