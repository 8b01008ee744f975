"""One run of a sweep, in a process of its own, here or on Ray. Its evaluations come back as it trains."""

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_a3c.config import flag_files
from tf_a3c.config.defaults import BUDGETS
from tf_a3c.config.settings import OPTIONS
from tf_a3c.errors import UsageError, one_line
from tf_a3c.programs import Program, python_running
from tf_a3c.storage import atomic
from tf_a3c.storage.run_folder import read_table

_POLL_SECONDS = 0.2


class Progress(NamedTuple):
    spent: float = 0.0  # The share of the budget at the last evaluation.
    scores: dict[str, float] | None = None  # For each kind of --score; None before the first evaluation.
    failure: str | None = None


# Its last item is the outcome. Closing it stops the run.
Job = Generator[Progress, None, None]
StartJob = Callable[[dict[str, Any], Path], Job]


def local(settings: dict[str, Any], folder: Path) -> Job:
    """A run that was cut short resumes, and a finished one is only read."""
    failure = None
    if not _is_finished(folder):
        with tempfile.TemporaryDirectory() as scratch:
            atomic.write_text(flags := Path(scratch, "run.flags"), flag_files.write(settings))
            arguments = [f"--flagfile={flags}", f"--run_dir={folder}", "--resume"]
            program = Program([*python_running("tf_a3c.main"), *arguments])
            try:
                while program.status() is None:
                    time.sleep(_POLL_SECONDS)
                    yield _progress(folder)
                if program.status():
                    line = program.last_line()
                    failure = line[7:] if line.startswith("error: ") else f"it {program.ending()}"
            finally:
                program.end(patience=0)
    progress = _progress(folder)
    yield progress._replace(failure=failure or (None if progress.scores else "it has no evaluation"))


def on_ray(settings: dict[str, Any], folder: Path) -> Job:
    """Nodes need no shared disk: a run's files are sent back when it ends. One that was cut short starts again."""
    import ray

    if _is_finished(folder):
        yield from local(settings, folder)
        return
    messages = ray.remote(num_cpus=1, max_retries=0)(_remote_job).remote(settings, os.getcwd())
    try:
        for reference in messages:
            message = ray.get(reference)
            if isinstance(message, Progress):
                yield message
            else:
                with atomic.replacing(folder / message[0]) as partial:
                    partial.write_bytes(message[1])
    except ray.exceptions.RayError as error:
        yield Progress(failure=f"Ray lost it ({one_line(error)})")
    finally:
        ray.cancel(messages)


def _remote_job(settings: dict[str, Any], working_folder: str) -> Generator[Any, None, None]:
    with contextlib.suppress(OSError):  # Where the user's modules are, if this node has it.
        os.chdir(working_folder)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(local(settings, Path(folder))) as job:
        yield from job
        # The summary goes last, since it marks the run as finished.
        for path in sorted(Path(folder).rglob("*"), key=lambda path: path.name == "summary.json"):
            if path.is_file():
                yield str(path.relative_to(folder)), path.read_bytes()


def _is_finished(folder: Path) -> bool:
    try:
        stopped_by = json.loads((folder / "summary.json").read_text())["stopped_by"]
    except (OSError, ValueError, KeyError):
        return False
    return stopped_by in (*BUDGETS, "target_return")


def _progress(folder: Path) -> Progress:
    try:
        table = read_table(folder / "eval.csv")
        budget = flag_files.read([("flagfile", str(folder / "config.flags"))], OPTIONS)
    except UsageError:  # It is still starting.
        return Progress()
    steps, means = table["steps"], table["mean_return"]
    if not len(steps):
        return Progress()
    spent = max(table[unit][-1] / budget.get(f"max_{unit}", np.inf) for unit in ("steps", "seconds"))
    area = np.trapezoid([means[0], *means], [0, *steps]) / max(1, steps[-1])
    return Progress(min(1.0, spent), {"last": means[-1], "best": means.max(), "area": area})
