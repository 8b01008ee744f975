"""Reads a run's tables: episodes.csv, eval.csv and metrics.csv.

People open those in spreadsheets, so they are only output. What is read is each one's record, the same text in
`checkpoints/`. The CSV itself is read only where there is no record, as in older folders.
"""

import contextlib
import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_a3c.errors import UsageError

EPISODES, EVALUATIONS, METRICS = "episodes.csv", "eval.csv", "metrics.csv"
COLUMNS = {  # The first of each grows as training goes on.
    EPISODES: ("episode", "worker", "steps", "seconds", "length", "return"),
    EVALUATIONS: ("steps", "seconds", "mean_return", "std_return", "best_return"),
    METRICS: ("steps", "seconds", "name", "value"),
}
RECORDS = "checkpoints/tables_v1"  # Another format gets another folder.


def record_of(path: Path) -> Path:
    return path.parent / RECORDS / f"{path.stem}.rows"


def columns(name: str, info_keys: Sequence[str]) -> list[str]:
    prefix = {EPISODES: "", EVALUATIONS: "mean_"}
    return [*COLUMNS[name], *(prefix[name] + key for key in info_keys if name in prefix)]


def line(cells: Iterable[str]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow(cells)
    return text.getvalue()


def read_table(path: Path, info_keys: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """Each column of episodes.csv or eval.csv by name, in the order of training. An empty cell is NaN."""
    names = columns(path.name, info_keys)
    numbers = ([float(cell or "nan") for cell in cells[: len(names)]] for cells in _rows(path, info_keys))
    rows = np.fromiter(numbers, np.dtype((float, len(names))))
    return dict(zip(names, rows[np.lexsort(rows.T[::-1])].T))


def read_metrics(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    """For each name, its steps, seconds and values."""
    path, grouped = folder / METRICS, dict[str, list[list[float]]]()
    for steps, seconds, name, value, *_ in _rows(path, ()) if path.exists() or record_of(path).exists() else ():
        grouped.setdefault(name.removeprefix("'"), []).append([float(steps), float(seconds), float(value or "nan")])
    return {name: dict(zip(("steps", "seconds", "value"), np.array(rows).T)) for name, rows in grouped.items()}


def first_lines(path: Path, count: int, info_keys: Sequence[str] = ()) -> list[str]:
    """The header, and as many as are left of the `count` rows that a checkpoint counted. Later ones will recur."""
    lines: list[str] = []
    with contextlib.suppress(UsageError):  # The CSV stands in for a record that is absent or damaged.
        lines.extend(map(line, itertools.islice(_read(record_of(path), path.name, info_keys), 1 + count)))
    if count and len(lines) <= count and path.exists():
        header, *rows = map(line, _read(path, path.name, info_keys))
        rows.sort(key=lambda row: float(row.partition(",")[0]))
        lines = max(lines, [header, *rows[:count]], key=len)
    return lines or [line(columns(path.name, info_keys))]


def _rows(path: Path, info_keys: Sequence[str]) -> Iterator[list[str]]:
    source = record_of(path) if record_of(path).exists() else path
    return itertools.islice(_read(source, path.name, info_keys), 1, None)


def _read(source: Path, name: str, info_keys: Sequence[str]) -> Iterator[list[str]]:
    """The header, then each row. The cells are those of `columns`, then those of any other columns."""

    def refusal(cause: str) -> UsageError:
        remedy = "Save it as UTF-8 CSV, with commas between cells and points in numbers, or move it away."
        return UsageError(f"cannot read {source}: {cause}. {remedy}")

    try:
        with source.open(encoding="utf-8-sig", newline="") as file:
            # A record may be in mid-write, or cut short inside a number.
            lines = [text for text in file if source.name == name or text.endswith("\n")]
        reader, wanted = csv.DictReader(lines, restval=""), columns(name, info_keys)
        found = list(reader.fieldnames or ())
        if unclear := [column for column in COLUMNS[name] if found.count(column) != 1]:
            raise refusal(f"its first row must name {unclear[0]!r} once, but is {''.join(lines[:1]).strip()[:80]!r}")
        yield (header := list(dict.fromkeys(wanted + found)))
        for row in filter(lambda row: any(row.values()), reader):
            if not (fault := _fault(row, name, wanted)):
                yield [row.get(column, "") for column in header]
            elif reader.line_num < len(lines) or lines[-1].endswith("\n"):  # A kill can leave part of a last row.
                raise refusal(f"line {reader.line_num}: {fault}")
    except OSError as error:
        raise UsageError(f"cannot read {source}: {error.strerror}. Give a run folder as training wrote it.") from None
    except UnicodeError:
        raise refusal("it is not UTF-8") from None
    except csv.Error as error:
        raise refusal(str(error)) from None


def _fault(row: dict[str, str], name: str, wanted: Sequence[str]) -> str | None:
    if None in row:
        return "it has more cells than the header"
    for column in wanted:
        cell, may_be_empty = row.get(column, ""), column == "value" or column not in COLUMNS[name]
        try:
            if (name, column) != (METRICS, "name") and (cell or not may_be_empty):
                float(cell)
        except ValueError:
            return f"{column} is {cell[:40]!r}, which is not a plain number"
    return None
