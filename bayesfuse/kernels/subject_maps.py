"""Shift-CP's timing when each subject has a version of each map, such as a topography.

A subject's map is the group's plus standard normal `deviations` times the component's `variation`.
"""

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from bayesfuse.kernels.grouped_delays import GroupedDelays

# The PyMC model's variables, and its name for the maps on the scale of a unit-norm factor.
DEVIATIONS, VARIATION, SUBJECT_FACTOR = "subject_weights", "subject_variation", "subject_factor"
# The variation's log-normal prior. The group's map has entries of about one.
LOG_MEDIAN, LOG_SPREAD = math.log(0.3), 1.0


@dataclass(frozen=True, eq=False)
class SubjectDelays(GroupedDelays):
    """`GroupedDelays` with each trial's subject, and (component, subject, entry) `deviations`."""

    subjects: np.ndarray
    deviations: np.ndarray
    variations: np.ndarray

    @classmethod
    def with_subjects(cls, grouped: GroupedDelays, subjects: np.ndarray, size: int) -> Self:
        """Return the timing without components that adds maps of `size` entries to `grouped`."""
        deviations = np.empty((0, subjects.max() + 1, size))
        return cls(
            **vars(grouped), subjects=subjects, deviations=deviations, variations=np.empty(0)
        )

    @property
    def map_axis(self) -> int:
        """The position of the one axis that is neither the trials' nor time's."""
        return self.other_axes(3)[0]

    @cached_property
    def members(self) -> sparse.csr_array:
        """The (subject, trial) matrix that sums over each subject's trials."""
        trials = np.arange(self.slice_count)
        return sparse.csr_array((np.ones(len(trials)), (self.subjects, trials)))

    def by_subject(self, values: np.ndarray) -> np.ndarray:
        """Sum an array over each subject's trials, which lie along its first axis."""
        sums = self.members @ values.reshape(len(values), -1)
        return sums.reshape(len(sums), *values.shape[1:])

    def _fresh_rows(self) -> dict[str, float]:
        return super()._fresh_rows() | {"deviations": 0.0, "variations": math.exp(LOG_MEDIAN)}

    @property
    def names(self) -> tuple[str, ...]:
        return *super().names, DEVIATIONS, VARIATION

    def signed_with(self, position: int) -> tuple[str, ...]:
        return (DEVIATIONS,) if position == self.map_axis else super().signed_with(position)

    def profile_name(self, position: int, dim: str) -> str:
        return SUBJECT_FACTOR if position == self.map_axis else super().profile_name(position, dim)

    def values(self, factors: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        own = {DEVIATIONS: self.deviations.transpose(1, 2, 0), VARIATION: self.variations}
        return super().values(factors) | own

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        deviations, variations = values[DEVIATIONS].transpose(2, 0, 1), values[VARIATION]
        plain = super().with_values(values)
        return replace(plain, deviations=np.array(deviations), variations=np.array(variations))

    def maps(self, group: np.ndarray) -> np.ndarray:
        """Return the subjects' maps: (subject, entry, component)."""
        return group + self.deviations.transpose(1, 2, 0) * self.variations

    def norms(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        responses, maps = self.responses(factors), self.maps(factors[self.map_axis])
        squares = self.by_subject(np.vecdot(responses, responses).T)
        return np.sqrt(np.sum(squares * np.sum(maps**2, axis=1), axis=0))

    def spread(
        self, factors: Sequence[np.ndarray], weights: np.ndarray, responses: np.ndarray
    ) -> np.ndarray:
        """As for any timing. The map's factor is the group's, or else already each subject's."""
        maps = factors[self.map_axis]
        maps = (maps if maps.ndim == 3 else self.maps(maps)) * weights
        signal = maps[self.subjects] @ responses.swapaxes(0, 1)
        return np.ascontiguousarray(np.moveaxis(signal, (0, -1), (self.slice_axis, self.time_axis)))

    def shear_terms(self, d: int, e: int) -> tuple[float, float]:
        added = self.deviations[e] * (self.variations[e] / self.variations[d])
        return -float(np.vdot(added, self.deviations[d])), float(np.vdot(added, added))

    def sheared(self, d: int, e: int, step: float) -> Self:
        added = self.deviations[e] * (step * self.variations[e] / self.variations[d])
        return self.with_rows(d, deviations=self.deviations[d] + added)

    def redraw_unseen(self, rng: Generator, missing: np.ndarray, frozen: Set[str]) -> Self:
        seen = ~np.moveaxis(missing, (self.slice_axis, self.time_axis), (0, -1)).all(axis=-1)
        unseen, deviations = self.by_subject(seen) == 0, self.deviations.copy()
        if DEVIATIONS not in frozen:
            deviations[:, unseen] = rng.standard_normal((len(deviations), unseen.sum()))
        return replace(self, deviations=deviations)
