"""The SLCM kernel's fixed problem and its state, and their link to the PyMC model's variables.

The model divides each Gaussian series by its norm. The state leaves the series as it is and
divides the transfer function instead, which makes the signal linear in both.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple, Self

import numpy as np

from bayesfuse.kernels import lags
from bayesfuse.kernels.ard import RelevancePrior
from bayesfuse.kernels.missing import Gaps
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_updates import NoisePrior
from bayesfuse.kernels.observation import imputed_values, with_imputed

WEIGHTS, RATE, SERIES, PARTIALS = "transfer_weights", "rate", "source_weights", "source_pacf"


class Problem(NamedTuple):
    """What a sweep never changes.

    It is an `Observation` of ([trial,] channel, time). `allowed` is the (channel, lag) mask, and
    `memory` the order of the sources' autoregressions. Variables in `frozen` are not updated.
    """

    data: np.ndarray
    scale: float
    user_order: tuple[int, ...]
    gaps: Gaps | None
    noise_prior: NoisePrior
    unit_noise: Noise
    dither: np.ndarray | None
    rate_prior: RelevancePrior
    allowed: np.ndarray
    memory: int
    max_components: int
    long_gaps: np.ndarray | None
    frozen: frozenset[str] = frozenset()

    @property
    def imputed(self) -> Gaps | None:
        """The missing cells, which are variables of the model."""
        return self.gaps

    @property
    def lag_count(self) -> int:
        """The length of a transfer function."""
        return self.allowed.shape[1]

    @property
    def series_shape(self) -> tuple[int, int]:
        """The number of trials, and of a source's samples in each, with those before the start."""
        trials, _, size = by_trial(self.data).shape
        return trials, size + self.lag_count - 1


class State(NamedTuple):
    """One draw, on the data's unit scale.

    `transfer` is (channel, component, lag), `sources` (trial, component, padded time) and
    `partials` (component, order). `data` has its missing cells imputed, and `weighted` is `data`
    times the precision of the noise's axes. The last `surplus` components are those that the warm
    start had no use for; that number never changes, and only sets how often they are redrawn.
    """

    transfer: np.ndarray
    sources: np.ndarray
    rates: np.ndarray
    partials: np.ndarray
    noise: Noise
    data: np.ndarray
    weighted: np.ndarray
    surplus: int = 0

    @property
    def levels(self) -> np.ndarray:
        """The precision of each channel's innovations."""
        return levels_of(self.noise)

    @property
    def noise_partials(self) -> np.ndarray:
        """The noise's partial autocorrelations; none if it is white."""
        return partials_of(self.noise)

    def norms(self) -> np.ndarray:
        """Return each source's norm over the recorded times."""
        recorded = self.sources[..., self.transfer.shape[2] - 1 :]
        return np.sqrt(np.vecdot(recorded, recorded).sum(axis=0))

    def residual(self) -> np.ndarray:
        """Return the data minus the sum of the components."""
        signal = convolve(self.transfer, self.sources).reshape(self.data.shape)
        return np.subtract(self.data, signal, out=signal)

    def with_noise(self, noise: Noise) -> Self:
        """Return this state with another noise, and its data weighted by that."""
        return self._replace(noise=noise, weighted=noise.weigh(self.data))

    def select(self, components: np.ndarray | slice) -> Self:
        """Return a copy with only the given components."""
        return self._replace(
            transfer=self.transfer[:, components].copy(),
            sources=self.sources[:, components].copy(),
            rates=self.rates[components].copy(),
            partials=self.partials[components].copy(),
        )

    def join(self, other: "State") -> Self:
        """Return this state with the components of another too."""
        return self._replace(
            transfer=np.concatenate([self.transfer, other.transfer], axis=1),
            sources=np.concatenate([self.sources, other.sources], axis=1),
            rates=np.concatenate([self.rates, other.rates]),
            partials=np.concatenate([self.partials, other.partials]),
        )

    def extend(self, transfer: np.ndarray, sources: np.ndarray, rates: np.ndarray) -> Self:
        """Return this state with more components, whose sources' priors are white."""
        partials = np.zeros((len(rates), self.partials.shape[1]))
        return self.join(
            self._replace(transfer=transfer, sources=sources, rates=rates, partials=partials)
        )


