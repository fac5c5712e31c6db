"""The timing of shift-CP: each slice's filter is one delay times one loading."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import ard, delay_draws, lags
from bayesfuse.kernels.delay_draws import DelayPrior
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.timing import Priors, Timing

DELAY, RAW_DELAY, DELAY_SCALE = "delay", "raw_delay", "delay_scale"

# PyMC's transform of a bounded variable is infinite at the bounds themselves.
_INSIDE = 1 - 1e-12


def lag_count_for(bound: float) -> int:
    """Return the number of lags that delays of up to `bound` samples need, both ways."""
    return 2 * (math.floor(bound) + lags.TAPS // 2) + 1


@dataclass(frozen=True, eq=False)
class Delays(Timing):
    """Each component's `delays` (a row) and their scale, in samples of length `step`."""

    prior: DelayPrior
    step: float
    delays: np.ndarray
    scales: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return RAW_DELAY, DELAY_SCALE

    @property
    def freedom(self) -> float:
        return self.slice_count * math.log1p(2 * self.prior.bound)

    def filters(self, column: np.ndarray, d: int) -> np.ndarray:
        middle, gains = self.lag_count // 2, np.ascontiguousarray(column)
        return lags.delay_filters(middle + self.delays[d], gains, self.lag_count)

    def outline(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means = self.lag_count // 2 + self.delays.mean(axis=1)
        return factor, lags.delay_filters(means, np.ones(len(means)), self.lag_count)

    def values(self, factors: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {RAW_DELAY: _INSIDE * self.step * self.delays.T, DELAY_SCALE: self.step * self.scales}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        delays = np.divide(values[RAW_DELAY].T, self.step, order="C")
        delays = delays.clip(-self.prior.bound, self.prior.bound)
        return replace(self, delays=delays, scales=values[DELAY_SCALE] / self.step)

    def select(self, components: np.ndarray) -> Self:
        return replace(self, delays=self.delays[components], scales=self.scales[components])

    def fresh(self, count: int) -> Self:
        scales = np.full(count, math.exp(self.prior.log_median))
        return replace(self, delays=np.zeros((count, self.slice_count)), scales=scales)

    def join(self, other: Self) -> Self:
        delays, scales = np.vstack([self.delays, other.delays]), np.r_[self.scales, other.scales]
        return replace(self, delays=delays, scales=scales)

    def centred(self, column: np.ndarray, d: int) -> tuple[Self, np.ndarray, float]:
        delays, earlier = self.delays.copy(), float(self.delays[d].mean())
        delays[d] = np.clip(delays[d] - earlier, -self.prior.bound, self.prior.bound)
        return replace(self, delays=delays), column, earlier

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
        delays, scales, scaled = self.delays.copy(), self.scales.copy(), amplitude * column
        amplitudes = np.array([amplitude])
        if RAW_DELAY not in frozen:
            relevances, bound = amplitudes**-relevance.power, self.prior.bound
            linear, precisions = ard.entry_prior(
                rng, prior, relevance.laplace, scaled[:, None], relevances, greedy
            )
            entries = (linear.ravel(), precisions.ravel(), prior.nonnegative)
            delay_draws.draw_delays(
                rng, likelihood, delays[d], scaled, *entries, scales[d], bound, greedy
            )
            if not greedy:
                scales[d] = delay_draws.draw_scale(
                    rng, likelihood, delays[d], scaled, scales[d], self.prior
                )
        if prior.name not in frozen:
            pulls, band = delay_draws.loading_terms(likelihood, delays[d])
            factor, amplitudes, _ = ard.update_factor(
                rng,
                prior,
                relevance,
                Likelihood(pulls[:, None], np.ones((1, 1, 1)), band),
                None,
                scaled[:, None] / amplitude,
                amplitudes,
                np.empty(1),
                relevance.name not in frozen,
                greedy,
            )
            column = factor[:, 0]
        return replace(self, delays=delays, scales=scales), column, float(amplitudes[0])
