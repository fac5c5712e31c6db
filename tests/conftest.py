import os
from pathlib import Path

import matplotlib
import pytest

import bayesfuse as bf

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def real_data():
    """Skip without the real data, except in CI, where that is a failure."""
    folder = os.environ.get("BAYESFUSE_DATA")
    if not folder or not Path(folder).is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("BAYESFUSE_DATA names no folder")


@pytest.fixture(scope="session")
def eeg_fit():
    data, truth = bf.simulate.eeg(n_trials=40, snr_db=0.0, random_seed=1)
    model = bf.models.cp(data, max_components=5)
    return bf.sample(model, 250, chains=2, cores=1, random_seed=0, progressbar=False), truth
