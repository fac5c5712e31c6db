"""How many parts make up non-negative data? Infinite NMF's answer, beside that of ARD.

By default: the swimmer images (Donoho and Stodden, 2003) with added noise, and the wavelet
amplitudes of EEGLAB's visual attention task (Makeig et al., 1999).
"""

import argparse
import time
from pathlib import Path

import mne
import numpy as np
import xarray as xr

import bayesfuse as bf

SWIMMER_NOISE = 0.1


def wavelet_amplitudes(epochs: mne.BaseEpochs) -> xr.DataArray:
    measures = bf.spectral.event_related_measures(
        epochs,
        freqs=np.geomspace(4, 40, 20),
        n_cycles=np.geomspace(3, 8, 20),
        decim=max(1, int(epochs.info["sfreq"] // 32)),
    )
    return bf.spectral.unfold(measures["wtav"].sel(time=slice(-0.2, 0.8)))


def limb_correlations(figures: xr.DataArray, idata: xr.DataTree) -> xr.DataArray:
    """Return each true limb's best correlation with a component, away from the torso."""
    figures = figures.sel(pixel=figures.min("image") == 0)
    patterns, limb_of = np.unique(figures.values, axis=0, return_inverse=True)
    limbs = [limb_of == k for k in np.flatnonzero(patterns.any(axis=1))]
    found = idata["posterior"]["pixel_factor"].sel(pixel=figures["pixel"]).mean(("chain", "draw"))
    return xr.corr(xr.DataArray(limbs, dims=("limb", "pixel")), found, "pixel").max("component")


def analyse(name: str, data: xr.DataArray, options: argparse.Namespace) -> dict[str, xr.DataTree]:
    models = {
        "infinite_nmf": bf.models.infinite_nmf(data),
        "ard": bf.models.cp(data, options.max_components, nonnegative=True),
    }
    fits = {}
    for kind, model in models.items():
        start = time.perf_counter()
        idata = fits[kind] = bf.sample(model, random_seed=options.seed)
        seconds, posterior = time.perf_counter() - start, idata["posterior"]
        orders = posterior["order"].median("draw").values.astype(int)
        large = int((posterior["signal_share"] > 0.01).sum("component").median())
        print(f"{name}, {kind}: orders {orders} by chain, {large} over 1%, in {seconds:.0f} s")
        print("Report:", bf.report(idata, options.output / f"{name}_{kind}.html"))
    return fits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="your own: one array as .nc, or epochs as .set or .fif"
    )
    parser.add_argument("--max-components", type=int, default=20, help="ARD's cap")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="reports/parts", help="a folder")
    options = parser.parse_args()
    if options.data and options.data.suffix.lower() == ".nc":
        analyse(options.data.stem, xr.load_dataarray(options.data), options)
    elif options.data:
        analyse(options.data.stem, wavelet_amplitudes(bf.read_epochs(options.data)), options)
    else:
        figures = bf.datasets.swimmer()
        noise = np.random.default_rng(options.seed).normal(0, SWIMMER_NOISE, figures.shape)
        for kind, idata in analyse("swimmer", figures + noise, options).items():
            matches = limb_correlations(figures, idata)
            print(f"swimmer, {kind}: worst of {matches.size} limbs, r = {float(matches.min()):.3f}")
        analyse("wavelets", wavelet_amplitudes(bf.datasets.eeglab_epochs()), options)


if __name__ == "__main__":
    main()
