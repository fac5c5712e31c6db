"""Proof 1 for the variables that shift-CP and convolutive CP add."""

from dataclasses import replace

import numpy as np
import pytest
from proof_cases import LAGGED_CASES, Case
from scipy import integrate, stats
from state_pairs import assert_same_change, pair_of

from bayesfuse.kernels import (
    ard,
    banded,
    delay_draws,
    delay_prior,
    effects,
    factor_draws,
    filters,
    lagged_ridges,
    lags,
    subject_draws,
)

NAMES = [*LAGGED_CASES, "shift-average-reference-sources"]
SHIFTED = [name for name in NAMES if name.startswith("shift")]
FILTERED = [name for name in NAMES if name.startswith("conv")]


class First:
    """The first component of a pair's state, and the likelihoods of its parts."""

    def __init__(self, name):
        self.pair = pair = pair_of(name)
        self.timing, self.amplitude = pair.state.timing, pair.state.amplitudes[0]
        self.slices, self.time = self.timing.slice_axis, self.timing.time_axis
        self.column, self.course = (pair.state.factors[k][:, 0] for k in (self.slices, self.time))
        self.response = pair.products.response_likelihood(0, pair.state.amplitudes)
        self.of_filters = self.response.of_filters(lags.windows(self.course, self.timing.lag_count))

    def of_course(self, timing):
        return self.response.of_course(timing.filters(self.column, 0))

    def factor(self, position, column):
        return np.column_stack([column, self.pair.state.factors[position][:, 1]])

    def logp(self, column=None, course=None, timing=None, **changes):
        given = {self.slices: column, self.time: course}
        factors = {k: self.factor(k, values) for k, values in given.items() if values is not None}
        factors = self.pair.with_factors(factors)
        return self.pair.logp(factors=factors, timing=timing or self.timing, **changes)

    def changed(self, **rows):
        """Return the timing with the first component's entries of some arrays replaced."""
        arrays = {key: np.array([row, getattr(self.timing, key)[1]]) for key, row in rows.items()}
        return replace(self.timing, **arrays)


def quadratic(linear, band, values):
    return values @ (linear.ravel() - banded.multiply(band, values) / 2)


@pytest.mark.parametrize("name", NAMES)
def test_course(name):
    first = First(name)
    linear, _, band = first.of_course(first.timing)
    courses = [first.course, first.pair.other.factors[first.time][:, 0]]
    penalties = [first.pair.penalty(first.time, first.factor(first.time, c)) for c in courses]
    assert_same_change(
        np.subtract([quadratic(linear, band, first.amplitude * c) for c in courses], penalties),
        [first.logp(course=course) for course in courses],
    )


@pytest.mark.parametrize("name", SHIFTED)
def test_loadings(name):
    first = First(name)
    linear, band = delay_draws.loading_terms(first.of_filters, first.timing.delays[0])
    columns = [first.column, first.pair.other.factors[first.slices][:, 0]]
    penalties = [first.pair.penalty(first.slices, first.factor(first.slices, c)) for c in columns]
    assert_same_change(
        np.subtract([quadratic(linear, band, first.amplitude * c) for c in columns], penalties),
        [first.logp(column=column) for column in columns],
    )


