"""Proof 1: between two states, each conditional's log density moves as the model's does."""

import functools
import itertools
from dataclasses import replace

import numpy as np
import pytest
from proof_cases import CASES, HYPERPRIORS, LEARNED, SOURCES, draw_prior, model_of
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayesfuse as bf
from bayesfuse.kernels import (
    ard,
    autoregression_updates,
    banded,
    cp,
    shear,
    smoothness,
    source_patterns,
)
from bayesfuse.kernels import noise_updates as noise
from bayesfuse.kernels.cp_state import IMPUTED, from_values, residual_of, to_values
from bayesfuse.kernels.factor_draws import column_linear
from bayesfuse.kernels.missing import impute
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import AutoregressiveAxis, CovarianceAxis, VarianceAxis
from bayesfuse.kernels.products import hadamard
from bayesfuse.kernels.sources import SourceNoise, source_evidence
from bayesfuse.models.record import blueprint_of
from bayesfuse.sampling.trace import UNCOMPILED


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

    def axes(self, kind):
        pairs = zip(self.state.noise.axes, self.other.noise.axes, strict=True)
        return [(k, a, b) for k, (a, b) in enumerate(pairs) if isinstance(a, kind)]


@functools.cache
def pair_of(name):
    if name in CASES:
        return Pair(model_of(name))
    data = bf.simulate.cp((4, 6, 4, 2), 2, random_seed=0).data
    options = SOURCES if "sources" in name else LEARNED
    return Pair(bf.models.cp(data - data.mean("channel"), 2, hyperpriors=HYPERPRIORS, **options))


NAMES = [*CASES, "average-reference-learned", "average-reference-sources"]
CORRELATED = [name for name in NAMES if "learned" in name or "sources" in name]
CORRELATED += ["absent-slices", "four-way"]
MASKED = ["missing-white", "levels-one-missing"]
SMOOTH = ["learned", "sources", "missing-learned", "levels-one-missing", "matrix", "four-way"]


