"""Join tables of measurements, labels and covariates on the subjects' ids."""

import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesfuse.data import cells
from bayesfuse.data.modalities import Modalities
from bayesfuse.data.sheets import Sheet, open_sheet, plain
from bayesfuse.data.subject_ids import IdColumn, Key, Keyed, id_names_of, key_sheets, sort_order

_USUAL_NAMES = {
    "labels": {"label", "labels", "class", "diagnosis", "dx", "group", "target", "y"},
    "site": {"site", "siteid", "scanner", "centre", "center"},
    "groups": {"groups", "family", "familyid"},
}
# A column of a sheet.
type Column = tuple[Keyed, str]


def read_modalities(
    tables: Mapping[str, Any],
    labels: Any,
    covariates: Any = None,
    site: Any = None,
    groups: Any = None,
    *,
    label_column: str | None = None,
    id_column: IdColumn = None,
    decimal: str | None = None,
    drop_unmatched: bool = False,
) -> Modalities:
    """Read several modalities and a label, and join them on the subjects' ids.

    A table is a path (CSV, TSV or a workbook), a DataFrame, a Series or an array, with a row for
    each subject. Subjects may lack a whole modality or single values. The result is sorted by id,
    so the order of the rows does not matter.

    Parameters
    ----------
    tables : mapping
        A name for each modality's table. Of a workbook's sheets, the one with that name is read.
    labels : table or str
        The diagnosis: a table, or the name of a column in one of the other tables.
    covariates : table, str or list of str, optional
        Numbers or categories, such as age and sex, whose effects every method removes.
    site : table or str, optional
        Its effect is removed too, and permutations stay within it.
    groups : table or str, optional
        Families or repeat visits. A group stays in one fold, and is permuted as a whole.
    label_column : str, optional
        The diagnosis's column, if the table `labels` has several.
    id_column : str, list of str or False, optional
        The column of ids, or several that identify a row together. By default it is a frame's
        index, a column with a name such as Id, subject or participant_id, or a first column that
        the tables share. False joins by row order.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where a table leaves it in doubt, as in 1,234.
    drop_unmatched : bool
        Whether to leave out subjects who lack a label, a covariate, a site or every modality,
        with a warning and a note in each report. By default they are an error.

    Returns
    -------
    Modalities
    """
    if not isinstance(tables, Mapping) or not tables:
        raise TypeError("`tables` must name the modalities, as in {'fmri': path, 'smri': frame}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    if labels is None:
        raise TypeError("`labels` must give each subject's class, as a table or a column's name.")
    given = {"labels": labels, "site": site, "groups": groups, "covariates": covariates}
    roles = {role: value for role, value in given.items() if value is not None}
    id_names = id_names_of(id_column)
    arguments = {str(name): f"tables[{name!r}]" for name in tables}
    sheets = {
        argument: open_sheet(table, name, argument, id_names)
        for (name, argument), table in zip(arguments.items(), tables.values(), strict=True)
    }
    names = {role: _column_names(role, value) for role, value in roles.items()}
    own = {r: open_sheet(v, r, f"`{r}`", id_names) for r, v in roles.items() if not names[r]}
    keyed = key_sheets(sheets | own, id_column, set(own))
    columns = _assign_columns(names, keyed, label_column)
    notes: list[str] = []
    features = {
        name: _features(keyed[argument], columns, decimal, notes)
        for name, argument in arguments.items()
    }
    values = {
        role: {name: _values(table, name, role == "covariates", decimal) for table, name in found}
        for role, found in columns.items()
    }
    modalities = {name: keyed[argument] for name, argument in arguments.items()}
    subjects = _matched(modalities, features, columns, values, drop_unmatched, notes)
    data = _assemble(subjects, modalities, features, columns["labels"][0][0], values, notes)
    _check_contents(data, {name: table.sheet for name, table in modalities.items()})
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return data


def _column_names(role: str, value: Any) -> list[str]:
    """Return the columns that an argument names, or none if it is a table."""
    if isinstance(value, str):
        is_path = Path(value).suffix[1:].lower() in {"csv", "tsv", "txt", "xlsx", "xls", "ods"}
        return [] if is_path or Path(value).expanduser().is_file() else [value]
    is_list = role == "covariates" and isinstance(value, list | tuple)
    are_names = is_list and all(isinstance(v, str) for v in value) and len(set(value)) == len(value)
    return list(value) if are_names else []


def _assign_columns(
    names: dict[str, list[str]], keyed: dict[str, Keyed], label_column: str | None
) -> dict[str, list[Column]]:
    """Return the columns that hold the labels, the site, the groups and the covariates."""

    def named(role: str, name: str, among: list[Keyed]) -> Column:
        for table in among:
            if column := table.sheet.find(name):
                return table, column
        raise ValueError(
            f"`{role}`: {name!r} is neither a file nor a column. {among[0].sheet.source} has "
            f"{among[0].sheet.listing()}."
        )

    search = [keyed[key] for key in sorted(keyed, key=lambda key: key not in names)]
    columns = {r: [named(r, name, search) for name in own] for r, own in names.items() if own}
    if label_column is not None and "labels" in keyed:
        columns["labels"] = [named("label_column", label_column, [keyed["labels"]])]
    for role in [role for role in names if role not in columns]:
        table = keyed[role]
        taken = {plain(name) for found in columns.values() for _, name in found}
        free = [name for name in table.columns if plain(name) not in taken] or table.columns
        if role != "covariates" and len(free) > 1:
            free = [name for name in free if plain(name) in _USUAL_NAMES[role]]
        if not free or (role != "covariates" and len(free) > 1):
            remedy = "`label_column`" if role == "labels" else f"a Series for `{role}`"
            raise ValueError(
                f"Which column of {table.sheet.source} holds the {role}? It has "
                f"{table.sheet.listing()}. Say which with {remedy}."
            )
        columns[role] = [(table, name) for name in free]
    if plain(columns["labels"][0][1]) in {plain(name) for _, name in columns.get("covariates", [])}:
        raise ValueError(f"`covariates` holds the label, {columns['labels'][0][1]!r}. Remove it.")
    return columns


def _features(
    table: Keyed, columns: dict[str, list[Column]], decimal: str | None, notes: list[str]
) -> pd.DataFrame:
    """Return a modality's numbers by row position, without columns that have another role."""
    roles = {plain(name): (role, own) for role, found in columns.items() for own, name in found}
    kept = []
    for name in table.columns:
        role, owner = roles.get(plain(name), (None, None))
        if role is None:
            kept.append(name)
        elif owner is not table:
            notes.append(f"{table.sheet.source}: {name!r} is in `{role}`, so it is no feature.")
    if not kept:
        raise ValueError(f"{table.sheet.source} has no features, only {table.sheet.listing()}.")
    return pd.DataFrame(cells.numbers(table.sheet.only(kept), decimal), columns=kept)


def _values(table: Keyed, name: str, may_be_numbers: bool, decimal: str | None) -> dict[Key, Any]:
    """Return a column by subject, without its empty cells."""
    column = table.sheet.cells[name]
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if may_be_numbers and not is_categorical and cells.is_mostly_numeric(column):
        values = cells.numbers(table.sheet.only([name]), decimal)[:, 0]
    else:
        values = cells.categories(column)
        if may_be_numbers:
            values = np.array([value if value is None else str(value) for value in values], object)
    return {key: values[row] for key, row in table.rows.items() if not pd.isna(values[row])}


def _matched(
    modalities: dict[str, Keyed],
    features: dict[str, pd.DataFrame],
    columns: dict[str, list[Column]],
    values: dict[str, dict[str, dict[Key, Any]]],
    drop: bool,
    notes: list[str],
) -> list[Key]:
    """Return the subjects who can be analysed, and account for all others."""
    labelled = columns["labels"][0][0]
    measured: dict[Key, Keyed] = {}
    for name, table in modalities.items():
        filled = features[name].notna().to_numpy().any(axis=1)
        measured = {key: table for key, row in table.rows.items() if filled[row]} | measured
    problems: dict[Key, str] = {}
    for role in [role for role in ("labels", "site", "covariates") if role in columns]:
        for table, name in columns[role]:
            for key in [key for key in measured if key not in values[role][name]]:
                if key in table.rows:
                    problem = f"{table.place(key)} has no {name!r}"
                else:
                    problem = f"{measured[key].place(key)} is not in {table.sheet.source}"
                problems.setdefault(key, problem)
    for key in [key for key in labelled.rows if key not in measured]:
        problems[key] = f"{labelled.place(key)} has no measurements in any modality"
    listed = "; ".join(list(problems.values())[:5]) + "; ..." * (len(problems) > 5)
    subjects = sorted(measured.keys() - problems.keys(), key=sort_order)
    if problems and not (drop and subjects):
        remedy = ", or pass drop_unmatched=True to leave them out" if subjects else ""
        raise ValueError(f"Unmatched subjects ({len(problems)}): {listed}. Correct them{remedy}.")
    if problems:
        notes.append(f"Unmatched subjects were left out ({len(problems)}): {listed}.")
    return subjects


def _assemble(
    subjects: list[Key],
    modalities: dict[str, Keyed],
    features: dict[str, pd.DataFrame],
    labelled: Keyed,
    values: dict[str, dict[str, dict[Key, Any]]],
    notes: list[str],
) -> Modalities:
    speller = next((t for t in (labelled, *modalities.values()) if t.id_columns), labelled)
    ids: list[Any] = [speller.written(key) for key in subjects]
    if all(re.fullmatch(r"(0|[1-9]\d{0,17})(\.0)?", text) for text in ids):
        ids = [int(cells.key_of(text)) for text in ids]
    index = pd.Index(ids, name="subject")

    def series(role: str) -> Any:
        for name, by_subject in values.get(role, {}).items():
            return pd.Series([by_subject.get(key) for key in subjects], index, object, name)
        return None

    def category(role: str) -> Any:
        return series(role).infer_objects() if role in values else None

    groups = series("groups")
    if groups is not None:
        alone = [f"subject {subject}" for subject in index]
        groups = groups.astype(str).where(groups.notna(), alone)
    covariates = {
        name: [by_subject[key] for key in subjects]
        for name, by_subject in values.get("covariates", {}).items()
    }
    tables = {
        name: features[name].reindex([table.rows.get(key, -1) for key in subjects]).set_axis(index)
        for name, table in modalities.items()
    }
    return Modalities(
        tables,
        category("labels"),
        pd.DataFrame(covariates, index),
        category("site"),
        groups,
        tuple(notes),
        tuple(labelled.sheet.place(labelled.rows[key]) for key in subjects),
    )


def _check_contents(data: Modalities, sheets: dict[str, Sheet]) -> None:
    if len(data.classes) < 2:
        raise ValueError(
            f"Every subject has the label {data.classes.tolist()[0]!r} "
            f"({data.label_places[0]} and on). `labels` needs two or more classes."
        )
    data.require_classes(2, "every method needs", "Check its spelling, or merge or remove it.")
    for name, table in data.tables.items():
        if not (table.max() > table.min()).any():
            raise ValueError(f"No feature of {sheets[name].source} varies. Remove that modality.")
    terms = np.column_stack([np.ones(len(data)), data.design.iloc[:, len(data.classes) :]])
    if np.linalg.matrix_rank(terms) == np.linalg.matrix_rank(data.design):
        raise ValueError(
            f"`site` and `covariates` ({terms.shape[1] - 1} terms) determine the label, so "
            "removing their effects would remove the label's. Leave out the one that does."
        )
