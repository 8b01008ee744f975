"""The run folder: claiming it, and its tables."""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tf_a3c.errors import UsageError
from tf_a3c.storage import atomic

FORMAT_VERSION = 1  # Of summary.json and the tables.
COLUMNS = {
    "episodes.csv": "episode,worker,steps,seconds,length,return",
    "eval.csv": "steps,seconds,mean_return,std_return,best_return",
}


class RunFolder:
    """Held by one process from before anything is read until the run ends."""

    SETTINGS = "config.flags"
    CONTENTS: tuple[str, ...] = ("log.txt", *COLUMNS, "summary.json", "checkpoints", "export", "best", "plots")

    def __init__(self, run_dir: str | None, env_name: str, resume: bool) -> None:
        try:
            self._made: list[Path] = []
            self.path = self._make(Path(run_dir).expanduser()) if run_dir else self._make_new(env_name)
            (self.path / ".lock").touch()  # The lock would report a folder that refuses this as busy.
            self._lock = filelock.FileLock(self.path / ".lock", thread_local=False)
            self._lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UsageError(f"another run is writing to {run_dir}. Stop it, or choose another --run_dir.") from None
        except OSError as error:
            raise UsageError(
                f"cannot write to {run_dir or 'runs/'}: {error.strerror}. Choose another --run_dir."
            ) from None
        self.holds_run = (self.path / self.SETTINGS).is_file()
        in_the_way = [name for name in (self.SETTINGS, *self.CONTENTS) if (self.path / name).exists()]
        if in_the_way and not (resume and self.holds_run):
            self.close()
            if self.holds_run:
                raise UsageError(f"{self.path} already holds a run. Add --resume, or choose another --run_dir.")
            raise UsageError(f"{self.path / in_the_way[0]} would be overwritten. Choose another --run_dir.")

    def remove_partial_files(self) -> None:
        for partial in self.path.glob(f"*/{atomic.PARTIAL_PREFIX}*"):
            partial.unlink()

    def close(self) -> None:
        """A run that never began leaves nothing behind."""
        self._lock.release()
        if not (self.path / self.SETTINGS).exists():
            with contextlib.suppress(OSError):
                (self.path / ".lock").unlink(missing_ok=True)
                for folder in self._made:
                    folder.rmdir()

    def _make(self, path: Path, exist_ok: bool = True) -> Path:
        missing = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=exist_ok)
        self._made = missing
        return path

    def _make_new(self, env_name: str) -> Path:
        name = re.sub(r"[^\w.-]+", "-", env_name).strip("-.")[-80:] + time.strftime("_%Y%m%d-%H%M%S")
        for suffix in ("", *(f"_{number}" for number in range(2, 1000))):
            with contextlib.suppress(FileExistsError):
                return self._make(Path("runs", name + suffix), exist_ok=False)
        raise UsageError(f"cannot make a new folder like runs/{name}. Add --run_dir.")


class SweepFolder(RunFolder):
    SETTINGS = "sweep.flags"
    CONTENTS = ("config.flags", "results.csv", "bands.png", "study.db", "trials.csv", "best.flags")


class Table:
    """One of the CSV files. On resuming, rows written after the checkpoint are cut off: they will recur."""

    def __init__(self, path: Path, size_at_checkpoint: int) -> None:
        self._file = path.open("ab", buffering=0)
        self.size = min(size_at_checkpoint, path.stat().st_size)
        self._file.truncate(self.size)
        self._unwritten = b"" if self.size else f"{COLUMNS[path.name]}\n".encode()
        self.append([])

    def append(self, rows: Iterable[Iterable[Any]]) -> None:
        """Rows that a full disk refuses are kept for the next call."""
        lines = (",".join(f"{v:.10g}" if isinstance(v, float) else str(v) for v in row) + "\n" for row in rows)
        self._unwritten += "".join(lines).encode()
        while self._unwritten:
            written = self._file.write(self._unwritten)
            self._unwritten, self.size = self._unwritten[written:], self.size + written

    def sync(self) -> int:
        self.append([])
        os.fsync(self._file.fileno())
        return self.size

    def close(self) -> None:
        self._file.close()


def read_table(path: Path) -> dict[str, np.ndarray]:
    names = COLUMNS[path.name].split(",")
    try:
        lines = [line.replace('"', "") for line in path.read_text("utf-8-sig").splitlines() if line.strip(", \t")]
        if [name.strip() for name in lines[0].split(",")] != names:
            raise ValueError(f"its header is not {COLUMNS[path.name]}")
        if lines[-1].count(",") < len(names) - 1 or lines[-1].endswith((",", "-", "e")):
            lines.pop()  # A run that is writing, or was killed, can leave half a row.
        rows = np.loadtxt(lines[1:], delimiter=",", ndmin=2) if lines[1:] else np.zeros((0, len(names)))
        return dict(zip(names, rows.T, strict=True))
    except (OSError, ValueError, IndexError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise UsageError(f"cannot read {path}: {cause}. Give a run folder as training wrote it.") from None
