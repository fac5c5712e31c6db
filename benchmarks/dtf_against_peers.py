"""The DTF beside statsmodels' VAR fit and spectral_connectivity, against the closed form."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from race import Race, by_error, quickest
from spectral_connectivity import Connectivity, Multitaper
from statsmodels.tsa.api import VAR

import bayesfuse as bf

PIECE = 256


def exact(coefficients: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return (frequency, target, source) for a VAR's (lag, target, source) coefficients."""
    phasors = np.exp(-2j * np.pi * np.outer(frequencies, 1 + np.arange(len(coefficients))))
    polynomial = np.eye(coefficients.shape[1]) - np.tensordot(phasors, coefficients, 1)
    power = np.abs(np.linalg.inv(polynomial)) ** 2
    return power / power.sum(axis=2, keepdims=True)


def multitaper(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pieces = values[:, : values.shape[1] // PIECE * PIECE].reshape(len(values), -1, PIECE).T
    connectivity = Connectivity.from_multitaper(Multitaper(pieces, sampling_frequency=1))
    return connectivity.directed_transfer_function()[0], connectivity.frequencies


def race(channels: int, size: int, seed: int) -> Iterator[Race]:
    true = (0.5 * np.eye(channels) + 0.3 * np.eye(channels, k=-1))[None]
    values = np.random.default_rng(seed).standard_normal((channels, size))
    for t in range(1, size):
        values[:, t] += true[0] @ values[:, t - 1]

    def error(estimate: np.ndarray, frequencies: np.ndarray) -> float:
        return float(np.abs(estimate - exact(true, frequencies)).mean())

    dtf, seconds = quickest(2, bf.spectral.dtf, bf.as_tensor(values, ("channel", "time")))
    grid, task = dtf["frequency"].values, f"dtf, {channels} x {size}"
    ours = error(dtf.transpose("frequency", "target", "source").values, grid)
    fitted, theirs = quickest(1, partial(VAR(values.T).fit, ic="aic"), dtf.attrs["max_order"])
    quality = by_error(ours, error(exact(fitted.coefs, grid), grid), "error", slack=1.1)
    yield Race(task, "statsmodels' fit alone", seconds, theirs, *quality)
    estimate, theirs = quickest(1, multitaper, values)
    quality = by_error(ours, error(*estimate), "error")
    yield Race(task, "spectral_connectivity", seconds, theirs, *quality)


def results(seed: int) -> Iterator[Race]:
    for shape in ((6, 2000), (30, 30000)):
        yield from race(*shape, seed)
