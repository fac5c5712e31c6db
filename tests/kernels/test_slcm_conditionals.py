"""Proof 1 for the SLCM: each update's log density changes as the PyMC model's does."""

import functools

import numpy as np
import pytest
from proof_cases import draw_prior
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from slcm_cases import CASES, LEARNED, TRIALS, Case, model_of
from state_pairs import assert_same_change

from bayesfuse.kernels import autoregression_updates, lags, slcm, slcm_sources, slcm_transfer
from bayesfuse.kernels.ard import amplitude_log_density
from bayesfuse.kernels.slcm_state import RATE, by_trial, from_values, to_values
from bayesfuse.models.graphs import UNCOMPILED
from bayesfuse.models.record import blueprint_of

# Long enough for the FFT, and for the model's graph to filter tap by tap.
LONG = Case({"noise": LEARNED, "max_lag": 0.75, "center": True}, (("channel", 3), ("time", 301)))
every_case = pytest.mark.parametrize("name", [*CASES, "long"])


@functools.cache
def setting(name):
    model = LONG.model() if name == "long" else model_of(name)
    problem, draws = blueprint_of(model).problem, draw_prior(model, model.free_RVs, 2)
    states = [from_values(problem, {n: v[k] for n, v in draws.items()}) for k in range(2)]
    density = remove_value_transforms(model).compile_logp(mode=UNCOMPILED)
    return problem, *states, lambda state: float(density(to_values(problem, state)))


class GivenNormals:
    """Stands in for a generator, so that a step can be read as a linear map of its variates."""

    def __init__(self, position):
        self.position, self.count = position, 0

    def standard_normal(self, shape):
        self.count = np.prod(shape)
        return 1.0 * (np.arange(self.count) == self.position).reshape(shape)

    def standard_exponential(self):
        return np.inf


