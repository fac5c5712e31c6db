"""How a component's time course varies from one slice of a dim to the next.

Each slice sees the course through a filter of its own. The course and the slices' factor together
give the component's response: an array of (slice, sample).
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from bayesfuse.kernels import lags
from bayesfuse.kernels.ard import FactorPrior, RelevancePrior
from bayesfuse.kernels.factor_draws import Likelihood
from bayesfuse.kernels.products import hadamard, khatri_rao


class Priors(NamedTuple):
    """What the update of a component's filters needs to know of the problem."""

    factor: FactorPrior
    relevance: RelevancePrior
    frozen: Set[str]


@dataclass(frozen=True, eq=False)
class Timing(ABC):
    """The positions of the slices' and time's axes, the filters' length, and what sets them."""

    slice_axis: int
    time_axis: int
    slice_count: int
    lag_count: int

    @property
    def names(self) -> tuple[str, ...]:
        """The PyMC model's names for the variables that are not factors."""
        return ()

    @property
    def rows(self) -> int:
        """The number of rows in the slices' factor."""
        return self.slice_count

    @property
    @abstractmethod
    def freedom(self) -> float:
        """How much the filters' freedom adds to the square of the noise threshold."""

    @abstractmethod
    def filters(self, column: np.ndarray, d: int) -> np.ndarray:
        """Return component d's (slice, lag) filters, given its column of the slices' factor."""

    @abstractmethod
    def outline(self, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (slice, component) loadings, and a (component, lag) filter that is typical."""

    @abstractmethod
    def values(self, factors: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Return the variables that are not plain factors, under the PyMC model's names."""

    @abstractmethod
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
        """Return the new timing, and component d's column and amplitude.

        `likelihood` is that of its filters times its amplitude.
        """

    @abstractmethod
    def centred(self, column: np.ndarray, d: int) -> tuple[Self, np.ndarray, float]:
        """Move d's filters to the middle of the lags; also return how much earlier they now are."""

    def slid(self, rng: Generator, d: int) -> tuple[Self, float] | None:
        """Propose moving all of d's filters in time, with the log ratio of their priors."""
        return None

    def update_shared(self, rng: Generator, frozen: Set[str]) -> Self:
        """Update the variables that belong to no one component."""
        return self

    def shear_terms(self, d: int, e: int) -> tuple[float, float]:
        """Return the linear term and curvature that its priors add to a step of `sheared`."""
        return 0.0, 0.0

    def sheared(self, d: int, e: int, step: float) -> Self:
        """Return this timing once `step` times e's map has been added to d's."""
        return self

    def redraw_unseen(self, rng: Generator, missing: np.ndarray, frozen: Set[str]) -> Self:
        """Draw from their prior the variables that only `missing` cells depend on."""
        return self

    def signed_with(self, position: int) -> tuple[str, ...]:
        """Return the variables that change sign with one of the factors."""
        return ()

    def profile_name(self, position: int, dim: str) -> str:
        """Return the posterior's variable that `spread` takes as one of the factors."""
        return f"{dim}_factor"

    def align(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the draws of variables whose sign is arbitrary, signed by the first component."""
        return {}

    def with_values(self, values: Mapping[str, np.ndarray]) -> Self:
        """Return this timing with the variables that `values` holds."""
        return self

    def select(self, components: np.ndarray) -> Self:
        """Return this timing with only the given components."""
        return self

    def fresh(self, count: int) -> Self:
        """Return the timing of new components."""
        return self

    def join(self, other: Any) -> Self:
        """Return this timing with the components of another too."""
        return self

    def other_axes(self, ndim: int) -> list[int]:
        """Return the positions of the axes whose factors are as in CP."""
        return [k for k in range(ndim) if k not in (self.slice_axis, self.time_axis)]

    def factor_sizes(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the number of rows in each factor."""
        sizes = list(shape)
        sizes[self.slice_axis] = self.rows
        sizes[self.time_axis] += self.lag_count - 1
        return tuple(sizes)

    def responses(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return (component, slice, sample)."""
        seen = lags.windows(factors[self.time_axis].T, self.lag_count)
        responses = np.empty((len(seen), self.slice_count, seen.shape[2]))
        for d, column in enumerate(factors[self.slice_axis].T):
            np.matmul(self.filters(column, d), seen[d], out=responses[d])
        return responses

    def norms(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return each component's norm at unit amplitude."""
        maps = [np.linalg.norm(factors[k], axis=0) for k in self.other_axes(len(factors))]
        return hadamard([np.linalg.norm(self.responses(factors), axis=(1, 2)), *maps])

    def slabs(self, tensor: np.ndarray) -> np.ndarray:
        """Return a tensor as (slice, all other axes, sample)."""
        moved = np.moveaxis(tensor, (self.slice_axis, self.time_axis), (0, -1))
        return np.ascontiguousarray(moved).reshape(len(moved), -1, moved.shape[-1])

    def spread(
        self, factors: Sequence[np.ndarray], weights: np.ndarray, responses: np.ndarray
    ) -> np.ndarray:
        """Return the weighted sum of the responses times the factors of the other axes."""
        maps = [factors[k] for k in self.other_axes(len(factors))]
        signal = (khatri_rao(maps, len(weights)) * weights) @ responses.swapaxes(0, 1)
        signal = signal.reshape(len(signal), *map(len, maps), responses.shape[2])
        return np.ascontiguousarray(np.moveaxis(signal, (0, -1), (self.slice_axis, self.time_axis)))

    def compose(self, factors: Sequence[np.ndarray], amplitudes: np.ndarray) -> np.ndarray:
        """Return the sum of the components."""
        return self.spread(factors, amplitudes, self.responses(factors))

    def as_cp(self, factors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return factors like CP's, which a shift between filters and course leaves as they are."""
        factors = list(factors)
        loadings, typical = self.outline(factors[self.slice_axis])
        seen = lags.windows(factors[self.time_axis].T, self.lag_count)
        factors[self.slice_axis] = loadings
        factors[self.time_axis] = (typical[:, None] @ seen)[:, 0].T
        return factors