@pytest.mark.parametrize("name", [name for name in SHIFTED if "laplace" not in name])
def test_delay_with_its_loading_integrated_out(name):
    first, k = First(name), 1
    timing, prior = first.timing, first.pair.problem.factor_priors[first.slices]
    scaled, pooling = first.amplitude * first.column, prior.pooling(len(first.column))
    if getattr(timing, "loading_design", None):
        loading = (timing.expected_loadings(0)[k] / first.amplitude, first.amplitude**-2, False)
    elif first.pair.problem.relevance_prior.laplace:
        loading = (-1 / first.amplitude, 0.0, True)
    else:
        pull, precision = pooling * (scaled.sum() - scaled[k]), 1 - pooling
        loading = (pull / first.amplitude**2, precision / first.amplitude**2, prior.nonnegative)
    linear = delay_draws.slice_linear(first.of_filters, timing.delays[0], scaled, k)
    one = (linear, first.of_filters.gram[0], first.of_filters.band[k, -1], np.empty(lags.TAPS))
    scale, sharing = timing.scales[0], timing.sharings[0]
    normal = (
        timing.expected(0)[k] + scale * sharing * timing.common[k],
        scale * np.sqrt(1 - sharing**2),
        timing.prior.bound,
    )
    conditional, model, own = [], [], np.arange(len(scaled)) == k
    for delay in (-1.2, 0.45):
        conditional.append(delay_draws.delay_log_density(delay, (one, loading, normal, 1.0)))
        moved = first.changed(delays=np.where(own, delay, timing.delays[0]))
        # The model's log density is a parabola in the loading.
        points = [0.5, 1.0, 2.0]
        logps = [first.logp(np.where(own, point, first.column), timing=moved) for point in points]
        curve = np.polynomial.Polynomial.fit(points, np.subtract(logps, logps[0]), 2)
        grid = np.linspace(0 if prior.nonnegative else -15, 15, 60001)
        model.append(logps[0] + np.log(integrate.simpson(np.exp(curve(grid)), x=grid)))
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", SHIFTED)
def test_delay_scale_and_sharing(name):
    first = First(name)
    delays, centres, prior = first.timing.delays[0], first.timing.centres(0), first.timing.prior
    values = [(0.4, 0.2), (1.3, -0.8)]
    assert_same_change(
        [delay_prior.log_density(delays, centres, *value, prior) for value in values],
        [first.logp(timing=first.changed(scales=s, sharings=r)) + np.log(s) for s, r in values],
    )


@pytest.mark.parametrize("name", SHIFTED)
def test_scale_and_sharing_when_the_delays_follow_them(name):
    first = First(name)
    centres, own = first.timing.centres(0), np.linspace(-1.0, 1.0, first.timing.slice_count)
    given = (first.of_filters, first.amplitude * first.column, own, centres, first.timing.prior)
    conditional, model = [], []
    for scale, sharing in ((0.3, 0.5), (0.5, -0.2)):
        sd = scale * np.sqrt(1 - sharing**2)
        moved = first.changed(
            delays=centres.expected + scale * sharing * centres.common + sd * own,
            scales=scale,
            sharings=sharing,
        )
        conditional.append(delay_draws.spread_log_density(given, scale, sharing))
        model.append(first.logp(timing=moved) + np.log(scale) + len(own) * np.log(sd))
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", SHIFTED)
def test_common_delay(name):
    first = First(name)
    timing = first.timing
    expected = np.array([timing.expected(d) for d in range(2)])
    given = (timing.scales, timing.sharings)
    means, precision = delay_prior.common_conditional(timing.delays - expected, *given)
    conditional, model = [], []
    for common in (timing.common, first.pair.other.timing.common):
        corrections = [
            delay_prior.bound_correction(value, own, *given, timing.prior.bound)
            for value, own in zip(common, expected.T, strict=True)
        ]
        conditional.append(sum(corrections) - precision * np.sum((common - means) ** 2) / 2)
        model.append(first.logp(timing=replace(timing, common=common)))
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", ["shift", "shift-sources", "shift-by-channel"])
def test_slide_with_the_course_integrated_out(name):
    first, rng = First(name), np.random.default_rng(0)
    moved, log_ratio = next(filter(None, (first.timing.slid(rng, 0) for _ in range(100))))
    prior, scaled = first.pair.problem.factor_priors[first.time], first.amplitude * first.course
    band = ard.normal_band(prior, first.pair.state.lengths[0], len(scaled)) / first.amplitude**2
    conditional = []
    for timing, log_prior in ((first.timing, 0.0), (moved, log_ratio)):
        likelihood = first.of_course(timing)
        linear = likelihood.linear[:, 0].copy()
        evidence, root = factor_draws.column_evidence(likelihood, 0, linear, band)
        lower = np.tril(banded.multiply_columns(root, np.eye(len(scaled))))
        covariance = np.linalg.inv(lower @ lower.T)
        course = stats.multivariate_normal.logpdf(scaled, covariance @ linear, covariance)
        conditional.append(evidence + log_prior + course)
    assert_same_change(conditional, [first.logp(), first.logp(timing=moved)])


