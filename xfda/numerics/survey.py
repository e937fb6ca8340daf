"""The first pass over a variable: counts, ranges, and a bounded sample to tune on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from xfda.numerics.arrays import Floats, Ints
from xfda.numerics.blocks import Block, Grid, join

SAMPLE_SUBJECTS = 4000
SAMPLE_MEASUREMENTS = 400_000
_FEWEST = 50  # subjects that the sample keeps however long they are


@dataclass(frozen=True)
class Survey:
    subjects: int  # with at least one measurement
    weight: float
    measurements: int
    revisited: int  # subjects measured at two or more different times
    first: float
    last: float
    per_time: Ints  # on a shared grid, the measurements at each time; else empty
    sample: Block  # the subjects with the smallest keys
    level: float  # of a scalar: its weighted mean,
    squares: float  # and sum of squared deviations

    def __add__(self, other: Survey) -> Survey:
        both = join([self.sample, other.sample])
        share, gap = other.weight / (self.weight + other.weight or 1), other.level - self.level
        return Survey(
            self.subjects + other.subjects,
            self.weight + other.weight,
            self.measurements + other.measurements,
            self.revisited + other.revisited,
            min(self.first, other.first),
            max(self.last, other.last),
            self.per_time + other.per_time,
            smallest(both, both.counts),
            self.level + share * gap,
            self.squares + other.squares + self.weight * share * gap**2,
        )

    @property
    def variance(self) -> float:
        """Of a scalar."""
        return self.squares / self.weight * self.subjects / max(self.subjects - 1, 1)

    def without_empty_times(self) -> Survey:
        """On a shared grid, leave out the times at which nobody was measured."""
        if self.per_time.all():
            return self
        keep = self.per_time > 0
        return replace(
            self, per_time=self.per_time[keep], sample=replace(self.sample, curves=(self.sample.curves[0].where(keep),))
        )


@dataclass(frozen=True)
class Census:
    """A survey of each variable, and a sample of whole subjects."""

    surveys: tuple[Survey, ...]
    subjects: int
    weight: float
    sample: Block

    def __add__(self, other: Census) -> Census:
        surveys = tuple(one + two for one, two in zip(self.surveys, other.surveys, strict=True))
        both = join([self.sample, other.sample]) if len(surveys) > 1 or self.sample.columns else None
        sample = surveys[0].sample if both is None else smallest(both, _load(both))
        return Census(surveys, self.subjects + other.subjects, self.weight + other.weight, sample)

    @property
    def whole(self) -> bool:
        """Whether the sample holds every subject."""
        return len(self.sample) == self.subjects


def census(block: Block) -> Census:
    surveys, load = tuple(survey(block.only(v)) for v in range(len(block.curves))), _load(block)
    sample = smallest(block, load) if len(surveys) > 1 or block.columns else surveys[0].sample
    return Census(surveys, int(np.count_nonzero(load)), float(block.weights @ (load > 0)), sample)


def if_small(blocks: Sequence[Block]) -> Block | None:
    """The subjects that count, if a sample would hold them all."""
    load = np.concatenate([_load(block) for block in blocks])
    if np.count_nonzero(load) > SAMPLE_SUBJECTS or load.sum() >= SAMPLE_MEASUREMENTS:
        return None
    whole = blocks[0] if len(blocks) == 1 else join(blocks)
    return whole if load.all() else whole.take(np.flatnonzero(load))


def _load(block: Block) -> Ints:
    """Measurements per variable, so that many variables do not shrink the sample."""
    return np.where(block.weights > 0, -(-block.counts // len(block.curves)), 0)


def survey(block: Block) -> Survey:
    """Survey a one-variable block."""
    curves = block.curves[0]
    counts = np.where(block.weights > 0, curves.counts, 0)
    if isinstance(curves, Grid):
        holed = (counts > 0) & (counts < curves.time.size)
        per_time = np.count_nonzero(counts) - np.count_nonzero(np.isnan(curves.value[holed]), axis=0)
        times, revisited = curves.time[per_time > 0], np.count_nonzero(counts > 1)
    else:
        per_time = np.zeros(0, np.int64)
        starts, ends = curves.time[curves.offsets[:-1][counts > 0]], curves.time[curves.offsets[1:][counts > 0] - 1]
        times, revisited = np.concatenate([starts, ends]), np.count_nonzero(ends > starts)
    level = squares = 0.0
    if isinstance(curves, Grid) and curves.time.size == 1 and counts.any():
        values, weights = curves.value[counts > 0, 0], block.weights[counts > 0]
        level = float(values[0] + np.average(values - values[0], weights=weights))
        squares = float(weights @ (values - level) ** 2)
    return Survey(
        int(np.count_nonzero(counts)),
        float(block.weights @ (counts > 0)),
        int(counts.sum()),
        int(revisited),
        float(times.min(initial=np.inf)),
        float(times.max(initial=-np.inf)),
        per_time,
        smallest(block, counts),
        level,
        squares,
    )


def smallest(block: Block, counts: Ints) -> Block:
    """The measured subjects in order of key, up to the one that reaches a bound."""
    chosen = np.flatnonzero(counts)
    if chosen.size > SAMPLE_SUBJECTS:
        chosen = chosen[np.argpartition(block.keys[chosen], SAMPLE_SUBJECTS)[:SAMPLE_SUBJECTS]]
    chosen = chosen[np.argsort(block.keys[chosen], kind="stable")]
    chosen = chosen[: max(_FEWEST, np.searchsorted(np.cumsum(counts[chosen]), SAMPLE_MEASUREMENTS) + 1)]
    return block if np.array_equal(chosen, np.arange(len(block))) else block.take(chosen)


def rekeyed(block: Block, variables: Sequence[int]) -> Block:
    """All the data, with keys and order that follow from the ranks of these variables' measurements.

    Folds and subsamples then depend on neither labels, order nor units.
    """
    marks: list[Floats] = []
    for curves in (block.curves[v] for v in variables):
        if curves.complete:
            marks.extend(curves.value[:, [0, curves.time.size // 2, -1]].T)
        else:
            points = curves.points
            ends = np.where(points.counts > 0, [points.offsets[:-1], points.offsets[1:] - 1], -1)
            marks.extend(
                [*np.append(points.time, -np.inf)[ends], *np.append(points.value, -np.inf)[ends], points.counts * 1.0]
            )
    keys = np.empty(len(block))
    keys[np.lexsort([block.keys, *marks])] = (np.arange(len(block)) + 0.5) * (np.sqrt(5) - 1) / 2 % 1
    return replace(block, keys=keys).take(np.argsort(keys))
