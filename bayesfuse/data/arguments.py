"""Checks of the arguments that many functions share."""

import math
import numbers
from collections.abc import Collection
from typing import Any


def check_counts(least: int = 1, **counts: Any) -> None:
    """Refuse anything but None and whole numbers from `least` up."""
    for name, count in counts.items():
        if count is not None and not (isinstance(count, numbers.Integral) and int(count) >= least):
            raise ValueError(f"`{name}` must be a whole number of at least {least}, not {count!r}.")


def check_choice(choices: Collection[str], **chosen: Any) -> None:
    """Refuse anything that is not one of `choices`."""
    for name, value in chosen.items():
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"`{name}` must be one of {list(choices)}, not {value!r}.")


def check_positive(**values: Any) -> None:
    """Refuse anything but None and finite numbers above zero."""
    for name, value in values.items():
        if value is not None and not (
            isinstance(value, numbers.Real) and 0 < float(value) < math.inf
        ):
            raise ValueError(f"`{name}` must be a positive number, not {value!r}.")
