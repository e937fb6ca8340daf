"""The block: some subjects' measurements as plain arrays, whatever layout they came from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from xfda.numerics.arrays import Bools, Floats, Ints
from xfda.numerics.compiled import kernel, read_only

Total = TypeVar("Total")


@dataclass(frozen=True)
class Points:
    """Ragged curves: subject i owns entries offsets[i]:offsets[i + 1], ascending in time."""

    offsets: Ints
    time: Floats
    value: Floats

    @classmethod
    def from_padded(cls, time: Floats, value: Floats) -> Points:
        """Keep the cells of two (subject, obs) arrays that have both a time and a value."""
        offsets, time, value, ascends = _pack(read_only(np.atleast_2d(time)), read_only(value))
        points = cls(offsets, time, value)
        if ascends:
            return points
        order = np.lexsort((points.value, points.time, points.owner))
        return cls(points.offsets, points.time[order], points.value[order])

    @classmethod
    def blank(cls, time: Floats) -> Points:
        """One subject with zeros at these times, who stands for all that share them."""
        return cls(np.array([0, time.size]), time, np.zeros(time.size))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def points(self) -> Points:
        return self

    @property
    def counts(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owner(self) -> Ints:
        """The subject of each measurement."""
        return np.repeat(np.arange(len(self)), self.counts)

    def take(self, subjects: Ints | slice) -> Points:
        if isinstance(subjects, slice):
            start, stop, _ = subjects.indices(len(self))
            part = slice(self.offsets[start], self.offsets[stop])
            return Points(self.offsets[start : stop + 1] - part.start, self.time[part], self.value[part])
        counts = self.counts[subjects]
        offsets = _offsets(counts)
        entries = np.arange(offsets[-1]) + np.repeat(self.offsets[subjects] - offsets[:-1], counts)
        return Points(offsets, self.time[entries], self.value[entries])

    def where(self, keep: Bools) -> Points:
        """The measurements whose entry of `time` is kept."""
        return self if keep.all() else Points(_offsets(keep)[self.offsets], self.time[keep], self.value[keep])

    def totals(self, terms: Floats) -> Floats:
        """Each subject's sum of `terms`, whose first axis runs over the measurements."""
        totals, seen = np.zeros((len(self), *terms.shape[1:])), self.counts > 0
        totals[seen] = np.add.reduceat(terms, self.offsets[:-1][seen])
        return totals

    @property
    def complete(self) -> bool:
        """Whether these are whole curves on a shared grid."""
        return False

    def levels(self) -> Floats:
        """Each subject's plain average; 0 without measurements."""
        return self.totals(self.value) / np.maximum(self.counts, 1)

    def anomalies(self) -> Points:
        return Points(self.offsets, self.time, self.value - self.levels()[self.owner])

    def ties(self, other: Points) -> tuple[Ints, Ints]:
        """Entries here and in `other` of every pair that has the same subject and time."""
        return _ties(self.offsets, read_only(self.time), other.offsets, read_only(other.time))


@dataclass(frozen=True)
class Grid:
    """Curves on shared ascending times: `value` is (subject, time), NaN where not measured."""

    time: Floats
    value: Floats

    def __len__(self) -> int:
        return len(self.value)

    @cached_property
    def points(self) -> Points:
        return Points.from_padded(self.time, self.value)

    @cached_property
    def _scanned(self) -> tuple[Ints, int]:
        return _scan(read_only(self.value))

    @property
    def counts(self) -> Ints:
        return self._scanned[0]

    @property
    def complete(self) -> bool:
        return bool((self.counts == self.time.size).all())

    def has_suspects(self) -> bool:
        """Whether any value is in the range of the codes that stand for missing data."""
        return self._scanned[1] > 0

    def take(self, subjects: Ints | slice) -> Grid:
        return Grid(self.time, self.value[subjects])

    def where(self, keep: Bools) -> Grid:
        return self if keep.all() else Grid(self.time[keep], np.compress(keep, self.value, axis=1))

    def levels(self) -> Floats:
        return np.nansum(self.value, axis=1) / np.maximum(self.counts, 1)

    def anomalies(self) -> Grid:
        return Grid(self.time, self.value - self.levels()[:, None])


Curves = Points | Grid


