"""The one way in which kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from xfda.numerics.arrays import Floats

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, free of the GIL so that the engine's threads run side by side."""
    # Sums may be reordered, but NaN keeps its meaning: it marks padding.
    options: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no cache folder is writable
        return cast(Function, numba.njit(**options)(function))


def read_only(array: Floats) -> Floats:
    """A contiguous view that cannot be written to, so that one compilation serves every caller."""
    view = np.ascontiguousarray(array, np.float64).view()
    view.flags.writeable = False
    return view
