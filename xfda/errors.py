"""What xfda raises and warns of."""

from __future__ import annotations

import os
import sys
import warnings


class DataError(ValueError):
    """The data cannot be used as they are. The message names the variable, the cause and a remedy."""


class DataWarning(UserWarning):
    """Some of the data were left out."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it had settled."""


class SeparationWarning(UserWarning):
    """The predictors separate a response's values, so only a prior keeps the fit finite."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line."""
    frame, level = sys._getframe(), 1
    inside = os.path.dirname(__file__), warnings.__file__.replace("warnings.py", "contextlib.py")
    while frame.f_back and frame.f_code.co_filename.startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
