"""episodes.csv and eval.csv: read by column name, however a spreadsheet or an editor last saved them.

A run keeps each table's latest rows, in memory and in its checkpoints. They say where a resumed table
ends, and put back what a kill, a network drive or an editor's stale copy has taken.
"""

import collections
import csv
import io
import json
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from tf_a3c.errors import UsageError
from tf_a3c.saving import atomic

# The first column says which row it is.
COLUMNS = {
    "episodes.csv": ("episode", "worker", "steps", "seconds", "length", "return"),
    "eval.csv": ("steps", "seconds", "mean_return", "std_return", "best_return"),
}
ALLOW_GAPS = "allow_gaps"  # A file that the user puts in the run folder.
KEPT_ROWS = 10_000
_COUNTS = ("episode", "worker", "steps", "length")
_SETTLING_SECONDS = 0.1


class Mark(NamedTuple):
    """Where a table ends."""

    rows: int = 0
    latest: Sequence[str] = ()  # Its last lines.
    older_until: float = -1  # The rows before those have at most this in their first column.
    info_keys: Sequence[str] = ()  # Those that the lines have columns for.


class TablesState(TypedDict, total=False):
    marks: dict[str, Mark]
    metrics_rows: int


class _Row(NamedTuple):
    values: list[float]  # In the order of COLUMNS.
    others: list[str]  # The cells of columns that the user has added.