def assert_same_change(conditional, model):
    assert abs(model[1] - model[0]) > 1e-4
    assert conditional[1] - conditional[0] == pytest.approx(model[1] - model[0], rel=1e-7, abs=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_factor(name):
    pair = pair_of(name)
    for k, prior in enumerate(pair.problem.factor_priors):
        for group, (linear, gram, band) in pair.likelihoods(k):
            conditional, model = [], []
            for source in (pair.state, pair.other):
                factor = pair.state.factors[k].copy()
                factor[:, group] = source.factors[k][:, group]
                scaled = (factor * pair.state.amplitudes)[:, group].copy()
                pull = np.vecdot(gram, banded.multiply_columns(band, scaled)[:, None])
                if prior.smooth:
                    lengths = pair.state.lengths
                    penalty = sum(map(smoothness.roughness, lengths, factor.T.copy())) / 2
                elif pair.problem.relevance_prior.laplace:
                    penalty = np.abs(factor).sum()
                else:
                    penalty = np.sum(factor**2) / 2
                conditional.append(np.sum((linear - pull / 2) * scaled) - penalty)
                model.append(pair.logp(factors=pair.with_factors({k: factor})))
            assert_same_change(conditional, model)


@pytest.mark.parametrize("name", NAMES)
def test_relevance_given_a_scaled_factor(name):
    pair = pair_of(name)
    prior = pair.problem.relevance_prior
    scaled = pair.state.factors[0] * pair.state.amplitudes
    shape, rate = ard.relevance_conditional(prior, scaled)
    conditional, model = [], []
    for amplitudes in (pair.state.amplitudes, pair.other.amplitudes):
        conditional.append(stats.gamma.logpdf(amplitudes**-prior.power, shape, 0, 1 / rate).sum())
        logp = pair.logp(amplitudes=amplitudes, factors=pair.with_factors({0: scaled / amplitudes}))
        model.append(logp - len(scaled) * np.log(amplitudes).sum())
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", NAMES)
def test_amplitude(name):
    pair = pair_of(name)
    prior, kept = pair.problem.relevance_prior, pair.state.amplitudes[1]
    linear, gram = (pair.state.noise.precision * term for term in pair.products.overlap())
    arguments = (linear[0] - gram[0, 1] * kept, gram[0, 0], prior.shape, prior.rate, prior.power)
    values = [0.7, 1.6]
    assert_same_change(
        [ard.amplitude_log_density(np.log(value), arguments) for value in values],
        [pair.logp(amplitudes=np.array([v, kept])) - prior.power * np.log(v) for v in values],
    )


@pytest.mark.parametrize("name", [name for name in NAMES if name not in MASKED])
def test_shear(name):
    pair = pair_of(name)
    state, priors = pair.state, pair.problem.factor_priors
    for m, n in itertools.combinations(range(len(priors)), 2):
        rest = np.outer(state.amplitudes, state.amplitudes) * hadamard(pair.products.grams, (m, n))
        if len(priors) == 2:
            precision, core = 0.0, np.zeros((2, 2, 2))
        else:
            precision = state.noise.precision
            core = pair.products.pair_core(state.weighted, m, n) * state.amplitudes[:, None, None]
        sides = [
            ard.shear_side(priors[k], state.factors[k], pair.products.grams[k], state.lengths)
            for k in (m, n)
        ]
        laplace = pair.problem.relevance_prior.laplace
        plane = shear.Plane(*sides, rest, core.copy(), precision, laplace)
        if isinstance(state.noise, SourceNoise):
            components = pair.products.components((m, n), plane, state.amplitudes)
            terms = source_patterns.line(components, rest[0, 1] / rest[1, 1], 0, 1)
        else:
            terms = shear.separable_line(plane, 0, 1)
        line, _ = shear.conditional(plane, 0, 1, *terms)
        steps, model = [0.0, 1e-3], []
        for step in steps:
            first = state.factors[m] @ [[1, 0], [step, 1]]
            second = state.factors[n] @ [[1, -step * line[-1]], [0, 1]]
            model.append(pair.logp(factors=pair.with_factors({m: first, n: second})))
        change = shear.log_density(steps[1], line) - shear.log_density(steps[0], line)
        assert change == pytest.approx(model[1] - model[0], abs=1e-9)


@pytest.mark.parametrize("name", SMOOTH)
def test_smoothness(name):
    pair = pair_of(name)
    state = pair.state
    k, prior = next((k, p.smooth) for k, p in enumerate(pair.problem.factor_priors) if p.smooth)
    scaled = state.factors[k] * state.amplitudes
    course, (group, likelihood) = scaled[:, 0].copy(), next(pair.likelihoods(k))
    linear = column_linear(likelihood, scaled[:, group].copy(), 0)
    given_course, integrated, model = [], [], []
    for length, precision in ((0.8, 1.3), (2.5, 0.6)):
        amplitudes = np.array([precision**-0.5, state.amplitudes[1]])
        logp = pair.logp(
            amplitudes=amplitudes,
            lengths=np.array([length, state.lengths[1]]),
            factors=pair.with_factors({k: scaled / amplitudes}),
        )
        # The density of log length, log precision and the scaled course.
        model.append(logp + np.log(length * precision) + len(course) / 2 * np.log(precision))
        rate = prior.rate + smoothness.roughness(length, course) / 2
        given_course.append(
            smoothness.length_log_density(np.log(length), (course, prior))
            + stats.gamma.logpdf(precision, prior.shape + len(course) / 2, 0, 1 / rate)
            + np.log(precision)
        )
        marginal, root = smoothness.marginal(likelihood, 0, linear, length, precision, prior)
        lower = np.tril(banded.multiply_columns(root, np.eye(len(course))))
        covariance = np.linalg.inv(lower @ lower.T)
        integrated.append(
            marginal + stats.multivariate_normal.logpdf(course, covariance @ linear, covariance)
        )
    assert_same_change(given_course, model)
    assert_same_change(integrated, model)


@pytest.mark.parametrize("name", NAMES)
def test_noise_precision(name):
    pair = pair_of(name)
    misfit = pair.state.energy - pair.products.overlap().explained(pair.state.amplitudes)
    shape, rate = noise.precision_conditional(pair.problem.noise_prior, misfit)
    values = [0.7, 1.6]
    assert_same_change(
        stats.gamma.logpdf(values, shape, 0, 1 / rate),
        [pair.logp(noise=pair.state.noise.with_precision(value)) for value in values],
    )


@pytest.mark.parametrize("name", [*CORRELATED, "levels-one-missing", "matrix"])
def test_noise_levels(name):
    pair = pair_of(name)
    current = pair.state.noise
    squares = current.whiten(pair.residual) ** 2
    assert pair.axes(VarianceAxis)
    for k, *axes in pair.axes(VarianceAxis):
        shape, rate = noise.level_conditional(pair.problem.noise_prior, current, k, squares)
        assert_same_change(
            [stats.gamma.logpdf(axis.precisions, shape, 0, 1 / rate).sum() for axis in axes],
            [pair.logp(noise=current.with_axis(k, axis)) for axis in axes],
        )


def log_root_jacobian(axis):
    """Return log |d precision / d (pivots, couplings)| of the Bartlett decomposition."""
    return np.arange(axis.rank - 1, -1, -1) @ np.log(np.diag(axis.root))


@pytest.mark.parametrize("name", CORRELATED)
def test_noise_covariance(name):
    pair = pair_of(name)
    current = pair.state.noise
    ((k, *axes),) = pair.axes(CovarianceAxis)
    scatter = noise.covariance_scatter(axes[0], k, current.whiten(pair.residual))
    dof, inverse_scale = noise.covariance_conditional(pair.problem.noise_prior, current, scatter)
    wishart = stats.wishart(dof, np.linalg.inv(inverse_scale))
    assert_same_change(
        [wishart.logpdf(axis.root @ axis.root.T) + log_root_jacobian(axis) for axis in axes],
        [pair.logp(noise=current.with_axis(k, axis)) for axis in axes],
    )


@pytest.mark.parametrize("name", CORRELATED)
def test_noise_autoregression(name):
    pair = pair_of(name)
    current = pair.state.noise
    ((k, axis, other),) = pair.axes(AutoregressiveAxis)
    count = pair.problem.noise_prior.total
    for index in np.ndindex(axis.partials.shape):
        if isinstance(current, SourceNoise):
            series = current.space.basis.T @ Noise(1.0, current.axes[:-2]).whiten(pair.residual)
            series = series.reshape(-1, *series.shape[-2:])
            precision, order = current.precision * current.coupling, axis.partials.shape[1]
            source, row = index[0], precision[index[0]]
            pull = np.where(np.arange(len(row)) == source, 0.0, row) @ axis.filter(series)
            own = series[:, source].copy()
            evidence = source_evidence(own, pull, row[source], order, float(len(series)))
        else:
            evidence = current.evidence(Noise(1.0, current.axes[:-1]).whiten(pair.residual), count)
        conditional, model = [], []
        for value in (axis.partials[index], other.partials[index]):
            partials = axis.partials.copy()
            partials[index] = value
            line = (axis.partials[index[:-1]], (partials - axis.partials)[index[:-1]], evidence)
            conditional.append(autoregression_updates.log_density(1.0, line))
            model.append(pair.logp(noise=current.with_axis(k, replace(axis, partials=partials))))
        assert_same_change(conditional, model)


@pytest.mark.parametrize("name", CORRELATED)
def test_exchange_of_noise_scale(name):
    pair = pair_of(name)
    current = pair.state.noise
    for k, axis, _ in pair.axes(VarianceAxis | CovarianceAxis):
        arguments = noise.exchange_conditional(pair.problem.noise_prior, current.precision, axis)
        # Couplings grow as the root of the ratio, and the other variables as the ratio itself.
        powers = [0.5 if "coupling" in key else 1.0 for key, v in axis.values().items() for _ in v]
        shifts, model = [0.0, 0.4], []
        for shift in shifts:
            moved = current.with_axis(k, axis.times(np.exp(shift)))
            logp = pair.logp(noise=moved.with_precision(current.precision / np.exp(shift)))
            model.append(logp + (sum(powers) - 1) * shift)
        assert_same_change([noise.exchange_log_density(s, arguments) for s in shifts], model)


def test_imputation():
    """Repeated imputation has the moments that the model's quadratic log density implies."""
    pair = pair_of("missing-learned")
    problem, values = pair.problem, to_values(pair.problem, pair.state)
    unit = np.eye(len(values[IMPUTED]))

    def logp(cells):
        return pair.logp(data=from_values(problem, values | {IMPUTED: cells}).data)

    origin, ahead = logp(0 * unit[0]), np.array([logp(step) for step in unit])
    hessian = np.array([[logp(a + b) for a in unit] for b in unit]) + origin
    hessian -= ahead + ahead[:, None]
    covariance = np.linalg.inv(-hessian)
    mean = covariance @ (ahead - origin - np.diag(hessian) / 2)

    rng, residual, draws = np.random.default_rng(0), pair.residual.copy(), []
    for _ in range(4000):
        for _ in range(3):
            impute(rng, pair.state.noise, problem.gaps.blocks, residual)
        state = pair.state._replace(data=pair.state.signal() + residual)
        draws.append(to_values(problem, state)[IMPUTED])
    standardised = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    error = 5 / np.sqrt(len(draws))
    np.testing.assert_allclose(standardised.mean(axis=1), 0, atol=error)
    np.testing.assert_allclose(np.cov(standardised), unit, atol=np.sqrt(2) * error)
