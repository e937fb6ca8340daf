"""The response and the categorical predictor, as the last two variables of a block."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from xfda.data.factors import Factor
from xfda.data.panel import Panel, Reading, Variable
from xfda.engine import Feed
from xfda.models.regression.inputs import Input, as_reading

KINDS = "marginal", "conditional", "partial"


@dataclass(frozen=True)
class Labels:
    response: Variable
    classes: Factor | None  # of a categorical response
    by: Factor | None

    def level_codes(self, panel: Panel, strict: bool = True) -> Feed:
        return panel.weights(None).then(np.zeros_like) if self.by is None else _codes(panel, self.by, strict)

    def readings(self, panel: Panel, strict: bool = True) -> list[Reading]:
        level = as_reading(self.by.name if self.by else "level", self.level_codes(panel, strict))
        if self.classes:
            return [level, as_reading(self.response.name, _codes(panel, self.classes, strict))]
        return [level, Input(self.response).reading(panel)]


def _codes(panel: Panel, factor: Factor, strict: bool) -> Feed:
    return Feed(partial(factor.codes, strict=strict), (panel.column(factor.name),))
