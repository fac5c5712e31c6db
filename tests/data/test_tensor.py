import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesfuse as bf

DIMS = ("channel", "time", "trial")
VALUES = np.random.default_rng(0).standard_normal((3, 4, 5))


def test_array_gets_dims_and_coordinates():
    tensor = bf.as_tensor(VALUES.astype("float32"), DIMS)
    assert tensor.dims == DIMS
    assert tensor.dtype == float
    assert tensor["trial"].values.tolist() == [0, 1, 2, 3, 4]


def test_masked_cells_are_missing_whatever_they_hold():
    masked = np.ma.masked_invalid(np.where(VALUES > 1, np.inf, VALUES))
    np.testing.assert_array_equal(bf.as_tensor(masked, DIMS), np.where(VALUES > 1, np.nan, VALUES))
    assert np.isinf(masked.data).any()


def test_dims_reorder_and_picks_select():
    data = xr.DataArray(VALUES, {"channel": ["a", "b", "c"]}, DIMS, attrs={"units": "V"})
    tensor = bf.as_tensor(data, dims=DIMS[::-1], picks=["c", "a"])
    np.testing.assert_array_equal(tensor, VALUES[[2, 0]].T)
    assert tensor.attrs == {"units": "V"}
    assert "time" not in data.coords


def test_wide_table_keeps_its_labels_and_gaps():
    table = pd.DataFrame({"y": pd.array([1, None], "Int64"), "x": [3.0, 4.0]}, ["s2", "s1"])
    tensor = bf.as_tensor(table.rename_axis("subject"))
    assert tensor.dims == ("subject", "column")
    assert tensor["subject"].values.tolist() == ["s2", "s1"]
    np.testing.assert_array_equal(tensor, [[1, 3], [np.nan, 4]])


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(0, 5))
def test_long_table_in_any_row_order(seed, absent):
    expected = bf.as_tensor(VALUES, DIMS).copy()
    table = expected.to_dataframe("value").reset_index().sample(frac=1, random_state=seed)
    for row in table[:absent].itertuples():
        expected[row.channel, row.time, row.trial] = np.nan
    xr.testing.assert_equal(bf.as_tensor(table[absent:], DIMS), expected)


def test_levels_of_index_and_columns_become_dims():
    expected = bf.as_tensor(VALUES, DIMS)
    tensor = bf.as_tensor(expected.to_series().unstack("channel"))
    xr.testing.assert_equal(tensor.transpose(*DIMS), expected)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.where(VALUES > 1, -np.inf, VALUES), {"dims": DIMS}, "infinite.*NaN"),
        (VALUES[:0], {"dims": DIMS}, "empty"),
        (VALUES * np.nan, {"dims": DIMS}, "missing"),
        (np.ma.masked_all((2, 3, 4)), {"dims": DIMS}, "missing"),
        (VALUES[0, 0], {"dims": "time"}, "at least 2 dims"),
        (VALUES * 0 + 3, {"dims": DIMS}, "constant"),
        (VALUES * 1j, {"dims": DIMS}, "complex"),
        (VALUES, {}, "Name each axis"),
        (VALUES, {"dims": DIMS[:2]}, "3 axes"),
        (VALUES, {"dims": ("a", "a", "b")}, "repeats"),
        (VALUES, {"dims": ("a", "component", "b")}, "cannot name a dim"),
        (xr.DataArray(VALUES, dims=DIMS), {"dims": ("channel", "time", "epoch")}, "epoch.*rename"),
        (VALUES, {"dims": DIMS, "picks": ["Cz"]}, "picks.*Cz"),
        (pd.DataFrame(VALUES[0], index=[0, 0, 1, 2]), {}, "more than once"),
    ],
)
def test_bad_data_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        bf.as_tensor(data, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("recording.set", "Pass a DataArray"),
        (VALUES.astype(str), "not numbers"),
        (pd.DataFrame({"id": ["a", "b"], "x": [1, 2]}), "'id'.*not numeric"),
    ],
)
def test_other_types_are_refused(data, message):
    with pytest.raises(TypeError, match=message):
        bf.as_tensor(data)
