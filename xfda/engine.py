"""The only scheduler code: run a kernel on every block, and add or stack the results in a fixed order."""

from __future__ import annotations

import os
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the thread controller looks)
from threadpoolctl import ThreadpoolController

from xfda.numerics.arrays import Floats, stacked
from xfda.numerics.blocks import Block, join

T = TypeVar("T")
Item = TypeVar("Item")
Change = Callable[[Block], Block]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
PATIENCE = 2.0  # seconds of work before progress is shown
_BLOCK_CELLS = 4_000_000
_FEWEST_CELLS = 5000  # below this, a thread or a task costs more than it saves


@dataclass(frozen=True)
class Feed:
    """One field of a block: `build` applied to the same rows of each array (numpy or dask)."""

    build: Callable[..., Any]
    arrays: tuple[Any, ...]

    def then(self, function: Callable[[Any], Any]) -> Feed:
        return Feed(partial(_compose, function, self.build), self.arrays)

    @classmethod
    def combining(cls, function: Callable[..., Any], feeds: Sequence[Feed]) -> Feed:
        """A function of what several feeds build."""
        return cls(
            partial(_combine, function, _recipes(feeds)), tuple(array for feed in feeds for array in feed.arrays)
        )


def source(keys: Feed, weights: Feed, curves: Sequence[Feed], columns: Sequence[Feed] = ()) -> Source:
    """Blocks that dask reads on each pass if any measurement is chunked, else blocks in memory."""
    chunked = Chunked((keys, weights, *curves, *columns), len(curves))
    arrays = [array for feed in chunked.feeds for array in feed.arrays]
    if any(map(is_chunked, arrays)):
        return chunked
    build = chunked.builder()
    # Small blocks are built in one go: threads would only contend for the interpreter.
    parts = _split(len(arrays[0]), max(array.size for array in arrays), 8 * _FEWEST_CELLS)
    return Local(each(lambda part: build(*(array[part] for array in arrays)), parts))


def is_chunked(array: Any) -> bool:
    return type(array).__module__.startswith("dask")


@dataclass(frozen=True)
class Local:
    """Blocks in memory, which threads share out."""

    blocks: list[Block]
    started: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, block: Block) -> Local:
        fewest = _FEWEST_CELLS * (20 if block.curves[0].complete else 1)
        parts = _split(len(block), max(curves.value.size for curves in block.curves), fewest)
        return cls([block] if len(parts) == 1 else [block.take(part) for part in parts])

    def only(self, *variables: int) -> Local:
        return replace(self, blocks=[block.only(*variables) for block in self.blocks])

    def mapped(self, change: Change) -> Local:
        """With a function applied to each block, once."""
        return replace(self, blocks=each(change, self.blocks))

    def sum(self, kernel: Callable[[Block], T]) -> T:
        return reduce(add, _results(kernel, self.blocks, "fitting", self.started))

    def collect(self) -> Block:
        """Every subject, in memory."""
        return join(self.blocks)

    def rows(self, kernel: Callable[[Block], Floats], shape: tuple[int, ...]) -> Any:
        """A kernel's (subject, *shape) results, stacked."""
        parts = list(_results(kernel, self.blocks, "scoring", self.started))
        return stacked(parts, sum(map(len, parts)))


