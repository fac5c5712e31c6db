"""Two states of a tiny model, between which a conditional can be set against the model."""

import functools

import numpy as np
import pytest
from proof_cases import ALL_CASES, HYPERPRIORS, LEARNED, SOURCES, STEP, draw_prior, model_of
from pymc.model.transform.conditioning import remove_value_transforms

import bayesfuse as bf
from bayesfuse.kernels import cp, smoothness
from bayesfuse.kernels.cp_state import from_values, residual_of, to_values
from bayesfuse.models.graphs import UNCOMPILED
from bayesfuse.models.record import blueprint_of


class Pair:
    """Two prior draws of a model, and its log density as a function of the kernel's state."""

    def __init__(self, model):
        self.problem = blueprint_of(model).problem
        self._logp = remove_value_transforms(model).compile_logp(mode=UNCOMPILED)
        draws = draw_prior(model, model.free_RVs, 2)
        self.state, self.other = (
            from_values(self.problem, {name: values[k] for name, values in draws.items()})
            for k in range(2)
        )
        self.products = cp.products_of(self.problem, self.state)
        self.residual = residual_of(self.problem, self.state)

    def logp(self, **changes):
        return float(self._logp(to_values(self.problem, self.state._replace(**changes))))

    def likelihoods(self, position):
        factor, amplitudes = self.state.factors[position], self.state.amplitudes
        return self.products.likelihoods(position, factor, amplitudes)

    def with_factors(self, replacements):
        return tuple(replacements.get(k, factor) for k, factor in enumerate(self.state.factors))

    def penalty(self, position, factor):
        """Return minus the log prior of a factor, less a constant."""
        prior = self.problem.factor_priors[position]
        timing = self.state.timing
        if getattr(timing, "loading_design", None) and position == timing.slice_axis:
            return np.sum((factor.T - [timing.expected_loadings(d) for d in range(2)]) ** 2) / 2
        if prior.smooth:
            return sum(map(smoothness.roughness, self.state.lengths, factor.T.copy())) / 2
        if self.problem.relevance_prior.laplace:
            return np.abs(factor).sum()
        return (
            np.sum(factor**2) - prior.pooling(len(factor)) * np.sum(factor.sum(axis=0) ** 2)
        ) / 2

    def axes(self, kind):
        pairs = zip(self.state.noise.axes, self.other.noise.axes, strict=True)
        return [(k, a, b) for k, (a, b) in enumerate(pairs) if isinstance(a, kind)]


@functools.cache
def pair_of(name):
    if name in ALL_CASES:
        return Pair(model_of(name))
    data = bf.simulate.cp((4, 6, 4, 2), 2, random_seed=0).data
    options = SOURCES if "sources" in name else LEARNED
    data, options = data - data.mean("channel"), options | {"hyperpriors": HYPERPRIORS}
    if "shift" in name:
        data = data.assign_coords(time=STEP * data["time"])
        return Pair(bf.models.shift_cp(data, 2, 2 * STEP, **options))
    return Pair(bf.models.cp(data, 2, **options))


def assert_same_change(conditional, model):
    assert abs(model[1] - model[0]) > 1e-4
    assert conditional[1] - conditional[0] == pytest.approx(model[1] - model[0], rel=1e-7, abs=1e-8)
