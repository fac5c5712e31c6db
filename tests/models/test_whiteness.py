"""The default noise leaves out correlations only where the data plainly have none."""

import numpy as np
import pytest

import bayesfuse as bf
from bayesfuse.models.noise_structure import choose_kinds

SHAPE = (20, 90, 70)
PHASES = np.random.default_rng(0).uniform(0, 2 * np.pi, SHAPE[2])
HUM = np.linspace(0, 0.4, SHAPE[0])[:, None, None] * np.sin(np.arange(SHAPE[1])[:, None] + PHASES)
DEPARTURES = {
    "memory": lambda noise: 0.2 * np.roll(noise, 1, axis=1),
    "a common reference": lambda noise: 0.2 * noise[:1],
    "an average reference": lambda noise: -noise.mean(axis=0),
    "hum": lambda noise: HUM * noise.std(),
    "a noisy channel": lambda noise: noise * (np.arange(SHAPE[0]) == 3)[:, None, None],
}


@pytest.mark.parametrize("departure", [None, *DEPARTURES])
@pytest.mark.parametrize(("simulate", "varying"), [("cp", set()), ("shift_cp", {"trial"})])
def test_kinds(simulate, varying, departure):
    data, truth = getattr(bf.simulate, simulate)(SHAPE, 2, 0.0, random_seed=4)
    if departure is None:
        expected = {"channel": "variance", "time": "white", "trial": "variance"}
    else:
        data = data + DEPARTURES[departure]((data - truth["signal"]).values)
        expected = {"channel": "covariance", "time": "sources", "trial": "variance"}
    assert choose_kinds(data, "auto", varying) == expected
