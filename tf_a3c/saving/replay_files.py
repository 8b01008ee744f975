"""A worker's replay buffer on disk: files of rows in `checkpoints/replay/`, which checkpoints share.

A save adds only the rows that are new. No file is ever changed, so a crash cannot harm an earlier checkpoint. A file
that is small, or whose rows the buffer has mostly overwritten, hands the rest on to the next file and is dropped.
"""

import contextlib
import dataclasses
import os
import secrets
import threading
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tf_a3c.experience import replay
from tf_a3c.experience.records import State
from tf_a3c.experience.replay import Rows
from tf_a3c.saving import atomic

FOLDER = "replay"
_SMALL_BYTES = 2**22  # Slow simulators would otherwise leave thousands of tiny files.
_LEAST_IN_USE = 0.25  # Of a file's rows. Copying them any earlier would write more than it frees.
_OBJECT_BYTES = 2000  # What Python adds to a few rows in memory.


@dataclasses.dataclass
class _File:
    numbers: np.ndarray
    size: int
    listed: bool  # In a checkpoint.


class ReplayFiles:
    """Safe from any thread. `rows_since` is the buffer's own, or asks the process that has it."""

    rows_since: Callable[[np.ndarray], Rows | None]

    def __init__(self, folder: Path, rings: int, state: State) -> None:
        """`state` is what `get_state` gave, or the whole buffer as format 1 held it. Nothing is written yet."""
        self._folder, self._lock = folder / FOLDER, threading.RLock()
        self._whole: State = state.pop("data", {})  # Taken out, so that its memory is freed once it is in files.
        self._files: dict[str, _File] = {}  # Oldest first.
        for name in state.get("files", ()):
            with np.load(self._folder / name, allow_pickle=False) as file:
                self._files[name] = _File(file["numbers"], (self._folder / name).stat().st_size, listed=True)
        self._written = np.array(state["written"]) if self._files or self._whole else np.zeros(rings, np.int64)
        self._ring = state.get("ring", 0)
        self.until = self._written  # In each ring, the rows before this need not be fetched again.
        self._waiting: list[Rows] = []
        self._waiting_bytes = 0

    def add(self, rows: Rows) -> None:
        with self._lock:
            if np.array_equal(rows.since, self.until):  # Otherwise another thread has fetched them meanwhile.
                self.until, self._written = rows.until, np.maximum(self._written, rows.until)
                self._hold(rows)

    def catch_up(self) -> None:
        """Fetches what the buffer has now, in pieces, and does not chase a worker that goes on."""
        goal = None
        while (goal is None or (self.until < goal).any()) and (rows := self.rows_since(self.until)):
            goal = rows.written if goal is None else goal
            self.add(rows)

    def read(self) -> Iterator[Rows]:
        """Oldest first, a file at a time."""
        with self._lock:
            self._convert()
            self._write()
            self._forget_missing()
            if not (names := list(self._files)):
                self._written = self.until = np.zeros_like(self._written)
        return map(self._read, names)

    def get_state(self) -> State:
        """Saves all that the buffer has. Rows whose file has been deleted or damaged are fetched again."""
        with self._lock:
            self._convert()
            self._forget_missing()
        while True:
            self.catch_up()
            with self._lock:
                until = self.until
                self._write()
                if self.until is until:
                    for file in self._files.values():
                        file.listed = True
                    return {"files": list(self._files), "written": self._written, "ring": self._ring}

    def names(self) -> list[str]:
        with self._lock:
            return list(self._files)

    def _hold(self, rows: Rows) -> None:
        self._ring = rows.ring
        self._waiting.append(rows)
        self._waiting_bytes += _OBJECT_BYTES + sum(column.nbytes for column in rows.data.values())
        if self._waiting_bytes >= replay.PIECE_BYTES / 2:
            self._write()

    def _write(self) -> None:
        if not self._waiting:
            return
        pieces, dropped = list(self._waiting), []
        later = [rows.numbers for rows in pieces]
        for name, file in reversed(list(self._files.items())):
            in_use = self._in_use(file.numbers)
            if in_use.mean() <= _LEAST_IN_USE or file.size < _SMALL_BYTES:
                try:
                    # Hindsight rewrites rows, and an early version must not be moved past a later one.
                    if (in_use := in_use & ~np.isin(file.numbers, np.concatenate(later))).any():
                        pieces.insert(0, self._read(name).only(in_use))
                    dropped.append(name)
                except Exception:  # Damage can surface from zipfile or NumPy, as almost anything.
                    self._forget(name)
                    continue
            later.append(file.numbers)
        arrays, new = self._merged(pieces), f"{secrets.token_hex(8)}.npz"
        with atomic.replacing(self._folder / new) as partial:
            np.savez(partial, **arrays)
        _uncache(self._folder / new)
        self._files[new] = _File(arrays["numbers"], (self._folder / new).stat().st_size, listed=False)
        self._waiting, self._waiting_bytes = [], 0
        for name in dropped:
            if not self._files.pop(name).listed:
                (self._folder / name).unlink(missing_ok=True)

    def _merged(self, pieces: list[Rows]) -> State:
        """The last version of each row that is in use. A column that an older piece lacks is 0 there."""
        if len(pieces) == 1:
            return {"numbers": pieces[0].numbers, **pieces[0].data}
        numbers = np.concatenate([rows.numbers for rows in pieces])
        kept = len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
        kept = kept[self._in_use(numbers[kept])]
        arrays = {"numbers": numbers[kept]}
        for name, like in pieces[-1].data.items():
            parts = [
                rows.data[name] if name in rows.data else np.zeros((len(rows.numbers), *like.shape[1:]), like.dtype)
                for rows in pieces
            ]
            arrays[name] = np.concatenate(parts)[kept]
        return arrays

    def _in_use(self, numbers: np.ndarray) -> np.ndarray:
        counts, rings = np.divmod(numbers, len(self._written))
        return counts >= self._written[rings] - self._ring

    def _read(self, name: str) -> Rows:
        with np.load(self._folder / name, allow_pickle=False) as file:
            data = dict(file)
        return Rows(data.pop("numbers"), data, self._written, self._written, self._written, self._ring)

    def _forget_missing(self) -> None:
        for name in [name for name in self._files if not (self._folder / name).exists()]:
            self._forget(name)

    def _forget(self, name: str) -> None:
        del self._files[name]
        self.until = np.zeros_like(self._written)

    def _convert(self) -> None:
        """From format 1, which has the part in use of each column, as [rings, rows, ...]."""
        if whole := self._whole:
            written, used = self._written, whole["ages"].shape[1]
            numbers = replay.row_numbers(np.maximum(0, written - used), written)
            size = sum(column.nbytes for column in whole.values())
            for part in filter(len, np.array_split(numbers, 1 + size // replay.PIECE_BYTES)):
                counts, rings = np.divmod(part, len(written))
                data = {name: column[rings, counts % used] for name, column in whole.items()}
                self._hold(Rows(part, data, written, written, written, used))
            self._whole = {}


def _uncache(path: Path) -> None:
    """The next file then reuses its pages. On a virtual machine, new ones can cost more than all the rest of a save."""
    with contextlib.suppress(AttributeError, OSError), path.open("rb") as file:  # macOS and Windows lack the call.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def is_intact(path: Path) -> bool:
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as file:
        return "numbers.npy" in file.namelist() and file.testzip() is None
    return False
