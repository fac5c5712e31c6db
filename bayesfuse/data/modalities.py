"""Several tables of measurements of the same subjects, with their labels."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Modalities:
    """What `bayesfuse.fusion.read_modalities` returns. Everything has a row for each subject.

    Attributes
    ----------
    tables : dict of pandas.DataFrame
        Each modality's features. A missing value is NaN, and a missing modality a row of them.
    labels : pandas.Series
    covariates : pandas.DataFrame
        Numbers and categories; it may have no columns.
    site, groups : pandas.Series or None
    notes : tuple of str
        What was left out in reading, and why.
    label_places : tuple of str
        Where each subject's label was read, for messages.
    """

    tables: dict[str, pd.DataFrame]
    labels: pd.Series
    covariates: pd.DataFrame
    site: pd.Series | None
    groups: pd.Series | None
    notes: tuple[str, ...]
    label_places: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The modalities' names."""
        return list(self.tables)

    @property
    def subjects(self) -> pd.Index:
        """The subjects' ids."""
        return self.labels.index

    @cached_property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted."""
        return np.unique(self.y)

    @cached_property
    def label_codes(self) -> np.ndarray:
        """Each subject's position in `classes`."""
        return np.searchsorted(self.classes, self.y)

    @cached_property
    def group_codes(self) -> np.ndarray:
        """A number for each subject's group. Without groups, each subject is its own."""
        return np.arange(len(self.labels)) if self.groups is None else pd.factorize(self.groups)[0]

    @cached_property
    def strata(self) -> np.ndarray:
        """A number for each subject's combination of label and site."""
        sites = 0 if self.site is None else pd.factorize(self.site)[0]
        return self.label_codes + len(self.classes) * sites

    @property
    def present(self) -> pd.DataFrame:
        """Whether each subject has each modality."""
        return pd.DataFrame({name: t.notna().any(axis=1) for name, t in self.tables.items()})

    @cached_property
    def nuisance(self) -> pd.DataFrame:
        """The covariates and the site as numbers, with a column for each category but the first."""
        terms = (
            self.covariates
            if self.site is None
            else self.covariates.assign(site=self.site.astype(str))
        )
        return (
            pd.get_dummies(terms, prefix_sep="=", drop_first=True, dtype=float)
            if terms.size
            else terms
        )

    @cached_property
    def design(self) -> pd.DataFrame:
        """A column for each class, and then `nuisance` with zero mean and unit variance."""
        classes = pd.get_dummies(self.labels, prefix="label", prefix_sep="=", dtype=float)
        varying = self.nuisance.loc[:, self.nuisance.nunique() > 1]
        return pd.concat([classes, (varying - varying.mean()) / varying.std(ddof=0)], axis=1)

    @property
    def X(self) -> pd.DataFrame:
        """All features side by side, and then `nuisance`, for scikit-learn."""
        parts = [table.add_prefix(f"{name}:") for name, table in self.tables.items()]
        return pd.concat([*parts, self.nuisance], axis=1)

    @property
    def y(self) -> np.ndarray:
        """The labels as an array, for scikit-learn."""
        return self.labels.to_numpy()

    @property
    def columns(self) -> dict[str, slice]:
        """Where each modality lies in `X`."""
        edges = np.cumsum([0, *(table.shape[1] for table in self.tables.values())]).tolist()
        return dict(zip(self.tables, map(slice, edges, edges[1:]), strict=True))

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def __len__(self) -> int:
        return len(self.labels)

    def require_classes(self, least: int, purpose: str, remedy: str) -> None:
        """Refuse a class with fewer than `least` subjects, or groups if there are any."""
        for code, label in enumerate(self.classes.tolist()):
            members = np.flatnonzero(self.label_codes == code)
            count = len(set(self.group_codes[members]))
            if count < least:
                unit = "subject" if self.groups is None else "group"
                places = "; ".join(self.label_places[i] for i in members[:3])
                raise ValueError(
                    f"The class {label!r} has {count} {unit}{'s' * (count > 1)} ({places}"
                    f"{'; ...' * (len(members) > 3)}), and {purpose} at least {least}. {remedy}"
                )

    def describe(self) -> dict[str, Any]:
        """Return the facts that a result keeps about its data, in JSON's types."""
        digest = hashlib.sha256()
        for array in (self.X.to_numpy(float), self.strata, self.group_codes):
            digest.update(np.nan_to_num(array, nan=np.inf).tobytes())
        counts, present = np.bincount(self.label_codes).tolist(), self.present
        return {
            "digest": digest.hexdigest()[:16],
            "subjects": len(self),
            "classes": dict(zip(map(str, self.classes), counts, strict=True)),
            "modalities": {
                name: {
                    "features": table.shape[1],
                    "subjects": int(present[name].sum()),
                    "missing_values": int(table[present[name]].isna().to_numpy().sum()),
                }
                for name, table in self.tables.items()
            },
            "incomplete": int((~present.all(axis=1)).sum()),
            "covariates": list(self.covariates.columns),
            "sites": 0 if self.site is None else self.site.nunique(),
            "groups": 0 if self.groups is None else self.groups.nunique(),
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        facts = self.describe()
        classes = ", ".join(f"{label} ({count})" for label, count in facts["classes"].items())
        lines = [f"{len(self)} subjects in the classes {classes}"]
        for name, own in facts["modalities"].items():
            lines.append(
                f"{name}: {own['features']} features of {own['subjects']} subjects, "
                f"{own['missing_values']} values missing"
            )
        lines += [f"{key}: {facts[key]}" for key in ("covariates", "sites", "groups") if facts[key]]
        return "\n  ".join([*lines, *self.notes])


def checked(data: Any) -> Modalities:
    """Return `data`, if it can be fused."""
    if not isinstance(data, Modalities):
        raise TypeError(
            f"`data` is a {type(data).__name__}. Pass what bf.fusion.read_modalities returns."
        )
    if len(data.tables) < 2:
        raise ValueError(f"`data` holds only {data.names}. Fusion needs two or more modalities.")
    return data
