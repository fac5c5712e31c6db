import mne
import numpy as np
import pandas as pd
import pytest

import bayesfuse as bf

mne.set_log_level("error")

NAMES = ["Fz", "Cz", "Pz", "Oz", "EOG", "STI"]


@pytest.fixture
def raw():
    info = mne.create_info(NAMES, 100.0, ["eeg"] * 4 + ["eog", "stim"]).set_montage("easycap-M1")
    info["bads"] = ["Cz"]
    values = 1e-5 * np.random.default_rng(0).standard_normal((6, 1000))
    return mne.io.RawArray(values, info, first_samp=300)


def epochs_of(raw, **options):
    events = np.array([[400, 0, 1], [600, 0, 2], [800, 0, 1]])
    return mne.Epochs(raw, events, {"left": 1, "right": 2}, -0.2, 0.79, None, **options)


def test_epochs_keep_labels_units_and_metadata(raw):
    metadata = pd.DataFrame({"rt": [0.3, np.nan, 0.5], "time": [1, 2, 3], "hand": list("lrl")})
    epochs = epochs_of(raw, metadata=metadata)
    tensor = bf.as_tensor(epochs)
    assert tensor.dims == ("channel", "time", "trial")
    assert tensor["channel"].values.tolist() == ["Fz", "Pz", "Oz"]
    assert tensor["condition"].values.tolist() == ["left", "right", "left"]
    assert tensor["hand"].values.tolist() == ["l", "r", "l"]
    assert tensor["trial_time"].values.tolist() == [1, 2, 3]
    assert tensor.attrs["units"] == "V"
    assert tensor["channel_y"].sel(channel="Fz") > 0 > tensor["channel_y"].sel(channel="Oz")
    np.testing.assert_array_equal(tensor["rt"], metadata["rt"])
    np.testing.assert_array_equal(tensor["time"], epochs.times)
    np.testing.assert_array_equal(tensor, epochs.get_data(["Fz", "Pz", "Oz"]).transpose(1, 2, 0))
    assert epochs.ch_names == NAMES


def test_picks_follow_mne(raw):
    assert bf.as_tensor(raw, picks="eeg")["channel"].values.tolist() == ["Fz", "Pz", "Oz"]
    assert bf.as_tensor(raw, picks=["Cz", "Fz"])["channel"].values.tolist() == ["Cz", "Fz"]
    with pytest.raises(ValueError, match=r"picks.*eeg"):
        bf.as_tensor(raw, picks="meg")


def annotate(raw):
    descriptions, channels = ["BAD_blink", "bad pop", "stimulus"], [(), ("Pz",), ()]
    return raw.set_annotations(mne.Annotations([3.0, 5.1, 1.0], 0.2, descriptions, None, channels))


def test_bad_spans_of_raw_are_missing(raw):
    missing = bf.as_tensor(annotate(raw)).isnull()
    assert np.flatnonzero(missing.sel(channel="Fz")).tolist() == list(range(300, 320))
    assert np.flatnonzero(missing.sel(channel="Pz")).tolist() == [
        *range(300, 320),
        *range(510, 530),
    ]
    assert bf.as_tensor(raw, picks=["Fz", "Oz"]).isnull().sum() == 40
    assert np.isfinite(raw.get_data()).all()
    assert "BAD_blink" in raw.annotations.description


def test_bad_spans_drop_epochs_or_are_missing(raw):
    assert bf.as_tensor(epochs_of(annotate(raw)))["trial"].values.tolist() == [0]
    missing = bf.as_tensor(epochs_of(raw, reject_by_annotation=False)).isnull()
    assert missing.sum("time").values.tolist() == [[0, 20, 0], [0, 20, 20], [0, 20, 0]]
    assert np.flatnonzero(missing.sel(channel="Fz", trial=1)).tolist() == list(range(20, 40))


def test_mixed_types_share_one_scale():
    info = mne.create_info(4, 100.0, ["eeg", "eeg", "mag", "grad"])
    values = np.random.default_rng(0).standard_normal((4, 500)) * [[1e-5], [3e-5], [1e-13], [1e-11]]
    tensor = bf.as_tensor(mne.io.RawArray(values, info))
    np.testing.assert_allclose((tensor**2).groupby("channel_type").mean(...), 1)
    np.testing.assert_allclose(tensor * tensor["channel_scale"], values)
    assert "units" not in tensor.attrs


def test_evoked_and_time_frequency(raw):
    epochs = epochs_of(raw, preload=True)
    assert bf.as_tensor(epochs.average()).sizes == {"channel": 3, "time": 100}
    power = epochs.compute_tfr("morlet", [10.0, 20.0], n_cycles=2)
    tensor = bf.as_tensor(power)
    assert tensor.dims == ("channel", "frequency", "time", "trial")
    assert tensor["condition"].values.tolist() == ["left", "right", "left"]
    np.testing.assert_allclose(bf.as_tensor(power.average()), tensor.mean("trial"))
