"""Short fits for tests, and measures of what they recover."""

import numpy as np

import bayesfuse as bf


def quick_fit(data, cap=5, draws=150, chains=2, seed=0, builder=bf.models.cp, **options):
    return bf.sample(
        builder(data, cap, **options),
        draws,
        tune=100,
        chains=chains,
        cores=1,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
    )


def default_fit(data, *cap, seed=0, builder=bf.models.cp, **options):
    model = builder(data, *cap, **options)
    return bf.sample(model, random_seed=seed, progressbar=False, compute_convergence_checks=False)


def order_of(idata):
    return int(bf.model_order(idata).idxmax())


def relative_error(idata, signal):
    return float(np.sqrt(((bf.reconstruct(idata) - signal) ** 2).sum() / (signal**2).sum()))


def covered(draws, truth):
    """Return the share of entries whose 90% interval holds the truth."""
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return float(np.mean((lower < truth) & (truth < upper)))
