"""Find the subjects' ids in several sheets, so that the sheets can be joined on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bayesfuse.data.cells import key_of, text_of
from bayesfuse.data.sheets import UNNAMED, Sheet, is_id_name, plain

type Key = tuple[str, ...]
type IdColumn = str | Sequence[str] | Literal[False] | None


@dataclass(frozen=True)
class Keyed:
    """A sheet, its id columns, and the position of each subject's row."""

    sheet: Sheet
    id_columns: list[str]
    rows: dict[Key, int]

    @property
    def columns(self) -> list[str]:
        """The columns that identify nothing."""
        skipped = {*self.id_columns, *(self.sheet.index or ()), UNNAMED}
        return [column for column in self.sheet.cells.columns if column not in skipped]

    def written(self, key: Key) -> str:
        """Return a subject's id as this sheet spells it."""
        cells, row = self.sheet.cells, self.rows[key]
        return "/".join([text_of(cells[c].iloc[row]) for c in self.id_columns] or key)

    def place(self, key: Key) -> str:
        """Return where a subject is, for a message."""
        return f"{self.sheet.place(self.rows[key])} (id {self.written(key)})"


def sort_order(key: Key) -> list[tuple[int, int | str]]:
    """Order ids by number where they are numbers."""
    return [(0, int(part)) if part.isdecimal() else (1, part) for part in key]


def id_names_of(id_column: IdColumn) -> list[str]:
    """Return the names that the user gave for the id columns."""
    return [id_column] if isinstance(id_column, str) else list(id_column or ())


def key_sheets(sheets: dict[str, Sheet], id_column: IdColumn, aside: set[str]) -> dict[str, Keyed]:
    """Key each sheet by its ids, or all by position if none has any.

    A sheet named in `aside`, such as an array of labels, may lack ids if the others agree on
    the order of the subjects.
    """
    found = {
        name: [] if id_column is False else _id_columns(sheet, id_names_of(id_column), sheets)
        for name, sheet in sheets.items()
    }
    keyed = {name: _by_id(sheets[name], columns) for name, columns in found.items() if columns}
    if len({len(table.id_columns) for table in keyed.values()}) > 1:
        listed = "; ".join(f"{t.sheet.source}: {t.id_columns}" for t in keyed.values())
        raise ValueError(f"The tables' ids differ in kind ({listed}). Name them in `id_column`.")
    first = next(iter(keyed.values())) if keyed else _by_position(next(iter(sheets.values())))
    agree = all(list(table.rows) == list(first.rows) for table in keyed.values())
    # A frame that was shuffled or filtered keeps the row numbers that the others still have.
    by_index = bool(keyed) and all(
        table.id_columns == [UNNAMED] and not table.sheet.is_file for table in keyed.values()
    )
    for name in [name for name in sheets if name not in keyed]:
        sheet, numbered = sheets[name], _by_position(sheets[name])
        if sheet.is_file and id_column is not False:
            raise ValueError(
                f"{sheet.source} has no id column among {sheet.listing()}. Name it in "
                "`id_column`, or pass id_column=False to join all tables by row order."
            )
        if by_index and sheet.index == [] and first.rows.keys() <= numbered.rows.keys():
            keyed[name] = numbered
        elif any(found.values()) and not (name in aside and agree):
            raise ValueError(
                f"{sheet.source} has no subject ids, but {first.sheet.source} has, so their rows "
                "cannot be matched safely. Pass a DataFrame or Series with the ids as its index."
            )
        elif len(numbered.rows) != len(first.rows):
            raise ValueError(
                f"{sheet.source} has {len(numbered.rows)} rows and no ids, but "
                f"{first.sheet.source} has {len(first.rows)} rows. Give every table ids, or a row "
                "for each subject (NaN where a modality is missing)."
            )
        else:
            keyed[name] = Keyed(
                sheet, [], dict(zip(first.rows, numbered.rows.values(), strict=True))
            )
    return {name: keyed[name] for name in sheets}


def _id_columns(sheet: Sheet, wanted: list[str], sheets: dict[str, Sheet]) -> list[str]:
    columns, index = sheet.cells.columns, sheet.index or []
    if wanted:
        named = [column for column in map(sheet.find, wanted) if column is not None]
        if len(named) == len(wanted):
            return named
        if sheet.is_file or (named and not index):
            raise ValueError(
                f"{sheet.source} lacks `id_column` {wanted}: it has {sheet.listing()}."
            )
        return index
    if any(index):
        return index
    usual = [column for column in columns if is_id_name(column)]
    if len(usual) > 1:
        others = [other for other in sheets.values() if other is not sheet and other.is_file]
        shared = [c for c in usual if all(other.find(c) for other in others or sheets.values())]
        if len(shared) != 1:
            raise ValueError(f"{sheet.source} has the id columns {usual}. Name one in `id_column`.")
        return shared
    if usual or (UNNAMED in columns and not _counts_rows(sheet.cells[UNNAMED])):
        return usual or [UNNAMED]
    return _shared_first_column(sheet, sheets) or [UNNAMED] * (UNNAMED in columns)


def _counts_rows(cells: Iterable[Any]) -> bool:
    texts = list(map(text_of, cells))
    return any(texts == list(map(str, range(start, start + len(texts)))) for start in (0, 1))


def _shared_first_column(sheet: Sheet, sheets: dict[str, Sheet]) -> list[str]:
    """Return a first column, such as RID, that other tables begin with and that holds no reals."""

    def first_name(own: Sheet) -> str:
        return next(filter(None, own.cells.columns), UNNAMED)

    name = first_name(sheet)
    alike = [own for own in sheets.values() if plain(first_name(own)) == plain(name)]
    texts = list(map(text_of, sheet.cells[name]))
    are_reals = any(key_of(t).replace(",", ".").partition(".")[2][:1].isdigit() for t in texts)
    mostly_distinct = 2 * len(set(texts)) > len(texts)
    is_id = len(alike) > 1 and mostly_distinct and not are_reals and name != sheet.cells.columns[-1]
    return [name] if is_id else []


def _by_position(sheet: Sheet) -> Keyed:
    return Keyed(sheet, [], {(str(row),): row for row in range(len(sheet.cells))})


def _by_id(sheet: Sheet, columns: list[str]) -> Keyed:
    rows: dict[Key, int] = {}
    for row, cells in enumerate(sheet.cells[columns].to_numpy(object)):
        texts = list(map(text_of, cells))
        if not all(texts):
            if not any(map(text_of, sheet.cells.iloc[row])):
                continue
            raise ValueError(f"{sheet.place(row)} has no id. Fill it in, or remove the row.")
        key = tuple(map(key_of, texts))
        if key in rows:
            raise ValueError(
                f"{sheet.place(row)} repeats the id {'/'.join(texts)} of {sheet.row_word} "
                f"{sheet.cells.index[rows[key]]}. Remove one. For repeat visits, pass "
                "id_column=['subject', 'visit'] and groups='subject', with your columns' names."
            )
        rows[key] = row
    return Keyed(sheet, columns, rows)
