"""What is known in closed form when the blocks are uncoupled."""

import numpy as np
from scipy.special import multigammaln

from bayesfuse.kernels.dependence import Problem, least_squares

# The prior may add at most this share to the variance in any direction. A prior that inflated a
# direction in two modalities would let a coupling win by undoing that.
_MOST_INFLATION = 0.25


def _block_evidence(scatter: np.ndarray, count: float, delta: float) -> float:
    width = len(scatter)
    prior, posterior = (width + delta) / 2, (width + delta + count) / 2
    _, log_determinant = np.linalg.slogdet(scatter + (delta - 1) * np.eye(width))
    gammas = multigammaln(posterior, width) - multigammaln(prior, width)
    scales = prior * width * np.log(delta - 1) - posterior * log_determinant
    return float(gammas + scales - count * width / 2 * np.log(np.pi))


def has_exact_scores(problem: Problem) -> bool:
    """Return whether nothing is coupled, and each subject has all of a block or none of it."""
    gaps = (np.isnan(problem.values[:, block]) for block in problem.blocks)
    return not problem.factors and all((own == own[:, :1]).all() for own in gaps)


def exact_scores(problem: Problem, units: list[np.ndarray]) -> np.ndarray:
    """Return the sum of each unit's members' log densities, given the subjects of other units."""
    terms, scores = problem.design.shape[1], np.zeros(len(units))

    def evidence(products: np.ndarray, count: int) -> float:
        precision = products[:terms, :terms] + np.eye(terms) / problem.effect_variance
        cross = products[:terms, terms:]
        scatter = products[terms:, terms:] - cross.T @ np.linalg.solve(precision, cross)
        effects = -len(scatter) / 2 * np.linalg.slogdet(precision)[1]
        return effects + _block_evidence(scatter, count, problem.layout.delta)

    for block in problem.blocks:
        joined = np.hstack([problem.design, problem.values[:, block]])
        has = ~np.isnan(joined[:, -1])
        products = joined[has].T @ joined[has]
        for index, unit in enumerate(units):
            rows = joined[unit[has[unit]]]
            others, count = products - rows.T @ rows, has.sum() - len(rows)
            with_each = sum(evidence(others + np.outer(row, row), count + 1) for row in rows)
            scores[index] += with_each - len(rows) * evidence(others, count)
    return scores


def best_delta(late: Problem) -> float:
    """Return the concentration with the highest evidence for the modalities on their own."""
    _, residuals = least_squares(late)
    covariance = residuals.T @ residuals
    counts = [np.mean(np.sum(~np.isnan(late.values[:, own]), axis=0)) for own in late.blocks]
    scatters = [n * covariance[own, own] for n, own in zip(counts, late.blocks, strict=True)]
    most = _MOST_INFLATION * min(np.linalg.eigvalsh(scatter)[0] for scatter in scatters)
    return max(
        (1 + most * np.geomspace(1e-3, 1, 31)).tolist(),
        key=lambda delta: sum(map(_block_evidence, scatters, counts, [delta] * len(counts))),
    )
