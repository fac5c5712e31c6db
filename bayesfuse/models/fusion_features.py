"""What the fusion hypotheses model: each modality's features, or its leading components.

Everything here looks at one modality at a time, so none of it can make two modalities depend.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesfuse.data.modalities import Modalities
from bayesfuse.kernels.adjustment import Adjustment, filled, fit_adjustment

_MOST_EACH = 20
_MOST_IN_ALL = 60
_FEWEST_FREE = 4
# A direction with less than this share of a feature's variance is a redundancy among features.
_REDUNDANT = 1e-5
# A subject is wild who holds more than this share of some direction's variance. One who is so in
# two modalities would make them look dependent to all the others.
_WILD_SHARE = 0.5
_MOST_ROUNDS = 10


class Reduced(NamedTuple):
    """A modality's modelled `values`, (subject, name), and how its `features` load on them."""

    values: np.ndarray
    names: list[str]
    features: list[str]
    loadings: np.ndarray
    unexplained: np.ndarray
    facts: dict[str, Any]


def reduce_all(data: Modalities, max_features: int | None) -> dict[str, Reduced]:
    """Return each modality, cut to `max_features` or by default to the root of its subjects."""
    return {name: _reduce(data, name, max_features) for name in data.names}


class _Components(NamedTuple):
    """The adjustment of the features that vary, and their residuals' principal components."""

    varying: np.ndarray
    adjustment: Adjustment
    basis: np.ndarray
    variances: np.ndarray
    share: float

    def residuals(self, values: np.ndarray, design: np.ndarray) -> np.ndarray:
        return self.adjustment.apply(values[:, self.varying], design)

    def distances(self, residuals: np.ndarray) -> np.ndarray:
        """Return each subject's squared Mahalanobis distance."""
        return (filled(residuals) @ self.basis) ** 2 @ (1 / self.variances)


def _components(name: str, values: np.ndarray, design: np.ndarray, most: int) -> _Components:
    # Importing scikit-learn takes a second, which the other models' users should not wait for.
    from sklearn.decomposition import PCA

    free = len(values) - np.linalg.matrix_rank(design)
    if free < _FEWEST_FREE:
        raise ValueError(
            f"Only {len(values)} subjects have usable {name!r}, too few beside the "
            f"{design.shape[1]} terms for classes, sites and covariates. Leave that modality out."
        )
    adjustment = fit_adjustment(values, design)
    if not (varying := np.flatnonzero(adjustment.gain)).size:
        raise ValueError(f"No feature of {name!r} varies within the classes. Leave it out.")
    adjustment = adjustment.take(varying)
    residuals = filled(adjustment.apply(values[:, varying], design))
    found = PCA(min(most, free // 2, len(varying)), random_state=0).fit(residuals)
    variances = found.explained_variance_ * (1 - 1 / len(values))
    kept = variances > _REDUNDANT
    share = float(found.explained_variance_ratio_[kept].sum())
    return _Components(varying, adjustment, found.components_[kept].T, variances[kept], share)


def _without_wild(
    name: str, values: np.ndarray, design: np.ndarray, most: int
) -> tuple[_Components, np.ndarray]:
    """Return the components of the ordinary subjects, and which those are."""
    ordinary = np.ones(len(values), bool)
    found = _components(name, values, design, most)
    for _ in range(_MOST_ROUNDS):
        shares = found.distances(found.residuals(values, design)) / ordinary.sum()
        # Among few subjects, large shares are usual.
        wild = ordinary & (shares > max(_WILD_SHARE, 3 * shares[ordinary].mean()))
        if not wild.any():
            break
        ordinary &= ~wild
        found = _components(name, values[ordinary], design[ordinary], most)
    return found, ordinary


def _reduce(data: Modalities, name: str, max_features: int | None) -> Reduced:
    has = data.present[name].to_numpy()
    values, design = data[name].to_numpy()[has], data.design.to_numpy()[has]
    room = min(_MOST_EACH, max(_MOST_IN_ALL // len(data.names), 2))
    most = max_features or min(math.ceil(math.sqrt(len(values))), room)
    found, ordinary = _without_wild(name, values, design, most)
    residuals, adjustment = found.residuals(values, design), found.adjustment
    distances = found.distances(residuals)
    usual = distances[ordinary].max()
    residuals *= np.sqrt(usual / np.maximum(distances, usual))[:, None]
    fitted = (design - adjustment.centre) @ adjustment.effects * adjustment.gain
    features, width = data[name].columns[found.varying].tolist(), len(found.variances)
    modelled = np.full((len(data), width), np.nan)
    facts = {
        "modelled": width,
        "features": len(features),
        "constant": values.shape[1] - len(features),
        "variance_kept": found.share,
        "wild": list(map(str, data.subjects[has][~ordinary])),
    }
    if width == len(features):
        modelled[has] = fitted + residuals
        return Reduced(modelled, features, features, np.eye(width), np.zeros(width), facts)
    size = np.sqrt(found.variances.mean())
    modelled[has] = (fitted + filled(residuals)) @ found.basis / size
    unexplained = np.maximum(1 - found.basis**2 @ found.variances, 0.0)
    names = [f"PC{i + 1}" for i in range(width)]
    return Reduced(modelled, names, features, found.basis * size, unexplained, facts)
