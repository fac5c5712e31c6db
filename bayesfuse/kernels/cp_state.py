"""The CP kernel's fixed problem and its state, and their link to the PyMC model's variables."""

import math
from collections.abc import Mapping, Set
from typing import NamedTuple, Self, cast

import numpy as np

from bayesfuse.kernels.activity import noise_threshold
from bayesfuse.kernels.ard import FactorPrior, RelevancePrior
from bayesfuse.kernels.contraction import Stored
from bayesfuse.kernels.missing import Gaps
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_updates import NoisePrior
from bayesfuse.kernels.observation import imputed_values, with_imputed
from bayesfuse.kernels.pieces import WHOLE, Pieces
from bayesfuse.kernels.products import compose
from bayesfuse.kernels.timing import Timing
from bayesfuse.kernels.weighted_data import WeightedData, enough_precision

# A correlation length, in samples, that makes the smoothness prior all but white.
WHITE_LENGTH = 0.3


class Problem(NamedTuple):
    """What a sweep never changes.

    It is an `Observation`. `timing`, which has no components, says how the time course varies from
    slice to slice, if it does. Variables named in `frozen` are not updated. Where the order is a
    variable, `order_prior` holds its log probabilities from zero up. All chains share `stored`.
    """

    data: np.ndarray
    scale: float
    user_order: tuple[int, ...]
    gaps: Gaps | None
    factor_priors: tuple[FactorPrior, ...]
    relevance_prior: RelevancePrior
    noise_prior: NoisePrior
    unit_noise: Noise
    max_components: int
    dither: np.ndarray | None = None
    timing: Timing | None = None
    frozen: frozenset[str] = frozenset()
    order_prior: np.ndarray | None = None
    stored: Stored | None = None

    @property
    def factor_sizes(self) -> tuple[int, ...]:
        """The number of rows in each factor."""
        return self.timing.factor_sizes(self.data.shape) if self.timing else self.data.shape

    @property
    def threshold(self) -> float:
        """The whitened strength that noise alone can give a component."""
        plain = noise_threshold([axis.rank for axis in self.unit_noise.axes])
        return math.sqrt(plain**2 + self.timing.freedom) if self.timing else plain

    @property
    def needs_residual(self) -> bool:
        """Whether the noise's update has more to do than to draw one precision."""
        return bool(self.imputed) or self.unit_noise.learned

    @property
    def masked(self) -> Gaps | None:
        """The missing cells, if they are left out of the likelihood."""
        return None if self.imputed else self.gaps

    @property
    def imputed(self) -> Gaps | None:
        """The missing cells, if they are variables of the model."""
        return self.gaps if self.gaps and self.gaps.blocks else None


class State(NamedTuple):
    """One draw. `data` has its missing cells imputed.

    `weighted` is `data` times the precision of the noise's axes, and `energy` is their product.
    With a timing it is an array of `Timing.slabs`, and without one it reads `stored`.
    """

    factors: tuple[np.ndarray, ...]
    amplitudes: np.ndarray
    lengths: np.ndarray
    noise: Noise
    data: np.ndarray
    stored: Stored | None
    timing: Timing | None
    weighted: WeightedData | np.ndarray | None = None
    energy: float = 0.0

    def with_noise(self, noise: Noise, energy: float | None = None) -> Self:
        """Return this state with another noise, and its data weighted by that.

        A caller that knows the `energy` spares a pass over the data.
        """
        if self.timing:
            weighted = noise.weigh(self.data)
            energy = float(np.vdot(self.data, weighted))
            return self._replace(noise=noise, weighted=self.timing.slabs(weighted), energy=energy)
        energy = noise.energy(self.data) if energy is None else energy
        is_stored = self.stored is not None and self.stored.exact is self.data
        stored = cast(Stored, self.stored) if is_stored else Stored.of(self.data)
        lazy = WeightedData(stored, noise, enough_precision(stored, noise, energy))
        return self._replace(noise=noise, stored=stored, weighted=lazy, energy=energy)

    def contraction(self) -> WeightedData:
        """Return `weighted` of a state without a timing, in the precision that it needs now."""
        weighted = cast(WeightedData, self.weighted)
        dtype = enough_precision(weighted.stored, self.noise, self.energy)
        is_current = dtype is weighted.dtype
        return weighted if is_current else WeightedData(weighted.stored, self.noise, dtype)

    def signal(self) -> np.ndarray:
        """Return the sum of the components."""
        return (self.timing.compose if self.timing else compose)(self.factors, self.amplitudes)

    def select(self, components: np.ndarray) -> Self:
        """Return this state with only the given components."""
        return self._replace(
            factors=tuple(np.ascontiguousarray(factor[:, components]) for factor in self.factors),
            amplitudes=self.amplitudes[components],
            lengths=self.lengths[components],
            timing=self.timing and self.timing.select(components),
        )

    def extend(self, factors: list[np.ndarray], amplitudes: np.ndarray) -> Self:
        """Return this state with more components."""
        return self._replace(
            factors=tuple(np.hstack(pair) for pair in zip(self.factors, factors, strict=True)),
            amplitudes=np.concatenate([self.amplitudes, amplitudes]),
            lengths=np.concatenate([self.lengths, np.full(len(amplitudes), WHITE_LENGTH)]),
            timing=self.timing and self.timing.join(self.timing.fresh(len(amplitudes))),
        )

    def join(self, other: "State") -> Self:
        """Return this state with the components of another too."""
        return self.extend(list(other.factors), other.amplitudes)._replace(
            lengths=np.concatenate([self.lengths, other.lengths]),
            timing=self.timing and self.timing.join(other.timing),
        )


