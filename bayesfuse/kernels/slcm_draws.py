"""SLCM draws once they are made: their symmetries, their activity and their prediction.

Each array of draws has the draw as its first axis.
"""

from collections.abc import Mapping, Sequence, Set

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesfuse.kernels import lags, matching, slcm_reach
from bayesfuse.kernels.slcm_state import (
    RATE,
    SERIES,
    WEIGHTS,
    Problem,
    State,
    as_sources,
    convolve,
    levels_of,
    partials_of,
    unpack,
)

MASK = "transfer_mask"

_REFINEMENTS = 2
_BATCH_NUMBERS = 2**20
# A draw that resembles its reference less than this is not moved in lag.
_SAME_COSINE = 0.5
# A component with less than this share of the noise's amplitude is left out of predictions.
_INAUDIBLE = 1e-6


def monitor(problem: Problem, state: State) -> np.ndarray:
    """Return each source's size, and the overlap of its neighbouring lags; zero if it is noise."""
    whitened = state.transfer * state.norms()[:, None] * np.sqrt(state.levels)[:, None, None]
    overlaps = np.einsum("ddk->kd", lags.filter_overlaps(whitened, whitened))
    sizes = overlaps[problem.lag_count - 1 :][:2]
    return (sizes * (sizes[0] > problem.allowed.sum())).reshape(-1, 1)


def sign_flips(problem: Problem) -> list[tuple[str, ...]]:
    """Return the variables whose signs can be flipped together."""
    return [(WEIGHTS, SERIES)]


