"""What every result can do: print itself, and save itself."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xfda.display import Summary
from xfda.errors import DataError
from xfda.models import storage


class Result(ABC):
    """Immutable. It holds parameters and perhaps scores, but no measurements."""

    @abstractmethod
    def summary(self) -> Summary:
        """What was fitted, and what was found."""

    @abstractmethod
    def _exports(self) -> Mapping[str, xr.DataArray]:
        """The arrays that other programs would want from the file."""

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def to_dataset(self, scores: bool = True) -> xr.Dataset:
        """The result as one Dataset, which `xfda.load` accepts. `scores=False` leaves out all that is per subject."""
        result: Any = self
        if not scores and hasattr(self, "_scores"):
            result = replace(result, _scores=None)
        return storage.encode(result, result._exports())

    def to_netcdf(self, path: str | os.PathLike[str], scores: bool = True) -> None:
        """Save to one NetCDF file. Lazy scores stream into it, and a failed write leaves the old file whole."""
        storage.write(self.to_dataset(scores), path)


def stored_scores(scores: Any) -> Any:
    if scores is None:
        raise DataError("This result was saved with scores=False. Compute scores with .transform(ds).")
    return scores.copy(deep=False)


def frozen(scores: Any) -> Any:
    """Scores that cannot be changed in place."""
    for array in scores.data_vars.values() if isinstance(scores, xr.Dataset) else [scores]:
        if isinstance(array.data, np.ndarray):
            array.data.flags.writeable = False
    return scores
