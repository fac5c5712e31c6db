"""Untangle two SLCM sources that each hold some of the other, perhaps at a lag. For the search.

Rotating two sources of equal variance hardly changes the likelihood, so sweeps undo such a mixture
only slowly. The quartimax angle between their transfer functions undoes it at once.
"""

import itertools

import numpy as np

from bayesfuse.kernels import lags
from bayesfuse.kernels.slcm_state import Problem, State

# A rotation must raise the pair's sum of fourth powers by this share.
_LEAST_GAIN = 0.1


def _quartimax(first: np.ndarray, second: np.ndarray) -> tuple[float, int, float]:
    """Return the best rotation's relative gain, how much later `second` is in it, and its angle.

    The sum of fourth powers varies as the real part of ``sum((first + 1j * second) ** 4)``.
    """
    powers = [np.stack([part**k for k in (1, 2, 3)], axis=1) for part in (first, second)]
    sums, total = lags.filter_overlaps(*powers), np.sum(first**4 + second**4) + 1e-300
    quartics = total - 6 * sums[1, 1] + 4j * (sums[2, 0] - sums[0, 2])
    gains = (np.abs(quartics) - quartics.real) / (4 * total)
    best = int(gains.argmax())
    return gains[best], best - len(gains) // 2, float(np.angle(quartics[best])) / 4


def untangle(problem: Problem, state: State, sizes: np.ndarray) -> None:
    """Rotate pairs of sources in place, to be sparser in units of the channels' `sizes`."""
    for d, e in itertools.combinations(range(len(state.rates)), 2):
        norms = state.norms()[[d, e]]
        first, second = (state.transfer[:, k] * norm for k, norm in zip((d, e), norms, strict=True))
        gain, later, angle = _quartimax(first / sizes, second / sizes)
        if gain > _LEAST_GAIN:
            cosine, sine = np.cos(angle), np.sin(angle)
            one, other = state.sources[:, d] / norms[0], state.sources[:, e] / norms[1]
            for k, norm, sign, own, partner in (
                (d, norms[0], 1, (first, one), (second, other)),
                (e, norms[1], -1, (second, other), (first, one)),
            ):
                filters = cosine * own[0] + sign * sine * lags.shifted(partner[0], -sign * later)
                series = cosine * own[1] + sign * sine * lags.shifted(partner[1], sign * later)
                state.transfer[:, k] = problem.allowed * filters / norm
                state.sources[:, k] = norm * series
