"""Which oscillations follow the stimulus, which of them are locked to it, and where?

Rejects outlying epochs, computes the wavelet measures, tests them, follows one channel's coherence,
and decomposes the phase locking by condition. By default the data are EEGLAB's visual attention
task, from Makeig et al. (1999), Swartz Center for Computational Neuroscience.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr

import bayesfuse as bf

LEVEL = 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("epochs", nargs="?", type=Path, help="your own epochs, as .set or .fif")
    parser.add_argument("--band", type=float, nargs=2, default=(3, 40), help="in hertz")
    parser.add_argument("--baseline", type=float, nargs=2, default=(-1, -0.25), help="in seconds")
    parser.add_argument("--reference", help="for coherence; by default, the most locked channel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="reports/oscillations", help="a folder")
    options = parser.parse_args()
    epochs = bf.read_epochs(options.epochs) if options.epochs else bf.datasets.eeglab_epochs()
    options.output.mkdir(parents=True, exist_ok=True)

    freqs, baseline = np.geomspace(*options.band, 30), tuple(options.baseline)
    wavelets = {"freqs": freqs, "n_cycles": np.geomspace(3, 8, 30)}
    kept, record = bf.spectral.reject_epochs(epochs, **wavelets)
    print(f"Kept {len(kept)} of {len(epochs)} epochs.\n{record.round(1).to_string(index=False)}")
    wavelets["decim"] = max(1, int(epochs.info["sfreq"] // 64))

    measures = bf.spectral.event_related_measures(
        kept, baseline=baseline, mode="logratio", **wavelets
    )
    bf.plot.time_frequency(measures).savefig(options.output / "measures.png", dpi=150)
    power = bf.spectral.baseline_thresholds(
        kept, baseline=baseline, random_seed=options.seed, **wavelets
    )
    for name, p_values in {
        "itpc": bf.spectral.rayleigh_test(measures),
        "ersp": power["p_value"],
    }.items():
        found = bf.spectral.correct(p_values) < LEVEL
        share = float(found.sum() / p_values.count())
        print(
            f"{name.upper()}: {share:.1%} of the tested points pass a false discovery rate of 5%."
        )
        figure = bf.plot.time_frequency(measures[name], significant=found)
        figure.savefig(options.output / f"{name}.png", dpi=150)

    locking = measures["itpc"].where(~measures["edge"])
    reference = options.reference or locking.max(("frequency", "time")).idxmax().item()
    coherence = bf.spectral.erpcoh(
        kept, reference=reference, point=peak_of(locking.sel(channel=reference)), **wavelets
    )
    bf.plot.time_frequency(coherence).savefig(options.output / "coherence.png", dpi=150)
    track = bf.spectral.track_coherence(coherence)
    print(f"Most coherent with {reference}:\n{track[::10].round(3).to_string(index=False)}")

    by_condition = bf.spectral.event_related_measures(kept, by="condition", **wavelets)
    model = bf.models.cp(bf.spectral.unfold(by_condition["itpc"]), 6, nonnegative=True)
    idata = bf.sample(model, random_seed=options.seed)
    print(bf.summary(idata).to_string(float_format="{:.3g}".format))
    print("Report:", bf.report(idata, options.output / "itpc.html", "Phase locking by condition"))


def peak_of(plane: xr.DataArray) -> tuple[float, float]:
    peak = plane.isel(plane.argmax(["frequency", "time"]))
    return float(peak["frequency"]), float(peak["time"])


if __name__ == "__main__":
    main()
