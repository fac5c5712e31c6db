import numpy as np
import pytest
import xarray as xr
from proof_cases import signal_of

import bayesfuse as bf

SIMULATORS = {
    "cp": lambda **options: bf.simulate.cp((6, 7, 8, 3), 2, **options),
    "eeg": lambda **options: bf.simulate.eeg(10, **options),
    "planted": lambda **options: bf.simulate.planted_erp(
        bf.simulate.eeg(10, random_seed=0).data, delay_sd=0.0, **options
    ),
    "shift_cp": lambda **options: bf.simulate.shift_cp((3, 40, 5), delay_sd=0.0, **options),
}


@pytest.mark.parametrize("name", SIMULATORS)
def test_truth_makes_the_signal_at_the_stated_ratio(name):
    data, truth = SIMULATORS[name](snr_db=-7.0, random_seed=3)
    ratio = (truth["signal"] ** 2).sum() / ((data - truth["signal"]) ** 2).sum()
    assert 10 * np.log10(float(ratio)) == pytest.approx(-7.0)
    np.testing.assert_allclose(signal_of(truth, data.dims), truth["signal"], atol=1e-14)
    xr.testing.assert_identical(data, SIMULATORS[name](snr_db=-7.0, random_seed=3).data)


def test_a_positive_delay_is_later():
    _, truth = bf.simulate.shift_cp((1, 1000, 20), 1, random_seed=0)
    peaks = abs(truth["signal"]).idxmax("time").squeeze()
    np.testing.assert_allclose(peaks - peaks.mean(), truth["delay"].squeeze(), atol=1e-3)
    assert np.linalg.norm(truth["signal"]) == pytest.approx(truth["strength"].item())


def test_missing_cells_and_pure_noise():
    data, truth = bf.simulate.cp((20, 30, 10), rank=0, missing=0.4, random_seed=0)
    assert data.isnull().mean() == pytest.approx(0.4, abs=0.03)
    assert not truth["signal"].any()
