import mne
import numpy as np
import pandas as pd
import pytest

import bayesfuse as bf


def epochs_of(
    count, names=("Fz", "Cz", "Pz"), sfreq=100.0, tmin=-0.1, bads=(), types="eeg", **meta
):
    info = mne.create_info(list(names), sfreq, types)
    info["bads"] = list(bads)
    values = 1e-6 * np.random.default_rng(count).normal(size=(count, len(names), 20))
    events = np.column_stack([np.arange(count), np.zeros(count, int), 1 + np.arange(count) % 2])
    metadata = pd.DataFrame(meta, range(count)) if meta else None
    kinds = {"a": 1, "b": 2}
    return mne.EpochsArray(values, info, events, tmin, kinds, metadata=metadata, verbose="error")


def test_unequal_trials_and_each_subject_s_own_channels():
    subjects = {
        "ann": epochs_of(4, bads=["Cz"], group="control", age=31),
        "bo": epochs_of(6, ("Pz", "Cz", "Fz"), group="patient"),
    }
    x = bf.as_tensor(subjects)
    assert dict(x.sizes) == {"channel": 3, "time": 20, "trial": 10}
    assert x["subject"].values.tolist() == ["ann"] * 4 + ["bo"] * 6
    assert x["epoch"].values.tolist() == [*range(4), *range(6)]
    assert x["condition"].values.tolist() == ["a", "b"] * 5
    assert x["age"].isnull().sum() == 6
    assert (x.attrs["units"], x["time"].attrs["units"]) == ("V", "s")
    assert x.isnull().sum() == x.sel(channel="Cz")[:, :4].size
    for name, trials in (("ann", slice(4)), ("bo", slice(4, None))):
        np.testing.assert_array_equal(
            x.sel(channel="Pz")[:, trials].T, subjects[name].get_data("Pz")[:, 0]
        )
    assert subjects["ann"].info["bads"] == ["Cz"]


def test_averages_get_a_subject_dim_and_mixed_types_one_scale():
    types = ["eeg", "eeg", "mag"]
    subjects = {k: epochs_of(4 + k, types=types).average() for k in range(2)}
    x = bf.as_tensor(subjects)
    assert x.dims == ("channel", "time", "subject")
    np.testing.assert_allclose((x * x["channel_scale"])[..., 1], subjects[1].data)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (epochs_of(4, sfreq=250.0), "different sampling rates, 100 and 250"),
        (epochs_of(4, tmin=-0.2), "different times"),
        (epochs_of(4, ("A", "B")), "share no channel name"),
        (epochs_of(4).average(), "same kind of recording"),
        (np.ones((3, 4)) * np.inf, "Subject 'bo': The data hold"),
    ],
)
def test_subjects_that_do_not_fit_are_named(other, message):
    with pytest.raises(ValueError, match=message):
        bf.as_tensor({"ann": epochs_of(4), "bo": other})
