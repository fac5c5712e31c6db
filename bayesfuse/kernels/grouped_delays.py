"""Shift-CP's timing when conditions, covariates and subjects have effects of their own.

They set the means of the delays and, if those are normal, of the loadings. Each is updated both
given the trials' own values and together with them: the first mixes where the data time each trial
well, and the second where they do not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import ard, banded, delay_draws, delay_prior, effects
from bayesfuse.kernels.delays import WEIGHTS, Delays
from bayesfuse.kernels.effects import Design
from bayesfuse.kernels.factor_draws import NO_SPECTRUM, Likelihood
from bayesfuse.kernels.timing import Priors
from bayesfuse.kernels.variates import gamma

# The PyMC model's variables, by the timing's fields that hold them as a row for each component.
EFFECT_NAMES = {
    "delay_effects": "delay_effect_weights",
    "delay_spreads": "delay_effect_width",
    "loading_effects": "loading_effect_weights",
    "loading_spreads": "loading_effect_width",
}
# Half the step, in samples, of the differences that stand in for derivatives.
_NUDGE = 0.05


@dataclass(frozen=True, eq=False)
class GroupedDelays(Delays):
    """`Delays` with the designs of the delays (in samples) and loadings, and their effects."""

    delay_design: Design
    loading_design: Design | None
    delay_effects: np.ndarray
    delay_spreads: np.ndarray
    loading_effects: np.ndarray
    loading_spreads: np.ndarray

    @classmethod
    def around(cls, plain: Delays, delays: Design, loadings: Design | None) -> "GroupedDelays":
        """Return the timing without components that adds these designs to a plain one."""
        widths = [len(delays.terms), delays.random_count]
        rows = [np.empty((0, width)) for width in (*widths, *(widths if loadings else (0, 0)))]
        own: dict[str, Any] = dict(zip(EFFECT_NAMES, rows, strict=True)) | vars(plain)
        return GroupedDelays(delay_design=delays, loading_design=loadings, **own)

    def _variables(self) -> dict[str, str]:
        return {
            field: name for field, name in EFFECT_NAMES.items() if getattr(self, field).shape[1]
        }

    def _fresh_rows(self) -> dict[str, float]:
        own = {f: effects.SPREAD_SCALE / 2 if "spread" in f else 0.0 for f in EFFECT_NAMES}
        return super()._fresh_rows() | own

    @property
    def names(self) -> tuple[str, ...]:
        return *super().names, *self._variables().values()

    def signed_with(self, position: int) -> tuple[str, ...]:
        has_effects = position == self.slice_axis and self.loading_design
        return (EFFECT_NAMES["loading_effects"],) if has_effects else ()

    def values(self, factors: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        own = {name: getattr(self, field).T for field, name in self._variables().items()}
        return super().values(factors) | own

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        own = {field: np.empty((values[WEIGHTS].shape[-1], 0)) for field in EFFECT_NAMES}
        own |= {
            field: np.array(values[name].T, order="C") for field, name in self._variables().items()
        }
        return replace(super().with_values(values), **own)  # type: ignore[arg-type]

    def expected(self, d: int) -> np.ndarray:
        return self.delay_design.means(self.delay_effects[d], self.delay_spreads[d])

    def expected_loadings(self, d: int) -> np.ndarray:
        """Return the means of one component's loadings."""
        assert self.loading_design
        return self.loading_design.means(self.loading_effects[d], self.loading_spreads[d])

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
        timing, free = self, WEIGHTS not in priors.frozen
        if free and (design := self.loading_design):
            evidence = design.evidence(column, 1.0)
            weights, spreads = effects.draw(rng, design, evidence, self.loading_spreads[d], greedy)
            timing = self.with_rows(d, loading_effects=weights, loading_spreads=spreads)
        timing, column, amplitude = Delays.update(
            timing, rng, priors, likelihood, d, column, amplitude, greedy
        )
        if free and not greedy:
            timing = timing._given_delays(rng, d)._with_delays(
                rng, likelihood, d, amplitude * column
            )
        return timing, column, amplitude

    def _entry_prior(
        self, rng: Generator, priors: Priors, d: int, scaled: np.ndarray, size: float, greedy: bool
    ) -> ard.EntryPrior:
        if not self.loading_design:
            return super()._entry_prior(rng, priors, d, scaled, size, greedy)
        return ard.EntryPrior(self.expected_loadings(d)[:, None] / size, np.array([[size**-2]]))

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
        if not (design := self.loading_design):
            return super()._update_loadings(rng, priors, likelihood, d, column, amplitude, greedy)
        scaled = amplitude * column
        entries = self._entry_prior(rng, priors, d, scaled, amplitude, greedy)
        column = ard.draw_factor(
            rng,
            likelihood,
            NO_SPECTRUM,
            scaled[:, None],
            entries,
            False,
            greedy,
            ard.OVERRELAXATION,
        )
        column = column[:, 0] / amplitude
        if greedy or WEIGHTS in priors.frozen:
            return self, column, amplitude
        own, band = column - self.expected_loadings(d), amplitude**2 * likelihood.band
        pulls = amplitude * likelihood.linear[:, 0] - banded.multiply(band, own)
        precision = design.matrix.T @ banded.multiply_columns(band, design.matrix)
        evidence = effects.Evidence(pulls @ design.matrix, precision)
        weights, spreads = effects.draw(rng, design, evidence, self.loading_spreads[d], False)
        shrinkage = 1.0
        if priors.relevance.name not in priors.frozen:
            # The effects carry the amplitude too while the relevance is drawn.
            carried = amplitude * np.concatenate([own, weights])[:, None]
            relevance = gamma(
                rng, *ard.relevance_conditional(priors.relevance[:], carried, 0.0), False
            )
            shrinkage = amplitude * float(relevance[0]) ** 0.5
        timing = self.with_rows(d, loading_effects=shrinkage * weights, loading_spreads=spreads)
        return timing, shrinkage * own + timing.expected_loadings(d), amplitude / shrinkage

    def _given_delays(self, rng: Generator, d: int) -> Self:
        """Propose the effects that would suit the delays without a bound, and correct for that."""
        scale, sharing, precision = self.scales[d], self.sharings[d], self._own_sd(d) ** -2.0
        pulls = precision * (self.delays[d] - scale * sharing * self.common)
        evidence = self.delay_design.evidence(pulls, float(precision))
        weights, spreads = effects.draw(
            rng, self.delay_design, evidence, self.delay_spreads[d], False
        )
        moved = self.with_rows(d, delay_effects=weights, delay_spreads=spreads)
        before, after = (
            delay_prior.total_log_mass(own.centres(d), scale, sharing, self.prior.bound)
            for own in (self, moved)
        )
        return moved if before - after > -rng.standard_exponential() else self

    def joint_terms(
        self, likelihood: Likelihood, d: int, loadings: np.ndarray
    ) -> tuple[float, effects.Evidence]:
        """Return the log density of effects that carry the delays along, and a normal likeness."""
        delays, weights, bound = self.delays[d], self.delay_effects[d], self.prior.bound
        fits = []
        for nudge in (-_NUDGE, 0.0, _NUDGE):
            pulls, band = delay_draws.loading_terms(
                likelihood, np.clip(delays + nudge, -bound, bound)
            )
            fits.append(loadings * (pulls - banded.multiply(band, loadings) / 2))
        gram, middle = likelihood.gram[0], self.lag_count // 2
        steepness = (gram[middle, middle] + gram[middle + 1, middle + 1]) - 2 * gram[
            middle, middle + 1
        ]
        curvatures = max(steepness, 0.0) * loadings**2 * likelihood.band[:, -1]
        pulls = (fits[2] - fits[0]) / (2 * _NUDGE) + curvatures * self.expected(d)
        log_mass = delay_prior.total_log_mass(
            self.centres(d), self.scales[d], self.sharings[d], bound
        )
        log_density = float(fits[1].sum() - weights @ weights / 2 - log_mass)
        return log_density, self.delay_design.evidence(pulls, curvatures)

    def _with_delays(
        self, rng: Generator, likelihood: Likelihood, d: int, loadings: np.ndarray
    ) -> Self:
        """Take a Metropolis step of the effects and the delays together, by Gauss-Newton."""
        design, sds = self.delay_design, self.delay_design.sds(self.delay_spreads[d])
        before, here = self.joint_terms(likelihood, d, loadings)
        weights = effects.draw_weights(rng, here, sds, False)
        delays = self.delays[d] + design.matrix @ ((weights - self.delay_effects[d]) * sds)
        if np.abs(delays).max() > self.prior.bound:
            return self
        moved = self.with_rows(d, delays=delays, delay_effects=weights)
        after, there = moved.joint_terms(likelihood, d, loadings)
        after += effects.log_proposal(there, sds, self.delay_effects[d])
        before += effects.log_proposal(here, sds, weights)
        return moved if after - before > -rng.standard_exponential() else self