@dataclass(frozen=True)
class Chunked:
    """Blocks that dask builds from chunks. Feeds are keys, weights, so many `variables`, then columns."""

    feeds: tuple[Feed, ...]
    variables: int
    changes: tuple[Change, ...] = ()
    started: float = field(default_factory=time.monotonic)

    def only(self, *variables: int) -> Chunked:
        """Some variables; the others are not read, unless a change may need them."""
        if self.changes:
            return self.mapped(lambda block: block.only(*variables))
        return replace(self, feeds=(*self.feeds[:2], *(self.feeds[2 + v] for v in variables)), variables=len(variables))

    def mapped(self, change: Change) -> Chunked:
        """With a function applied to each block, on every pass."""
        return replace(self, changes=(*self.changes, change))

    def builder(self) -> Callable[..., Block]:
        return Feed.combining(partial(_block, self.variables, self.changes), self.feeds).build

    def sum(self, kernel: Callable[[Block], T]) -> T:
        import dask

        boxes = self._map(partial(_compose, _box, kernel), (), object, adjust_chunks={"subject": 1})
        level = list(boxes.to_delayed())
        while True:
            level = [dask.delayed(_add_boxes)(*level[i : i + 8]) for i in range(0, len(level), 8)]
            if len(level) == 1:
                total: T = compute(level[0], "fitting", self.started)[0]
                return total

    def collect(self) -> Block:
        return join(self.sum(_listed))

    def rows(self, kernel: Callable[[Block], Floats], shape: tuple[int, ...]) -> Any:
        """A kernel's (subject, *shape) results, as a dask array."""
        return self._map(kernel, shape, np.float64)

    def _map(self, kernel: Callable[[Block], Any], shape: tuple[int, ...], dtype: type, **options: Any) -> Any:
        """One fused task a block: read, build, run."""
        import dask.array as da

        arrays = [array for feed in self.feeds for array in feed.arrays]
        chunks = _subject_chunks(arrays, int(np.prod(shape)))
        inputs: list[Any] = []
        for place, array in enumerate(arrays):
            wanted = (chunks, *array.shape[1:])
            array = array.rechunk(wanted) if is_chunked(array) else _from_memory(array, wanted)
            inputs += [array, ("subject", *(f"{place}-{axis}" for axis in range(1, array.ndim)))]
        axes = {f"new-{axis}": size for axis, size in enumerate(shape)}
        return da.blockwise(
            partial(_run, kernel, self.builder()),
            ("subject", *axes),
            *inputs,
            new_axes=axes,
            concatenate=False,  # it would copy each chunk
            align_arrays=False,
            meta=np.empty((0,) * (1 + len(shape)), dtype),
            name=f"xfda-{uuid.uuid4().hex}",
            **options,
        )


Source = Local | Chunked


def _compose(outer: Callable[[Any], T], inner: Callable[..., Any], *arguments: Any) -> T:
    return outer(inner(*arguments))


def _run(kernel: Callable[[Block], T], build: Callable[..., Block], *chunks: Any) -> T:
    return kernel(build(*map(_unwrapped, chunks)))


def _unwrapped(chunk: Any) -> Any:
    """Dask wraps a chunk in a list for each axis that the result lacks."""
    return _unwrapped(chunk[0]) if isinstance(chunk, list) else chunk


def _recipes(feeds: Sequence[Feed]) -> list[tuple[Callable[..., Any], int]]:
    return [(feed.build, len(feed.arrays)) for feed in feeds]


def _combine(function: Callable[..., T], recipes: list[tuple[Callable[..., Any], int]], *arrays: Any) -> T:
    remaining = iter(arrays)
    return function(*(build(*(next(remaining) for _ in range(count))) for build, count in recipes))


def _block(variables: int, changes: Sequence[Change], keys: Floats, weights: Floats, *rest: Any) -> Block:
    block = Block(keys, weights, tuple(rest[:variables]), tuple(rest[variables:]))
    return reduce(lambda block, change: change(block), changes, block)


def _listed(block: Block) -> list[Block]:
    return [block]


def _box(result: Any) -> Any:
    box = np.empty(1, object)
    box[0] = result
    return box


def _add_boxes(*boxes: Any) -> Any:
    return _box(reduce(add, (box[0] for box in boxes)))


def _from_memory(array: Any, chunks: tuple[Any, ...]) -> Any:
    """Chunk an array, keeping counters and constants out of the task graph."""
    import dask.array as da

    if len(array) and array.strides[0] == 0:
        return da.broadcast_to(array[0], array.shape, chunks=chunks)
    if array.ndim == 1 and array.dtype == np.int64 and len(array) and (np.diff(array) == 1).all():
        return da.arange(array[0], array[-1] + 1, chunks=chunks[:1], dtype=np.int64)
    return da.from_array(array, chunks=chunks, name=False)


