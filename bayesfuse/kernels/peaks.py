"""Peaks of sampled waves, finer than a sample."""

import numpy as np


def refined_peaks(waves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the place, in samples, and the height of each row's maximum, by a parabola."""
    rows, last = np.arange(len(waves)), waves.shape[1] - 1
    places = waves.argmax(axis=1)
    before, top, after = (waves[rows, np.clip(places + step, 0, last)] for step in (-1, 0, 1))
    bend = 2 * top - before - after
    inside = (places > 0) & (places < last) & (bend > 0)
    offsets = np.divide(after - before, 2 * bend, out=np.zeros(len(waves)), where=inside)
    return places + offsets, top + offsets * (after - before) / 4
