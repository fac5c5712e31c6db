"""The data as every decomposition's kernel holds them, and their link to the user's array."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from bayesfuse.kernels.missing import Gaps
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_updates import NoisePrior

IMPUTED = "x_unobserved"


class Observation(Protocol):
    """What every kernel's problem knows of the data."""

    @property
    def data(self) -> np.ndarray:
        """The user's array, as `arrange` leaves it."""

    @property
    def scale(self) -> float:
        """What the data were divided by."""

    @property
    def user_order(self) -> tuple[int, ...]:
        """The transposition from the noise's order of axes back to the user's."""

    @property
    def dither(self) -> np.ndarray | None:
        """A fixed array that was added to the data, in their units and the noise's order."""

    @property
    def imputed(self) -> Gaps | None:
        """The missing cells, if they are variables of the model."""

    @property
    def unit_noise(self) -> Noise:
        """The noise's structure."""

    @property
    def noise_prior(self) -> NoisePrior:
        """The noise's prior."""


def arrange(
    values: np.ndarray,
    user_order: tuple[int, ...],
    scale: float,
    dither: np.ndarray | None,
    dtype: Any = float,
) -> np.ndarray:
    """Return the user's array in the noise's order, dithered, scaled, and zero where missing."""
    data = np.array(values.transpose(np.argsort(user_order)), dtype, order="C")
    if dither is not None:
        data += dither
    data /= scale
    np.copyto(data, 0.0, where=np.isnan(data))
    return data


def imputed_values(problem: Observation, data: np.ndarray) -> dict[str, np.ndarray]:
    """Return the imputed cells of a state's data, if any, as the PyMC model's variable."""
    if not problem.imputed:
        return {}
    order, cells = problem.user_order, problem.scale * data
    if problem.dither is not None:
        cells -= problem.dither
    return {IMPUTED: cells.transpose(order)[problem.imputed.missing.transpose(order)]}


def with_imputed(problem: Observation, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the problem's data, completed by the values that `imputed_values` gives."""
    if not problem.imputed:
        return problem.data
    order, missing = problem.user_order, problem.imputed.missing
    cells = np.zeros(missing.shape).transpose(order)
    cells[missing.transpose(order)] = values[IMPUTED]
    return np.where(missing, arrange(cells, order, problem.scale, problem.dither), problem.data)
