"""Proof 1: between two states, each conditional's log density moves as the model's does."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from proof_cases import CASES, LAGGED_CASES
from scipy import stats
from state_pairs import assert_same_change, pair_of

from bayesfuse.kernels import (
    ard,
    autoregression_updates,
    banded,
    shear,
    smoothness,
    source_patterns,
)
from bayesfuse.kernels import noise_updates as noise
from bayesfuse.kernels.cp_state import from_values, to_values
from bayesfuse.kernels.factor_draws import column_linear, offset_conditional
from bayesfuse.kernels.missing import impute
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import AutoregressiveAxis, CovarianceAxis, VarianceAxis
from bayesfuse.kernels.observation import IMPUTED
from bayesfuse.kernels.pieces import Pieces
from bayesfuse.kernels.products import hadamard
from bayesfuse.kernels.sources import SourceNoise, source_evidence

NAMES = [*CASES, "average-reference-learned", "average-reference-sources"]
CORRELATED = [name for name in NAMES if "learned" in name or "sources" in name]
CORRELATED += ["absent-slices", "four-way"]
LAGGED = [*LAGGED_CASES, "shift-average-reference-sources"]
MASKED = ["missing-white", "levels-one-missing"]
SMOOTH = ["learned", "sources", "missing-learned", "levels-one-missing", "matrix", "four-way"]


@pytest.mark.parametrize("name", NAMES + LAGGED)
def test_factor(name):
    pair = pair_of(name)
    for k in pair.products.map_axes if pair.state.timing else range(pair.state.data.ndim):
        for group, (linear, gram, band) in pair.likelihoods(k):
            conditional, model = [], []
            for source in (pair.state, pair.other):
                factor = pair.state.factors[k].copy()
                factor[:, group] = source.factors[k][:, group]
                scaled = (factor * pair.state.amplitudes)[:, group].copy()
                pull = np.vecdot(gram, banded.multiply_columns(band, scaled)[:, None])
                conditional.append(np.sum((linear - pull / 2) * scaled) - pair.penalty(k, factor))
                model.append(pair.logp(factors=pair.with_factors({k: factor})))
            assert_same_change(conditional, model)


@pytest.mark.parametrize("name", ["normal", "learned", "sources", "missing-white"])
def test_common_offset_of_trial_loadings(name):
    pair = pair_of(name)
    k, prior = next((k, p) for k, p in enumerate(pair.problem.factor_priors) if p.mean_sd)
    factor, amplitudes = pair.state.factors[k], pair.state.amplitudes
    prior_precision = prior.pooling(len(factor)) / (prior.mean_sd * amplitudes[0]) ** 2
    _, likelihood = next(pair.likelihoods(k))
    linear, precision = offset_conditional(likelihood, factor * amplitudes, 0, prior_precision)
    steps = [0.0, 0.6]
    assert_same_change(
        [step * (linear - precision * step / 2) for step in steps],
        [pair.logp(factors=pair.with_factors({k: factor + [s, 0] / amplitudes})) for s in steps],
    )


@pytest.mark.parametrize("name", NAMES)
def test_relevance_given_a_scaled_factor(name):
    pair = pair_of(name)
    prior = pair.problem.relevance_prior
    scaled = pair.state.factors[0] * pair.state.amplitudes
    pooling = pair.problem.factor_priors[0].pooling(len(scaled))
    shape, rate = ard.relevance_conditional(prior[:], scaled, pooling)
    conditional, model = [], []
    for amplitudes in (pair.state.amplitudes, pair.other.amplitudes):
        conditional.append(stats.gamma.logpdf(amplitudes**-prior.power, shape, 0, 1 / rate).sum())
        logp = pair.logp(amplitudes=amplitudes, factors=pair.with_factors({0: scaled / amplitudes}))
        model.append(logp - len(scaled) * np.log(amplitudes).sum())
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", NAMES + LAGGED)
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
            core = pair.products.data.core(state.factors, m, n) * state.amplitudes[:, None, None]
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


@pytest.mark.parametrize("name", NAMES + LAGGED)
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
        sums = np.einsum(squares, range(squares.ndim), [k])
        shape, rate = noise.level_conditional(pair.problem.noise_prior, current, k, sums)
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
    scatter = noise.covariance_scatter(axes[0], k, [current.whiten(pair.residual)])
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
            series = Noise(1.0, current.axes[:-1]).whiten(pair.residual)
            evidence = current.evidence(Pieces.whole(series), count)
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
