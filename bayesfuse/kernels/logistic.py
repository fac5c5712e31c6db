"""Many small logistic regressions, each on its own columns of one table, by Newton's method."""

import numpy as np
from numba import njit

from bayesfuse.kernels.cholesky import factorise, solve_lower, solve_upper

_MOST_STEPS = 100
# Newton's error squares at each step, so the step after this gain changes nothing that shows.
_SMALL_GAIN = 1e-6
# Keeps the intercept of a class without members finite.
_INTERCEPT_RIDGE = 1e-8


@njit(cache=True, nogil=True)
def fit_many(
    inputs: np.ndarray, labels: np.ndarray, n_classes: int, subsets: np.ndarray, penalty: float
) -> np.ndarray:
    """Return the log odds against class 0 as (regression, class - 1, input), intercept last.

    `subsets` says, as (regression, input), which inputs each regression may use. `penalty` is the
    weights' prior precision; at 1 the result is that of scikit-learn's `LogisticRegression`.
    """
    count, width = inputs.shape
    coefficients = np.zeros((len(subsets), n_classes - 1, width + 1))
    for regression in range(len(subsets)):
        columns = np.flatnonzero(subsets[regression])
        design = np.ones((len(columns) + 1, count))
        for position, column in enumerate(columns):
            for row in range(count):
                design[position, row] = inputs[row, column]
        found = _fit(design, labels, n_classes, penalty)
        for k in range(n_classes - 1):
            for position, column in enumerate(columns):
                coefficients[regression, k, column] = found[k, position]
            coefficients[regression, k, width] = found[k, len(columns)]
    return coefficients


@njit(cache=True)
def _prior_precision(width: int, n_classes: int, penalty: float) -> np.ndarray:
    """Return the penalty on the log odds, which treats all classes alike."""
    size = width * (n_classes - 1)
    precision = np.zeros((size, size))
    for i in range(size):
        if i % width == width - 1:
            precision[i, i] = _INTERCEPT_RIDGE
            continue
        precision[i, i] = penalty
        if n_classes > 2:
            for j in range(i % width, size, width):
                precision[i, j] -= penalty / n_classes
    return precision


@njit(cache=True, fastmath={"reassoc", "contract"})
def _loss(
    design: np.ndarray,
    labels: np.ndarray,
    precision: np.ndarray,
    coefficients: np.ndarray,
    probabilities: np.ndarray,
) -> float:
    """Return the penalised loss, and leave (class - 1, row) in `probabilities`."""
    width, count = design.shape
    others = len(probabilities)
    for k in range(others):
        for row in range(count):
            probabilities[k, row] = 0.0
        for i in range(width):
            for row in range(count):
                probabilities[k, row] += coefficients[k * width + i] * design[i, row]
    loss, product = 0.0, 1.0
    for row in range(count):
        highest = 0.0
        for k in range(others):
            highest = max(highest, probabilities[k, row])
        loss += highest - (probabilities[labels[row] - 1, row] if labels[row] else 0.0)
        total = np.exp(-highest) if highest else 1.0
        for k in range(others):
            gap = probabilities[k, row] - highest
            probabilities[k, row] = np.exp(gap) if gap else 1.0
            total += probabilities[k, row]
        for k in range(others):
            probabilities[k, row] /= total
        # One logarithm for many rows.
        product *= total
        if product > 1e200:
            loss, product = loss + np.log(product), 1.0
    for i in range(len(precision)):
        for j in range(len(precision)):
            loss += coefficients[i] * precision[i, j] * coefficients[j] / 2
    return loss + np.log(product)


@njit(cache=True, fastmath={"reassoc", "contract"})
def _derivatives(
    design: np.ndarray,
    labels: np.ndarray,
    precision: np.ndarray,
    coefficients: np.ndarray,
    probabilities: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
) -> None:
    width, count = design.shape
    weighted = np.empty(count)
    for a in range(len(gradient)):
        k, i = divmod(a, width)
        total = 0.0
        for row in range(count):
            total += design[i, row] * (probabilities[k, row] - (labels[row] == k + 1))
        for b in range(len(gradient)):
            total += precision[a, b] * coefficients[b]
        gradient[a] = total
        for other in range(k + 1):
            for row in range(count):
                curvature = probabilities[k, row] * ((k == other) - probabilities[other, row])
                weighted[row] = curvature * design[i, row]
            for j in range(i + 1 if other == k else width):
                total = precision[a, other * width + j]
                for row in range(count):
                    total += weighted[row] * design[j, row]
                hessian[a, other * width + j] = total


@njit(cache=True)
def _fit(design: np.ndarray, labels: np.ndarray, n_classes: int, penalty: float) -> np.ndarray:
    width, count = design.shape
    precision = _prior_precision(width, n_classes, penalty)
    size = len(precision)
    coefficients, step, hessian = np.zeros(size), np.empty(size), np.empty((size, size))
    probabilities = np.empty((n_classes - 1, count))
    loss = _loss(design, labels, precision, coefficients, probabilities)
    for _ in range(_MOST_STEPS):
        _derivatives(design, labels, precision, coefficients, probabilities, step, hessian)
        factorise(hessian, size)
        gain = solve_lower(hessian, step, size)
        solve_upper(hessian, step, size)
        for i in range(size):
            coefficients[i] -= step[i]
        if gain < _SMALL_GAIN:
            break
        previous = loss
        for _ in range(_MOST_STEPS):
            loss = _loss(design, labels, precision, coefficients, probabilities)
            if loss <= previous:
                break
            for i in range(size):
                step[i] /= 2
                coefficients[i] += step[i]
    return coefficients.reshape(n_classes - 1, width)
