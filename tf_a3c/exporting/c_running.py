"""Compiles an exported C file with this machine's compiler, and calls it."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout, BoxActions
from tf_a3c.errors import UsageError
from tf_a3c.exporting import c_source
from tf_a3c.exporting.comparison import Runner

COMPILER = "cc"  # Not $CC, which for those who want C is often a cross-compiler.


def load(path: Path) -> Callable[..., None]:
    """NAME_act. It takes NumPy arrays of the C types, or None."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = Path(folder, "actor.so")
        command: list[str | Path] = [COMPILER, "-std=c99", "-shared", "-fPIC", path.absolute(), "-o", library, "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
            act = ctypes.CDLL(str(library))[f"{c_source.prefix(path)}_act"]
        except (subprocess.CalledProcessError, OSError) as error:
            cause = " ".join(str(getattr(error, "stderr", None) or error).split())[:300]
            raise UsageError(
                f"{COMPILER} cannot build and run the C file to check it ({cause}). Mend that, or take {COMPILER} off "
                "the PATH to export without the check."
            ) from None
    act.restype = None
    return lambda *arrays: act(*(None if it is None else it.ctypes.data_as(ctypes.c_void_p) for it in arrays))


def runner(path: Path, layout: ActionLayout, recurrent: bool) -> Runner:
    """Gives what the other formats do, so a choice comes back as scores: 0 for the option taken, and -1 for others."""
    act, ends = load(path), np.cumsum([part.size for part in layout.parts])

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        state = np.hstack(arrays[-2:], dtype=np.float32) if recurrent else None
        observation = np.concatenate(arrays[:-2] if recurrent else arrays, axis=None, dtype=np.float32)
        act(observation, None, state, action := np.empty(layout.width, np.float32))
        results = [
            values if isinstance(part, BoxActions) else _as_scores(values, *spaces.categories(part.space))
            for part, values in zip(layout.parts, np.split(action, ends[:-1]))
        ]
        return [result[None] for result in results] + ([] if state is None else np.split(state, 2, axis=1))

    return run


def _as_scores(picks: np.ndarray, counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """All NaN for a pick that is not an option."""
    taken = [np.arange(start, start + count) == pick for pick, count, start in zip(picks, counts, starts)]
    return np.concatenate([flags - (1.0 if flags.any() else np.nan) for flags in taken])
