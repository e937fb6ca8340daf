"""The default estimator of one process: by projection where the design allows it, else by likelihood."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from xfda.numerics import dense, resolution, sparse
from xfda.numerics.arrays import Bools
from xfda.numerics.basis import Basis
from xfda.numerics.blocks import Block, Blocks, Total
from xfda.numerics.process import Process
from xfda.numerics.survey import Survey


def fit(data: Blocks, survey: Survey, request: dense.Request, project: bool) -> tuple[Process, sparse.Report]:
    if not survey.per_time.all():
        data, survey = _AtTimes(data, survey.per_time > 0), survey.without_empty_times()
    if project:
        return dense.fit(data, survey, request)
    basis = request.basis
    if not isinstance(basis, Basis):
        basis = resolution.choose_basis(survey, request.domain, basis, request.components)
    return sparse.fit(data, survey, basis, request.free_mean)


@dataclass(frozen=True)
class _AtTimes:
    """The same blocks at only some of their shared times."""

    data: Blocks
    keep: Bools

    def sum(self, kernel: Callable[[Block], Total]) -> Total:
        keep = self.keep
        return self.data.sum(lambda block: kernel(replace(block, curves=(block.curves[0].where(keep),))))
