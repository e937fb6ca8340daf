import os
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pandas as pd
import pytest
import simulations as sim
from hypothesis import settings

import xfda

matplotlib.use("agg")
settings.register_profile("quick", max_examples=8, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Real data and peers' figures, which live beside the project."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the folder ../shared is missing")
    return SHARED


@pytest.fixture(scope="session")
def table(shared):
    return lambda name, **options: pd.read_csv(shared / "data" / f"{name}.csv", **options)


@pytest.fixture(scope="session")
def macs(table):
    return xfda.from_dataframe(table("macs"), subject="id", time="time")


@pytest.fixture
def sparse():
    return sim.PROCESSES["waves"].draw(150)[0].fda.set_axes("subject", "time")


@pytest.fixture
def dense():
    return sim.PROCESSES["waves"].draw(80, points=60)[0]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