@dataclass(frozen=True)
class Block:
    """Some subjects' curves, one entry per variable.

    `keys` are uniform on [0, 1) and follow from the labels, so samples and folds drawn by key
    depend on neither chunking nor order.
    """

    keys: Floats
    weights: Floats
    curves: tuple[Curves, ...]
    columns: tuple[Floats, ...] = ()  # anything else, with a row per subject

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def counts(self) -> Ints:
        """Measurements of each subject, over all variables."""
        return sum((curves.counts for curves in self.curves), np.zeros(len(self), np.int64))

    def take(self, subjects: Ints | slice) -> Block:
        curves, columns = tuple(c.take(subjects) for c in self.curves), tuple(c[subjects] for c in self.columns)
        return Block(self.keys[subjects], self.weights[subjects], curves, columns)

    def weighed(self) -> Block:
        """The subjects whose weight is above 0."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))

    def sum(self, kernel: Callable[[Block], Total]) -> Total:
        """A block can stand for all the data."""
        return kernel(self)

    def only(self, *variables: int) -> Block:
        return Block(self.keys, self.weights, tuple(self.curves[v] for v in variables))

    def pieces(self, size: int, overhead: int = 1) -> Iterator[Block]:
        """Consecutive parts of about `size` measurements, a subject counting for `overhead` more; at least one."""
        load = np.cumsum(self.counts + overhead)
        parts = -(-load[-1] // size) if len(self) else 1
        if parts == 1:
            yield self
            return
        ends = np.unique(np.searchsorted(load, load[-1] * np.arange(1, parts + 1) // parts)) + 1
        for start, stop in zip([0, *ends[:-1]], ends, strict=True):
            yield self.take(slice(start, stop))


class Blocks(Protocol):
    """All the subjects, wherever they are kept."""

    def sum(self, kernel: Callable[[Block], Total]) -> Total:
        """One pass: add up a kernel's results over the blocks."""


def join(blocks: Sequence[Block]) -> Block:
    """The subjects of several blocks, one after another."""
    curves = tuple(_join_curves(parts) for parts in zip(*(block.curves for block in blocks), strict=True))
    columns = tuple(np.concatenate(parts) for parts in zip(*(block.columns for block in blocks), strict=True))
    return Block(np.concatenate([b.keys for b in blocks]), np.concatenate([b.weights for b in blocks]), curves, columns)


def _join_curves(parts: Sequence[Curves]) -> Curves:
    value = np.concatenate([part.value for part in parts])
    if isinstance(parts[0], Grid):
        return Grid(parts[0].time, value)
    return Points(_offsets(np.concatenate([p.counts for p in parts])), np.concatenate([p.time for p in parts]), value)


def _offsets(counts: Ints | Bools) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


@kernel
def _pack(time: Floats, value: Floats) -> tuple[Ints, Floats, Floats, bool]:
    offsets = np.zeros(len(value) + 1, np.int64)
    for i in range(len(value)):
        row, count = min(i, len(time) - 1), 0
        for j in range(value.shape[1]):
            count += (value[i, j] == value[i, j]) & (time[row, j] == time[row, j])
        offsets[i + 1] = offsets[i] + count
    times, values, ascends = np.empty(offsets[-1]), np.empty(offsets[-1]), True
    for i in range(len(value)):
        row, place, j = min(i, len(time) - 1), offsets[i], 0
        while place < offsets[i + 1]:
            t, y = time[row, j], value[i, j]
            j += 1
            if t == t and y == y:
                if place > offsets[i] and (t < times[place - 1] or (t == times[place - 1] and y < values[place - 1])):
                    ascends = False
                times[place], values[place] = t, y
                place += 1
    return offsets, times, values, ascends


@kernel
def _ties(offsets: Ints, time: Floats, other_offsets: Ints, other_time: Floats) -> tuple[Ints, Ints]:
    here, there = np.empty(0, np.int64), np.empty(0, np.int64)
    for filling in range(2):  # count, then fill
        count = 0
        for i in range(len(offsets) - 1):
            start, stop = other_offsets[i], other_offsets[i + 1]
            for j in range(offsets[i], offsets[i + 1]):
                while start < stop and other_time[start] < time[j]:
                    start += 1
                other = start
                while other < stop and other_time[other] == time[j]:
                    if filling:
                        here[count], there[count] = j, other
                    count, other = count + 1, other + 1
        if not filling:
            here, there = np.empty(count, np.int64), np.empty(count, np.int64)
    return here, there


@kernel
def _scan(value: Floats) -> tuple[Ints, int]:
    counts, suspects = np.empty(len(value), np.int64), 0
    for i in range(len(value)):
        count = 0
        for j in range(value.shape[1]):
            count += value[i, j] == value[i, j]
            suspects += (value[i, j] <= -999) | (value[i, j] >= 9999)
        counts[i] = count
    return counts, suspects
