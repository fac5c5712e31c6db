"""The RBM and the classifier, against their definitions and scikit-learn's."""

import numpy as np
import pytest
from fusion_cases import confounded
from scipy.special import softmax
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesfuse as bf
from bayesfuse.fusion import FusionClassifier, GaussianRBM
from bayesfuse.fusion.pipeline import LEVELS
from bayesfuse.kernels import rbm
from bayesfuse.kernels.adjustment import residuals, select
from bayesfuse.kernels.logistic import fit_many


@pytest.mark.filterwarnings("ignore:Without `modalities`")
@parametrize_with_checks([GaussianRBM(), *map(FusionClassifier, LEVELS)])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_training_is_the_published_rule():
    """The oracle is the rule in NumPy, on the same stream of random numbers."""
    visible = np.random.default_rng(1).normal(size=(23, 5))
    found = rbm.train([3], visible, [2], rbm.Training(n_epochs=3), initial_bias=-0.1)
    rng, order = np.random.default_rng([3]), np.arange(23)
    weights, a, b = rng.spawn(1)[0].normal(0, 0.1, (2, 5)), np.full(5, -0.1), np.zeros(2)
    steps = [0.0, 0.0, 0.0]
    for _ in range(3):
        for last in range(22, 0, -1):
            other = int(rng.random() * (last + 1))
            order[[last, other]] = order[[other, last]]
        for v in np.split(visible[order], [10, 20]):
            h = 1.0 * (b + v @ weights.T > 0)
            v2 = a + h @ weights + rng.standard_normal(v.shape)
            h2 = 1.0 * (b + v2 @ weights.T > 0)
            gradients = (h.T @ v - h2.T @ v2, (v - v2).sum(0), (h - h2).sum(0))
            steps = [0.01 * g + 0.5 * step for g, step in zip(gradients, steps, strict=True)]
            weights, a, b = weights + steps[0], a + steps[1], b + steps[2]
    for ours, expected in zip(found[1:], (weights, b, a[None]), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_family_trains_each_machine_as_if_alone():
    visible = np.random.default_rng(0).normal(size=(40, 9))
    family = rbm.train([0], visible, [1, 3, 4], rbm.Training())
    np.testing.assert_array_equal(
        family.weights[1:4], rbm.train([0], visible, [3], rbm.Training()).weights
    )


@pytest.mark.parametrize("size", [1, 300])
def test_the_rbm_finds_clusters_in_any_units(size):
    rng, labels = np.random.default_rng(0), np.arange(100) % 2
    values = 1e-6 * (rng.normal(size=(100, 8)) + 3 * labels[:, None]) + 5
    model = GaussianRBM(size, output="binary", random_state=0).fit(values)
    assert np.abs(model.components_).max() < 10
    states = model.transform(values)
    assert set(np.unique(states)) == {0, 1}
    assert LogisticRegression().fit(states, labels).score(states, labels) > 0.97


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("strength", [1.0, 1e4])
def test_regressions_are_scikit_learn_s(classes, strength):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=60)
    inputs = rng.random((60, 5)) + 0.6 * (labels[:, None] == np.arange(5))
    subsets = np.array([[1, 0, 1, 0, 0], [1, 1, 1, 1, 1]], bool)
    for subset, found in zip(
        subsets, fit_many(inputs, labels, classes, subsets, 1 / strength), strict=True
    ):
        scaled = inputs[:, subset] * np.sqrt(strength)
        peer = LogisticRegression(tol=1e-12, solver="newton-cholesky").fit(scaled, labels)
        odds = np.column_stack([np.zeros(60), inputs @ found[:, :-1].T + found[:, -1]])
        np.testing.assert_allclose(softmax(odds, axis=1), peer.predict_proba(scaled), atol=1e-4)


def test_adjustment_and_selection_use_the_values_that_each_feature_has():
    rng = np.random.default_rng(0)
    labels, terms = np.arange(60) % 3, rng.normal(size=(60, 2)) * [1e4, 1e-3]
    values = rng.normal(size=(60, 30)) + terms[:, :1] / 1e4 + 0.2 * labels[:, None]
    values[:, 5:][rng.random((60, 25)) < np.linspace(0, 0.6, 25)] = np.nan
    values[:, 0], values[7] = 0.1, np.nan
    found, p_values = residuals(values, terms), [1.0]
    assert not np.nansum(np.abs(found[:, 0]))
    for column, own in zip(values.T[1:], found.T[1:], strict=True):
        seen = ~np.isnan(column)
        scaled = terms[seen] / terms.std(axis=0)
        left = column[seen] - LinearRegression().fit(scaled, column[seen]).predict(scaled)
        np.testing.assert_allclose(own[seen], left / left.std(), atol=1e-6)
        p_values.append(f_classif(left[:, None], labels[seen])[1][0])
    assert select(values, terms, labels, 9).columns.tolist() == sorted(np.argsort(p_values)[:9])


