"""Studies and learning curves: no leaks, honest intervals, and the published table."""

import numpy as np
import pytest
import xarray as xr
from fusion_cases import QUIET, confounded, mlsp, noise, undeclared
from scipy import stats

import bayesfuse as bf
from bayesfuse.fusion.classifier import settings_from
from bayesfuse.fusion.pipeline import LEVELS
from bayesfuse.fusion.study import _grid
from bayesfuse.fusion.trials import Cohort

SMALL = {"hidden_sizes": (1, 3), **QUIET}
ONLY_A = {"datasets": "A", **SMALL}


def test_the_study_and_the_classifier_are_the_same_code():
    data = confounded("site covariates gaps", 0, (25, 8))
    data["modality2"].iloc[::5] = np.nan
    cohort, grid = (
        Cohort(data, "nested", settings_from({}, "nested")),
        _grid("A", np.arange(1, 4), 2),
    )
    train, test = np.arange(70), np.arange(70, 86)
    shuffle = cohort.shuffle(np.random.default_rng(0))
    found = cohort.predict(5, train, test, shuffle, {"A": grid})["A"].levels
    for level in LEVELS:
        sizes = grid[level][-2].squeeze().tolist()
        model = bf.fusion.FusionClassifier.for_data(data, level, n_hidden=sizes, random_state=5)
        expected = model.fit(data.X.iloc[train], data.y[train]).predict_log_proba(data.X.iloc[test])
        np.testing.assert_allclose(found[level][-2], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("count", "repeats", "options"),
    [(12, 1, SMALL), pytest.param(100, 4, QUIET, marks=pytest.mark.slow)],
)
def test_noise_is_classified_at_chance(count, repeats, options):
    studies = [bf.fusion.run_study(noise(seed), repeats, **options) for seed in range(count)]
    errors = np.array([study["error"].mean("repeat") for study in studies])
    lower, upper = np.moveaxis([study["error_interval"] for study in studies], -1, 0)
    covered = np.mean((lower < 0.5) & (upper > 0.5))
    rejected = np.mean([study["p_value"] < 0.05 for study in studies])
    print(f"error {errors.mean(0).round(3)}, sd {errors.std(0).mean():.3f}")
    print(f"intervals cover {covered:.3f}, contrasts reject {rejected:.3f}")
    assert np.abs(errors.mean(axis=0) - 0.5).max() < 3.5 * stats.sem(errors).mean()
    assert covered > 0.87
    assert rejected < 0.07


def test_the_paper_s_protocol_is_optimistic_on_noise():
    assert bf.fusion.run_study(noise(0), 2, "paper", **ONLY_A)["error"].mean() < 0.35


def test_more_repeats_do_not_shrink_the_intervals():
    data, _ = bf.simulate.modalities(60, (4, 4), random_seed=0)
    few, many = (bf.fusion.run_study(data, n, **ONLY_A)["error_interval"] for n in (2, 12))
    assert (many.diff("bound") > 0.75 * few.diff("bound")).all()
    easy, _ = bf.simulate.modalities(40, (4, 4), effect=20.0, random_seed=0)
    table = bf.fusion.error_table(bf.fusion.run_study(easy, 2, **ONLY_A))
    assert (table["error"] == 0).all()
    assert (table["upper"] > 0.07).all()


@pytest.mark.parametrize("role", ["covariates", "site", "groups"])
def test_a_declared_confound_cannot_pass_for_signal(role):
    rng, labels = np.random.default_rng(0), np.arange(120) // 60
    confound = {
        "covariates": rng.normal(size=120) + 2 * labels,
        "site": np.where(rng.random(120) < 0.12, 1 - labels, labels),
        "groups": np.arange(120) // 6,
    }[role]
    link = rng.normal(size=(20, 120))[confound] if role == "groups" else confound[:, None]
    values = rng.normal(size=(120, 120)) + 2 * link
    tables = {"a": values[:, :80], "b": values[:, 80:]}
    data = bf.fusion.read_modalities(tables, labels, **{role: confound})
    curve = {"train_sizes": [72], "datasets": "AC", **QUIET}
    assert bf.fusion.run_study(undeclared(data), 1, **ONLY_A)["error"].mean() < 0.25
    assert bf.fusion.run_study(data, 2, **SMALL)["error"].mean(("level", "repeat")).min() > 0.36
    assert bf.fusion.learning_curves(data, 30, **curve)["error"].mean() > 0.36


