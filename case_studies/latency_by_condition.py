"""Is the response later in one condition, or in one group?

By default: a simulated study of 20 subjects in which condition b is 20 ms later, and then one real
subject by stimulus position, from EEGLAB's visual attention task (Makeig et al., 1999).
"""

import argparse
from pathlib import Path

import xarray as xr

import bayesfuse as bf


def analyse(name: str, data: xr.DataArray, by: list[str], options: argparse.Namespace) -> None:
    model = bf.models.shift_cp(data, options.max_components, options.max_delay, delay_by=by)
    idata = bf.sample(model, random_seed=options.seed)
    print(bf.contrast_table(idata).to_string(index=False, float_format="{:.3g}".format))
    title = f"Latency by {' and '.join(by)}: {name}"
    print("Report:", bf.report(idata, options.output / f"{name}.html", title))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("epochs", nargs="*", type=Path, help="a .set or .fif file for each subject")
    parser.add_argument("--by", nargs="+", default=["condition"], help="events or metadata columns")
    parser.add_argument("--max-components", type=int, default=6)
    parser.add_argument("--max-delay", type=float, default=0.2, help="in seconds, either way")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default="reports/latency", help="a folder")
    options = parser.parse_args()
    if options.epochs:
        subjects = {str(path): bf.read_epochs(path) for path in options.epochs}
        analyse("study", bf.as_tensor(subjects), options.by, options)
    else:
        simulated = bf.simulate.study(20, random_seed=options.seed).data
        analyse("simulated", simulated, ["condition", "group"], options)
        analyse("eeglab", bf.datasets.eeglab_trials(), ["condition"], options)


if __name__ == "__main__":
    main()
