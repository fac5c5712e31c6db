"""Early, intermediate and late fusion as a scikit-learn classifier."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesfuse.data.arguments import check_choice
from bayesfuse.data.modalities import Modalities, checked
from bayesfuse.fusion.pipeline import LEVELS, Pipelines, Settings, checked_settings, one_candidate
from bayesfuse.fusion.rbm import PUBLISHED, seed_from
from bayesfuse.kernels.adjustment import select

_INPUT: dict[str, Any] = {"dtype": float, "ensure_all_finite": "allow-nan"}
_SHARED = ("n_features", "output", "ridge", *PUBLISHED._fields)


class FusionClassifier(ClassifierMixin, BaseEstimator):
    """Select each modality's features, encode them with RBMs, and classify by logistic regression.

    Early fusion has one RBM on all modalities. Intermediate fusion has an RBM for each, and one
    regression on all hidden units. Late fusion has an RBM and a regression for each, combined as
    ``p(y) * prod(p(y | modality) / p(y))``.

    NaN is missing. A missing value takes its feature's training mean. A missing modality drops
    out of the late product; at the other levels its hidden units or features take their means.

    Parameters
    ----------
    level : {"early", "intermediate", "late"}
    modalities : mapping or sequence, optional
        Each modality's columns of `X`, as a slice, positions or names; or just each one's number
        of columns. By default all columns are one modality. `for_data` fills this in.
    n_hidden : int or sequence of int
        Hidden units of each RBM, or of each modality's. Early fusion takes a sequence's sum.
    covariates : slice or sequence, optional
        Columns of `X` whose effects are regressed out of the features, and which are no features.
    n_features : int or None
        How many features each modality keeps: those with the lowest ANOVA p-values. None is all.
    output : {"probabilities", "binary"}
        What the regressions get from the hidden units.
    ridge : float
        The precision of a normal prior on the regressions' weights. `LogisticRegression` has 1.
    n_epochs, learning_rate, momentum, batch_size, random_state
        As in `GaussianRBM`.

    Attributes
    ----------
    classes_ : ndarray
    selected_ : dict
        The positions in `X` of each modality's selected features.
    """

    def __init__(
        self,
        level: str = "late",
        modalities: Any = None,
        n_hidden: Any = 5,
        *,
        covariates: Any = None,
        n_features: int | None = 10,
        output: str = "probabilities",
        ridge: float = 1.0,
        n_epochs: int = PUBLISHED.n_epochs,
        learning_rate: float = PUBLISHED.learning_rate,
        momentum: float = PUBLISHED.momentum,
        batch_size: int = PUBLISHED.batch_size,
        random_state: Any = None,
    ) -> None:
        self.level = level
        self.modalities = modalities
        self.n_hidden = n_hidden
        self.covariates = covariates
        self.n_features = n_features
        self.output = output
        self.ridge = ridge
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.random_state = random_state

    @classmethod
    def for_data(cls, data: Modalities, level: str = "late", **parameters: Any) -> Self:
        """Return a classifier for `data.X` and `data.y`, adjusted for the covariates and site."""
        columns = checked(data).columns
        covariates = slice(columns[data.names[-1]].stop, None) if data.nuisance.size else None
        return cls(level, columns, covariates=covariates, **parameters)

    def fit(self, X: Any, y: Any) -> Self:
        """Learn everything, the selection of features included, from `X` and `y`."""
        check_choice(LEVELS, level=self.level)
        settings = checked_settings(self)
        X, y = validate_data(self, X, y, **_INPUT)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("`y` holds one class, and a classifier needs two or more.")
        self._terms = self._positions([] if self.covariates is None else self.covariates)
        self._columns = self._modality_columns()
        self._selections = {
            name: select(X[:, columns], self._covariates(X), labels, settings.n_features)
            for name, columns in self._columns.items()
        }
        self.selected_ = {n: self._columns[n][s.columns] for n, s in self._selections.items()}
        grid = {self.level: one_candidate(self.level, self.n_hidden, len(self._columns))}
        seed = seed_from(self.random_state)
        self._fitted = Pipelines(seed, self._blocks(X), labels, len(self.classes_), grid, settings)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log probability of each class, as (n_samples, n_classes)."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_INPUT)
        (logs,) = self._fitted.predict(self._blocks(X)).levels.values()
        return logs[0]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, as (n_samples, n_classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return each subject's most probable class."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        # On two features, as in scikit-learn's check, a small RBM often learns just one direction.
        tags.classifier_tags.poor_score = True
        return tags

    def _covariates(self, X: np.ndarray) -> np.ndarray:
        if np.isnan(terms := X[:, self._terms]).any():
            raise ValueError("`covariates` hold NaN. Fill them in, or leave those subjects out.")
        return terms

    def _blocks(self, X: np.ndarray) -> list[np.ndarray]:
        terms = self._covariates(X)
        return [s.apply(X[:, self._columns[name]], terms) for name, s in self._selections.items()]

    def _positions(self, columns: Any) -> np.ndarray:
        everything = np.arange(self.n_features_in_)
        names = {name: i for i, name in enumerate(getattr(self, "feature_names_in_", ()))}
        try:
            if isinstance(columns, slice):
                if (columns.stop or 0) > len(everything):
                    raise IndexError
                return everything[columns]
            return everything[[names.get(c, c) for c in np.atleast_1d(columns).tolist()]]
        except (IndexError, TypeError):
            raise ValueError(
                f"`modalities` and `covariates` must be among the {len(everything)} columns of X, "
                f"and {columns!r} is not. Names need a DataFrame."
            ) from None

    def _modality_columns(self) -> dict[Any, np.ndarray]:
        features = np.setdiff1d(np.arange(self.n_features_in_), self._terms)
        given = self.modalities
        if given is None:
            if self.level != "early":
                warnings.warn("Without `modalities`, there is nothing to fuse.", stacklevel=3)
            given = [features]
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise ValueError(f"`modalities` must list each one's columns or width, not {given!r}.")
        named = dict(given) if isinstance(given, Mapping) else dict(enumerate(given))
        if all(isinstance(width, int | np.integer) for width in named.values()):
            if sum(named.values()) != len(features):
                raise ValueError(
                    f"The widths in `modalities` add up to {sum(named.values())}, but X has "
                    f"{len(features)} features."
                )
            parts = np.split(features, np.cumsum(list(named.values()))[:-1])
            named = dict(zip(named, parts, strict=True))
        columns = {name: self._positions(own) for name, own in named.items()}
        used = np.concatenate([*columns.values(), self._terms])
        if not all(map(len, columns.values())) or len(set(used)) < len(used):
            raise ValueError(
                "Each of `modalities` needs columns that are its own, and no covariates."
            )
        return columns


def settings_from(options: Mapping[str, Any], protocol: str) -> Settings:
    """Return the pipeline's settings, from keywords that `FusionClassifier` also takes."""
    if unknown := sorted(set(options) - set(_SHARED)):
        raise TypeError(f"Unknown arguments {unknown}. The pipeline's settings are {_SHARED}.")
    published: dict[str, Any] = {"output": "binary"} if protocol == "paper" else {}
    return checked_settings(FusionClassifier(**published | dict(options)))
