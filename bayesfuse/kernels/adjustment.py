"""Take covariates out of features, and rank the features by their link to a label.

Values are (subject, feature), with NaN where one is missing.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

# What is left of a feature counts as rounding below these shares of its spread and of its mean.
_EXPLAINED = 1e-7
_ROUNDING = 1e-14
_COLLINEAR = 1e-10
_FEATURES_AT_ONCE = 2000


class Adjustment(NamedTuple):
    """A regression of each feature on the terms, and the gain that gives residuals unit size."""

    centre: np.ndarray
    mean: np.ndarray
    effects: np.ndarray
    gain: np.ndarray

    def apply(self, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the scaled residuals."""
        return (values - self.mean - (terms - self.centre) @ self.effects) * self.gain

    def take(self, columns: np.ndarray) -> "Adjustment":
        """Return the adjustment of some features."""
        return Adjustment(self.centre, *(part[..., columns] for part in self[1:]))


def filled(values: np.ndarray) -> np.ndarray:
    """Return adjusted values with their mean, zero, in place of NaN."""
    return np.where(np.isnan(values), 0.0, values)


def is_present(values: np.ndarray) -> np.ndarray:
    """Return which rows hold any value."""
    return ~np.isnan(values).all(axis=1)


class _Regression(NamedTuple):
    """An adjustment, its unscaled residuals with zeros in the gaps, and the features with gaps."""

    adjustment: Adjustment
    residual: np.ndarray
    gappy: np.ndarray


def _regress(values: np.ndarray, terms: np.ndarray) -> _Regression:
    """Work on the subjects who have any value. Features without gaps skip all masking."""
    gaps = np.isnan(values)
    rows = ~gaps.all(axis=1)
    gappy = np.flatnonzero(gaps[rows].any(axis=0))
    seen, residual = ~gaps[:, gappy], values.copy()
    counts = np.full(values.shape[1], max(rows.sum(), 1))
    counts[gappy] = np.maximum(seen.sum(axis=0), 1)

    def clear_gaps() -> None:
        residual[~rows] = 0.0
        residual[:, gappy] = np.where(seen, residual[:, gappy], 0.0)

    clear_gaps()
    mean = residual.sum(axis=0) / counts
    residual -= mean
    clear_gaps()
    spread = left = _root_mean_square(residual, counts)
    centre, effects = terms.mean(axis=0), np.zeros((terms.shape[1], len(mean)))
    if terms.shape[1]:
        varies = np.ptp(terms, axis=0) > 0
        per_unit = varies / np.where(varies, terms.std(axis=0), 1.0)
        design = np.column_stack([rows, (terms - centre) * per_unit * rows[:, None]])
        solved = _least_squares(design, residual, gappy, seen)
        mean, effects = mean + solved[0], solved[1:] * per_unit[:, None]
        residual -= design @ solved
        clear_gaps()
        left = _root_mean_square(residual, counts)
    is_usable = left > _EXPLAINED * spread + _ROUNDING * np.abs(mean)
    gain = is_usable / np.where(is_usable, left, 1.0)
    return _Regression(Adjustment(centre, mean, effects, gain), residual, gappy)


def fit_adjustment(values: np.ndarray, terms: np.ndarray) -> Adjustment:
    """Regress each feature on an intercept and (subject, term). Constant features get gain 0."""
    return _regress(values, terms).adjustment


def residuals(values: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Return what the terms leave of each feature, at unit size."""
    return fit_adjustment(values, terms).apply(values, terms)


def _root_mean_square(residual: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("sf,sf->f", residual, residual) / counts)


def _least_squares(
    design: np.ndarray, values: np.ndarray, gappy: np.ndarray, seen: np.ndarray
) -> np.ndarray:
    """Solve for all features at once, and again for each gappy one on the rows that it has."""
    products, size = design.T @ values, design.shape[1]
    solved = np.linalg.pinv(design.T @ design, _COLLINEAR, hermitian=True) @ products
    for first in range(0, len(gappy), _FEATURES_AT_ONCE):
        some = slice(first, first + _FEATURES_AT_ONCE)
        pairs = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
        grams = (seen[:, some].T @ pairs).reshape(-1, size, size)
        grams += _COLLINEAR * len(design) * np.eye(size)
        solved[:, gappy[some]] = np.linalg.solve(grams, products.T[gappy[some], :, None])[..., 0].T
    return solved


def _ranking(values: np.ndarray, regression: _Regression, labels: np.ndarray) -> np.ndarray:
    """Return the features in the order of their residuals' one-way ANOVA p-values."""
    adjustment, residual, gappy = regression
    members = (labels == np.arange(labels.max() + 1)[:, None]).astype(float)
    sizes = np.repeat(members @ is_present(values)[:, None], values.shape[1], axis=1)
    sizes[:, gappy] = members @ ~np.isnan(values[:, gappy])
    classes, subjects = (sizes > 0).sum(axis=0), sizes.sum(axis=0)
    between = ((members @ residual * adjustment.gain) ** 2 / np.maximum(sizes, 1)).sum(axis=0)
    share = between / np.maximum(subjects, 1)
    keys = [-share]
    if gappy.size:
        effect, error = np.maximum(classes - 1, 1), np.maximum(subjects - classes, 0)
        ratio = share / np.maximum(1 - share, _ROUNDING) * error / effect
        keys.append(fdtrc(effect, np.maximum(error, 1), ratio))
    return np.lexsort(keys)


class Selection(NamedTuple):
    """One modality's chosen features, and their adjustment."""

    columns: np.ndarray
    adjustment: Adjustment

    def apply(self, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return the chosen features, adjusted. A subject who lacks the modality stays NaN."""
        chosen = self.adjustment.apply(values[:, self.columns], terms)
        if np.isnan(chosen).any():
            chosen[is_present(values) & ~is_present(chosen)] = 0.0
        return chosen


def select(
    values: np.ndarray, terms: np.ndarray, labels: np.ndarray, count: int | None
) -> Selection:
    """Adjust a modality for the terms, and choose its features that best tell the labels apart.

    The label is not in the regression. If it were, the errors of the terms' effects would be
    selected along with the features, and would carry the terms into the predictions.
    """
    regression, columns = _regress(values, terms), np.arange(values.shape[1])
    if count is not None and count < len(columns):
        columns = np.sort(_ranking(values, regression, labels)[:count])
    return Selection(columns, regression.adjustment.take(columns))
