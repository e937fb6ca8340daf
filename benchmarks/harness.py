"""Running replications on every core, timing, and printing tables."""

from __future__ import annotations

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import xfda
import xfda.engine


def _quiet():
    xfda.engine.CORES = 1
    warnings.simplefilter("ignore", xfda.DataWarning)


def replicate(function, runs, *arguments):
    """function(*arguments, seed) for each seed, stacked."""
    with ProcessPoolExecutor(initializer=_quiet) as pool:
        return np.array(list(pool.map(partial(function, *arguments), range(runs), chunksize=1 + runs // 50)), float)


def seconds(function, budget=2.0, most=15):
    """The median time of repeated warm calls; a call that takes long is timed once."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:] or times))


def row(*cells, header=False):
    """A line of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )
    if header:
        print("|" + " --- |" * len(cells))


def main(description, sections):
    """Run the sections named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--runs", type=int, help="replications, in place of each section's own number")
    options = parser.parse_args()
    for name in options.sections or sections:
        print(f"\n{name}\n")
        sections[name](*[options.runs] * bool(options.runs))
