"""The tiny SLCMs on which the sampler is proved, and scores of what a fit recovers."""

import functools
from typing import NamedTuple

import numpy as np
from proof_cases import HYPERPRIORS, STEP
from scipy.optimize import linear_sum_assignment

import bayesfuse as bf

LEARNED = {"channel": "variance", "time": "autoregressive"}


class Case(NamedTuple):
    options: dict
    sizes: tuple = (("channel", 3), ("time", 12))
    gaps: bool = False

    def model(self, values=None):
        dims, shape = zip(*self.sizes, strict=True)
        if values is None:
            values = 2 * np.random.default_rng(0).standard_normal(shape)
        data = bf.as_tensor(values.copy(), dims)
        if self.gaps:
            first_trial = {"trial": 0} if "trial" in dims else {}
            data[{"time": slice(3, 8)} | first_trial] = np.nan
            data[{"channel": 0, "time": [0, 1, 2, 10]}] = np.nan
        defaults = {"max_lag": STEP, "noise": "white", "source_memory": 2, "center": False}
        data = data.assign_coords(time=STEP * data["time"])
        return bf.models.slcm(data, 2, hyperpriors=HYPERPRIORS, **defaults | self.options)


TRIALS = (("time", 12), ("trial", 2), ("channel", 3))
CASES = {
    "published": Case({"source_memory": 0}),
    "learned": Case({"noise": LEARNED}, TRIALS),
    "gaps": Case({"noise": LEARNED}, TRIALS, gaps=True),
    "white-gaps": Case({"max_lag": 2 * STEP}, gaps=True),
    "masked": Case({"max_lag": 2 * STEP, "mask": [[1, 1, 0], [0, 1, 1], [1, 0, 1]]}),
    "instantaneous": Case({"max_lag": 0}),
    "wide": Case({"noise": {"channel": "variance"}}, (("channel", 7), ("time", 5))),
}


@functools.cache
def model_of(name):
    return CASES[name].model()


def recovery(edges, truth):
    """Return the F1 of an edge table's membership, and the share of true relative lags in it."""
    reaches, lags = truth["reaches"].values, truth["channel_lag"].values
    found = np.full((len(lags), edges["component"].nunique()), np.nan)
    found[edges["target"], edges["component"].factorize()[0]] = edges["lag"].round()
    shared = reaches.T.astype(float) @ np.isfinite(found)
    hits = right = 0
    for true, own in zip(*linear_sum_assignment(shared, maximize=True), strict=True):
        offsets = found[:, own] - lags[:, true]
        counts = np.unique(offsets[np.isfinite(offsets)], return_counts=True)[1]
        hits, right = hits + counts.sum(), right + counts.max(initial=0)
    return 2 * hits / (reaches.sum() + len(edges)), right / reaches.sum()
