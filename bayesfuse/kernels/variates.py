"""Scalar draws that NumPy does not offer."""

from typing import Any

import numpy as np
from numba import njit
from numpy.random import Generator

# Halving this often takes any interval below the resolution of a double.
_MOST_SHRINKS = 200


@njit(inline="always")
def slice_step(
    rng: Generator, log_density: Any, arguments: Any, start: float, width: float
) -> float:
    """Take one slice-sampling step by shrinking a randomly placed interval (Neal, 2003).

    `width` must not depend on `start`. The function is inlined so that callers, which pass it
    a compiled `log_density(value, arguments)`, can still be cached on disk.
    """
    height = log_density(start, arguments) - rng.standard_exponential()
    lower = start - width * rng.random()
    upper = lower + width
    result = start
    for _ in range(_MOST_SHRINKS):
        candidate = lower + (upper - lower) * rng.random()
        if log_density(candidate, arguments) >= height:
            result = candidate
            break
        if candidate < start:
            lower = candidate
        else:
            upper = candidate
    return result


@njit(cache=True)
def positive_normal(rng: Generator, linear: float, precision: float) -> float:
    """Draw x > 0 with density proportional to ``exp(linear * x - precision * x**2 / 2)``.

    Far in the tail, and at zero precision, an exponential envelope is used (Robert, 1995).
    """
    if not np.isfinite(linear + precision):
        return np.nan
    if linear > 0:
        while True:
            value = (linear + np.sqrt(precision) * rng.standard_normal()) / precision
            if value > 0:
                return value
    rate = (np.sqrt(linear * linear + 4 * precision) - linear) / 2
    while True:
        value = rng.standard_exponential() / rate
        if 2 * rng.standard_exponential() > precision * (value - 1 / rate) ** 2:
            return value


@njit(cache=True)
def unit_wald(rng: Generator, mean: float) -> float:
    """Draw a Wald variate of scale one (Michael, Schucany and Haas, 1976).

    Numba's own loses all its digits when the mean dwarfs the scale.
    """
    half = mean * rng.standard_normal() ** 2 / 2
    ratio = 1 + half + np.sqrt(half * (half + 2))
    return mean / ratio if rng.random() * (1 + ratio) <= ratio else mean * ratio


def gamma(rng: Generator, shape: Any, rate: Any, greedy: bool) -> Any:
    """Draw from a Gamma distribution; if `greedy`, take the mode of its logarithm."""
    if greedy:
        return shape / rate
    return rng.standard_gamma(shape, np.shape(rate) or None) / rate
