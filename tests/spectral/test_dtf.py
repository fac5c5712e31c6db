"""The DTF against the closed form of a known VAR, and against spectral_connectivity."""

import numpy as np
import pytest
import xarray as xr
from spectral_connectivity import Connectivity, Multitaper

import bayesfuse as bf

SFREQ = 200.0
# Channel 0 rings and drives 1 at lag 1, which drives 2 at lag 3.
WEIGHTS = np.zeros((3, 3, 3))
WEIGHTS[0] = [[1.0, 0, 0], [0.5, 0.3, 0], [0, 0, -0.4]]
WEIGHTS[1, 0, 0], WEIGHTS[2, 2, 1] = -0.6, 0.6


def var(samples, trials=1, seed=0, noise=(1.0, 1.0, 1.0)):
    series = noise * np.random.default_rng(seed).standard_normal((samples + 100, trials, 3))
    for t in range(3, len(series)):
        series[t] += sum(series[t - 1 - lag] @ WEIGHTS[lag].T for lag in range(3))
    time = ("time", np.arange(samples) / SFREQ, {"units": "s"})
    coords = {"time": time, "channel": list("abc")}
    return xr.DataArray(series[100:], coords, ("time", "trial", "channel"))


def closed_form(freqs):
    phasors = np.exp(-2j * np.pi * np.outer(freqs, [1, 2, 3]) / SFREQ)
    power = np.abs(np.linalg.inv(np.eye(3) - np.tensordot(phasors, WEIGHTS, 1))) ** 2
    return np.moveaxis(power / power.sum(axis=2, keepdims=True), 0, 2)


def with_gaps(data):
    return data.where(np.random.default_rng(0).random(data.shape) > 0.02)


@pytest.mark.parametrize(
    "data",
    [
        var(30000).squeeze("trial"),
        var(30, 2000),
        with_gaps(var(300, 200)) + 50,
        var(30000, noise=(1, 2, 0.5)),
    ],
    ids=["continuous", "short trials", "gaps and offset", "unequal noise"],
)
def test_closed_form(data):
    found = bf.spectral.dtf(data, criterion="bic")
    assert found.attrs["order"] == 3
    assert found.dims == ("target", "source", "frequency")
    assert found["frequency"].values[-1] == pytest.approx(SFREQ / 2)
    assert found["frequency"].attrs["units"] == "Hz"
    np.testing.assert_allclose(found, closed_form(found["frequency"].values), atol=0.05)


def test_agrees_with_spectral_connectivity():
    data = var(200, 300)
    peer = Connectivity.from_multitaper(
        Multitaper(data.values, SFREQ, time_halfbandwidth_product=2)
    )
    ours = bf.spectral.dtf(data, peer.frequencies)
    difference = np.abs(
        ours.transpose("frequency", ...).values - peer.directed_transfer_function()[0]
    )
    print(f"mean and largest difference: {difference.mean():.4f}, {difference.max():.4f}")
    assert difference.mean() < 0.01
    assert difference.max() < 0.1


@pytest.mark.parametrize("order", [1, 4])
def test_is_the_least_squares_fit_in_any_units(order):
    data = var(400).squeeze("trial")
    rows = (data - data.mean("time")).values
    past = np.hstack([rows[order - k : -k] for k in range(1, order + 1)])
    weights = np.linalg.lstsq(past, rows[order:])[0].reshape(order, 3, 3).sum(axis=0).T
    power = np.linalg.inv(np.eye(3) - weights) ** 2
    found = bf.spectral.dtf(1e-6 * data, [0.0], order=order).squeeze("frequency")
    np.testing.assert_allclose(found, power / power.sum(axis=1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x - x.mean("channel"), {}, "average reference"),
        (lambda x: x.where(x["channel"] != "b", 1.0), {}, r"\['b'\] of `x` are flat"),
        (lambda x: x.isel(time=slice(5)), {}, "Pick fewer channels"),
        (lambda x: x.rename(channel="voxel"), {}, "needs 'channel' and 'time'"),
        (lambda x: x, {"freqs": [150]}, "Nyquist frequency, 100"),
        (lambda x: x, {"criterion": "best"}, "`criterion` must be one of"),
        (lambda x: x, {"order": 0}, "`order` must be a whole number"),
    ],
)
def test_bad_requests_name_the_remedy(change, options, message):
    with pytest.raises(ValueError, match=message):
        bf.spectral.dtf(change(var(300)), **options)
