"""One TCP episode, saved as a table and a picture."""

import csv
import itertools
from pathlib import Path

import numpy as np

COLUMNS = ("seconds", "flow", "window_bytes", "rtt_ms", "throughput_mbps", "lost", "utility", "action", "reward")
_PLOTTED = {"window_bytes": "window, bytes", "rtt_ms": "RTT, ms", "action": "action", "reward": "reward"}


def save(folder: Path, rows: list[dict[str, float]]) -> None:
    """Under the first free number, so that neither workers nor later runs overwrite one another."""
    for number in itertools.count():
        path = folder / f"episode_{number}.csv"
        try:
            with path.open("x", newline="") as file:
                writer = csv.DictWriter(file, COLUMNS)
                writer.writeheader()
                writer.writerows(rows)
            break
        except FileExistsError:
            continue
    _plot({name: np.array([row[name] for row in rows]) for name in COLUMNS}, path.with_suffix(".png"))


def _plot(columns: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    panels = figure.subplots(len(_PLOTTED), sharex=True)
    for axes, (name, label) in zip(panels, _PLOTTED.items()):
        for flow in np.unique(columns["flow"]):
            mine = columns["flow"] == flow
            axes.plot(columns["seconds"][mine], columns[name][mine], "." if name == "action" else "-")
        axes.set_ylabel(label)
        axes.grid(alpha=0.3)
    panels[-1].set_xlabel("simulated seconds")
    figure.align_ylabels()
    figure.savefig(path, dpi=90)
