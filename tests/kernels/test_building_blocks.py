"""The compiled routines against dense linear algebra and SciPy's distributions."""

import numpy as np
import pytest
from scipy import linalg, stats
from tensorly.tenalg import unfolding_dot_khatri_rao

from bayesfuse.kernels import autoregression, autoregression_updates, banded, factor_draws, matching
from bayesfuse.kernels.contraction import Contraction
from bayesfuse.kernels.products import compose
from bayesfuse.kernels.variates import positive_normal, unit_wald


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(4, 5), (3, 4, 5), (9, 2, 3), (2, 3, 4, 3), (2, 2, 3, 2, 4)])
def test_contraction_matches_tensorly(rng, shape):
    tensor, factors = rng.standard_normal(shape), [rng.standard_normal((n, 3)) for n in shape]
    contraction = Contraction.of(tensor)
    for axis in [*range(len(shape)), 0]:
        expected = unfolding_dot_khatri_rao(tensor, (None, factors), axis)
        np.testing.assert_allclose(contraction.keep(axis, factors), expected, atol=1e-12)
        factors[axis] = rng.standard_normal(factors[axis].shape)


@pytest.mark.parametrize(("order", "size"), [(2, 4), (5, 10), (7, 60), (3, 3000)])
def test_autoregression_is_exact_and_stationary(rng, order, size):
    partials, series = rng.uniform(-0.9, 0.9, order), rng.standard_normal((70, size))
    filters = autoregression.whitening_filters(partials)[None]
    innovations, taps = autoregression.whiten(filters, series, False), filters[0, -1]
    np.testing.assert_allclose(autoregression.colour(filters, innovations), series, atol=1e-8)
    products = autoregression_updates.lagged_products(series, order)
    assert taps @ products @ taps == pytest.approx(np.sum(innovations**2))

    size = min(size, 60)
    precision = banded.multiply_columns(autoregression.precision_band(partials, size), np.eye(size))
    whitener = autoregression.whiten(filters, np.eye(size), False)
    np.testing.assert_allclose(autoregression.whiten(filters, np.eye(size), True), whitener.T)
    covariance = np.linalg.inv(precision)
    np.testing.assert_allclose(precision, whitener @ whitener.T, atol=1e-10)
    np.testing.assert_allclose(covariance, linalg.toeplitz(covariance[0]), atol=1e-6)
    assert covariance[0, 0] == pytest.approx(1 / np.prod(1 - partials**2))
    assert autoregression.log_determinant(partials) == pytest.approx(
        np.linalg.slogdet(precision)[1]
    )


def test_rows_are_solved_across_batches(rng):
    size, count = 300, 6
    halves = rng.standard_normal((size, count, count))
    gram, band = halves @ halves.swapaxes(1, 2), rng.uniform(0.5, 2, (size, 1))
    linear, normals = rng.standard_normal((2, size, count))
    prior = rng.uniform(0.5, 2, (size, count))
    roots = np.linalg.cholesky(band[..., None] * gram + prior[..., None] * np.eye(count))
    forward = np.linalg.solve(roots, linear[..., None]) + normals[..., None]
    drawn = factor_draws.draw_rows(factor_draws.Likelihood(linear, gram, band), prior, normals)
    np.testing.assert_allclose(drawn, np.linalg.solve(roots.swapaxes(1, 2), forward)[..., 0])


@pytest.mark.parametrize(("linear", "precision"), [(3, 2), (0, 1), (-2, 4), (-1e4, 1), (-3, 0)])
def test_positive_normal(rng, linear, precision):
    draws = [positive_normal(rng, float(linear), float(precision)) for _ in range(4000)]
    if precision:
        mean, sd = linear / precision, precision**-0.5
        expected = stats.truncnorm(-mean / sd, np.inf, mean, sd)
    else:
        expected = stats.expon(scale=-1 / linear)
    assert stats.kstest(draws, expected.cdf).pvalue > 1e-3


def test_alignment_undoes_order_and_signs(rng):
    truth = [matching.unit_columns(rng.standard_normal((n, 4)))[0] for n in (9, 12, 15)]
    orders = np.array([rng.permutation(4) for _ in range(50)])
    flips = rng.choice([-1.0, 1.0], (2, 50, 1, 4))
    profiles = [
        np.stack([factor[:, order] for order in orders]) * flip
        for factor, flip in zip(truth, [*flips, flips.prod(axis=0)], strict=True)
    ]
    strengths = np.array([4.0, 3.0, 2.0, 1.0])[orders]
    order, signs = matching.align(profiles, strengths, strengths, [0, 1, 2], permute=True)
    aligned = [
        matching.reorder(p, order) * s[:, None] for p, s in zip(profiles, signs, strict=True)
    ]
    assert (matching.reorder(strengths, order) == [4, 3, 2, 1]).all()
    assert all(np.ptp(profile, axis=0).max() == 0 for profile in aligned)
    np.testing.assert_allclose(
        compose([profile[0] for profile in aligned], np.ones(4)), compose(truth, np.ones(4))
    )


@pytest.mark.parametrize("mean", [1e-3, 2.0, 1e9])
def test_unit_wald(rng, mean):
    draws = [unit_wald(rng, mean) for _ in range(5000)]
    exact = stats.invgauss(mean) if mean < 1e6 else stats.levy()
    assert stats.kstest(draws, exact.cdf).pvalue > 1e-3
