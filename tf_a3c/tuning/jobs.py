"""One run of a sweep, in a process of its own, here or on Ray. Its evaluations come back as it trains."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_a3c.config import flag_files
from tf_a3c.config.defaults import BUDGETS
from tf_a3c.envs import trust
from tf_a3c.errors import UsageError, one_line
from tf_a3c.runtimes.subprocesses import Program, python_running
from tf_a3c.saving import atomic
from tf_a3c.saving.run_folder import read_summary, saved_flags
from tf_a3c.saving.tables import read_table

_POLL_SECONDS = 0.2
_SCORE = "score.json"


class Standing(NamedTuple):
    spent: float = 0.0  # The share of the budget at the last evaluation.
    scores: dict[str, float] | None = None  # For each kind of --score; None before the first evaluation.
    failure: str | None = None
    evaluations: int = 0


# Its last item is the outcome. Closing it stops the run.
Job = Generator[Standing, None, None]
StartJob = Callable[[dict[str, object], Path], Job]


def local(settings: dict[str, object], folder: Path) -> Job:
    """A run that was cut short resumes, and a finished one is only read."""
    if not is_finished(folder):
        (folder / _SCORE).unlink(missing_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            atomic.write_text(flags := Path(scratch, "run.flags"), flag_files.write(settings))
            arguments = [f"--flagfile={flags}", f"--run_dir={folder}", "--resume"]
            program = Program([*python_running("tf_a3c.main"), *arguments])
            try:
                while program.status() is None:
                    time.sleep(_POLL_SECONDS)
                    with contextlib.suppress(UsageError):  # It is still starting.
                        yield _standing(folder)
                if program.status():
                    line = program.last_line()
                    yield Standing(failure=line[7:] if line.startswith("error: ") else f"it {program.ending()}")
                    return
            finally:
                program.end(patience=0)
    yield _outcome(folder)


def on_ray(settings: dict[str, object], folder: Path) -> Job:
    """Nodes need no shared disk: a run's files are sent back when it ends. One that was cut short starts again."""
    import ray

    if is_finished(folder):
        yield from local(settings, folder)
        return
    messages = ray.remote(num_cpus=1, max_retries=0)(_remote_job).remote(settings, os.getcwd())
    try:
        for reference in messages:
            message = ray.get(reference)
            if isinstance(message, Standing):
                yield message
            else:
                if message[0] == "config.flags":  # The node has remembered it in a home of its own.
                    trust.remember(settings, message[1].decode())
                with atomic.replacing(folder / message[0]) as partial:
                    partial.write_bytes(message[1])
    except ray.exceptions.RayError as error:
        yield Standing(failure=f"Ray lost it ({one_line(error)})")
    finally:
        ray.cancel(messages)


def _remote_job(settings: dict[str, object], working_folder: str) -> Iterator[Standing | tuple[str, bytes]]:
    with contextlib.suppress(OSError):  # Where the user's modules are, if this node has it.
        os.chdir(working_folder)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(local(settings, Path(folder))) as job:
        yield from job
        # The summary goes last, since it marks the run as finished.
        for path in sorted(Path(folder).rglob("*"), key=lambda path: path.name == "summary.json"):
            if path.is_file():
                yield str(path.relative_to(folder)), path.read_bytes()


def is_finished(folder: Path) -> bool:
    return read_summary(folder).get("stopped_by") in (*BUDGETS, "target_return")


def _outcome(folder: Path) -> Standing:
    """A finished run's scores are kept in score.json, so that no later damage to its tables can change them."""
    path = folder / _SCORE
    try:
        stored = json.loads(path.read_bytes())
        scores = {kind: float(stored[kind]) for kind in ("last", "best", "area")}
        kept = Standing(1.0, scores, evaluations=int(stored["evaluations"]))
    except (OSError, ValueError, TypeError, KeyError):
        kept = Standing()
    try:
        found = _standing(folder)
        scored = read_summary(folder).get("best_eval_return") is not None
        if found.evaluations < max(kept.evaluations, scored):
            raise UsageError(f"{folder / 'eval.csv'} has lost rows. Put back a whole copy.")
    except UsageError as error:
        if not kept.scores:
            raise
        print(f"warning: {error} The run keeps the score that it had.", file=sys.stderr)
        return kept
    if found.evaluations > kept.evaluations:
        atomic.write_text(path, json.dumps({**(found.scores or {}), "evaluations": found.evaluations}) + "\n")
        return found
    return kept if kept.scores else Standing(failure="it has no evaluation")


def _standing(folder: Path) -> Standing:
    table, budget = read_table(folder / "eval.csv"), saved_flags(folder, *BUDGETS)
    steps, means = table["steps"], table["mean_return"]
    if not len(steps):
        return Standing()
    spent = max(table[unit][-1] / budget.get(f"max_{unit}", np.inf) for unit in ("steps", "seconds"))
    area = np.trapezoid([means[0], *means], [0, *steps]) / max(1, steps[-1])
    return Standing(min(1.0, spent), {"last": means[-1], "best": means.max(), "area": area}, evaluations=len(steps))