def _subject_chunks(arrays: list[Any], results: int) -> tuple[int, ...]:
    """The widest array's own chunks, with tiny ones joined and huge ones split."""
    widest = max(filter(is_chunked, arrays), key=lambda array: array.size)
    width = max(1, int(np.prod(widest.shape[1:])))
    most = max(1, 8 * _BLOCK_CELLS // max(width, results))
    chunks: list[int] = []
    for size in widest.chunks[0]:
        if chunks and chunks[-1] * width < _FEWEST_CELLS:
            size += chunks.pop()
        chunks += [most] * (size // most) + [size % most] * (size % most > 0)
    return tuple(chunks) or (0,)


def _split(subjects: int, cells: int, fewest: int) -> list[slice]:
    parts = max(1, min(CORES, cells // fewest), CORES * (cells // (CORES * _BLOCK_CELLS)))
    parts = min(parts, max(subjects, 1))
    return [slice(subjects * part // parts, subjects * (part + 1) // parts) for part in range(parts)]


def ragged(function: Callable[..., Any], *arrays: Any) -> Any:
    """A function of matching chunks of vectors, whose results have the first one's type and any length."""
    import dask.array as da

    inputs = [entry for array in arrays for entry in (da.asarray(array), "i")]
    unknown = {"i": lambda _: np.nan}
    return da.blockwise(function, "i", *inputs, adjust_chunks=unknown, meta=np.empty(0, arrays[0].dtype))


def compute(collection: Any, label: str, started: float | None = None) -> Any:
    """Compute a dask collection on the scheduler in force, showing progress if it takes long."""
    import dask
    from dask.callbacks import Callback

    client = _client()
    if client is None:
        with _progress(label, started) as show, serial_blas():
            watcher = Callback(
                posttask=lambda key, result, graph, state, worker: show(len(state["finished"]), len(graph))
            )
            watchers = [watcher._callback, *Callback.active]
            return dask.compute(collection, callbacks=watchers)[0]
    import distributed

    future = client.compute(collection if dask.is_dask_collection(collection) else dask.delayed(collection))
    try:
        with suppress(TimeoutError):
            distributed.wait(future, timeout=max(0.01, (started or time.monotonic()) + PATIENCE - time.monotonic()))
        if not future.done() and _watched():
            distributed.progress(future, notebook=False)
        return future.result()
    finally:
        future.cancel()


def _watched() -> bool:
    """Whether someone may be waiting at a terminal or a notebook."""
    return threading.current_thread() is threading.main_thread() and ("ipykernel" in sys.modules or sys.stderr.isatty())


def _client() -> Any:
    """The distributed client, if it is the scheduler in force."""
    if "distributed" not in sys.modules:
        return None
    import dask.base

    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def each(function: Callable[[Item], T], items: Sequence[Item], label: str = "reading") -> list[T]:
    """Apply a function on all cores, keeping the order."""
    return list(_results(function, items, label, None))


def _results(function: Callable[[Item], T], items: Sequence[Item], label: str, started: float | None) -> Iterator[T]:
    with _progress(label, started) as show, serial_blas():
        alone = len(items) == 1 or threading.current_thread().name.startswith("xfda")
        results: Iterable[T] = map(function, items) if alone else _pool(os.getpid()).map(function, items)
        for done, result in enumerate(results, start=1):
            show(done, len(items))
            yield result


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child does not inherit the threads."""
    return ThreadPoolExecutor(CORES, thread_name_prefix="xfda")


@contextmanager
def _progress(label: str, started: float | None) -> Iterator[Callable[[int, int], None]]:
    """A bar that appears, in a terminal or a notebook, once the work has tried the user's patience."""
    due = (started or time.monotonic()) + PATIENCE
    bars: list[Any] = []

    def show(done: int, total: int) -> None:
        if time.monotonic() < due or not _watched():
            return
        if not bars:
            from tqdm import tqdm

            bars.append(tqdm(desc=f"xfda: {label}", total=total, leave=False, unit=" tasks"))
        bars[0].total = total
        bars[0].update(done - bars[0].n)

    try:
        yield show
    finally:
        for bar in bars:
            bar.close()


class _Blas:
    """BLAS limits are process-wide, so the first caller sets them and the last restores them."""

    lock = threading.Lock()
    users = 0
    limit: Any = None


_controller = cache(ThreadpoolController)


@contextmanager
def serial_blas() -> Iterator[None]:
    """One BLAS thread: the matrices are small, and the blocks already use every core."""
    with _Blas.lock:
        if not _Blas.users:
            _Blas.limit = _controller().limit(limits=1, user_api="blas")
        _Blas.users += 1
    try:
        yield
    finally:
        with _Blas.lock:
            _Blas.users -= 1
            if not _Blas.users:
                _Blas.limit.restore_original_limits()