@pytest.mark.parametrize("name", FILTERED)
def test_filters_and_their_precisions(name):
    first = First(name)
    (linear, gram, band), dof = first.of_filters, first.timing.dof
    precisions = np.linspace(0.5, 2.0, len(first.column))
    conditional, model = [], []
    for column in (first.column, first.pair.other.factors[first.slices][:, 0]):
        scaled = first.amplitude * first.timing.filters(column, 0)
        pull = banded.multiply_columns(band, scaled) @ gram[0]
        conditional.append(np.sum((linear - pull / 2) * scaled) - precisions @ column**2 / 2)
        shape, rates = filters.precision_conditional(dof, column)
        drawn = stats.gamma.logpdf(precisions, shape, 0, 1 / rates).sum()
        model.append(first.logp(column=column) + drawn)
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", FILTERED)
def test_amplitude_given_scaled_filters(name):
    first = First(name)
    prior, scaled = first.pair.problem.relevance_prior, first.amplitude * first.column
    arguments = (scaled, first.timing.dof, (prior.shape, prior.rate, prior.power))
    values, kept = np.array([0.7, 1.6]), first.pair.state.amplitudes[1]
    logps = [first.logp(column=scaled / v, amplitudes=np.array([v, kept])) for v in values]
    assert_same_change(
        [filters.carried_log_density(np.log(value), arguments) for value in values],
        logps - (prior.power + len(scaled)) * np.log(values),
    )


@pytest.mark.parametrize("name", ["shift", "shift-sources", "shift-by-channel", "conv-sources"])
def test_shear(name, monkeypatch):
    monkeypatch.setattr(lagged_ridges.shear, "LEAST_COSINE", 0.0)
    pair = pair_of(name)
    line = lagged_ridges.shear_line(pair.state, pair.products, 0, 1)
    space, time = pair.products.map_axes[0], pair.state.timing.time_axis
    conditional, model = [], []
    for step in (0.0, 0.3):
        maps = pair.state.factors[space] @ [[1, 0], [step, 1]]
        courses = pair.state.factors[time] @ [[1, -step * line.ratio], [0, 1]]
        penalty = pair.penalty(space, maps) + pair.penalty(time, courses)
        conditional.append(step * (line.linear - line.curvature * step / 2) - penalty)
        model.append(pair.logp(factors=pair.with_factors({space: maps, time: courses})))
    assert_same_change(conditional, model)


GROUPED = [name for name in SHIFTED if "delay_by" in LAGGED_CASES.get(name, Case({})).options]


@pytest.mark.parametrize("name", GROUPED)
def test_effects_that_carry_the_delays_along(name):
    first, conditional, model = First(name), [], []
    timing = first.timing.with_rows(0, delays=first.timing.delays[0] / 2)
    for step in (0.0, 0.2):
        moved = timing.with_rows(0, delay_effects=timing.delay_effects[0] * (1 - step))
        moved = moved.with_rows(0, delays=timing.delays[0] + moved.expected(0) - timing.expected(0))
        conditional.append(
            moved.joint_terms(first.of_filters, 0, first.amplitude * first.column)[0]
        )
        model.append(first.logp(timing=moved))
    assert_same_change(conditional, model)


def test_spread_with_the_effects_integrated_out():
    first, conditional, model = First("shift-subjects"), [], []
    design = first.timing.loading_design
    evidence, weights = design.evidence(first.column, 1.0), first.timing.loading_effects[0]
    for spread in (0.3, 1.1):
        spreads = np.array([spread, first.timing.loading_spreads[0, 1]])
        sds = design.sds(spreads)
        marginal = effects.spread_log_density(np.log(spread), (evidence, sds, design.terms == 0))
        volume = np.log(effects.conditional(evidence, sds)[0][:, -1]).sum()
        conditional.append(marginal + volume + effects.log_proposal(evidence, sds, weights))
        moved = first.timing.with_rows(0, loading_spreads=spreads)
        model.append(first.logp(timing=moved) + np.log(spread))
    assert_same_change(conditional, model)


@pytest.mark.parametrize("name", ["shift-subjects", "shift-subjects-bad-channel"])
def test_subjects_maps(name):
    pair, conditional, model = pair_of(name), [], []
    timing, amplitudes = pair.state.timing, pair.state.amplitudes
    linear, grams = pair.products.pulls(pair.state.factors[timing.map_axis] * amplitudes)
    for other in (timing, pair.other.timing):
        own = other.deviations.transpose(1, 2, 0) * other.variations * amplitudes
        density = np.sum(own * (linear - pair.products.weigh(own @ grams) / 2))
        for value in np.log(other.variations):
            density += subject_draws.variation_log_density(value, (0.0, 0.0, 1.0, 0.0))
        conditional.append(density - np.sum(other.deviations**2) / 2)
        moved = replace(timing, deviations=other.deviations, variations=other.variations)
        model.append(pair.logp(timing=moved))
    assert_same_change(conditional, model)
