import json

import nibabel
import numpy as np
import pandas as pd
import pytest

import bayesfuse as bf

AFFINE = np.array([[-3.0, 0, 0, 20], [0, 3, 0, -10], [0, 0, 4, 5], [0, 0, 0, 1]])
TIMES = 2.0 * np.arange(80)


def wave(times):
    return np.sin(2 * np.pi * times / 32)


def run_of(percent=None, shape=(3, 4, 2), affine=AFFINE, step=2.0, unit="sec"):
    values = 800 * (1 + (wave(TIMES) if percent is None else percent) * np.ones((*shape, 1)) / 100)
    image = nibabel.Nifti1Image(values, affine)
    image.header.set_zooms((3, 3, 4, step))
    image.header.set_xyzt_units("mm", unit)
    return image


def mask_of(first=0, affine=AFFINE):
    inside = np.ones((3, 4, 2), np.uint8)
    inside[first] = 0
    return nibabel.Nifti1Image(inside, affine)


def test_percent_change_without_drift_or_confounds(tmp_path):
    motion = np.random.default_rng(0).normal(size=80)
    nibabel.save(
        run_of(wave(TIMES) + TIMES / 40 - 2 + motion, step=2000, unit="msec"), tmp_path / "1.nii.gz"
    )
    table = pd.DataFrame({"x": motion, "step": np.r_[np.nan, np.diff(motion)]})
    table.to_csv(tmp_path / "c.tsv", sep="\t", index=False, na_rep="n/a")
    x = bf.read_nifti(tmp_path / "1.nii.gz", mask_of(), confounds=tmp_path / "c.tsv")
    assert dict(x.sizes) == {"voxel": 16, "time": 80, "trial": 1}
    np.testing.assert_array_equal(x["time"], TIMES)
    np.testing.assert_allclose(x, bf.read_nifti(run_of(), mask_of(), confounds=table), atol=0.01)
    assert x.std() == pytest.approx(wave(TIMES).std(), rel=0.1)
    assert x.equals(bf.read_nifti(str(tmp_path / "1.nii.gz"), mask_of(), confounds=table))


def test_slice_times_are_no_delay(tmp_path):
    (tmp_path / "bold.json").write_text(json.dumps({"SliceTiming": [0.0, 1.0]}))
    run = run_of(wave(TIMES + np.array([[0.0], [1.0]])))
    x = bf.read_nifti(run, slice_times=tmp_path / "bold.json", high_pass=None)
    assert np.abs(x[:, 1:, 0] - wave(TIMES[1:])).max() < 0.005


@pytest.mark.parametrize(
    "text",
    [
        "onset\tduration\ttrial_type\trt\n20.5\t4\tface\t0.5\n150\t4\thouse\tn/a\n",
        "\ufeffRun one\r\n\r\nOnset;Duration;Trial Type;rt\r\n20,5;4;face;0,5\r\n150;4;house;\r\n",
    ],
)
def test_events_give_trials(tmp_path, text):
    (tmp_path / "events.tsv").write_text(text, "utf-8", newline="")
    x = bf.read_nifti([run_of()] * 2, events=[tmp_path / "events.tsv"] * 2, high_pass=None)
    assert x["condition"].values.tolist() == ["face", "house"] * 2
    assert x["run"].values.tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(x["rt"], [0.5, np.nan] * 2)
    np.testing.assert_array_equal(x["time"], np.arange(-4, 21, 2))
    np.testing.assert_allclose(x[0, :, 0], wave(20.5 + x["time"]), atol=0.005)
    np.testing.assert_array_equal(x[0, :, 1].isnull(), x["time"] > 8)


def test_maps_go_back_to_their_places(tmp_path):
    heights = 1 + np.arange(24).reshape(3, 4, 2, 1) / 10
    x = bf.read_nifti(run_of(heights * wave(TIMES)), mask_of(), high_pass=None)
    bf.to_nifti(x.max(("time", "trial")), tmp_path / "map.nii.gz")
    image = nibabel.load(tmp_path / "map.nii.gz")
    np.testing.assert_array_equal(image.affine, AFFINE)
    np.testing.assert_allclose(image.get_fdata()[1:], heights[1:, ..., 0], rtol=1e-5)
    assert np.isnan(image.get_fdata()[0]).all()
    assert bf.to_nifti(x.isel(trial=0)).header.get_zooms()[3] == 2
    with pytest.raises(ValueError, match="voxel coordinates"):
        bf.to_nifti(x.reset_coords(drop=True))


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([run_of(), run_of(shape=(3, 4, 3))], {}, r"Run 1 is on a grid of \(3, 4, 3\)"),
        ([run_of(), run_of(affine=AFFINE * [1, 1, 1.5, 1])], {}, "Run 1 .* affines differ"),
        ([run_of()], {"mask": mask_of(affine=np.eye(4))}, "`mask` is on another grid"),
        ([run_of()] * 2, {"mask": [mask_of(0), mask_of(1)]}, "masks in `mask` differ"),
        ([run_of(), run_of(step=2.5)], {}, "no one repetition time"),
        ([run_of(step=1, unit="unknown")], {}, "Set `t_r`"),
        ([run_of(wave(TIMES) - 100)], {}, "percent_change=False"),
        ([mask_of()], {}, "4-D images"),
        ([run_of()], {"confounds": np.ones((79, 2))}, "79 rows"),
        ([run_of()], {"slice_times": [0, 1000]}, "`slice_times` must"),
        ([run_of()], {"events": pd.DataFrame({"onset": [20500]})}, "onsets in seconds"),
        ([run_of()] * 2, {"events": pd.DataFrame({"onset": [20]})}, "2 runs and 1 `events`"),
    ],
)
def test_what_does_not_fit_is_refused(runs, options, message):
    with pytest.raises(ValueError, match=message):
        bf.read_nifti(runs, **options)