def levels_of(noise: Noise) -> np.ndarray:
    """Return the precision of each channel's innovations."""
    return noise.precision * noise.axes[-2].band[:, 0]


def partials_of(noise: Noise) -> np.ndarray:
    """Return the noise's partial autocorrelations; none if it is white."""
    return getattr(noise.axes[-1], "partials", np.empty(0))


def by_trial(data: np.ndarray) -> np.ndarray:
    """Return a view of (trial, channel, time), with one trial if there are none."""
    return data.reshape(-1, *data.shape[-2:])


def channel_sizes(data: np.ndarray) -> np.ndarray:
    """Return each channel's norm, as a column to divide by. That of an empty channel is huge."""
    sizes = np.sqrt(np.vecdot(by_trial(data), by_trial(data)).sum(axis=0))[:, None]
    return np.where(sizes > 1e-12 * sizes.max(), sizes, 1e12)


def convolve(transfer: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the signal (trial, channel, time) of arrays shaped as a `State` has them."""
    channels, count, lag_count = transfer.shape
    signal = np.empty((len(sources), channels, sources.shape[2] - lag_count + 1))
    filters = transfer.reshape(channels, count * lag_count)
    for (trials, times), windows in lags.stacked_windows(sources, lag_count):
        np.matmul(filters, windows, out=signal[trials, :, times])
    return signal


def freeze(problem: Problem, names: Set[str]) -> Problem:
    """Fix these variables. A source's norm can move only with its rate or with its weights."""
    tied = {SERIES} if {WEIGHTS, RATE} <= names else set()
    return problem._replace(frozen=frozenset(names | tied))


def empty_state(problem: Problem) -> State:
    """Return the state without components."""
    (trials, size), (channels, lag_count) = problem.series_shape, problem.allowed.shape
    parts = (channels, 0, lag_count), (trials, 0, size), (0,), (0, problem.memory)
    transfer, sources, rates, partials = map(np.empty, parts)
    noise, data = problem.unit_noise, problem.data
    return State(transfer, sources, rates, partials, noise, data, noise.weigh(data))


def to_values(problem: Problem, state: State) -> dict[str, np.ndarray]:
    """Return the state as values of the PyMC model's free variables."""
    series = state.sources.transpose(2, 0, 1)
    values = {
        RATE: state.rates / problem.scale,
        WEIGHTS: state.transfer.swapaxes(1, 2)[problem.allowed] * (state.norms() * state.rates),
        SERIES: series if problem.data.ndim == 3 else series[:, 0],
    }
    if problem.memory:
        values[PARTIALS] = state.partials.T
    return values | state.noise.values() | imputed_values(problem, state.data)


def as_sources(series: np.ndarray) -> np.ndarray:
    """Return a copy of the model's (time, [trial,] component) as (trial, component, time)."""
    trials = series.shape[1] if series.ndim == 3 else 1
    return np.array(series.reshape(len(series), trials, -1).transpose(1, 2, 0), float, order="C")


def unpack(allowed: np.ndarray, values: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return one draw's transfer functions, in the data's units, and its sources, as in a state."""
    sources, (channels, lag_count) = as_sources(values[SERIES]), allowed.shape
    norms = np.linalg.norm(sources[..., lag_count - 1 :], axis=(0, 2))
    transfer = np.zeros((channels, len(norms), lag_count))
    transfer.swapaxes(1, 2)[allowed] = values[WEIGHTS] / (values[RATE] * norms)
    return transfer, sources


def from_values(problem: Problem, values: Mapping[str, np.ndarray]) -> State:
    """Return the state that has these values of the PyMC model's free variables."""
    transfer, sources = unpack(problem.allowed, values)
    rates = problem.scale * np.asarray(values[RATE])
    partials = np.array(values.get(PARTIALS, np.empty((0, len(rates))))).T.copy()
    noise, data = problem.unit_noise.with_values(values), with_imputed(problem, values)
    return State(transfer / problem.scale, sources, rates, partials, noise, data, noise.weigh(data))
