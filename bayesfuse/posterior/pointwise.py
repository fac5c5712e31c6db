"""A fit's log likelihood in small blocks, draw by draw."""

import math

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bayesfuse.kernels import densities
from bayesfuse.kernels.missing import find_gaps
from bayesfuse.kernels.noise import Noise
from bayesfuse.kernels.noise_axes import CovarianceAxis, along
from bayesfuse.models.noise_structure import channel_subspace
from bayesfuse.sampling.fit import Fit
from bayesfuse.sampling.progress import counted

# Draws are thinned so that about this many cells are visited, within these limits.
_VISITED_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 1_200_000_000, 200, 1000
# Cells are pooled into blocks until this many numbers are stored: 200 MB.
_STORED_NUMBERS = 50_000_000
_FEWEST_CLUSTERS = 8
_MOST_THREADS = 4
_FIRST_PASSES, _LATER_PASSES = 60, 3


def cluster_dim(fit: Fit) -> str:
    """Return the dim whose entries count as independent repeats."""
    sizes = {dim: fit.data.sizes[dim] for dim in sorted(fit.dims)}
    enough = [dim for dim in ("trial", "subject") if sizes.get(dim, 0) >= _FEWEST_CLUSTERS]
    return enough[0] if enough else max(sizes, key=sizes.__getitem__)


class Pointwise:
    """Scores the blocks of one fit. Each block lies within one entry of `dim`, its cluster.

    Attributes
    ----------
    sizes : numpy.ndarray
        The number of values in each (cluster, block).
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self._noise, self.dim = fit, fit.noise_structure(), cluster_dim(fit)
        self._dims = [axis.dim for axis in self._noise.axes]
        self._data = fit.modelled_data(self._noise)
        most = int(np.clip(_VISITED_CELLS // self._data.size, _FEWEST_DRAWS, _MOST_DRAWS))
        self._chains, labels = fit.posterior.sizes["chain"], fit.posterior["draw"].values.tolist()
        self._draws = fit.select(draw=labels[:: -(-len(labels) * self._chains // most)]).draws()
        self.draw_count = len(self._draws["noise_sd"])

        inside = np.isnan(self._data)
        for position, axis in enumerate(self._noise.axes):
            inside &= along(axis.present, position, inside.ndim)
        self._gaps = find_gaps(inside, self._noise, True) if self._noise.correlated else None
        # Independent noise must be scored in the same subspace as a covariance would be.
        covariance = any(isinstance(axis, CovarianceAxis) for axis in self._noise.axes)
        self._subspace = None if covariance or inside.any() else channel_subspace(fit.data)
        self._data = np.nan_to_num(self._data)
        if self._gaps:
            self._data = self._signal(0) + self._filled(0, self._noise_of(0), _FIRST_PASSES)

        scored = np.ones([1] * inside.ndim, bool)
        for position, axis in enumerate(self._noise_of(0).axes):
            kept = np.ones(axis.rank, bool) if isinstance(axis, CovarianceAxis) else axis.present
            scored = scored & along(kept, position, inside.ndim)
        if not self._noise.correlated and inside.any():
            scored = scored & ~inside
        self._unscored = None if scored.all() else ~scored
        self._blocks = _block_count(scored.shape, self._dims.index(self.dim), self.draw_count)
        self.sizes = self._pool(scored.astype(float))

    def _noise_of(self, k: int) -> Noise:
        noise = self._noise.with_values({name: values[k] for name, values in self._draws.items()})
        noise = noise.with_sd(self._draws["noise_sd"][k])
        if self._subspace:
            return densities.within(noise, self._dims.index(self._subspace.dim), self._subspace)
        return noise

    def _signal(self, k: int) -> np.ndarray:
        return self._fit.predict({n: v[k : k + 1] for n, v in self._draws.items()}, self._dims)

    def _filled(self, k: int, noise: Noise, passes: int) -> np.ndarray:
        residual = self._signal(k)
        np.subtract(self._data, residual, out=residual)
        if self._gaps and self._gaps.blocks:
            densities.fill(noise, self._gaps.blocks, residual, passes)
        return residual

    def _pool(self, terms: np.ndarray) -> np.ndarray:
        """Deal each cluster's terms out to its blocks in turn, and sum them."""
        rows = np.moveaxis(terms, self._dims.index(self.dim), 0)
        rows = rows.reshape(len(rows), -1)
        whole, left = divmod(rows.shape[1], self._blocks)
        sums = rows[:, : whole * self._blocks].reshape(len(rows), whole, -1).sum(axis=1)
        sums[:, :left] += rows[:, whole * self._blocks :]
        return sums

    def of_draw(self, k: int) -> np.ndarray:
        """Return one draw's log likelihood: (cluster, block)."""
        noise = self._noise_of(k)
        terms = densities.log_densities(noise, self._filled(k, noise, _LATER_PASSES))
        if self._gaps and self._gaps.blocks:
            densities.marginalise(noise, self._gaps.blocks, terms)
        if self._unscored is not None:
            np.copyto(terms, 0.0, where=self._unscored)
        return self._pool(terms)

    def of_all_draws(self, progressbar: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the first draw's log likelihood, and (chain, draw) differences from it."""
        threads = min(joblib.cpu_count(), _MOST_THREADS)
        with threadpool_limits(1):
            first = self.of_draw(0)
            changes = np.empty((self.draw_count, *first.shape), np.float32)
            tasks = (joblib.delayed(self.of_draw)(k) for k in range(self.draw_count))
            results = joblib.Parallel(threads, require="sharedmem", return_as="generator")(tasks)
            for k, result in enumerate(
                counted(results, len(changes), "Scoring draws", progressbar)
            ):
                changes[k] = result - first
        return first, changes.reshape(self._chains, -1, *first.shape)


def _block_count(shape: tuple[int, ...], cluster_axis: int, draws: int) -> int:
    """Return as many blocks a cluster as can be stored, so dealt that each spans every dim."""
    cells = math.prod(shape) // shape[cluster_axis]
    count = max(1, _STORED_NUMBERS // (draws * shape[cluster_axis]))
    if count >= cells:
        return cells
    while math.gcd(count, cells) > 1:
        count -= 1
    return count
