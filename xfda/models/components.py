"""How many components to keep, and the table that shows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xfda.data.names import listing
from xfda.display import shortened
from xfda.errors import DataError
from xfda.models.margin import numbered
from xfda.numerics.arrays import Floats
from xfda.numerics.process import Process, components_for

DEFAULT_SHARE = 0.99

Counts = int | float | Mapping[str, int | float] | None


def whole_number(n_components: int | float | None) -> int:
    """The number of components asked for; 0 for a share or for none."""
    if n_components is None or (isinstance(n_components, float) and 0 < n_components < 1):
        return 0
    if isinstance(n_components, bool) or not isinstance(n_components, int | np.integer) or n_components < 1:
        raise ValueError(
            f"n_components must be a whole number from 1, or a share between 0 and 1, not {n_components!r}."
        )
    return int(n_components)


def chosen_count(n_components: int | float | None, variances: Any, total: float, names: Sequence[str]) -> int:
    count = whole_number(n_components)
    if count > len(variances):
        raise DataError(
            f"n_components={count} is more than the {len(variances)} that the fit of {listing(names)} has: its basis, "
            "or the positive part of its covariance, goes no further. Ask for fewer."
        )
    return count or components_for(variances, (n_components or DEFAULT_SHARE) * total)


def count_of(counts: Counts, name: str, process: Process, default: float | None) -> int:
    """The number of components asked for; 0 if none was, and there is no default."""
    asked = (counts.get(name) if isinstance(counts, Mapping) else counts) or default
    usable = process.eigenvalues[process.eigenvalues > 1e-9 * process.eigenvalues[0]]
    return chosen_count(asked, usable, process.total_variance, [name]) if asked else 0


def component_table(name: str, values: Floats, shares: Floats) -> tuple[pd.DataFrame, list[str]]:
    """The first rows, and a note of the rest."""
    columns = {name: values, "share": shares.round(4), "cumulative": shares.cumsum().round(4)}
    return shortened(pd.DataFrame(columns, pd.Index(numbered(len(shares)), name="component")), "components", 8)