def check_source_step(name, step, frozen):
    """The Gaussian that `step` draws from, times the norm's factor, must be the conditional."""
    problem, state, _, logp = setting(name)
    problem = problem._replace(frozen=frozenset([RATE] * frozen))

    def run(rng):
        moved = state.select(slice(None))._replace(data=state.data.copy())
        step(rng, problem, moved)
        return moved

    mean = run(probe := GivenNormals(-1))
    moves = [run(GivenNormals(k)) for k in range(probe.count)]
    columns = np.array([(moved.sources - mean.sources).ravel() for moved in moves])
    free = np.flatnonzero(columns.any(axis=0))
    gaussian = stats.multivariate_normal(
        mean.sources.ravel()[free], (columns.T @ columns)[np.ix_(free, free)]
    )
    before, power = state.norms()[1], problem.allowed.sum() if frozen else -1
    ours, theirs = [], []
    for moved in (state, mean, moves[len(moves) // 2]):
        norm = moved.norms()[1]
        factor = slcm_sources.norm_log_ratio(problem, state, 1, before, norm)
        ours.append(gaussian.logpdf(moved.sources.ravel()[free]) + factor)
        # The Jacobian from the state's variables to the model's.
        theirs.append(logp(moved) + power * np.log(norm))
    assert_same_change(ours[:2], theirs[:2])
    assert_same_change(ours[::2], theirs[::2])


@every_case
@pytest.mark.parametrize("frozen", [False, True])
def test_source_between_its_borders_by_fft(name, frozen):
    def step(rng, problem, state):
        slcm_sources.draw_interiors(rng, problem, state, [1], slcm.PLAIN)

    check_source_step(name, step, frozen)


@every_case
@pytest.mark.parametrize("share", [(0.0, 0.4), (0.4, 0.6), (0.7, 1.0), (0.0, 1.0)])
def test_source_in_a_stretch(name, share):
    def step(rng, problem, state):
        stretch = tuple(round(s * problem.series_shape[1]) for s in share)
        hidden = by_trial(problem.gaps.missing)[0] if problem.gaps else None
        trials = slice(1 if problem.gaps else None)
        slcm_sources.draw_stretch(rng, problem, state, [1], trials, stretch, hidden, slcm.PLAIN)

    check_source_step(name, step, frozen=False)


@every_case
def test_transfer_function(name):
    problem, state, other, logp = setting(name)
    regression = slcm_transfer.regression_of(state)
    linear, gram, levels = regression.of_component(state.transfer, 1, problem.allowed)
    ours, theirs = [], []
    for filters in (state.transfer[:, 1], other.transfer[:, 1]):
        moved = state.select(slice(None))
        moved.transfer[:, 1] = filters
        fit = np.sum(filters * (linear - levels * (gram @ filters[..., None])[..., 0] / 2))
        ours.append(fit - state.rates[1] * state.norms()[1] * np.abs(filters).sum())
        theirs.append(logp(moved))
    assert_same_change(ours, theirs)


@every_case
def test_rates_given_the_transfer_functions(name):
    problem, state, other, logp = setting(name)
    shape, rate = slcm_transfer.rate_conditional(problem, state)
    pair = (state.rates, other.rates)
    ours = [stats.gamma.logpdf(rates, shape, scale=1 / rate).sum() for rates in pair]
    count = problem.allowed.sum()
    assert_same_change(
        ours, [logp(state._replace(rates=r)) + count * np.log(r).sum() for r in pair]
    )


@every_case
def test_rate_given_the_weights(name):
    problem, state, _, logp = setting(name)
    linear, gram = slcm_transfer.amplitude_likelihood(slcm_transfer.regression_of(state), state)
    prior, ours, theirs = problem.rate_prior, [], []
    arguments = (linear[1] - gram[0, 1] / state.rates[0], gram[1, 1], prior.shape, prior.rate, 1.0)
    for factor in (1.0, 1.4):
        moved = state.select(slice(None))
        moved.transfer[:, 1] *= factor
        moved.rates[1] /= factor
        ours.append(amplitude_log_density(-np.log(moved.rates[1]), arguments))
        theirs.append(logp(moved) + np.log(moved.rates[1]))
    assert_same_change(ours, theirs)


@every_case
def test_shear(name):
    problem, state, _, logp = setting(name)
    precisions = np.random.default_rng(0).gamma(2.0, size=state.transfer.shape)
    (linear,), ((precision,),) = slcm.shear_conditional(state, 1, precisions)
    ours, theirs, before = [], [], state.norms()[1]
    for multiple in (0.0, 0.3):
        moved = state.select(slice(None))
        moved.sources[:, 1] += multiple * moved.sources[:, 0]
        moved.transfer[:, 0] -= multiple * moved.transfer[:, 1]
        norm, filters = moved.norms()[1], moved.transfer[:, 0]
        moved.rates[1] *= before / norm
        factor = slcm_sources.norm_log_ratio(problem, state, 1, before, norm)
        ours.append(multiple * (linear - precision * multiple / 2) + factor)
        laplace = moved.rates[0] * moved.norms()[0] * np.abs(filters).sum()
        mixture = np.sum(precisions[:, 0] * filters**2) / 2
        theirs.append(logp(moved) - np.log(norm) + laplace - mixture)
    assert_same_change(ours, theirs)


@every_case
def test_norm_of_the_gaussian_series(name):
    _, state, _, logp = setting(name)
    shape, rate = slcm.stretch_conditional(state, 1)
    ours, theirs = [], []
    for square in (1.0, 1.5):
        moved = state.select(slice(None))
        moved.sources[:, 1] *= square**0.5
        moved.transfer[:, 1] /= square**0.5
        ours.append(stats.gamma.logpdf(square, shape, scale=1 / rate))
        theirs.append(logp(moved) + (moved.sources[:, 1].size / 2 - 1) * np.log(square))
    assert_same_change(ours, theirs)


@pytest.mark.parametrize("name", ["learned", "masked", "long"])
def test_source_spectrum(name):
    problem, state, other, logp = setting(name)
    evidence = slcm.series_evidence(state.sources[:, 1], problem.memory)
    ours, theirs = [], []
    for partials in (state.partials[1], other.partials[1]):
        ours.append(autoregression_updates.log_density(0.0, (partials, partials, evidence)))
        theirs.append(logp(state._replace(partials=np.array([state.partials[0], partials]))))
    assert_same_change(ours, theirs)


@every_case
def test_values_go_there_and_back(name):
    problem, state, _, _ = setting(name)
    again = from_values(problem, to_values(problem, state))
    for field in ("transfer", "sources", "rates", "partials", "data"):
        np.testing.assert_allclose(getattr(again, field), getattr(state, field), atol=1e-12)


def test_long_series_from_the_prior_whiten_to_unit_noise():
    model = Case({"noise": LEARNED}, (("time", 300), *TRIALS[1:])).model()
    problem, draws = blueprint_of(model).problem, draw_prior(model, model.basic_RVs, 2)
    values = {name: drawn[0] for name, drawn in draws.items()}
    data = values["x"].transpose(np.argsort(problem.user_order)) / problem.scale
    state = from_values(problem._replace(data=data), values)
    noise = state.noise.whiten(state.residual()) * state.noise.precision**0.5
    for innovations in (noise, slcm_transfer.whitened(state.sources[:, 1], state.partials[1])):
        assert stats.kstest(innovations.ravel(), "norm").pvalue > 1e-3
        assert abs(np.mean(innovations[..., 1:] * innovations[..., :-1])) < 0.15


def test_pieces_and_end_corrections_give_the_plain_products():
    courses = np.random.default_rng(0).standard_normal((3, 5, 9000))
    rows = lags.windows(courses, 4).reshape(3, 20, -1)
    pieces = np.empty(rows.shape)
    for (trials, samples), part in lags.stacked_windows(courses, 4):
        pieces[trials, :, samples] = part
    np.testing.assert_array_equal(pieces, rows)
    gram = np.sum(rows @ rows.swapaxes(1, 2), axis=0)
    np.testing.assert_allclose(lags.window_gram(courses, 4), gram, atol=1e-8)
