"""Bootstrap weights that depend on neither chunking nor order."""

from __future__ import annotations

import numpy as np
from scipy.special import pdtr

from xfda.numerics.arrays import Floats

_POISSON = pdtr(np.arange(12), 1.0)


def uniforms(keys: Floats, count: int, seed: int) -> Floats:
    """(subject, count) uniform numbers, each a hash of the key, the column and the seed."""
    salts = np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)
    state = np.ascontiguousarray(keys).view(np.uint64)[:, None] ^ salts
    for multiplier in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:  # SplitMix64's finaliser
        state = (state ^ (state >> np.uint64(31))) * np.uint64(multiplier)
    return (state >> np.uint64(11)) * 2.0**-53


def bootstrap_weights(keys: Floats, replicates: int, seed: int) -> Floats:
    """(subject, 1 + replicates): ones for the data themselves, then how often each resample draws the subject."""
    return np.column_stack([np.ones(len(keys)), np.searchsorted(_POISSON, uniforms(keys, replicates, seed))])
