"""Checkpoints: `checkpoints/<steps>.npz`, a zip of plain arrays and one JSON tree that names them.

The zip's checksums reveal damage, and nothing in it is pickled.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tf_a3c.errors import UsageError, one_line
from tf_a3c.experience.records import State
from tf_a3c.saving import atomic

FORMAT_VERSION = 1


def save(folder: Path, steps: int, state: State, keep: int, spare: Path | None = None) -> Path:
    """Older checkpoints go only once the new one is safely on disk, and `spare` stays."""
    arrays: State = {}

    def set_aside(array: np.ndarray | np.generic) -> object:
        if isinstance(array, np.generic):
            return array.item()
        name = f"array_{len(arrays)}"
        arrays[name] = array
        return {"__array__": name}

    tree = json.dumps({"format_version": FORMAT_VERSION, **state}, default=set_aside)
    path = folder / f"{steps}.npz"
    with atomic.replacing(path) as partial:
        np.savez(partial, tree=np.frombuffer(tree.encode(), np.uint8), **arrays)
    for old in [other for other in _newest_first(folder) if other not in (path, spare)][keep - 1 :]:
        old.unlink(missing_ok=True)
    return path


def storable(value: object) -> bool:
    """Whether `save` takes it: JSON, with arrays of numbers anywhere."""

    def numbers_only(array: object) -> None:
        if not (isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf"):
            raise TypeError

    try:
        json.dumps(value, default=numbers_only)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def absent_workers(schedule_state: State) -> list[int]:
    """Those that were in mid-step. A checkpoint with none is whole."""
    return [index for index, state in enumerate(schedule_state.get("workers", ())) if not state]


def load_latest(folder: Path, warn: Callable[[str], None]) -> tuple[Path, State] | None:
    """The newest checkpoint that is undamaged, or None if there never was one."""
    paths = _newest_first(folder)
    for path in paths:
        try:
            return path, load(path)
        except UsageError:
            raise
        except Exception as error:  # Damage can surface from zipfile, NumPy or JSON, as almost anything.
            warn(f"the checkpoint {path} is damaged ({one_line(error)}). Using the one before it.")
    if paths:
        raise UsageError(f"every checkpoint in {folder} is damaged. Start a new run with --init_from={folder.parent}.")
    return None


def set_aside_after(path: Path) -> None:
    """Renames the damaged checkpoints that follow `path`, so that they are not kept in place of good ones."""
    for later in _newest_first(path.parent):
        if int(later.stem) > int(path.stem):
            later.replace(later.with_suffix(".damaged"))


def _newest_first(folder: Path) -> list[Path]:
    return sorted((p for p in folder.glob("*.npz") if p.stem.isdecimal()), key=lambda p: -int(p.stem))


def load(path: Path) -> State:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        text = archive["tree"].tobytes()
        version = json.loads(text)["format_version"]
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{path} has checkpoint format {version}; this tf_a3c reads up to {FORMAT_VERSION}. Upgrade tf_a3c."
            )
        return json.loads(text, object_hook=lambda node: archive[node["__array__"]] if "__array__" in node else node)
