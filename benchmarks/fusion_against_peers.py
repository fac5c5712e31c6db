"""Time each fusion method, as a whole call, beside what a user would otherwise run.

The study's peer fits the same numbers and shapes of scikit-learn's RBMs and regressions, for the
same epochs, on both cores. It is given its features ready, and its RBM is a Bernoulli one, so only
its time is comparable. Both sides start warm.
"""

import argparse
import itertools
import time
from collections.abc import Callable

import joblib
import numpy as np
import nutpie
import sklearn
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits

import bayesfuse as bf

CORES, FOLDS, INNER_FOLDS = 2, 8, 4
SIZES = (1, 2, 3, 4, 5)
QUIET = {"random_seed": 0, "cores": CORES, "progressbar": False}


def seconds(run: Callable[[], object], times: int = 1) -> float:
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        run()
        taken.append(time.perf_counter() - start)
    return min(taken)


def show(name: str, ours: float, theirs: float) -> None:
    print(
        f"{name:48} {ours:8.3f} s against {theirs:8.3f} s: {theirs / ours:6.1f} times", flush=True
    )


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


def studies(data: bf.fusion.Modalities, name: str) -> None:
    for protocol, repeats in (("paper", 2), ("nested", 2)):
        ours = seconds(lambda p=protocol, r=repeats: bf.fusion.run_study(data, r, p, **QUIET), 3)
        theirs = seconds(lambda p=protocol, r=repeats: peer_study(len(data), p, r))
        show(f"run_study, {protocol}, {repeats} repeats, {name}", ours, theirs)


def rbm(shape: tuple[int, int], size: int) -> None:
    values = np.random.default_rng(0).random(shape)
    ours = seconds(lambda: bf.fusion.GaussianRBM(size, random_state=0).fit_transform(values), 3)
    theirs = seconds(lambda: peer_rbm(size).fit_transform(values), 3)
    show(f"GaussianRBM, {shape[0]} x {shape[1]}, {size} units", ours, theirs)


def permutations(data: bf.fusion.Modalities, name: str) -> None:
    """The peer permutes ready-made similarity matrices, for all features only."""
    residuals = [t - t.groupby(data.labels).transform("mean") for t in data.tables.values()]
    order = np.argsort(data.y, kind="stable")
    first, second = (np.inner(*[stats.zscore(r.to_numpy())[order]] * 2) for r in residuals)
    classes = np.split(np.arange(len(data)), np.cumsum(np.bincount(data.label_codes))[:-1])
    rng = np.random.default_rng(0)

    def peer() -> None:
        for _ in range(4999):
            rows = np.concatenate([rng.permutation(members) for members in classes])
            np.vdot(first, second.take(rows, 0).take(rows, 1))

    ours = seconds(lambda: bf.fusion.permutation_test(data, **QUIET), 2)
    show(f"permutation_test against a NumPy loop, {name}", ours, seconds(peer))


def hypotheses(data: bf.fusion.Modalities, name: str) -> None:
    """The peer only samples the three models of all features: no LOO, and no compilation."""
    ours = seconds(lambda: bf.fusion.compare_hypotheses(data, **QUIET))
    theirs = 0.0
    for level in ("late", "intermediate", "early"):
        compiled = nutpie.compile_pymc_model(bf.models.fusion_hypothesis(data, level))
        options = {"draws": 500, "chains": 4, "cores": CORES, "seed": 0, "progress_bar": False}
        theirs += seconds(lambda c=compiled, o=options: nutpie.sample(c, **o))
    show(f"compare_hypotheses against nutpie, {name}", ours, theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["study", "rbm", "permutation", "hypotheses"])
    options = parser.parse_args()
    sets = {
        f"{n} x {sum(widths)}": bf.simulate.modalities(n, widths, random_seed=options.seed).data
        for n, widths in ((86, (378, 32)), (600, (2000, 150)))
    }
    small = next(iter(sets.items()))
    bf.fusion.run_study(small[1], 1, **QUIET)
    with threadpool_limits(1):
        if options.only in (None, "study"):
            peer_study(20, "paper", 1)
            for name, data in sets.items():
                studies(data, name)
            whole = seconds(lambda: bf.fusion.run_study(small[1], protocol="paper", **QUIET))
            print(f"The published study, 300 repeats: {whole:.0f} s")
        if options.only in (None, "rbm"):
            for shape, size in (((75, 10), 3), ((2000, 64), 16), ((2000, 500), 100)):
                rbm(shape, size)
        if options.only in (None, "permutation"):
            for name, data in sets.items():
                permutations(data, name)
        if options.only in (None, "hypotheses"):
            bf.fusion.compare_hypotheses(small[1], n_features=None, **QUIET)
            hypotheses(small[1], small[0])


if __name__ == "__main__":
    main()