def read_table(path: Path, info_keys: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Each column by name, with the rows in the order of training."""
    names, optional = COLUMNS[path.name], info_columns(path, info_keys)
    found = read_rows(path, names, optional)[1]
    rows = np.fromiter((row.values for row in found), np.dtype((float, len(names) + len(optional))))
    return dict(zip([*names, *optional], rows[np.lexsort(rows.T[::-1])].T))


def info_columns(path: Path, info_keys: Sequence[str]) -> list[str]:
    """They follow COLUMNS. A cell is empty where there was no number."""
    return [f"mean_{key}" if path.name == "eval.csv" else key for key in info_keys]


def marks_at(state: TablesState) -> dict[str, Mark]:
    """Where a checkpoint's tables ended. A new run has none."""
    return {name: Mark(*mark) for name, mark in state.get("marks", {}).items()}


def check_tables(folder: Path, recorder_state: TablesState) -> None:
    """Refuses a resume whose record could not continue whole. It writes nothing."""
    for name, mark in marks_at(recorder_state).items():
        lost = mark.rows - len(_mend(folder / name, mark).lines)
        if lost > 0 and not (folder / ALLOW_GAPS).exists():
            raise UsageError(
                f"{folder / name} lacks {lost:,} of the rows that the checkpoint counted. Put back a whole copy, "
                f"or go on without them by making an empty file {folder / ALLOW_GAPS}."
            )


class Table:
    """Appends to one of the files. It is never held open: an editor would replace it, and Google Drive not copy it."""

    def __init__(
        self, path: Path, mark: Mark | None, warn: Callable[[str], None], info_keys: Sequence[str] = ()
    ) -> None:
        """Rows after `mark` are cut off, since they will recur. Without one, the table starts empty."""
        self._path, self._warn = path, warn
        self._rows, latest, self._older_until, earlier_keys = mark or Mark()
        self._info_keys, self._columns = info_keys, [*COLUMNS[path.name], *info_columns(path, info_keys)]
        self._latest, self._unwritten = list(latest), 0
        if list(earlier_keys) != list(info_keys):
            self._latest = [_with_keys(line, earlier_keys, info_keys) for line in latest]
        self._header, self._padding, self._size = b"", "", -1  # Of the file as it was left.
        self._refused = False
        if not mark:
            path.unlink(missing_ok=True)
        self._write(sync=False)

    def append(self, rows: Iterable[Iterable[float]]) -> None:
        lines = [_numbers(row) for row in rows]
        self._latest += lines
        self._rows += len(lines)
        self._unwritten += len(lines)
        if self._unwritten:
            self._write(sync=False)

    def sync(self) -> Mark:
        self._write(sync=True)
        return self._mark()

    def _mark(self) -> Mark:
        return Mark(self._rows, list(self._latest), self._older_until, self._info_keys)

    def _write(self, sync: bool) -> None:
        """Rows that a full disk refuses, or Windows while a spreadsheet has the file, are kept for the next call."""
        try:
            if not self._append_if_unchanged(sync):
                self._rewrite()
        except OSError as error:
            if not self._refused:
                self._warn(f"cannot write to {self._path}: {error.strerror}. Its rows are kept until that is mended.")
            self._refused = True
            return
        self._unwritten = 0
        if older := self._latest[:-KEPT_ROWS]:
            self._older_until = max(self._older_until, *map(_key, older))
            del self._latest[:-KEPT_ROWS]

    def _append_if_unchanged(self, sync: bool) -> bool:
        """Network drives change a file's time and inode by themselves, so its size and header are what tell."""
        try:
            with self._path.open("r+b") as file:
                if file.read(len(self._header)) != self._header or file.seek(0, os.SEEK_END) != self._size:
                    return False
                lines = self._latest[len(self._latest) - self._unwritten :]
                written = file.write("".join(f"{line}{self._padding}\n" for line in lines).encode())
                file.flush()
                if sync:
                    os.fsync(file.fileno())
        except FileNotFoundError:
            return False
        self._size += written
        return True

    def _rewrite(self) -> None:
        path, size = self._path, self._size
        while self._header and size != (size := _size(path)):  # An editor may be half-way through its save.
            time.sleep(_SETTLING_SECONDS)
        try:
            mended = _mend(path, self._mark())
        except UsageError as error:
            if isinstance(error.__cause__, OSError):
                raise error.__cause__ from None
            aside = path.replace(path.with_suffix(time.strftime(".%Y%m%d-%H%M%S.csv")))
            self._warn(f"{error} It is now {aside}.")
            mended = _mend(path, self._mark())
        header = _line([*self._columns, *mended.added]).encode(errors="surrogateescape")
        with atomic.replacing(path) as partial:
            size = partial.write_bytes(header + "".join(mended.lines).encode(errors="surrogateescape"))
        if (lost := self._rows - len(mended.lines)) > 0:
            self._warn(f"{path} lacks {lost:,} of its earlier rows, and goes on without them.")
        elif mended.restored > self._unwritten:
            self._warn(f"{path} lacked {mended.restored - self._unwritten:,} of its rows, which have been put back.")
        self._header, self._padding, self._size, self._rows = header, "," * len(mended.added), size, len(mended.lines)
        width = len(self._columns)
        self._latest = [",".join(line.rstrip("\n").split(",")[:width]) for line in mended.lines[-KEPT_ROWS:]]
        self._older_until = max(map(_key, mended.lines[:-KEPT_ROWS]), default=-1)


class _Mended(NamedTuple):
    added: list[str]  # The names of the user's own columns.
    lines: list[str]
    restored: int


def _mend(path: Path, mark: Mark) -> _Mended:
    """The table up to `mark`, in order. The mark's own values stand, since a cut can fall inside a number."""
    names, optional = COLUMNS[path.name], info_columns(path, mark.info_keys)
    added, rows = read_rows(path, names, optional) if _size(path) else ([], iter(()))
    older: list[str] = []
    notes: dict[float, list[list[str]]] = collections.defaultdict(list)
    wanted = collections.Counter(map(_key, mark.latest))
    for values, others in rows:
        if len(notes.get(values[0], ())) < wanted[values[0]]:
            notes[values[0]].append(others)
        elif values[0] <= mark.older_until:
            whole = (int(value) if name in _COUNTS else value for name, value in zip([*names, *optional], values))
            older.append(_numbers(whole) + _after(others))
    restored = len(mark.latest) - sum(map(len, notes.values()))
    latest = [line + _after((notes[_key(line)] or [[""] * len(added)]).pop(0)) for line in mark.latest]
    return _Mended(added, sorted(older, key=_key) + latest, restored)


def _with_keys(line: str, old: Sequence[str], new: Sequence[str]) -> str:
    cells = line.split(",")
    fixed = len(cells) - len(old)
    known = dict(zip(old, cells[fixed:]))
    return ",".join(cells[:fixed] + [known.get(key, "") for key in new])


def read_rows(path: Path, names: Sequence[str], optional: Sequence[str]) -> tuple[list[str], Iterator[_Row]]:
    """The names of all other columns, and the rows. An `optional` column or cell that is absent reads as NaN."""

    def refusal(cause: object) -> UsageError:
        return UsageError(f"cannot read {path}: {cause}. Mend it, and save it as CSV.")

    try:
        data = path.read_bytes()
        # JSON's rule tells the Unicode encodings apart. In others only notes differ, and their bytes pass through.
        lines = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").readlines()
    except UnicodeError as error:
        raise refusal(error) from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Give a run folder as training wrote it.") from error
    first = next((line for line in lines if line.strip()), "")
    reader = csv.reader(lines, delimiter=max(",;\t", key=first.count), skipinitialspace=True)

    def filled() -> Iterator[list[str]]:
        try:
            yield from (cells for cells in reader if "".join(cells).strip())
        except csv.Error as error:
            raise refusal(f"line {reader.line_num}: {error}") from None

    records = filled()
    if not (header := next(records, None)):
        raise UsageError(f"cannot read {path}: it is empty. Put back a copy, or --resume the run.")
    found = ["_".join(name.lower().split()) for name in header]
    for name in names:
        if found.count(name) != 1:
            raise refusal(f"its first row must name the columns, and has {found.count(name) or 'no'} {name!r}")
    places = {name: found.index(name.lower()) for name in [*names, *optional] if name.lower() in found}
    theirs = sorted(set(range(len(found))) - set(places.values()))

    def rows() -> Iterator[_Row]:
        marks: set[str] = set()
        for cells in records:
            line, short = reader.line_num, len(cells) < len(header)
            cells += [""] * (len(header) - len(cells))
            try:
                if any(map(str.strip, cells[len(header) :])):
                    raise ValueError("it has more cells than the header")
                values = [_number(name, cells[places[name]], marks) for name in names]
                for name in optional:
                    text = cells[places[name]].strip() if name in places else ""
                    values.append(_number(name, text, marks) if text else math.nan)
                yield _Row(values, [cells[i] for i in theirs])
            except ValueError as error:
                # A run that is writing, or was killed, can leave part of a last row.
                if not (short or not lines[-1].endswith("\n")) or next(records, None):
                    raise refusal(f"line {line}: {error}") from None

    return [header[i] for i in theirs], rows()


def _number(name: str, text: str, marks: set[str]) -> float:
    """`marks` gathers the file's decimal marks. 1,234 is unclear in a file that has both, or as a count."""
    if text.isdecimal():
        return float(text)
    marks.update(mark for mark in ".," if mark in text)
    try:
        number = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} is {text[:40]!r}, which is not a plain number")
    if len(marks) > 1 or (name in _COUNTS and (number % 1 or re.search(r"[.,]\d{3}\s*$", text))):
        raise ValueError(f"{name} is {text[:40]!r}, but numbers need one kind of decimal mark and none for thousands")
    return number


def cell(value: float) -> str:
    return str(value) if not isinstance(value, float) else "" if math.isnan(value) else f"{value:.10g}"


def _numbers(row: Iterable[float]) -> str:
    return ",".join(map(cell, row))


def _line(cells: Iterable[str]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
    return text.getvalue()


def _after(others: list[str]) -> str:
    """What follows a row's numbers."""
    return _line(["", *others]) if others else "\n"


def _key(line: str) -> float:
    return float(line.partition(",")[0])


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
