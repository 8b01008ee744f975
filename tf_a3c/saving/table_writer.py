"""Writes one of a run's tables, as its record and as the CSV that people open (tables.py)."""

import csv
import math
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from tf_a3c.saving import atomic, run_folder, tables


class TableWriter:
    """It holds the whole text, so a file that is deleted, edited or busy can always be brought up to date.

    No file is held open: an editor would replace it, and Google Drive not copy it.
    """

    def __init__(self, path: Path, count: int, info_keys: Sequence[str], say: Callable[[str], None]) -> None:
        """It goes on from the first `count` rows."""
        self._path, self._record, self._say = path, tables.record_of(path), say
        lines = tables.first_lines(path, count, info_keys)
        self._text, self.count = bytearray("".join(lines).encode()), len(lines) - 1
        self._width = len(next(csv.reader(lines)))  # The columns of earlier --info_keys stay, and come last.
        self._earlier = _content(self._record)  # What the CSV holds, if nobody has touched it since the last run.
        self._sizes: dict[Path, int] = {}  # Of the files as they were left.

    def append(self, row: Iterable[float | str]) -> None:
        cells = list(map(_cell, row))
        self._text += tables.line(cells + [""] * (self._width - len(cells))).encode(errors="replace")
        self.count += 1

    def write(self, sync: bool = False) -> None:
        """What a full disk refuses, or Windows while a spreadsheet has the file, is written by a later call."""
        if self._path.name == tables.METRICS and not (self.count or self._earlier or self._path.exists()):
            return  # Most runs have none.
        for path in (self._record, self._path):
            # Network drives change a file's time and inode by themselves, so its size is what tells of an edit.
            if (size := self._sizes.get(path)) == len(self._text) and not sync:
                continue
            if path.exists() and path.stat().st_size == size:
                with path.open("ab") as file:
                    file.write(self._text[size:])
                    file.flush()
                    if sync:
                        os.fsync(file.fileno())
            else:
                self._replace(path)
            self._sizes[path] = len(self._text)
        self._earlier = b""

    def close(self) -> None:
        self._sizes.pop(self._path, None)  # Sorting, for one, leaves the size as it was.
        self.write()

    def _replace(self, path: Path) -> None:
        if (found := _content(path)) == self._text:
            return
        if path == self._path and not (self._text.startswith(found) or self._earlier.startswith(found)):
            aside = path.rename(run_folder.numbered(path))
            self._say(f"{path.name} differs from the run's record, so it is kept as {aside} and written again")
        with atomic.replacing(path) as partial:
            partial.write_bytes(self._text)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.exists() else b""


def _cell(value: float | str) -> str:
    if isinstance(value, str):  # A spreadsheet would run a name that begins as a formula does.
        return "'" * value.startswith(tuple("=+-@'")) + value
    return str(value) if not isinstance(value, float) else "" if math.isnan(value) else f"{value:.10g}"
