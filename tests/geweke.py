"""The comparison that ends a Geweke test."""

import numpy as np
from scipy import stats


def scores_against_prior(prior, visited, chains):
    """Return z-scores of the statistics' ranks and spreads, against draws from the prior.

    Many short chains start from prior draws, so their means are independent and need no burn-in.
    """
    ranks = stats.rankdata(np.vstack([prior, visited]), axis=0) / (len(prior) + len(visited))
    features = np.hstack([ranks, np.abs(ranks - 0.5)])
    chain_means = features[len(prior) :].reshape(chains, -1, features.shape[1]).mean(axis=1)
    return stats.ttest_ind(chain_means, features[: len(prior)], equal_var=False).statistic
