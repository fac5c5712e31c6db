"""Time each fusion method, as a whole call, beside what a user would otherwise run.

The study's peer fits the same numbers and shapes of scikit-learn's RBMs and regressions, for the
same epochs, on both cores. It is given its features ready, and its RBM is a Bernoulli one, so only
its time is comparable. Both sides start warm.
"""

import itertools
from collections.abc import Iterator
from functools import partial

import joblib
import numpy as np
import nutpie
import sklearn
from race import CORES, Race, quickest, timed
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

import bayesfuse as bf

FOLDS, INNER_FOLDS = 8, 4
SIZES = (1, 2, 3, 4, 5)
UNLIKE = ("the peer's visible units are binary", None)
QUIET = {"random_seed": 0, "cores": CORES, "progressbar": False}


def peer_rbm(size: int) -> BernoulliRBM:
    return BernoulliRBM(size, learning_rate=0.1, batch_size=10, n_iter=30, random_state=0)


def peer_grid(count: int, dataset: str) -> None:
    """Fit one training set's RBMs and regressions."""
    values, labels = np.random.default_rng(count).random((count, 20)), np.arange(count) % 2
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        first, second, joined = (
            [peer_rbm(size).fit_transform(block) for size in SIZES]
            for block in (values[:, :10], values[:, 10:], values)
        )
        pairs = (
            zip(first, second, strict=True) if dataset == "B" else itertools.product(first, second)
        )
        for hidden in (*first, *second, *joined, *map(np.hstack, pairs)):
            LogisticRegression().fit(hidden, labels)


def peer_study(subjects: int, protocol: str, repeats: int) -> None:
    outer = subjects * (FOLDS - 1) // FOLDS
    inner = [outer * (INNER_FOLDS - 1) // INNER_FOLDS] * INNER_FOLDS * (protocol == "nested")
    jobs = itertools.product([outer, *inner] * FOLDS * repeats, "ABC")
    joblib.Parallel(CORES)(joblib.delayed(peer_grid)(*job) for job in jobs)


def studies(data: bf.fusion.Modalities, name: str) -> Iterator[Race]:
    for protocol in ("paper", "nested"):
        _, ours = quickest(3, partial(bf.fusion.run_study, **QUIET), data, 2, protocol)
        _, theirs = timed(peer_study, len(data), protocol, 2)
        yield Race(
            f"run_study, {protocol}, 2 repeats, {name}", "scikit-learn", ours, theirs, *UNLIKE
        )


def rbm(shape: tuple[int, int], size: int) -> Race:
    values = np.random.default_rng(0).random(shape)
    _, ours = quickest(3, bf.fusion.GaussianRBM(size, random_state=0).fit_transform, values)
    _, theirs = quickest(3, peer_rbm(size).fit_transform, values)
    task = f"GaussianRBM, {shape[0]} x {shape[1]}, {size} units"
    return Race(task, "BernoulliRBM", ours, theirs, *UNLIKE)


def permutations(data: bf.fusion.Modalities, name: str) -> Race:
    """The peer permutes ready-made similarity matrices, for all features only."""
    residuals = [t - t.groupby(data.labels).transform("mean") for t in data.tables.values()]
    order = np.argsort(data.y, kind="stable")
    first, second = (np.inner(*[stats.zscore(r.to_numpy())[order]] * 2) for r in residuals)
    classes = np.split(np.arange(len(data)), np.cumsum(np.bincount(data.label_codes))[:-1])
    rng = np.random.default_rng(0)

    def peer() -> float:
        null = []
        for _ in range(4999):
            rows = np.concatenate([rng.permutation(members) for members in classes])
            null.append(np.vdot(first, second.take(rows, 0).take(rows, 1)))
        return float(np.mean(null >= np.vdot(first, second)))

    test, ours = quickest(2, partial(bf.fusion.permutation_test, **QUIET), data)
    p_value, theirs = timed(peer)
    quality = (
        f"p = {test.p_value:.2f} against {p_value:.2f}",
        bool(abs(test.p_value - p_value) < 0.1),
    )
    return Race(f"permutation_test, {name}", "a NumPy loop", ours, theirs, *quality)


def hypotheses(data: bf.fusion.Modalities, name: str) -> Race:
    """The peer only samples the three models of all features: no LOO, and no compilation."""
    _, ours = quickest(2, partial(bf.fusion.compare_hypotheses, **QUIET), data)
    theirs, gaps = 0.0, []
    for level in ("late", "intermediate", "early"):
        model = bf.models.fusion_hypothesis(data, level)
        options = {"draws": 500, "chains": 4, "cores": CORES, "seed": 0, "progress_bar": False}
        nuts, seconds = timed(nutpie.sample, nutpie.compile_pymc_model(model), **options)
        own, other = (fit["posterior"]["effects"] for fit in (bf.sample(model, **QUIET), nuts))
        gap = own.values.mean(axis=(0, 1)) - other.values.mean(axis=(0, 1))
        theirs, gaps = theirs + seconds, [*gaps, np.abs(gap / own.values.std(axis=(0, 1))).max()]
    quality = f"mean effects differ by at most {max(gaps):.2f} sd", bool(max(gaps) < 0.3)
    return Race(f"compare_hypotheses, {name}", "nutpie", ours, theirs, *quality)


def results(seed: int) -> Iterator[Race]:
    sets = {
        f"{n} x {sum(widths)}": bf.simulate.modalities(n, widths, random_seed=seed).data
        for n, widths in ((86, (378, 32)), (600, (2000, 150)))
    }
    with threadpool_limits(1):
        peer_study(20, "paper", 1)
        for name, data in sets.items():
            yield from studies(data, name)
            yield permutations(data, name)
        for shape, size in (((75, 10), 3), ((2000, 64), 16), ((2000, 500), 100)):
            yield rbm(shape, size)
        yield hypotheses(sets["86 x 410"], "86 x 410")
