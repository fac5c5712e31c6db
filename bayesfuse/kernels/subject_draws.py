"""The likelihood and the conditionals of each subject's own maps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from numba import njit
from numpy.random import Generator

from bayesfuse.kernels import ard, lags
from bayesfuse.kernels.cp_likelihood import Overlap
from bayesfuse.kernels.cp_state import Problem, State
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.lagged_likelihood import LaggedProducts, ResponseLikelihood
from bayesfuse.kernels.noise_axes import VarianceAxis
from bayesfuse.kernels.subject_maps import DEVIATIONS, LOG_MEDIAN, LOG_SPREAD, SubjectDelays
from bayesfuse.kernels.timing import Timing
from bayesfuse.kernels.variates import slice_step


class SubjectProducts(LaggedProducts):
    """`LaggedProducts` in which each trial has its subject's maps. The trials are independent."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._space = state.noise.axes[self.map_axes[0]]
        self.retime(cast(Timing, state.timing))

    def retime(self, timing: Timing) -> None:
        self._timing = cast(SubjectDelays, timing)
        self._own_maps = self._timing.maps(self.factors[self.map_axes[0]])
        self._own_grams = self._own_maps.swapaxes(1, 2) @ self.weigh(self._own_maps)
        self._forget_maps()

    def replace(self, position: int, factor: np.ndarray) -> None:
        super().replace(position, factor)
        self.retime(self._timing)

    def weigh(self, maps: np.ndarray) -> np.ndarray:
        """Multiply each subject's (entry, component) matrix by the noise's precision."""
        return self._space.weigh(maps)

    def response_likelihood(self, d: int, amplitudes: np.ndarray) -> ResponseLikelihood:
        subjects, precision, slices = self._timing.subjects, self._noise.precision, self._slices
        if self._along_maps is None:
            self._along_maps = self._own_maps.swapaxes(1, 2)[subjects] @ self._slabs
        overlaps, diagonals = self._own_grams[subjects, d], lags.diagonals_of(self._time.band)
        weights = overlaps * amplitudes * (np.arange(self._count) != d) * slices.band
        linear = self._along_maps[:, d].copy()
        lags.add_product(
            diagonals, (weights[:, None] @ self.responses.swapaxes(0, 1))[:, 0], -1.0, linear
        )
        own = VarianceAxis(slices.dim, slices.present, slices.band[:, 0] * overlaps[:, d])
        return ResponseLikelihood(precision * linear, precision * diagonals, own)

    def subject_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each subject's products of the responses with the data, and with each other."""
        if self._along_responses is None or self._response_gram is None:
            columns, total = self.responses.transpose(1, 2, 0), self._timing.by_subject
            self._along_responses = total(self._slabs @ columns)
            self._response_gram = total(self._weighted_responses().swapaxes(0, 1) @ columns)
        return self._along_responses, self._response_gram

    @property
    def grams(self) -> list[np.ndarray]:
        return [self.subject_terms()[1].sum(axis=0), self._own_grams.mean(axis=0)]

    def gram(self, *skipped: int) -> np.ndarray:
        return np.sum(self.subject_terms()[1] * self._own_grams, axis=0)

    def pulls(self, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each subject's linear term and Gram matrix, for a change from scaled `maps`."""
        linear, grams = (self._noise.precision * term for term in self.subject_terms())
        return linear - self.weigh(maps @ grams), grams

    def likelihoods(
        self, position: int, factor: np.ndarray, amplitudes: np.ndarray
    ) -> Iterator[tuple[slice, Likelihood]]:
        """Yield the likelihood of the group's maps, which carry the subjects' along."""
        linear, grams = self.pulls(self._timing.maps(np.zeros(factor.shape)) * amplitudes)
        yield slice(None), Likelihood(linear.sum(axis=0), grams.sum(axis=0)[None], self._space.band)

    def overlap(self) -> Overlap:
        return Overlap(np.sum(self.subject_terms()[0] * self._own_maps, axis=(0, 1)), self.gram())


@njit(cache=True)
def variation_log_density(log_value: float, given: tuple[float, float, float, float]) -> float:
    """Return the log conditional of a log variation, given the deviations or given the maps."""
    linear, curvature, count, squares = given
    value, log_prior = math.exp(log_value), -(((log_value - LOG_MEDIAN) / LOG_SPREAD) ** 2) / 2
    return (
        log_prior
        + value * (linear - curvature * value / 2)
        - count * log_value
        - squares / value**2 / 2
    )


@njit(cache=True)
def _draw_variation(
    rng: Generator, value: float, given: tuple[float, float, float, float]
) -> float:
    return math.exp(slice_step(rng, variation_log_density, given, math.log(value), 2.0))


def update_maps(
    rng: Generator, problem: Problem, state: State, products: SubjectProducts, greedy: bool
) -> State:
    """Update the subjects' maps, their variation and the group's maps, in `products` too."""
    timing, amplitudes = cast(SubjectDelays, state.timing), state.amplitudes
    if DEVIATIONS in problem.frozen:
        return state
    position, count = timing.map_axis, len(amplitudes)
    group, gains = products.factors[position], amplitudes * timing.variations
    linear, grams = products.pulls(group * amplitudes)
    band, spectrum = state.noise.axes[position].band, products.spectrum(position)
    unit, own = ard.EntryPrior(np.zeros((1, count)), np.ones((1, count))), []
    for pull, gram, old in zip(linear, grams, timing.deviations.transpose(1, 2, 0), strict=True):
        likelihood = Likelihood(pull * gains, (gram * np.outer(gains, gains))[None], band)
        own.append(
            ard.draw_factor(
                rng, likelihood, spectrum, old.copy(), unit, False, greedy, ard.OVERRELAXATION
            )
        )
    deviations, variations = np.array(own), timing.variations.copy()
    if not greedy:
        pulls = amplitudes * np.sum(linear * deviations, axis=(0, 1))
        overlaps = np.sum(grams * (deviations.swapaxes(1, 2) @ products.weigh(deviations)), axis=0)
        overlaps *= np.outer(amplitudes, amplitudes)
        for d, value in enumerate(timing.variations):
            pull = pulls[d] - overlaps[d] @ variations + overlaps[d, d] * value
            variations[d] = _draw_variation(rng, value, (pull, overlaps[d, d], 0.0, 0.0))
    maps = group + deviations * variations
    if problem.factor_priors[position].name not in problem.frozen:
        precisions = 1 + len(maps) / variations**2
        group = maps.sum(axis=0) / variations**2 / precisions
        group += (not greedy) * rng.standard_normal(group.shape) / np.sqrt(precisions)
    for d, squares in enumerate(() if greedy else np.sum((maps - group) ** 2, axis=(0, 1))):
        variations[d] = _draw_variation(rng, variations[d], (0.0, 0.0, maps.size / count, squares))
    deviations = ((maps - group) / variations).transpose(2, 0, 1)
    timing = replace(timing, deviations=deviations, variations=variations)
    products.factors[position] = group
    products.retime(timing)
    return state._replace(timing=timing)


def trade_scales(rng: Generator, problem: Problem, state: State) -> State:
    """Let each subject's map grow as its loadings shrink, which leaves the signal as it is."""
    timing, factors = cast(SubjectDelays, state.timing), list(state.factors)
    if DEVIATIONS in problem.frozen or not timing.loading_design:
        return state
    group, loadings = factors[timing.map_axis], factors[timing.slice_axis]
    maps, trials = timing.maps(group), timing.by_subject(np.ones((len(loadings), 1)))
    means = np.transpose([timing.expected_loadings(d) for d in range(loadings.shape[1])])
    # The step's size must not change along it, so it rests on the priors' means.
    sizes = np.sum(group**2, axis=0) / timing.variations**2 + timing.by_subject(1 + means**2)
    steps = rng.normal(0.0, 2 / np.sqrt(sizes + len(group)))

    def log_density(step: np.ndarray) -> np.ndarray:
        deviations = (maps * np.exp(step)[:, None] - group) / timing.variations
        squares = timing.by_subject((loadings * np.exp(-step)[timing.subjects] - means) ** 2)
        return (len(group) - trials) * step - (np.sum(deviations**2, axis=1) + squares) / 2

    steps *= log_density(steps) - log_density(0 * steps) > -rng.standard_exponential(steps.shape)
    deviations = (maps * np.exp(steps)[:, None] - group) / timing.variations
    factors[timing.slice_axis] = loadings * np.exp(-steps)[timing.subjects]
    timing = replace(timing, deviations=deviations.transpose(2, 0, 1))
    return state._replace(factors=tuple(factors), timing=timing)