def freeze(problem: Problem, names: Set[str]) -> Problem:
    """Fix these variables, and those that the kernel can only update together with them."""
    frozen = set(names)
    for axis in problem.unit_noise.axes:
        if frozen.intersection(axis.names):
            frozen.update(axis.names)
    timing = problem.timing
    if timing and frozen & {*timing.names, problem.factor_priors[timing.slice_axis].name}:
        frozen.update(timing.names)
    for prior in problem.factor_priors:
        if prior.smooth and frozen & {prior.name, problem.relevance_prior.name}:
            frozen.add(prior.length_name)
    return problem._replace(frozen=frozenset(frozen))


def empty_state(problem: Problem) -> State:
    """Return the state without components."""
    factors = tuple(np.empty((size, 0)) for size in problem.factor_sizes)
    noise, data, none = problem.unit_noise, problem.data, np.empty(0)
    return State(factors, none, none, noise, data, problem.stored, problem.timing).with_noise(noise)


def residual_of(problem: Problem, state: State, cut: slice = WHOLE) -> np.ndarray:
    """Return the data minus the signal, with zeros at the cells that are left out."""
    first, *others = state.factors
    residual = state._replace(factors=(first[cut], *others)).signal()
    np.subtract(state.data[cut], residual, out=residual)
    if problem.masked:
        np.copyto(residual, 0.0, where=problem.masked.missing[cut])
    return residual


def residual_pieces(problem: Problem, state: State) -> Pieces:
    """Return `residual_of` in pieces, which never all stand in memory if the data are large."""
    cuts = [WHOLE] if state.timing else state.noise.cuts
    return Pieces(cuts, lambda cut: residual_of(problem, state, cut))


def to_values(problem: Problem, state: State) -> dict[str, np.ndarray]:
    """Return the state as values of the PyMC model's free variables."""
    relevance = problem.relevance_prior
    values = {relevance.name: state.amplitudes**-relevance.power, **state.noise.values()}
    for prior, factor in zip(problem.factor_priors, state.factors, strict=True):
        values[prior.name] = factor
        if prior.smooth is not None:
            values[prior.length_name] = state.lengths
    if state.timing:
        values |= state.timing.values(state.factors)
    return values | imputed_values(problem, state.data)


def from_values(problem: Problem, values: Mapping[str, np.ndarray]) -> State:
    """Return the state that has these values of the PyMC model's free variables."""
    state = unweighted(problem, values)
    return state.with_noise(state.noise)


def unweighted(problem: Problem, values: Mapping[str, np.ndarray]) -> State:
    """Return `from_values` without its pass over the data, for a state that is only read."""
    relevance = problem.relevance_prior
    amplitudes = np.asarray(values[relevance.name]) ** (-1 / relevance.power)
    factors = tuple(
        np.array(values[prior.name], float, order="C").reshape(size, len(amplitudes))
        for prior, size in zip(problem.factor_priors, problem.factor_sizes, strict=True)
    )
    lengths = np.full(len(amplitudes), WHITE_LENGTH)
    for prior in problem.factor_priors:
        if prior.smooth is not None:
            lengths = np.array(values[prior.length_name])
    noise, data = problem.unit_noise.with_values(values), with_imputed(problem, values)
    timing = problem.timing and problem.timing.with_values(values)
    return State(factors, amplitudes, lengths, noise, data, problem.stored, timing)