def test_data_set_c_loses_what_dependence_gave():
    """Both modalities carry one noise, which only a joint regression can cancel."""
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    shared = rng.normal(size=(160, 1)) + 0.2 * rng.normal(size=(160, 8))
    tables = {"a": shared[:, :4] + labels[:, None], "b": shared[:, 4:]}
    study = bf.fusion.run_study(bf.fusion.read_modalities(tables, labels), 2, **SMALL)
    contrasts = bf.fusion.contrast_table(study)
    for name in ("A intermediate - A late", "A intermediate - C intermediate"):
        assert contrasts.loc[name, "upper"] < 0
    assert contrasts.loc["A late - C late", "p_value"] > 0.05


def test_the_grid_grows_with_the_classes():
    data, _ = bf.simulate.modalities(60, (8, 8), n_classes=6, effect=2.0, random_seed=0)
    study = bf.fusion.run_study(data, 1, datasets="A", folds=4, **QUIET)
    assert study["hidden_size"].values.tolist() == [3, 6, 9, 12, 15]
    assert study["error"].max() < 0.15


def test_results_do_not_depend_on_the_cores():
    data, _ = bf.simulate.modalities(40, (12, 3), random_seed=0)
    for method in (bf.fusion.run_study, bf.fusion.learning_curves):
        one, two = (method(data, 2, **QUIET | {"cores": cores}) for cores in (1, 2))
        xr.testing.assert_identical(one, two)


def test_learning_curves_fall_with_signal_and_not_without():
    data, _ = bf.simulate.modalities(86, (12, 8), effect=0.7, random_seed=0)
    errors = bf.fusion.learning_curves(data, 20, datasets="A", **QUIET)["error"].mean("repeat")
    assert errors["train_size"].values[[0, -1]].tolist() == [2, 84]
    assert (errors.isel(train_size=-3) < errors.isel(train_size=0) - 0.1).all()
    options = {"train_sizes": [40], "datasets": "A", **QUIET}
    flat = [bf.fusion.learning_curves(noise(s), 10, **options)["error"].mean() for s in range(6)]
    assert np.mean(flat) == pytest.approx(0.5, abs=0.04)


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize("repeats", [100, pytest.param(300, marks=pytest.mark.slow)])
def test_the_published_table(repeats):
    study = bf.fusion.run_study(mlsp(), repeats, "paper", **QUIET)
    table = [[0.1785, 0.1907, 0.1748], [0.1793, 0.2092, 0.2001], [0.1834, 0.1843, 0.1752]]
    assert study["error"].dims == ("dataset", "level", "repeat")
    np.testing.assert_allclose(study["error"].mean("repeat"), table, atol=0.03)
    np.testing.assert_allclose(study["single_grid_error"][:, 0], [0.2101, 0.2752], atol=0.03)
    early, late = study["error"].sel(dataset="A", level=["early", "late"]).values
    expected = stats.ttest_ind(early, late).pvalue
    assert study["p_value"].sel(contrast="A early - A late") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("run_study", {"protocol": "quick"}, "`protocol` must be one of"),
        ("run_study", {"repeats": 0}, "`repeats` must"),
        ("run_study", {"folds": 1}, "`folds` must"),
        ("run_study", {"hidden_sizes": [0, 2]}, "`hidden_sizes` must"),
        ("run_study", {"datasets": "BC"}, "must include 'A'"),
        ("run_study", {"epochs": 3}, r"Unknown arguments \['epochs'\]"),
        ("learning_curves", {"train_sizes": [3]}, "multiples of 2, from 2 to 78"),
        ("learning_curves", {"n_hidden": {"mid": 2}}, "`n_hidden` must"),
        ("permutation_test", {"n_permutations": 0}, "`n_permutations` must"),
        ("compare_hypotheses", {"draws": 5}, "`draws` must"),
        ("make_dataset", {"dataset": "D"}, "`dataset` must"),
    ],
)
def test_bad_arguments(method, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(bf.fusion, method)(noise(0, widths=(3, 3)), **options)


def test_fusion_needs_joined_modalities():
    with pytest.raises(TypeError, match="read_modalities"):
        bf.fusion.run_study({"a": np.eye(3)})
    with pytest.raises(ValueError, match="two or more modalities"):
        bf.fusion.permutation_test(noise(0, widths=(3,)))
