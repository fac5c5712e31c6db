"""Which components do single EEG trials hold? By default, EEGLAB's visual attention task.

Data: Makeig et al. (1999), Swartz Center for Computational Neuroscience.
"""

import argparse
from pathlib import Path

import mne
import xarray as xr
from scipy.stats import spearmanr

import bayesfuse as bf

READERS = {".set": mne.read_epochs_eeglab, ".fif": mne.read_epochs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("epochs", nargs="?", type=Path, help="your own epochs, as .set or .fif")
    parser.add_argument("--window", type=float, nargs=2, default=(-0.2, 0.8), help="in seconds")
    parser.add_argument("--max-components", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", default="reports/eeglab_trials.html")
    options = parser.parse_args()
    if options.epochs and options.epochs.suffix.lower() not in READERS:
        parser.error(f"{options.epochs} is neither an EEGLAB .set nor an MNE .fif file")

    if options.epochs:
        epochs = READERS[options.epochs.suffix.lower()](options.epochs, verbose="error")
    else:
        epochs = bf.datasets.eeglab_epochs()
    start, stop = options.window
    if max(start, epochs.tmin) < 0:
        epochs.apply_baseline((max(start, epochs.tmin), 0.0), verbose="error")
    data = bf.as_tensor(epochs).isel(time=(epochs.times >= start) & (epochs.times < stop))

    idata = bf.sample(bf.models.cp(data, options.max_components), random_seed=options.seed)
    table = bf.summary(idata)
    print(table.to_string(float_format="{:.3g}".format))
    if "reaction_time" in data.coords:
        print("\nSpearman correlation of trial loadings with reaction time, where chains agree:")
        for component in table.index[(table["status"] == "active") & table["chains_agree"]]:
            loadings = idata["posterior"]["trial_factor"].sel(component=component)
            print(f"  component {component}: {with_reaction_time(loadings):.2f}")
    name = options.epochs.name if options.epochs else "the EEGLAB trials"
    print("Report:", bf.report(idata, options.output, title=f"Bayesian CP of {name}"))


def with_reaction_time(loadings: xr.DataArray) -> float:
    mean = loadings.mean(("chain", "draw"))
    return spearmanr(mean, mean["reaction_time"], nan_policy="omit").statistic


if __name__ == "__main__":
    main()
