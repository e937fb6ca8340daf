"""Tables as people save them give the same Dataset as clean ones, or a message that names the cause."""

import io

import numpy as np
import pandas as pd
import pytest
import simulations as sim
import xarray as xr
from helpers import assert_close

import xfda


@pytest.fixture(scope="module")
def clean():
    table = sim.PROCESSES["lines"].draw(40)[0].fda.to_dataframe().rename(columns={"subject": "id"})
    table["time"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((table.time * 700).round(), "D")
    return table.assign(age=30 + table.id % 7, sex=np.where(table.id % 2, "f", "m"))


def read(table, **options):
    return xfda.from_dataframe(table, "id", "time", **options)


def through_csv(table, edit=lambda text: text, **options):
    return pd.read_csv(io.StringIO(edit(table.to_csv(index=False, **options))))


def through_excel(table):
    file = io.BytesIO()
    table.to_excel(file, index=False)
    return pd.read_excel(file)


VARIANTS = {
    "csv": through_csv,
    "excel": through_excel,
    "blank rows": lambda t: through_csv(t, lambda text: text.replace("\n", "\n,,,,\n", 3)),
    "trailing separators": lambda t: through_csv(t, lambda text: text.replace("\n", ",\n")),
    "spaces after separators": lambda t: through_csv(t, lambda text: text.replace(",", ", ")),
    "upper-case headers": lambda t: t.rename(columns=str.upper),
    "day first": lambda t: through_csv(t, date_format="%d/%m/%Y"),
    "month first": lambda t: through_csv(t, date_format="%m/%d/%Y"),
    "month names": lambda t: through_csv(t, date_format="%d %b %Y"),
    "two-digit years": lambda t: through_csv(t, date_format="%d-%b-%y"),
    "mixed spellings": lambda t: t.assign(
        time=np.where(t.index % 2, t.time.dt.strftime("%Y-%m-%d"), t.time.dt.strftime("%d %B %Y"))
    ),
    "time zone": lambda t: t.assign(time=t.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "date objects": lambda t: t.assign(time=t.time.dt.date),
    "periods": lambda t: t.assign(time=t.time.dt.to_period("D")),
    "nullable": lambda t: t.convert_dtypes(),
    "arrow": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda t: t.astype({"id": "category", "sex": "category", "time": "category"}),
    "objects": lambda t: t.astype(object),
    "numbers as text": lambda t: t.astype({"y": str, "age": str}),
    "index": lambda t: t.set_index(["id", "time"]),
    "scalars missing on some rows": lambda t: t.assign(age=t.age.mask(t.duplicated("id") & (t.index % 3 == 0))),
    "letter case of levels": lambda t: t.assign(
        sex=t.sex.where(t.id % 3 > 0, t.sex.str.upper().replace({"F": "f ", "M": " m"}))
    ),
    "letter case within a subject": lambda t: t.assign(
        sex=t.sex.map({"f": "female", "m": "male"}).where(t.index % 3 > 0, lambda s: s.str.title())
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_fit(clean, variant):
    ours, expected = read(VARIANTS[variant](clean)), read(clean)
    np.testing.assert_array_equal(ours.fda.fpca("y").scores[ours.fda.fpca("y").scores.dims[0]], np.arange(40))
    assert_close(ours.fda.flm("y ~ age + sex").predict(ours), expected.fda.flm("y ~ age + sex").predict(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.assign(time=[f"0{i % 9 + 1}/0{i % 7 + 1}/2020" for i in range(len(t))]),
            "day first or month first",
        ),
        (
            lambda t: t.assign(time=t.time.astype(str).where(t.index != 4, "baseline")),
            "'time' is the time, but holds the text 'baseline'",
        ),
        (lambda t: t.assign(time=[f"{i},5" for i in range(len(t))]), "holds the text '0,5'.*decimal=','"),
        (lambda t: t.assign(id=t.id.mask(t.duplicated("id"))), "have values but no 'id'.*ffill"),
        (lambda t: t.rename(columns={"time": "tme"}), "no column 'time'. Did you mean 'tme'"),
        (lambda t: t.set_axis(["id", "time", "y", "y", "sex"], axis=1), "several columns called 'y'"),
        (lambda t: t[:0], "no rows"),
    ],
)
def test_ambiguous_tables_are_refused(clean, change, message):
    with pytest.raises(xfda.DataError, match=message):
        read(change(clean))


@pytest.mark.parametrize(
    ("text", "named"),
    [(lambda a: a.astype(str).replace("30", "<31"), "'<31'"), (lambda a: a.astype(str) + ",5", "'30,5'")],
)
def test_numbers_that_arrived_as_text_are_never_a_category(clean, text, named):
    ds = read(clean.assign(age=text(clean.age)))
    with pytest.raises(xfda.DataError, match=f"'age' should be numeric, but holds the text {named}"):
        ds.fda.flm("y ~ age")
    assert ds.fda.flm("y ~ C(age)").coef["age"].sizes["age"] == 6


def test_rows_without_a_time_are_counted(clean):
    with pytest.warns(xfda.DataWarning, match="2 rows have no 'time'"):
        ds = read(clean.assign(time=clean.time.mask(clean.index.isin([5, 9]))))
    assert int(ds.y.count()) == len(clean) - 2


def test_declared_kinds(clean):
    assert read(clean, curves="age").age.ndim == 2
    assert read(clean.assign(age=clean.age.mask(clean.duplicated("id"))), scalars="age").age.ndim == 1
    with pytest.raises(xfda.DataError, match="'y' is given as a scalar, but changes within subject 0"):
        read(clean, scalars="y")


def test_a_categoricals_order_sets_the_reference(clean):
    ds = read(clean.assign(sex=pd.Categorical(clean.sex, ["unused", "m", "f"])))
    assert list(ds.fda.flm("y ~ sex").coef["sex"].sex) == ["f"]


def test_the_way_back_to_a_table(clean):
    before = clean.copy()
    back = read(clean).fda.to_dataframe()
    key = ["id", "time", "y"]
    pd.testing.assert_frame_equal(
        back.sort_values(key, ignore_index=True), clean.sort_values(key, ignore_index=True), check_dtype=False
    )
    pd.testing.assert_frame_equal(clean, before)


def test_wide_tables(dense):
    wide = dense.y.to_pandas().assign(site="north").rename_axis("sample").reset_index()
    for table in wide, through_csv(wide), wide[wide.columns[::-1]][::-1]:
        ds = xfda.from_wide(table, "sample", name="y", time="nm", units={"nm": "nm"})
        assert_close(ds.y, dense.y)
        assert_close(ds.nm, dense.time)
        assert ds.site.dims == ("sample",) and ds.nm.attrs["units"] == "nm"
    named = xfda.from_wide(pd.DataFrame({"week8": [1.0, 2], "week0": [3.0, 4]}), times={"week8": 8, "week0": 0})
    xr.testing.assert_equal(named.value, xr.DataArray([[3.0, 1], [4, 2]], {"subject": [0, 1], "time": [0, 8]}))
    with pytest.raises(xfda.DataError, match="has several rows"):
        xfda.from_wide(pd.concat([wide, wide]), "sample")


def test_a_row_of_totals_is_not_a_subject():
    table = pd.DataFrame({"id": ["a", "a", "b", "Total"], "t": [0, 1, 0, 1], "y": [1.0, 2, 3, 6]})
    with pytest.raises(xfda.DataError, match="'Total', which looks like a summary"):
        xfda.from_dataframe(table, "id", "t")


def test_both_unicode_spellings_are_one_label():
    spellings = ["Jos\u00e9", "Jose\u0301"]
    ds = xfda.from_dataframe(pd.DataFrame({"id": spellings, "t": [0, 1], "site": spellings, "y": [1.0, 2]}), "id", "t")
    assert ds.sizes["id"] == 1 and ds.site.dims == ("id",)
