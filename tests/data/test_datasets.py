import hashlib
import os
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import bayesfuse as bf

pytestmark = pytest.mark.usefixtures("real_data")


def test_checksums_match_the_files():
    lines = resources.files("bayesfuse.data").joinpath("checksums.txt").read_text().splitlines()
    for name, checksum in map(str.split, lines):
        contents = Path(os.environ["BAYESFUSE_DATA"], name).read_bytes()
        assert hashlib.sha256(contents).hexdigest() == checksum


def test_eeglab_trials():
    trials = bf.datasets.eeglab_trials()
    assert trials.sizes == {"channel": 30, "time": 128, "trial": 80}
    assert trials["reaction_time"].count() == 74
    assert trials["reaction_time"][1] == pytest.approx(0.387, abs=1e-3)
    assert set(trials["condition"].values) == {"position 1", "position 2"}
    assert abs(trials.sel(time=slice(-0.2, 0)).mean()) < 1e-7


def test_eeglab_background_and_raw():
    background = bf.datasets.eeglab_background()
    assert background.shape == (30, 128, 80)
    assert background["time"][0] == 0
    assert bf.as_tensor(bf.datasets.eeglab_raw()).sizes["channel"] == 30


def test_amino_and_swimmer():
    assert bf.datasets.amino().sizes == {"mixture": 5, "emission": 201, "excitation": 61}
    swimmer = bf.datasets.swimmer()
    assert swimmer.shape == (1024, 256)
    assert np.unique(swimmer.sum("pixel")).size == 1


def test_haxby_and_mlsp_are_found():
    haxby = bf.datasets.haxby()
    assert len(haxby.runs) == len(haxby.events) == 12
    assert all(path.is_file() for path in [*haxby.runs, *bf.datasets.mlsp2014().values()])


def test_mlsp_is_never_downloaded(monkeypatch, tmp_path):
    monkeypatch.setenv("BAYESFUSE_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="Kaggle"):
        bf.datasets.mlsp2014()
