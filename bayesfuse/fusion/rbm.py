"""The Gaussian RBM as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayesfuse.data.arguments import check_counts
from bayesfuse.fusion.pipeline import checked_training
from bayesfuse.kernels import rbm
from bayesfuse.kernels.adjustment import fit_adjustment

PUBLISHED = rbm.Training()


def seed_from(random_state: Any) -> int:
    """Return a seed for the kernels; a whole number is its own."""
    if isinstance(random_state, int | np.integer):
        check_counts(0, random_state=random_state)
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(check_random_state(random_state).randint(2**31))


class GaussianRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A restricted Boltzmann machine with Gaussian visible units and binary hidden units.

    It scales each feature to zero mean and unit variance, and learns by one-step contrastive
    divergence, in which a hidden unit is on whenever its probability is above a half.

    Parameters
    ----------
    n_components : int
        Hidden units.
    output : {"probabilities", "binary"}
        What `transform` gives for each hidden unit.
    n_epochs, batch_size : int
    learning_rate : float
        Each step is this times the batch's sum of data minus reconstruction statistics. It is
        held below ``2 / (batch_size * (n_components + 1))``, where learning is stable.
    momentum : float
        The share of the last step that is added to the next.
    random_state : int or numpy random generator, optional

    Attributes
    ----------
    components_ : ndarray of (n_components, n_features)
        The weights, on the scaled features.
    intercept_hidden_, intercept_visible_ : ndarray
    """

    def __init__(
        self,
        n_components: int = 5,
        *,
        output: str = "probabilities",
        n_epochs: int = PUBLISHED.n_epochs,
        learning_rate: float = PUBLISHED.learning_rate,
        momentum: float = PUBLISHED.momentum,
        batch_size: int = PUBLISHED.batch_size,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.output = output
        self.n_epochs = n_epochs
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the weights from `X` of (n_samples, n_features). `y` is ignored."""
        check_counts(n_components=self.n_components or 0)
        training = checked_training(self)
        X = validate_data(self, X, dtype=float)
        self._scaling = fit_adjustment(X, X[:, :0])
        visible, seed = self._scaling.apply(X, X[:, :0]), seed_from(self.random_state)
        self._family = rbm.train([seed], visible, [int(self.n_components)], training)
        _, self.components_, self.intercept_hidden_, (self.intercept_visible_,) = self._family
        self._n_features_out = self.n_components
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the hidden units, as (n_samples, n_components)."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, reset=False)
        return self._family.hidden(self._scaling.apply(X, X[:, :0]), self.output == "binary")
