"""Learning curves from a run folder's tables."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tf_a3c.errors import UsageError
from tf_a3c.storage import atomic
from tf_a3c.storage.run_folder import COLUMNS

AXES = {"steps": "steps", "time": "seconds"}
_POINTS = 200


@dataclasses.dataclass(frozen=True)
class Curves:
    label: str
    episodes: dict[str, np.ndarray]
    evaluations: dict[str, np.ndarray]

    @classmethod
    def read(cls, run_dir: Path, label: str) -> "Curves":
        return cls(label, _read_table(run_dir / "episodes.csv"), _read_table(run_dir / "eval.csv"))


def draw(runs: list[Curves], axis: str, title: str, path: Path) -> None:
    """Training returns beside evaluation scores, against "steps" or "time"."""
    column = AXES[axis]
    figure = Figure(figsize=(10, 3.8), layout="constrained")  # No pyplot, so no window and no global state.
    training, evaluation = figure.subplots(1, 2, sharex=True, sharey=True)
    for number, run in enumerate(runs):
        colour, label = f"C{number % 10}", _literal(run.label)
        _draw_training(training, run.episodes[column], run.episodes["return"], colour, label)
        x, alone = run.evaluations[column], len(runs) == 1
        evaluation.plot(x, run.evaluations["mean_return"], ".-", color=colour, label="mean" if alone else None)
        if alone:
            evaluation.plot(x, run.evaluations["best_return"], ":", color="C1", label="best episode")
    training.set(title="training episodes (mean, and 10–90%)", ylabel="return")
    evaluation.set(title="evaluation")
    for axes in (training, evaluation):
        axes.set_xlabel(column)
        axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
        axes.grid(alpha=0.3)
    (evaluation if len(runs) == 1 else training).legend(loc="lower right")
    figure.suptitle(_literal(title))
    with atomic.replacing(path) as partial:
        figure.savefig(partial, dpi=100)


def _draw_training(axes: Any, x: np.ndarray, returns: np.ndarray, colour: str, label: str) -> None:
    bins = np.array_split(np.arange(len(x)), max(1, min(_POINTS, max(len(x) // 10, min(len(x), 20)))))
    points = [(x[b].mean(), returns[b].mean(), *np.percentile(returns[b], [10, 90])) for b in bins if len(b)]
    centre, mean, low, high = np.array(points).reshape(-1, 4).T
    axes.fill_between(centre, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(centre, mean, color=colour, label=label)


def _literal(text: str) -> str:
    """Matplotlib reads $…$ as maths, and hides labels that begin with _."""
    return text.replace("$", r"\$").replace("_", " _", text.startswith("_"))


def _read_table(path: Path) -> dict[str, np.ndarray]:
    names = COLUMNS[path.name].split(",")
    try:
        lines = [line.replace('"', "") for line in path.read_text("utf-8-sig").splitlines() if line.strip(", \t")]
        if [name.strip() for name in lines[0].split(",")] != names:
            raise ValueError(f"its header is not {COLUMNS[path.name]}")
        if lines[-1].count(",") < len(names) - 1 or lines[-1].endswith((",", "-", "e")):
            lines.pop()  # A run that is writing, or was killed, can leave half a row.
        with warnings.catch_warnings(action="ignore"):  # About a table with no rows yet.
            rows = np.loadtxt(lines[1:], delimiter=",", ndmin=2)
        return dict(zip(names, rows.T if len(rows) else np.zeros((len(names), 0)), strict=True))
    except (OSError, ValueError, IndexError) as error:
        cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise UsageError(f"cannot read {path}: {cause}. Give a run folder as training wrote it.") from None
