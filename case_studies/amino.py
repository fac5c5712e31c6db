"""How many fluorophores are in a set of mixtures? By default, three amino acids in five.

Data: C. Andersson and R. Bro.
"""

import argparse

import xarray as xr

import bayesfuse as bf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tensor", nargs="?", help="your own data: a netCDF file with one array")
    parser.add_argument("--max-components", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", default="reports/amino.html")
    options = parser.parse_args()

    data = xr.load_dataarray(options.tensor) if options.tensor else bf.datasets.amino()
    idata = bf.sample(bf.models.cp(data, options.max_components), random_seed=options.seed)
    print(bf.summary(idata).to_string(float_format="{:.3g}".format))
    if not options.tensor:
        order = int(bf.model_order(idata).idxmax())
        scores = idata["posterior"]["mixture_factor"].mean(("chain", "draw"))[:, :order]
        for acid in ("tryptophan", "tyrosine", "phenylalanine"):
            match = abs(xr.corr(scores, data[acid], "mixture"))
            print(f"{acid}: component {int(match.idxmax())}, correlation {float(match.max()):.4f}")
    name = options.tensor or "amino acid fluorescence"
    print("Report:", bf.report(idata, options.output, title=f"Bayesian CP of {name}"))


if __name__ == "__main__":
    main()
