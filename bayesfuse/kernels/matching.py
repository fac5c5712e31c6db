"""Undo the arbitrary order, signs and rotation of the components in each draw.

Factors here have the shape (draw, size, component).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesfuse.kernels.products import hadamard

_REFINEMENTS = 2
_PILOT_DRAWS = 200
# Draws this small are reordered all at once.
_FEW_NUMBERS = 256


class Symmetries(NamedTuple):
    """The arbitrary choices that may be undone in a draw."""

    order: bool = True
    signs: bool = True
    rotation: bool = True


class Relabelling(NamedTuple):
    """For each draw, the old component in each new place; for each factor, the signs after that."""

    order: np.ndarray
    signs: list[np.ndarray]


def unit_columns(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the factor with columns of unit norm, and the norms."""
    norms = np.sqrt(np.einsum("...id,...id->...d", factor, factor))
    return factor / np.maximum(norms, np.finfo(norms.dtype).tiny)[..., None, :], norms


def reorder(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Apply each draw's order to the last axis of an array whose first axis is the draw."""
    if values[0].size <= _FEW_NUMBERS:
        return np.take_along_axis(
            values, np.expand_dims(order, tuple(range(1, values.ndim - 1))), -1
        )
    result = np.empty(values.shape, values.dtype)
    for draw, places, target in zip(values, order, result, strict=True):
        draw.take(places, axis=-1, out=target, mode="clip")
    return result


def pilot_draws(count: int) -> np.ndarray:
    """Return the draws that settle a reference, before all are matched to it."""
    return np.unique(np.linspace(0, count - 1, _PILOT_DRAWS).astype(int))


def _match(
    profiles: Sequence[np.ndarray],
    weights: np.ndarray,
    reference: Sequence[np.ndarray],
    reference_weights: np.ndarray,
    carrier: int | None,
    signed: Sequence[int],
    permute: bool,
) -> Relabelling:
    cosines = [target.T @ profile for target, profile in zip(reference, profiles, strict=True)]
    draws, count = weights.shape
    order = np.tile(np.arange(count), (draws, 1))
    if permute:
        agreement = hadamard(cosines) * reference_weights[:, None] * weights[:, None, :]
        order = np.array([linear_sum_assignment(a, maximize=True)[1] for a in agreement])
    matched = np.array([np.take_along_axis(c, order[..., None], 2)[..., 0] for c in cosines])
    signs = np.ones_like(matched)
    if carrier is not None:
        signs[signed] = np.where(matched[signed] < 0, -1.0, 1.0)
        # Flips must cancel, so an odd one is undone in the dim that resembles its target least.
        weakest = np.array(signed)[np.abs(matched[signed]).argmin(axis=0)]
        signs[weakest, *np.indices((draws, count))] *= signs.prod(axis=0)
    return Relabelling(order, list(signs))


def _weighted_sum(profiles: np.ndarray, order: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum over the draws of their reordered columns times `weights`."""
    total = np.zeros(profiles.shape[1:], profiles.dtype)
    for draw, places, own in zip(profiles, order, weights, strict=True):
        total += draw[:, places] * own
    return total


def align(
    profiles: Sequence[np.ndarray],
    strengths: np.ndarray,
    weights: np.ndarray,
    signed: Sequence[int],
    permute: bool,
    presence: np.ndarray | None = None,
) -> Relabelling:
    """Match every draw to a common reference, strongest component first.

    Parameters
    ----------
    profiles
        Unit-norm factors.
    strengths
        Shape (draw, component). They sort the result.
    weights
        Shape (draw, component): how much each component counts in the matching.
    signed
        Positions of the factors whose sign is free. All but the first end up skewed to the
        positive side, and the first takes the sign that is left.
    permute
        Whether the components may be reordered.
    presence
        Shape (draw, component): how much each profile counts in the reference; by default, alike.
    """
    carrier = signed[0] if len(signed) > 1 else None
    pilot = pilot_draws(len(weights))
    few = [profile if len(pilot) == len(profile) else profile[pilot] for profile in profiles]
    reference, reference_weights = [profile[-1] for profile in few], weights[-1]
    for _ in range(_REFINEMENTS):
        order, signs = _match(
            few, weights[pilot], reference, reference_weights, carrier, signed, permute
        )
        shares = np.ones(order.shape) if presence is None else reorder(presence[pilot], order)
        reference = [
            _weighted_sum(profile, order, sign * shares / shares.sum(axis=0))
            for profile, sign in zip(few, signs, strict=True)
        ]
        reference_weights = reorder(weights[pilot], order).mean(axis=0)
    if carrier is not None:
        for position in signed[1:]:
            flip = np.where(np.sum(reference[position] ** 3, axis=0) < 0, -1.0, 1.0)
            reference[position] *= flip
            reference[carrier] *= flip
    order, signs = _match(profiles, weights, reference, reference_weights, carrier, signed, permute)
    if not permute:
        return Relabelling(order, signs)
    ranking = np.argsort(-np.take_along_axis(strengths, order, 1).mean(axis=0), kind="stable")
    return Relabelling(order[:, ranking], [sign[:, ranking] for sign in signs])


def principal_axes(
    left: np.ndarray, right: np.ndarray, amplitudes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rewrite each draw of a matrix decomposition as the singular vectors of its product.

    Columns come back with a mean square of one. Components beyond the matrix's smaller size
    keep their columns, at amplitude zero.
    """
    (left_basis, left_core), (right_basis, right_core) = np.linalg.qr(left), np.linalg.qr(right)
    core = (left_core * amplitudes[:, None, :]) @ right_core.swapaxes(1, 2)
    left_rotation, singular_values, right_rotation = np.linalg.svd(core, full_matrices=False)
    rank, rows, columns = singular_values.shape[1], left.shape[1], right.shape[1]
    left, right, amplitudes = left.copy(), right.copy(), np.zeros_like(amplitudes)
    left[..., :rank] = np.sqrt(rows) * left_basis @ left_rotation
    right[..., :rank] = np.sqrt(columns) * right_basis @ right_rotation.swapaxes(1, 2)
    amplitudes[:, :rank] = singular_values / np.sqrt(rows * columns)
    return left, right, amplitudes