def test_late_fusion_is_the_product_rule_with_the_prior_divided_out():
    data, _ = bf.simulate.modalities(120, (6, 5, 4), n_classes=3, random_seed=0)
    rows = (data.y > 0) | (np.arange(120) < 40)
    values, labels = data.X.to_numpy()[rows], data.y[rows]
    model = FusionClassifier("late", [6, 5, 4], random_state=0).fit(values, labels)
    prior, product = np.bincount(labels) / len(labels), 1.0
    for columns in data.columns.values():
        alone = np.full_like(values, np.nan)
        alone[:, columns] = values[:, columns]
        product = product * model.predict_proba(alone) / prior
    expected = prior * product
    np.testing.assert_allclose(model.predict_proba(values), expected / expected.sum(1)[:, None])
    np.testing.assert_allclose(model.predict_proba(np.full((1, 15), np.nan))[0], prior)
    alone[:, :6], alone[:, 6:] = values[:, :6], np.nan
    single = FusionClassifier("late", [slice(6)], random_state=0).fit(values, labels)
    np.testing.assert_allclose(model.predict_proba(alone), single.predict_proba(values))


def test_having_a_modality_is_no_evidence_under_late_fusion():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    values = rng.normal(size=(400, 4))
    values[(labels == 0) & (rng.random(400) < 0.8), 2:] = np.nan
    model = FusionClassifier("late", [2, 2], random_state=0).fit(values, labels)
    assert model.predict_proba(rng.normal(size=(500, 4)))[:, 1].mean() == pytest.approx(
        0.5, abs=0.06
    )


def test_pipelines_and_grid_searches():
    data, _ = bf.simulate.modalities(90, (12, 6), effect=0.8, missing=0.2, random_seed=0)
    steps = make_pipeline(StandardScaler(), FusionClassifier.for_data(data, random_state=0))
    grid = {"fusionclassifier__level": LEVELS, "fusionclassifier__n_hidden": [2, (1, 3)]}
    assert GridSearchCV(steps, grid, error_score="raise").fit(data.X, data.y).best_score_ > 0.8
    encoded = make_pipeline(GaussianRBM(random_state=0), LogisticRegression())
    search = GridSearchCV(encoded, {"gaussianrbm__n_components": [1, 4]})
    assert search.fit(data["modality1"], data.y).best_score_ > 0.75
    names = {"a": list(data.X.columns[:12]), "b": list(data.X.columns[12:])}
    by_name = FusionClassifier("late", names, random_state=0).fit(data.X, data.y)
    by_place = FusionClassifier.for_data(data, random_state=0).fit(data.X, data.y)
    np.testing.assert_array_equal(by_name.predict_proba(data.X), by_place.predict_proba(data.X))


def test_for_data_adjusts_for_the_covariates():
    data = confounded("covariates", 0, subjects=200)
    model = FusionClassifier.for_data(data, random_state=0).fit(data.X, data.y)
    assert max(model.selected_["modality2"]) < 20
    shifted = data.X.copy()
    shifted.iloc[:, :20] += 3 * data.X.iloc[:, [20]].to_numpy()
    scores = [cross_val_score(model, X, data.y, scoring="neg_log_loss") for X in (data.X, shifted)]
    np.testing.assert_allclose(*scores, atol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "middle"}, "`level` must be one of"),
        ({"modalities": [3, 4]}, "add up to 7"),
        ({"modalities": [[0, 1], [1, 2]]}, "columns that are its own"),
        ({"modalities": {"a": ["x"], "b": [1]}}, "Names need a DataFrame"),
        ({"modalities": [slice(3), slice(3, 9)]}, "among the 6 columns"),
        ({"n_hidden": (1, 2, 3)}, "`n_hidden` must"),
        ({"output": "states"}, "`output` must"),
        ({"ridge": 0}, "`ridge` must"),
        ({"momentum": 1}, "`momentum` must"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        FusionClassifier(**{"modalities": [3, 3]} | options).fit(np.eye(6), [0, 1] * 3)
