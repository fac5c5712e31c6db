"""The tiny models on which the sampler is proved (see docs/sampling.md)."""

import functools
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytest

import bayesfuse as bf
from bayesfuse.models.graphs import UNCOMPILED
from bayesfuse.sampling.fit import Fit

# Light tails, and nothing taken from the data. A scale other than 1 exercises the units.
HYPERPRIORS = bf.models.Hyperpriors(
    scale=2.0,
    relevance_shape=6.0,
    relevance_rate=5.0,
    noise_shape=6.0,
    noise_rate=5.0,
    level_shape=6.0,
    covariance_dof=8.0,
    smoothness_median=0.8,
    smoothness_spread=0.5,
    loading_mean_sd=0.8,
    delay_median=0.5,
    delay_spread=0.4,
    filter_dof=6.0,
)
# The spacing of samples. A value other than 1 exercises the units of delays.
STEP = 0.25


class Case(NamedTuple):
    options: dict
    gaps: str = ""
    sizes: tuple = (("channel", 3), ("time", 6), ("trial", 4))
    builder: str = "cp"

    def missing(self):
        missing = np.zeros([size for _, size in self.sizes], bool)
        if "cell" in self.gaps:
            missing[1, 2, 0] = True
        if "blocks" in self.gaps:
            missing[:, 1:3, 1] = missing[2, :, 2] = missing[0, 4, 2] = missing[:2, ::5, 3] = True
        if "slices" in self.gaps:
            missing[..., 0] = missing[0] = True
        if "channel" in self.gaps:
            missing[0, :, :2] = True
        if "samples" in self.gaps:
            missing[:, 2:4] = True
        return missing

    def model(self, values=None):
        missing = self.missing()
        if values is None:
            values = 2 * np.random.default_rng(0).standard_normal(missing.shape)
            values += np.roll(values, 1, axis=0) * (self.sizes == VOXELS)
        data = bf.as_tensor(np.where(missing, np.nan, values), [dim for dim, _ in self.sizes])
        if self.builder != "cp":
            data = data.assign_coords(time=STEP * data["time"])
        if "delay_by" in self.options:
            trials = np.arange(data.sizes["trial"])
            own = {"subject": trials // 2, "condition": trials % 2, "speed": np.sqrt(trials)}
            data = data.assign_coords({n: ("trial", own[n]) for n in self.options["delay_by"]})
        return getattr(bf.models, self.builder)(data, 2, hyperpriors=HYPERPRIORS, **self.options)

    def shifted(self, **options):
        options = self.options | {"max_delay": 1.7 * STEP} | options
        return self._replace(options=options, builder="shift_cp")

    def filtered(self, **options):
        options = self.options | {"max_lag": 2 * STEP} | options
        return self._replace(options=options, builder="conv_cp")


WHITE = {"noise": "white"}
# "auto" chooses these on data of a real size.
LEARNED = {"noise": {"channel": "covariance", "time": "autoregressive", "trial": "variance"}}
SOURCES = {"noise": {"channel": "covariance", "time": "sources", "trial": "variance"}}
SMOOTH = {"noise": {"voxel": "smooth", "time": "autoregressive", "trial": "variance"}}
VOXELS = (("voxel", 6), ("time", 6), ("trial", 4))
MAIN_CASES = {
    "normal": Case(WHITE),
    "laplace": Case(WHITE | {"prior": "laplace"}),
    "nonnegative": Case(WHITE | {"nonnegative": True}),
    "learned": Case(LEARNED),
    "sources": Case(SOURCES),
    "missing-white": Case(WHITE, "cell blocks"),
    "missing-learned": Case(LEARNED, "cell blocks"),
}
CASES = MAIN_CASES | {
    "exponential": Case(WHITE | {"prior": "laplace", "nonnegative": ("time", "trial")}),
    "laplace-learned": Case(LEARNED | {"prior": "laplace"}),
    "nonnegative-learned": Case(LEARNED | {"nonnegative": True}),
    "levels-one-missing": Case({"noise": {"channel": "variance", "trial": "variance"}}, "cell"),
    "absent-slices": Case(LEARNED, "slices", (("channel", 4), ("time", 6), ("trial", 4))),
    "blank-samples-learned": Case(LEARNED, "samples"),
    "nonnegative-laplace-sources": Case(SOURCES | {"prior": "laplace", "nonnegative": "channel"}),
    "many-sources": Case(SOURCES, sizes=(("channel", 10), ("time", 4), ("trial", 3))),
    "smooth-absent": Case(SMOOTH, "slices", VOXELS),
    "matrix": Case({"noise": {"channel": "variance"}}, sizes=(("time", 6), ("channel", 4))),
    "four-way": Case(LEARNED, sizes=(("time", 4), ("subject", 3), ("channel", 2), ("trial", 2))),
}

MAIN_LAGGED_CASES = {
    "shift": Case(WHITE).shifted(),
    "shift-sources": Case(SOURCES).shifted(),
    "shift-missing-learned": Case(LEARNED, "cell blocks").shifted(),
    "shift-subjects": Case(LEARNED).shifted(delay_by=["condition", "subject"]),
    "conv": Case(WHITE).filtered(),
    "conv-sources": Case(SOURCES).filtered(),
}
LAGGED_CASES = MAIN_LAGGED_CASES | {
    "shift-nonnegative-missing": Case(WHITE, "cell blocks").shifted(nonnegative=True),
    "shift-laplace-absent": CASES["absent-slices"].shifted(prior="laplace"),
    "shift-exponential": CASES["exponential"].shifted(),
    "shift-by-channel": Case(LEARNED).shifted(delay_dim="channel"),
    "shift-one-channel": Case(WHITE, sizes=(("time", 6), ("trial", 4))).shifted(),
    "shift-four-way": CASES["four-way"].shifted(delay_dim="subject", **SOURCES),
    "shift-covariate-sources": Case(SOURCES).shifted(delay_by=["condition", "speed"]),
    "shift-subjects-bad-channel": Case(WHITE, "channel").shifted(delay_by=["speed", "subject"]),
    "shift-subjects-nonnegative": Case(WHITE).shifted(delay_by=["subject"], nonnegative=True),
    "shift-smooth-missing": Case(SMOOTH, "cell blocks", VOXELS).shifted(delay_dim="voxel"),
    "conv-nonnegative-missing": Case(LEARNED, "cell samples").filtered(nonnegative="trial"),
    "conv-laplace": Case(WHITE).filtered(prior="laplace"),
}
ALL_CASES = CASES | LAGGED_CASES


def quick_or_slow(quick, without=()):
    """Return every case as a parameter, with all but the `quick` ones marked as slow."""
    names = [name for name in ALL_CASES if name not in without]
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def draw_prior(model, variables, count, seed=0):
    """Draw from the PyMC model itself, so that no oracle shares code with the kernel."""
    draws = pm.draw(variables, count, random_seed=seed, mode=UNCOMPILED)
    return {variable.name: values for variable, values in zip(variables, draws, strict=True)}


def signal_of(values, dims):
    """Sum the components of draws that have any leading axes."""
    letters = "ijkl"[: len(dims)]
    subscripts = ",".join(f"...{letter}d" for letter in letters)
    factors = [np.asarray(values[f"{dim}_factor"]) for dim in dims]
    return np.einsum(f"...d,{subscripts}->...{letters}", np.asarray(values["strength"]), *factors)


def signals_of(idata, values):
    """Return the signal of each draw in `values`, of the model that `idata` is a fit of."""
    fit = Fit(idata)
    if not fit.timing():
        return signal_of(values, fit.dims)
    count = len(values["strength"])
    return np.array(
        [fit.predict({n: v[k : k + 1] for n, v in values.items()}) for k in range(count)]
    )


def flattened(idata):
    posterior = idata["posterior"].dataset
    return {name: v.values.reshape(-1, *v.shape[2:]) for name, v in posterior.data_vars.items()}


@functools.cache
def model_of(name):
    return ALL_CASES[name].model()
