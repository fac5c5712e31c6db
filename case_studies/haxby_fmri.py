"""What follows the stimulus blocks in fMRI, and which voxels follow them later?

Fits CP and shift-CP to whole runs, checks the delay map on odd against even runs, and fits conv-CP
to single blocks. By default the data are one slice from Haxby et al. (2001; CC BY-SA 3.0).
"""

import argparse
from pathlib import Path

import numpy as np
import pymc as pm
import xarray as xr

import bayesfuse as bf


def blocks_of(runs: xr.DataArray, events: xr.DataArray) -> xr.DataArray:
    """Return the share of runs in which a stimulus is on at each time."""
    since = runs["time"] - events["onset"]
    return ((since >= 0) & (since < events["duration"])).sum("trial") / runs.sizes["trial"]


def follower(idata: xr.DataTree, blocks: xr.DataArray) -> tuple[int, float]:
    """Return the active component whose course is most like the blocks, and how like."""
    table = bf.summary(idata)
    active = table.index[table["p_active"] >= 0.5].tolist() or [0]
    courses = idata["posterior"]["time_factor"].sel(component=active).mean(("chain", "draw"))
    likeness = abs(xr.corr(courses, blocks, "time"))
    return int(likeness.idxmax()), float(likeness.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="NIfTI runs with the same block times")
    parser.add_argument("--mask", type=Path)
    parser.add_argument("--events", nargs="+", type=Path, help="a BIDS table for each run")
    parser.add_argument("--max-components", type=int, default=6)
    parser.add_argument("--max-delay", type=float, default=6.0, help="in seconds, either way")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="reports/fmri", help="a folder")
    options = parser.parse_args()
    if options.runs and not options.events:
        parser.error("your own runs need --events")
    own = (options.runs, options.events, options.mask)
    paths, tables, mask = own if options.runs else bf.datasets.haxby()
    runs, trials = bf.read_nifti(paths, mask), bf.read_nifti(paths, mask, events=tables)
    blocks, cap = blocks_of(runs, trials), options.max_components

    def fit(name: str, model: pm.Model) -> xr.DataTree:
        idata = bf.sample(model, random_seed=options.seed)
        print("Report:", bf.report(idata, options.output / f"{name}.html"))
        return idata

    def delays(name: str, data: xr.DataArray) -> xr.DataArray:
        idata = fit(name, bf.models.shift_cp(data, cap, options.max_delay, "voxel"))
        component, likeness = follower(idata, blocks)
        found = bf.delay_map(idata, component)["delay"]
        bf.to_nifti(found, options.output / f"{name}_delay.nii.gz")
        print(f"{name}: component {component} follows the blocks, r = {likeness:.2f}")
        print(
            f"{name}: {int(found.count())} voxels timed, with an sd of {float(found.std()):.2f} s"
        )
        return found

    component, likeness = follower(fit("cp", bf.models.cp(runs, cap)), blocks)
    print(f"cp: component {component} follows the blocks, r = {likeness:.2f}")
    delays("shift_cp", runs)
    if runs.sizes["trial"] > 1:
        odd, even = (delays(n, runs[..., k::2]) for k, n in enumerate(("odd_runs", "even_runs")))
        both = int((odd + even).count())
        agreement = float(xr.corr(odd, even)) if both > 2 else np.nan
        print(f"Odd and even runs: delays correlate {agreement:.2f} in the {both} voxels of both")
    fit("conv_cp", bf.models.conv_cp(trials, min(cap, 3), options.max_delay))


if __name__ == "__main__":
    main()
