"""The timing of shift-CP: each slice's filter is one delay times one loading."""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from bayesfuse.kernels import ard, delay_draws, delay_prior, lags
from bayesfuse.kernels.delay_prior import MOST_SHARING, DelayPrior
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.timing import Priors, Timing

# The PyMC model's variables. The first three are shares of their largest possible value.
WEIGHTS, WIDTH, SHARING, COMMON = "delay_weights", "delay_width", "delay_sharing", "common_delay"

# PyMC's transform of a bounded variable is infinite at the bounds themselves.
_INSIDE = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class Delays(Timing):
    """Each component's `delays` (a row, in samples), and the variables of their prior."""

    prior: DelayPrior
    delays: np.ndarray
    scales: np.ndarray
    sharings: np.ndarray
    common: np.ndarray

    @classmethod
    def empty(cls, slice_axis: int, time_axis: int, size: int, prior: DelayPrior) -> Self:
        """Return the timing of `size` slices without components."""
        lag_count, none = 2 * (math.floor(prior.bound) + lags.TAPS // 2) + 1, np.empty(0)
        layout = (slice_axis, time_axis, size, lag_count)
        return cls(*layout, prior, np.empty((0, size)), none, none, np.zeros(size))

    @property
    def names(self) -> tuple[str, ...]:
        return WEIGHTS, WIDTH, SHARING, COMMON

    @property
    def freedom(self) -> float:
        return self.slice_count * math.log1p(2 * self.prior.bound) / 4

    def filters(self, column: np.ndarray, d: int) -> np.ndarray:
        middle, gains = self.lag_count // 2, np.ascontiguousarray(column)
        return lags.delay_filters(middle + self.delays[d], gains, self.lag_count)

    def outline(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.lag_count // 2 + self.delays.mean(axis=1)
        return factor, lags.delay_filters(means, np.ones(len(means)), self.lag_count)

    def values(self, factors: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {
            WEIGHTS: self.delays.T * (_INSIDE / self.prior.bound),
            WIDTH: self.scales / self.prior.bound,
            SHARING: self.sharings / MOST_SHARING,
            COMMON: self.common,
        }

    def align(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        signs = np.where(draws[SHARING][:, :1] < 0, -1.0, 1.0)
        return {name: signs * draws[name] for name in (SHARING, COMMON)}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        return replace(
            self,
            delays=np.multiply(values[WEIGHTS].T, self.prior.bound, order="C"),
            scales=values[WIDTH] * self.prior.bound,
            sharings=values[SHARING] * MOST_SHARING,
            common=np.array(values[COMMON]),
        )

    def _with_components(
        self, delays: np.ndarray, scales: np.ndarray, sharings: np.ndarray
    ) -> Self:
        return replace(self, delays=delays, scales=scales, sharings=sharings)

    def select(self, components: np.ndarray) -> Self:
        parts = (self.delays, self.scales, self.sharings)
        return self._with_components(*(part[components] for part in parts))

    def fresh(self, count: int) -> Self:
        scales = np.full(count, self.prior.bound * expit(self.prior.centre))
        return self._with_components(np.zeros((count, self.slice_count)), scales, np.zeros(count))

    def join(self, other: Self) -> Self:
        return self._with_components(
            np.vstack([self.delays, other.delays]),
            np.concatenate([self.scales, other.scales]),
            np.concatenate([self.sharings, other.sharings]),
        )

    def centred(self, column: np.ndarray, d: int) -> tuple[Self, np.ndarray, float]:
        delays = self.delays.copy()
        earlier = float(np.average(delays[d], weights=column**2 + 1e-300))
        delays[d] = np.clip(delays[d] - earlier, -self.prior.bound, self.prior.bound)
        return replace(self, delays=delays), column, earlier

    def slid(self, rng: Generator, d: int) -> tuple[Self, float] | None:
        delays = self.delays.copy()
        given = (self.common, self.scales[d], self.sharings[d], self.prior)
        delays[d] += rng.normal(0.0, 2 * self._own_sd(d) / math.sqrt(self.slice_count))
        if np.abs(delays[d]).max() > self.prior.bound:
            return None
        before, after = (delay_prior.log_density(own[d], *given) for own in (self.delays, delays))
        return replace(self, delays=delays), after - before

    def _own_sd(self, d: int) -> float:
        return self.scales[d] * math.sqrt(1 - self.sharings[d] ** 2)

    def update_shared(self, rng: Generator, frozen: Set[str]) -> Self:
        if COMMON in frozen:
            return self
        given = (self.scales, self.sharings, self.prior.bound)
        return replace(self, common=delay_prior.draw_common(rng, self.delays, self.common, *given))

    def update(
        self,
        rng: Generator,
        priors: Priors,
        likelihood: Likelihood,
        d: int,
        column: np.ndarray,
        amplitude: float,
        greedy: bool,
    ) -> tuple[Self, np.ndarray, float]:
        prior, relevance, frozen = priors
        timing, amplitudes = self, np.array([amplitude])
        if WEIGHTS not in frozen:
            scaled, relevances = amplitude * column, amplitudes**-relevance.power
            entries = ard.entry_prior(
                rng, prior, relevance.laplace, scaled[:, None], relevances, greedy
            )
            timing = self._draw(rng, likelihood, d, scaled, entries, prior.nonnegative, greedy)
            column = scaled / amplitude
        if prior.name in frozen:
            return timing, column, amplitude
        pulls, band = delay_draws.loading_terms(likelihood, timing.delays[d])
        factor, amplitudes, _ = ard.update_factor(
            rng,
            prior,
            relevance,
            Likelihood(pulls[:, None], np.ones((1, 1, 1)), band),
            None,
            column[:, None],
            amplitudes,
            np.empty(1),
            relevance.name not in frozen,
            greedy,
        )
        return timing, factor[:, 0], float(amplitudes[0])

    def _draw(
        self,
        rng: Generator,
        likelihood: Likelihood,
        d: int,
        loadings: np.ndarray,
        entries: ard.EntryPrior,
        nonnegative: bool,
        greedy: bool,
    ) -> Self:
        """Return this timing with one component redrawn, and its `loadings` too, in place."""
        delays, scales, sharings = self.delays.copy(), self.scales.copy(), self.sharings.copy()
        loading_prior = (entries.linear.ravel(), entries.precisions.ravel(), nonnegative)
        means, sd = scales[d] * sharings[d] * self.common, self._own_sd(d)
        delay_draws.draw_delays(
            rng,
            likelihood,
            delays[d],
            loadings,
            loading_prior,
            (means, sd, self.prior.bound),
            greedy,
        )
        if not greedy:
            own = (delays[d], self.common)
            spread = delay_prior.draw_spread(rng, *own, scales[d], sharings[d], self.prior)
            scales[d], sharings[d] = delay_draws.respread(
                rng, likelihood, loadings, *own, *spread, self.prior
            )
        return self._with_components(delays, scales, sharings)
