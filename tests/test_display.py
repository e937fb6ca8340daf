"""Reprs and plots show the right things, and users' text stays text."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import simulations as sim
import xarray as xr
from examples_of_results import FITS, data
from matplotlib.axes import Axes
from matplotlib.figure import Figure

MARKUP = r"<script>$\oops$ & _co"


def drawn(thing):
    figure = thing if isinstance(thing, Figure) else thing.figure
    figure.canvas.draw()
    return figure


@pytest.mark.parametrize("name", FITS)
def test_every_result_prints_and_draws(name):
    ds = data()
    result = FITS[name](ds)
    assert 5 < len(repr(result).splitlines()) < 30 and max(map(len, repr(result).splitlines())) < 125
    assert result._repr_html_().count("<table") >= 2
    figures = [result.plot()] + [
        getattr(result, extra)(ds) for extra in ("plot_subjects", "plot_residuals") if hasattr(result, extra)
    ]
    for figure in map(drawn, figures):
        assert all(ax.has_data() and (ax.get_xlabel() or ax.get_ylabel()) for ax in figure.axes)


def test_users_text_is_escaped():
    ds = data().rename(y=MARKUP)
    ds = ds.assign(group=ds.group.str.cat("<b>$x^$")).rename(time="<i>")
    ds[MARKUP].attrs["units"] = "$^$"
    results = (
        ds.fda.fpca(MARKUP),
        ds.fda.flm(f"`{MARKUP}` ~ group"),
        ds.fda.sir(f"z ~ `{MARKUP}`", by="group", kind="conditional"),
    )
    for shown in ds.fda, *results:
        html = shown._repr_html_()
        assert "&lt;script&gt;" in html and "<script" not in html and "<i>" not in html and html.count("<b>") == 1
    for figure in (
        *(result.plot() for result in results[:2]),
        results[2].plot(data=ds),
        ds.fda.plot_curves(MARKUP, by="group"),
        ds.fda.plot_design(MARKUP),
    ):
        drawn(figure)


def test_plots_take_axes_and_show_the_fitted_values(sparse):
    sparse.y.attrs["units"], sparse.time.attrs["units"] = "mg", "day"
    pc, (_, ax) = sparse.fda.fpca("y"), plt.subplots()
    assert pc.plot("mean", ax=ax) is ax and (ax.get_xlabel(), ax.get_ylabel()) == ("time [day]", "mean of y [mg]")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), pc.mean)
    assert isinstance(pc.plot("scree"), Axes) and isinstance(pc.plot(), Figure)
    with pytest.raises(ValueError, match="no plot 'pie'"):
        pc.plot("pie")
    counts = sparse.y.count("obs_time")
    assert len(sparse.fda.plot_design("y").collections[0].get_offsets()) == int((counts * (counts - 1)).sum())


def test_surfaces_are_centred_on_zero_and_marked():
    fit = sim.curve_response(200)[0].fda.flm("y ~ x1 + x2 + x0")
    effect, idle = fit.plot("x1"), fit.plot("x0")
    assert effect.collections[0].norm.vmin == -effect.collections[0].norm.vmax
    assert len(effect.collections) > len(idle.collections) == 1


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020", periods=60),
        pd.to_timedelta(np.arange(60), "h"),
        xr.date_range("1900", periods=60, freq="YS", calendar="360_day", use_cftime=True),
    ],
)
def test_every_type_of_time_is_drawn(dense, times):
    ds = dense.assign_coords(time=times, age=("subject", np.arange(80.0)))
    fit = ds.fda.flm("y ~ age")
    for figure in (
        ds.fda.fpca("y").plot(),
        ds.fda.plot_curves(),
        ds.fda.plot_design(),
        fit.plot_residuals(ds),
        fit.plot_subjects(ds),
    ):
        assert drawn(figure).axes[0].has_data()


def test_many_subjects_are_drawn_as_a_density_or_a_sample():
    ds = sim.PROCESSES["waves"].draw(30_000)[0]
    assert ds.fda.fpca("y").plot("scores").collections[0].get_array().sum() == 30_000
    assert len(ds.fda.plot_curves("y").lines) <= 201


def test_the_accessor_says_what_it_recognised():
    text = repr(data().fda)
    assert "60 along 'subject'" in text and "'age', 'group'" in text and "ragged" in text
    assert "chunked" in repr(data().chunk().fda)
