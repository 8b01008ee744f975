"""metrics.csv: a row for each figure that a callback records, and for each evaluation's success rate."""

import contextlib
import csv
import io
from pathlib import Path

import numpy as np

from tf_a3c.errors import UsageError
from tf_a3c.saving import atomic, tables

NAME = "metrics.csv"
COLUMNS = ("steps", "seconds", "name", "value")
SUCCESS_RATE = "eval/success_rate"
_Row = tuple[int, float, str, float]


def read(folder: Path) -> dict[str, dict[str, np.ndarray]]:
    """For each name, its steps, seconds and values."""
    grouped: dict[str, list[tuple[float, ...]]] = {}
    for steps, seconds, name, value in _rows(folder / NAME):
        grouped.setdefault(name, []).append((steps, seconds, value))
    return {name: dict(zip(("steps", "seconds", "value"), np.array(rows).T)) for name, rows in grouped.items()}


class MetricsTable:
    """The file is made by its first row."""

    def __init__(self, folder: Path, rows: int) -> None:
        """Any after that many are cut off, since they will recur."""
        self._path, self.rows = folder / NAME, rows
        self._unwritten: list[_Row] = []
        if self._path.exists():
            with contextlib.suppress(UsageError):  # One that cannot be read is left as it is.
                kept = sorted(_rows(self._path), key=lambda row: row[1])[:rows]
                atomic.write_text(self._path, _text(kept, header=True))

    def append(self, steps: int, seconds: float, name: str, value: float) -> None:
        self._unwritten.append((steps, round(seconds, 3), name, value))
        self.rows += 1

    def write(self) -> None:
        if self._unwritten:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write(_text(self._unwritten, header=not file.tell()))
            self._unwritten = []


def _rows(path: Path) -> list[_Row]:
    if not path.exists() or not path.stat().st_size:
        return []
    others, rows = tables.read_rows(path, ("steps", "seconds"), optional=("value",))
    if "name" not in others:
        raise UsageError(f"cannot read {path}: it has no column 'name'. Mend it, and save it as CSV.")
    at = others.index("name")
    return [(int(steps), seconds, cells[at].removeprefix("'"), value) for (steps, seconds, value), cells in rows]


def _text(rows: list[_Row], header: bool) -> str:
    """A spreadsheet would run a name that begins as a formula does."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([COLUMNS] * header)
    for steps, seconds, name, value in rows:
        writer.writerow([steps, seconds, "'" * name.startswith(tuple("=+-@'")) + name, tables.cell(value)])
    return text.getvalue()
