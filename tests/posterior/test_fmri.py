"""Delay maps, under noise that is smooth over voxels."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from fitting import default_fit, order_of, quick_fit

import bayesfuse as bf
from bayesfuse.models import neighbours

BY_VOXEL = {"builder": bf.models.shift_cp, "delay_dim": "voxel"}


def correlation(idata, truth):
    delays = idata["posterior"]["delay"].mean(("chain", "draw"))
    return float(xr.corr(delays[:, 0], truth["delay"][:, 0].where(truth["responding"])))


def test_delay_map(tmp_path):
    data, truth = bf.simulate.fmri((8, 8, 3), 60, 3, 2.5, random_seed=0)
    quick_fit(data, 1, 60, 1, max_delay=6.0, **BY_VOXEL).to_netcdf(tmp_path / "fit.nc")
    idata = az.from_netcdf(tmp_path / "fit.nc")
    assert correlation(idata, truth) > 0.95
    found = bf.delay_map(idata)
    assert found["informed"][truth["responding"]].all()
    assert found["informed"][~truth["responding"]].mean() < 0.05
    assert abs((found["delay"] * found["loading"] ** 2).sum()) < 0.05
    volume = bf.to_nifti(found["delay"]).get_fdata()
    np.testing.assert_allclose(volume.ravel(), found["delay"], rtol=1e-6)
    assert bf.to_nifti(idata["posterior"]["voxel_factor"]).shape == (8, 8, 3, 1)
    page = bf.report(idata, tmp_path / "fit.html").read_text("utf-8")
    assert f"in {int(found['informed'].sum())} voxels" in page


@pytest.mark.parametrize("with_grid", [True, False])
def test_smooth_noise_gives_order_0(with_grid):
    data = bf.simulate.fmri((8, 8, 3), 60, 3, 0.0, fwhm=3.0, random_seed=0).data
    data = data if with_grid else data.reset_coords(drop=True)
    assert order_of(quick_fit(data, 2, 30, 1)) == 0


@pytest.mark.parametrize("nonnegative", [False, True])
def test_strong_components_are_not_taken_for_smooth_noise(nonnegative):
    for seed in range(5):
        data, _ = bf.simulate.cp(
            (60, 30, 4),
            2,
            10.0,
            dims=("voxel", "time", "trial"),
            nonnegative=nonnegative,
            random_seed=seed,
        )
        assert not neighbours.is_smooth(data, "voxel")


@pytest.mark.slow
def test_default_fits():
    data, truth = bf.simulate.fmri(random_seed=5)
    idata = default_fit(data, **BY_VOXEL)
    print(f"Delays correlate {correlation(idata, truth):.3f}")
    assert order_of(idata) == 1
    assert correlation(idata, truth) > 0.95
    assert order_of(default_fit(data - truth["signal"], **BY_VOXEL)) == 0
