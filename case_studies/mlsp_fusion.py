"""At which level should modalities be fused? By default, fMRI and structural MRI of 86 people.

Data: the MLSP 2014 Schizophrenia Classification Challenge (Mind Research Network and COBRE).
For your own: python case_studies/mlsp_fusion.py eeg=eeg.csv mri=mri.xlsx --labels subjects.csv
"""

import argparse
from pathlib import Path

import pandas as pd

import bayesfuse as bf

# Table I of Axelsen, Bak and Hansen (2015), in the order of bf.fusion.error_table.
PUBLISHED = [0.1785, 0.1907, 0.1748, 0.1793, 0.2092, 0.2001, 0.1834, 0.1843, 0.1752, 0.2101, 0.2752]


def read(options: argparse.Namespace) -> bf.fusion.Modalities:
    if not options.tables:
        paths = bf.datasets.mlsp2014()
        labels = paths.pop("labels")
        return bf.fusion.read_modalities(paths, labels)
    tables = {}
    for table in options.tables:
        name, path = table.split("=", 1) if "=" in table else (Path(table).stem, table)
        if name in tables:
            raise ValueError(f"Two tables are named {name!r}. Name them as in name=path.")
        tables[name] = path
    return bf.fusion.read_modalities(
        tables,
        options.labels,
        options.covariates,
        options.site,
        options.groups,
        label_column=options.label_column,
        id_column=options.id_column,
        decimal=options.decimal,
        drop_unmatched=options.drop_unmatched,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="your own modalities, each as name=path")
    parser.add_argument("--labels", help="the table of labels, or a column's name")
    parser.add_argument("--label-column")
    parser.add_argument("--id-column", nargs="+")
    parser.add_argument("--covariates", nargs="+", help="columns' names")
    parser.add_argument("--site", help="a column's name")
    parser.add_argument("--groups", help="a column's name")
    parser.add_argument("--decimal", choices=[".", ","])
    parser.add_argument("--drop-unmatched", action="store_true")
    parser.add_argument("--folds", type=int, default=8)
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", default="reports/fusion_study.html")
    options = parser.parse_args()
    if bool(options.tables) != bool(options.labels):
        parser.error("give your own tables and --labels together")
    try:
        data = read(options)
    except (ValueError, FileNotFoundError) as error:
        parser.exit(1, f"{error}\n")

    print(data)
    seed = {"random_seed": options.seed}
    study = bf.fusion.run_study(data, options.repeats, folds=options.folds, **seed)
    results = [study, bf.fusion.learning_curves(data, **seed)]
    table = bf.fusion.error_table(study)
    if not options.tables:
        results.append(bf.fusion.run_study(data, options.repeats, "paper", **seed))
        table = table.assign(paper=bf.fusion.error_table(results[-1])["error"], published=PUBLISHED)
    with pd.option_context("display.precision", 3):
        print(table)
    for method in (bf.fusion.permutation_test, bf.fusion.compare_hypotheses):
        results.append(method(data, **seed))
        print(results[-1])
    print("Report:", bf.report(results, options.output))


if __name__ == "__main__":
    main()
