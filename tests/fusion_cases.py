"""Small fusion data sets and models for the tests."""

from dataclasses import replace

import numpy as np
import pandas as pd

import bayesfuse as bf

QUIET = {"random_seed": 0, "cores": 1, "progressbar": False}

# Level, widths, shared factors, and whether there are gaps.
PROOF_CASES = {
    "late": ("late", (2, 2), None, False),
    "early": ("early", (2, 1), None, False),
    "intermediate": ("intermediate", (3, 2), 2, False),
    "early with gaps": ("early", (2, 2), None, True),
    "three with gaps": ("intermediate", (3, 1, 2), 2, True),
}


def proof_model(name, subjects=12):
    """Return a tiny model whose prior is light-tailed and does not depend on the data."""
    level, widths, factors, gaps = PROOF_CASES[name]
    missing = 0.17 * gaps
    data, _ = bf.simulate.modalities(subjects, widths, "early", missing=missing, random_seed=1)
    if gaps:
        data["modality1"].iloc[[0, 3], [0, 1]] = [[np.nan, 0.5], [0.2, np.nan]]
    options = {"n_factors": factors, "delta": 8.0, "effect_variance": 0.7}
    return bf.models.fusion_hypothesis(data, level, **options)


def noise(seed, subjects=86, widths=(378, 32), **roles):
    rng = np.random.default_rng(seed)
    tables = {f"m{j}": rng.normal(size=(subjects, width)) for j, width in enumerate(widths)}
    return bf.fusion.read_modalities(tables, np.arange(subjects) < 0.46 * subjects, **roles)


def confounded(kind, seed, widths=(10, 10), subjects=86):
    """Return modalities that only the label and a declared site, covariate or group link."""
    rng = np.random.default_rng(seed)
    data, _ = bf.simulate.modalities(subjects, widths, random_seed=rng)
    labels, roles, links = data.y, {}, np.zeros((subjects, 0))
    tables = {name: table.to_numpy() for name, table in data.tables.items()}
    if "groups" in kind:
        roles["groups"] = 2 * rng.integers(subjects // 4, size=subjects) + labels
        tables = {n: t + 2 * rng.normal(size=t.shape)[roles["groups"]] for n, t in tables.items()}
    if "site" in kind:
        roles["site"] = rng.integers(4, size=subjects)
        spread = np.array([0.5, 1.0, 1.5, 2.0])[roles["site"], None]
        tables = {name: table * spread for name, table in tables.items()}
        links = np.hstack([links, np.eye(4)[roles["site"]]])
    if "covariates" in kind:
        roles["covariates"] = rng.normal(size=(subjects, 5)) + 0.7 * labels[:, None]
        links = np.hstack([links, roles["covariates"]])
    for name, table in tables.items():
        tables[name] = table + links @ rng.normal(size=(links.shape[1], table.shape[1]))
        if "gaps" in kind:
            rates = 0.4 * (np.arange(subjects) % 2)[:, None] * (np.arange(table.shape[1]) > 0)
            tables[name][rng.random(table.shape) < rates] = np.nan
    return bf.fusion.read_modalities(tables, labels, **roles)


def undeclared(data):
    return replace(data, covariates=pd.DataFrame(index=data.subjects), site=None, groups=None)


def mlsp():
    paths = bf.datasets.mlsp2014()
    labels = paths.pop("labels")
    return bf.fusion.read_modalities(paths, labels)
