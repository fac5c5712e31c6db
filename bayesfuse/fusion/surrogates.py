"""Data sets B and C: the same numbers, with dependence between the modalities made or removed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from bayesfuse.data.arguments import check_choice, check_counts
from bayesfuse.data.modalities import Modalities, checked
from bayesfuse.kernels.adjustment import fit_adjustment, select

DATASETS = ("A", "B", "C")


class Exchanges:
    """The permutations that keep each subject in its stratum, and each group together.

    A group changes places only with groups of the same make-up, member for member.
    """

    def __init__(self, strata: np.ndarray, groups: np.ndarray) -> None:
        order = np.lexsort((strata, groups))
        alike = defaultdict(list)
        for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            alike[strata[members].tobytes()].append(members)
        self.size = len(strata)
        self.sets = [np.array(members) for members in alike.values() if len(members) > 1]

    @property
    def movable(self) -> int:
        """How many subjects have anyone to change places with."""
        return sum(members.size for members in self.sets)

    def draw(self, rng: Generator, count: int) -> np.ndarray:
        """Return (permutation, subject)."""
        rows = np.tile(np.arange(self.size), (count, 1))
        for members in self.sets:
            rows[:, members] = members[rng.random((count, len(members))).argsort(axis=1)]
        return rows


def exchanges_by_modality(data: Modalities) -> list[Exchanges]:
    """Return data set C's permutations, which leave each subject the modalities that it has."""
    return [Exchanges(2 * data.strata + has, data.group_codes) for has in data.present.to_numpy().T]


def deal(blocks: Sequence[np.ndarray], order: np.ndarray) -> list[np.ndarray]:
    """Return blocks of the same widths, with all their columns in a new order."""
    edges = np.cumsum([block.shape[-1] for block in blocks])[:-1]
    return np.split(np.concatenate(blocks, axis=-1)[..., order], edges, axis=-1)


def selected(data: Modalities, count: int | None) -> Modalities:
    """Return each modality's best features, or `data` itself if that would be all of them."""
    if count is None or all(table.shape[1] <= count for table in data.tables.values()):
        return data
    terms = data.nuisance.to_numpy(float)
    tables = {
        name: table.iloc[:, select(table.to_numpy(), terms, data.label_codes, count).columns]
        for name, table in data.tables.items()
    }
    return replace(data, tables=tables)


def make_dataset(
    data: Modalities,
    dataset: str,
    *,
    n_features: int | None = 10,
    random_seed: int | Generator | None = None,
) -> Modalities:
    """Return one draw of the study's data set A, B or C, as a control for the other methods.

    Parameters
    ----------
    data : Modalities
    dataset : {"A", "B", "C"}
        A is the selected features. B deals them at random into pseudo-modalities of the same
        sizes, which makes those depend on each other. C permutes each modality's subjects within
        label and site, which removes any dependence; the covariates' effects stay in place.
    n_features : int or None
        How many features each modality keeps, or None for all. They are selected on all
        subjects, so an error rate on the result is optimistic.
    random_seed : int or numpy.random.Generator, optional

    Returns
    -------
    Modalities
    """
    check_choice(DATASETS, dataset=dataset)
    check_counts(n_features=n_features)
    rng = np.random.default_rng(random_seed)
    note = f"These are the features of data set {dataset}, not the data as read."
    data = replace(selected(checked(data), n_features), notes=(*data.notes, note))
    if dataset == "A":
        return data
    return replace(data, tables=_dealt(data, rng) if dataset == "B" else _permuted(data, rng))


def _dealt(data: Modalities, rng: Generator) -> dict[str, pd.DataFrame]:
    positions = [np.r_[columns] for columns in data.columns.values()]
    dealt = deal(positions, rng.permutation(sum(map(len, positions))))
    return {f"pseudo {j + 1}": data.X.iloc[:, columns] for j, columns in enumerate(dealt)}


def _permuted(data: Modalities, rng: Generator) -> dict[str, pd.DataFrame]:
    design, tables = data.design.to_numpy(), {}
    for name, exchanges in zip(data.names, exchanges_by_modality(data), strict=True):
        values, (donors,) = data[name].to_numpy(), exchanges.draw(rng, 1)
        moved = values[donors] + (design - design[donors]) @ fit_adjustment(values, design).effects
        tables[name] = pd.DataFrame(moved, data.subjects, data[name].columns)
    return tables
