"""Fusion: do two modalities depend on each other beyond the label, and so where to fuse them?

    features[subject] ~ Normal(design[subject] @ effects, covariance)

    late:          the covariance is block-diagonal, with a block for each modality
    intermediate:  the same blocks, linked by a few shared factors
    early:         any covariance

Data are simulated under each hypothesis, and LOO should name it. The report is on the second.

Run: python models/fusion_hypothesis.py [report.html]
"""

import sys

import bayesfuse as bf


def main(path: str = "reports/fusion.html") -> None:
    for level in ("late", "intermediate", "early"):
        data, truth = bf.simulate.modalities(200, {"eeg": 10, "mri": 8}, level, random_seed=0)
        test = bf.fusion.permutation_test(data, random_seed=0)
        comparison = bf.fusion.compare_hypotheses(data, random_seed=0)
        print(f"Truth: {level}. Verdict: {comparison.verdict}. Test: p = {test.p_value:.2g}")
        found = comparison.canonical_correlations.iloc[0]
        print(
            f"  Highest correlation: {found['lower']:.2f} to {found['upper']:.2f}; "
            f"true {truth.attrs['correlation']:.2f}; chance can give {found['chance']:.2f}"
        )
        if level == "intermediate":
            study = bf.fusion.run_study(data, repeats=10, random_seed=0)
            curves = bf.fusion.learning_curves(data, random_seed=0)
            bf.report([study, curves, test, comparison], path, title="Fusion of simulated data")
    print("Report:", path)


if __name__ == "__main__":
    main(*sys.argv[1:])
