"""The timing of shift-CP: each slice's filter is one delay times one loading."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from bayesfuse.kernels import ard, delay_draws, delay_prior, lags
from bayesfuse.kernels.delay_prior import MOST_SHARING, Centres, DelayPrior
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Likelihood
from bayesfuse.kernels.timing import Priors, Timing

# The PyMC model's variables. The first three are shares of their largest possible value.
WEIGHTS, WIDTH, SHARING, COMMON = "delay_weights", "delay_width", "delay_sharing", "common_delay"

# PyMC's transform of a bounded variable is infinite at the bounds themselves.
_INSIDE = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class Delays(Timing):
    """Each component's `delays` (a row, in samples), and the variables of their prior.

    If `weighted`, the typical delay is that of the slices with large loadings.
    """

    prior: DelayPrior
    weighted: bool
    delays: np.ndarray
    scales: np.ndarray
    sharings: np.ndarray
    common: np.ndarray

    @classmethod
    def empty(
        cls, slice_axis: int, time_axis: int, size: int, prior: DelayPrior, weighted: bool = False
    ) -> Self:
        """Return the timing of `size` slices without components."""
        lag_count, none = 2 * (math.floor(prior.bound) + lags.TAPS // 2) + 1, np.empty(0)
        layout = (slice_axis, time_axis, size, lag_count)
        return cls(*layout, prior, weighted, np.empty((0, size)), none, none, np.zeros(size))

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
        weights = factor.T**2 + 1e-300 if self.weighted else None
        means = self.lag_count // 2 + np.average(self.delays, 1, weights)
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

    def _fresh_rows(self) -> dict[str, float]:
        """Return a new component's value in each field that has a row for each component."""
        scale = self.prior.bound * expit(self.prior.centre)
        return {"delays": 0.0, "scales": scale, "sharings": 0.0}

    def _changed(self, change: Callable[[str, np.ndarray], np.ndarray]) -> Self:
        fields: dict[str, Any] = {f: change(f, getattr(self, f)) for f in self._fresh_rows()}
        return replace(self, **fields)

    def select(self, components: np.ndarray) -> Self:
        return self._changed(lambda _, rows: rows[components])

    def fresh(self, count: int) -> Self:
        values = self._fresh_rows()
        return self._changed(lambda field, rows: np.full((count, *rows.shape[1:]), values[field]))

    def join(self, other: Self) -> Self:
        return self._changed(lambda field, rows: np.concatenate([rows, getattr(other, field)]))

    def with_rows(self, d: int, **rows: Any) -> Self:
        """Return this timing with one component's row of some fields replaced."""
        fields = {field: getattr(self, field).copy() for field in rows}
        for field, row in rows.items():
            fields[field][d] = row
        return replace(self, **fields)

    def expected(self, d: int) -> np.ndarray:
        """Return the part of one component's delays that effects account for."""
        return np.zeros(self.slice_count)

    def centres(self, d: int) -> Centres:
        """Return what sets the means of one component's delays."""
        return Centres(self.common, self.expected(d))

    def centred(self, column: np.ndarray, d: int) -> tuple[Self, np.ndarray, float]:
        earlier = float(np.average(self.delays[d], weights=column**2 + 1e-300))
        delays = np.clip(self.delays[d] - earlier, -self.prior.bound, self.prior.bound)
        return self.with_rows(d, delays=delays), column, earlier

    def slid(self, rng: Generator, d: int) -> tuple[Self, float] | None:
        given = (self.centres(d), self.scales[d], self.sharings[d], self.prior)
        delays = self.delays[d] + rng.normal(0.0, 2 * self._own_sd(d) / math.sqrt(self.slice_count))
        if np.abs(delays).max() > self.prior.bound:
            return None
        before, after = (delay_prior.log_density(own, *given) for own in (self.delays[d], delays))
        return self.with_rows(d, delays=delays), after - before

    def _own_sd(self, d: int) -> float:
        return self.scales[d] * math.sqrt(1 - self.sharings[d] ** 2)

    def update_shared(self, rng: Generator, frozen: Set[str]) -> Self:
        if COMMON in frozen:
            return self
        expected = np.reshape(
            [self.expected(d) for d in range(len(self.delays))], self.delays.shape
        )
        given = (Centres(self.common, expected), self.scales, self.sharings, self.prior.bound)
        return replace(self, common=delay_prior.draw_common(rng, self.delays, *given))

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
        timing, prior = self, priors.factor
        if WEIGHTS not in priors.frozen:
            scaled = amplitude * column
            entries = self._entry_prior(rng, priors, d, scaled, amplitude, greedy)
            timing = self._draw(rng, likelihood, d, scaled, entries, prior.nonnegative, greedy)
            column = scaled / amplitude
        if prior.name in priors.frozen:
            return timing, column, amplitude
        pulls, band = delay_draws.loading_terms(likelihood, timing.delays[d])
        likelihood = Likelihood(pulls[:, None], np.ones((1, 1, 1)), band)
        return timing._update_loadings(rng, priors, likelihood, d, column, amplitude, greedy)

    def _entry_prior(
        self, rng: Generator, priors: Priors, d: int, scaled: np.ndarray, size: float, greedy: bool
    ) -> ard.EntryPrior:
        """Return the prior of loadings that are `scaled` by their amplitude, `size`."""
        prior, relevance, _ = priors
        relevances = np.array([size**-relevance.power])
        family = prior.family(relevance.laplace, len(scaled))
        return ard.entry_prior(rng, family, scaled[:, None], relevances, greedy)

    def _update_loadings(
        self,
        rng: Generator,
        priors: Priors,
        likelihood: Likelihood,
        d: int,
        column: np.ndarray,
        amplitude: float,
        greedy: bool,
    ) -> tuple[Self, np.ndarray, float]:
        """As `update`, given the delays. `likelihood` is that of the scaled loadings."""
        prior, relevance, frozen = priors
        factor, amplitudes, _ = ard.update_factor(
            rng,
            prior,
            relevance,
            likelihood,
            NO_SPECTRUM,
            column[:, None],
            np.array([amplitude]),
            np.empty(1),
            relevance.name not in frozen,
            greedy,
        )
        return self, factor[:, 0], float(amplitudes[0])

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
        delays, spread = self.delays[d].copy(), (self.scales[d], self.sharings[d])
        loading_prior = (entries.linear.ravel(), entries.precisions.ravel(), nonnegative)
        centres = self.centres(d)
        prior = (
            centres.expected + math.prod(spread) * self.common,
            self._own_sd(d),
            self.prior.bound,
        )
        delay_draws.draw_delays(rng, likelihood, delays, loadings, loading_prior, prior, greedy)
        if not greedy:
            own = (delays, centres)
            spread = delay_prior.draw_spread(rng, *own, *spread, self.prior)
            spread = delay_draws.respread(rng, likelihood, loadings, *own, *spread, self.prior)
        return self.with_rows(d, delays=delays, scales=spread[0], sharings=spread[1])
