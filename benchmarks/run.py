"""Run each feature beside its peer, and print how many times as fast it is.

Ours are whole calls with their defaults, model building included. Both sides run warm on two
cores. The run fails if one of our answers is worse than the peer's; no timing fails it.
"""

import argparse
import importlib
import sys
import warnings

SUITES = {
    "cp": "cp_against_tensorly",
    "nuts": "against_nutpie",
    "latency": "latency_against_peers",
    "nmf": "nmf_against_tensorly",
    "dtf": "dtf_against_peers",
    "wavelets": "wavelets_against_mne",
    "fusion": "fusion_against_peers",
    "scaling": "scaling",
    "footprint": "footprint",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--seed", type=int, default=0)
    options, worse = parser.parse_args(), 0
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there are no suites {sorted(unknown)}")
    warnings.simplefilter("ignore", UserWarning)
    for name in options.suites or SUITES:
        print(f"\n{name}", flush=True)
        for result in importlib.import_module(SUITES[name]).results(options.seed):
            print(result, flush=True)
            worse += getattr(result, "as_good", None) is False
    sys.exit(f"{worse} of our answers were worse than the peer's." if worse else 0)


if __name__ == "__main__":
    main()
