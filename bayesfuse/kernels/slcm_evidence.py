"""The search's score of an SLCM state: its fit to the data, with the sources integrated out."""

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels.slcm_sources import GREEDY, draw_sources, precision_spectrum
from bayesfuse.kernels.slcm_state import Problem, State
from bayesfuse.kernels.slcm_transfer import whitened

_PASSES = 2
_FREQUENCIES_A_LAG, _FEWEST_FREQUENCIES = 4, 256


def log_evidence(rng: Generator, problem: Problem, state: State) -> float:
    """Return the log likelihood of all but the sources, less a constant.

    Its quadratic form is taken at the sources' mean, and its determinant from the spectra (Szegő).
    """
    state, (trials, size) = state.select(slice(None)), problem.series_shape
    for _ in range(_PASSES if len(state.rates) else 0):
        draw_sources(rng, problem, state, GREEDY)
    energy = state.noise.precision * np.sum(state.noise.whiten(state.residual()) ** 2)
    length = max(_FEWEST_FREQUENCIES, _FREQUENCIES_A_LAG * problem.lag_count)
    patterns = np.fft.rfft(state.transfer * np.sqrt(state.levels)[:, None, None], length)
    for d, partials in enumerate(state.partials):
        energy += np.sum(whitened(state.sources[:, d], partials) ** 2)
        patterns[:, d] /= np.sqrt(precision_spectrum(partials, length))
    patterns = (patterns * np.sqrt(precision_spectrum(state.noise_partials, length))).T
    volumes = np.linalg.slogdet(np.eye(len(state.rates)) + patterns @ patterns.conj().mT)[1]
    volume = (
        np.trapezoid(volumes) / (len(volumes) - 1) - np.log(state.levels[state.levels > 0]).sum()
    )
    return float(-(energy + trials * (size - problem.lag_count + 1) * volume) / 2)


def earns_its_place(rng: Generator, problem: Problem, smaller: State, larger: State) -> bool:
    """Return whether one more source gains more than its coefficients could by chance."""
    smaller = smaller._replace(data=larger.data).with_noise(smaller.noise)
    gain = log_evidence(rng, problem, larger) - log_evidence(rng, problem, smaller)
    # Both states are draws, so the other coefficients add noise to the gain.
    count = problem.allowed.sum() + problem.memory
    return bool(gain > count / 4 + 3 * np.sqrt(count * len(larger.rates)))