def _cosines(reference: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """Return (draw, reference's component, draw's component, how much later the draw is).

    The arguments are ([draw,] channel, lag, component).
    """
    units = [
        values / (np.sqrt(np.sum(values**2, axis=(-3, -2), keepdims=True)) + 1e-300)
        for values in (reference, transfer)
    ]
    draws, channels, lag_count, count = transfer.shape
    stacked = units[1].transpose(1, 0, 3, 2).reshape(channels, -1, lag_count)
    overlaps = lags.filter_overlaps(units[0].swapaxes(1, 2), stacked)
    return overlaps.reshape(count, draws, count, -1).swapaxes(0, 1)


def _match(
    reference: np.ndarray, transfer: np.ndarray, permute: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each draw's order and, after that, its best cosines and how late it is at them."""
    parts, step = [], max(1, _BATCH_NUMBERS // transfer[0].size)
    # The root lets strength lead the matching without letting the strongest decide it alone.
    targets = np.sum(reference**2, axis=(0, 1)) ** 0.25
    for batch in np.split(transfer, range(step, len(transfer), step)):
        cosines, weights = _cosines(reference, batch), np.sum(batch**2, axis=(1, 2)) ** 0.25
        order = np.tile(np.arange(len(targets)), (len(batch), 1))
        if permute:
            agreement = np.abs(cosines).max(axis=3) * targets[:, None] * weights[:, None]
            order = np.array([linear_sum_assignment(a, maximize=True)[1] for a in agreement])
        own = np.take_along_axis(cosines, order[..., None, None], 2)[:, :, 0]
        best = np.abs(own).argmax(axis=2)
        peaks = np.take_along_axis(own, best[..., None], 2)[..., 0]
        parts.append((order, peaks, best - own.shape[2] // 2))
    order, peaks, delays = map(np.concatenate, zip(*parts, strict=True))
    return order, peaks, delays


def _reference(transfer: np.ndarray, permute: bool) -> np.ndarray:
    """Return the mean of some draws that are aligned with each other, skewed to the positive."""
    few = transfer[matching.pilot_draws(len(transfer))]
    reference = few[-1]
    for _ in range(_REFINEMENTS):
        order, peaks, delays = _match(reference, few, permute)
        aligned = matching.reorder(few, order) * np.sign(peaks)[:, None, None]
        _move(aligned, _typical(delays) - delays)
        reference = aligned.mean(axis=0)
    return reference * np.where(np.sum(reference**3, axis=(0, 1)) < 0, -1.0, 1.0)


def _typical(delays: np.ndarray) -> np.ndarray:
    return np.quantile(delays, 0.5, axis=0, method="lower")


def _move(transfer: np.ndarray, later: np.ndarray) -> None:
    """Shift each draw's transfer functions in place."""
    for k, d in zip(*np.nonzero(later), strict=True):
        transfer[k, ..., d] = lags.shifted(transfer[k, ..., d], later[k, d])


def channel_norms(transfer: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return (channel, component): the norms of a draw's filters convolved with unit sources."""
    lagged = slcm_reach.autocovariances(as_sources(series), np.empty(0), transfer.shape[1])
    filters = transfer.transpose(2, 0, 1)
    squares = np.vecdot(filters @ slcm_reach.lag_gram(lagged / lagged[:, :1]), filters)
    return np.sqrt(np.maximum(squares, 0.0)).T


def relabel(
    problem: Problem,
    draws: dict[str, np.ndarray],
    per_component: Set[str],
    symmetries: matching.Symmetries,
) -> dict[str, np.ndarray]:
    """Align the free variables' order and signs. The signal of each draw stays as it is."""
    weights = draws[WEIGHTS]
    transfer = np.zeros((len(weights), *problem.allowed.shape, weights.shape[2]))
    transfer[:, problem.allowed] = weights / (problem.scale * draws[RATE][:, None])
    order, peaks, _ = _match(_reference(transfer, symmetries.order), transfer, symmetries.order)
    if symmetries.order:
        recorded = draws[SERIES][:, problem.lag_count - 1 :]
        strengths = [
            np.linalg.norm(channel_norms(*pair), axis=0)
            for pair in zip(transfer, recorded, strict=True)
        ]
        ranking = np.argsort(
            -matching.reorder(np.array(strengths), order).mean(axis=0), kind="stable"
        )
        order, peaks = order[:, ranking], peaks[:, ranking]
    draws = draws | {name: matching.reorder(draws[name], order) for name in per_component}
    for name in (WEIGHTS, SERIES) if symmetries.signs else ():
        rows = tuple(range(1, draws[name].ndim - 1))
        draws[name] *= np.expand_dims(np.where(peaks < 0, -1.0, 1.0), rows)
    return draws


def measure(problem: Problem, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each draw's activity and the channels that it reaches, and align its lags in place.

    Only `transfer` and `source` are moved, since a move loses what leaves their ends. The free
    variables still give each draw's signal exactly.
    """
    transfer, step = draws["transfer"], max(1, _BATCH_NUMBERS // draws["transfer"][0].size)
    batches = (range(k, min(k + step, len(transfer))) for k in range(0, len(transfer), step))
    reaches, sparsity, detectability = map(
        np.concatenate, zip(*(_assess(problem, draws, batch) for batch in batches), strict=True)
    )
    squares = draws["strength"] ** 2
    return {
        "detectability": detectability,
        "signal_share": squares / squares.sum(axis=1, keepdims=True),
        "sparsity": sparsity,
        "reaches": reaches.swapaxes(1, 2),
        "lag_shift": align_lags(problem, draws),
    }


def _assess(
    problem: Problem, draws: Mapping[str, np.ndarray], chosen: range
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    levels, lagged = [], []
    for k in chosen:
        noise = problem.unit_noise.with_values(
            {n: draws[n][k] for n in problem.unit_noise.values()}
        )
        levels.append(levels_of(noise))
        series = as_sources(draws["source"][k])
        lagged.append(slcm_reach.autocovariances(series, partials_of(noise), problem.lag_count))
    transfer = np.moveaxis(draws["transfer"][chosen], 3, 1) / problem.scale
    rates = draws[RATE][chosen] * problem.scale
    reach = slcm_reach.assess(problem, transfer, rates, np.array(levels), np.array(lagged))
    sparsity = np.mean(reach.coefficients[:, :, problem.allowed] <= 1, axis=2)
    return reach.channels > 1, sparsity, reach.detectability


def align_lags(problem: Problem, draws: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return how many samples later each transfer function was made, and its source earlier."""
    transfer, source = draws["transfer"], draws["source"]
    lags_are_alike = np.all(problem.allowed == problem.allowed[:, :1])
    if not (lags_are_alike and problem.frozen.isdisjoint((WEIGHTS, SERIES))):
        return np.zeros(draws[RATE].shape, int)
    _, peaks, delays = _match(_reference(transfer, False), transfer, False)
    later = np.where(np.abs(peaks) > _SAME_COSINE, _typical(delays) - delays, 0)
    _move(transfer, later)
    for k, d in zip(*np.nonzero(later), strict=True):
        # The samples before the start come from the padding.
        series, size = draws[SERIES][k, ..., d].T, source.shape[1]
        moved = lags.shifted(series, -later[k, d])[..., -size:].T
        source[k, ..., d] = moved / np.linalg.norm(moved)
        transfer[k, ..., d] *= np.linalg.norm(moved) / np.linalg.norm(series[..., -size:])
    return later


def predict(draws: Mapping[str, np.ndarray], dims: Sequence[str], timing: None) -> np.ndarray:
    """Return the signal's mean over the draws, which hold the mask too."""
    total = np.zeros(())
    for k, strengths in enumerate(draws["strength"]):
        heard = strengths >= min(_INAUDIBLE * draws["noise_sd"][k], strengths.max())
        values = {name: draws[name][k][..., heard] for name in (WEIGHTS, RATE, SERIES)}
        signal = convolve(*unpack(draws[MASK].astype(bool), values))
        total = np.add(signal, total, out=signal)
    own = ("trial", "channel", "time")[-len(dims) :]
    total = total.reshape(total.shape[-len(dims) :]) / len(draws["strength"])
    return np.ascontiguousarray(total.transpose([own.index(dim) for dim in dims]))
