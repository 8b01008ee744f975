"""Everything that a run saves, periodically and at its end: checkpoint, exports, summary and plots."""

import importlib.metadata
import json
import platform
import time
from pathlib import Path
from typing import Any

from tf_a3c import planning
from tf_a3c.config.values import as_text
from tf_a3c.envs import atari
from tf_a3c.experience.records import Snapshot
from tf_a3c.models.backend import keras, tf
from tf_a3c.monitoring.recorder import Recorder
from tf_a3c.storage import atomic, checkpoints, exports, run_folder
from tf_a3c.store import Store
from tf_a3c.version import VERSION

_PLOTTING_SHARE = 0.01  # Of the run's time. Plots read the whole of episodes.csv, which grows.


class Saver:
    def __init__(self, folder: Path, plan: planning.Plan, store: Store, recorder: Recorder) -> None:
        self._folder, self._plan, self._store, self._recorder = folder, plan, store, recorder
        self.last_checkpoint = plan.checkpoint[0] if plan.checkpoint else None
        self._exported: dict[str, Snapshot] = {}
        self._plot_after = 0.0

    def checkpoint(self, schedule_state: dict[str, Any]) -> None:
        # Under one lock, so that the tables hold exactly the episodes that the counters have counted.
        with self._store.lock:
            store_state, news = self._store.get_state(), self._store.take_news()
        self._recorder.record(news)
        config = self._plan.config
        state = {
            "identity": planning.identity(config, self._plan.task),
            "store": store_state,
            "recorder": self._recorder.get_state(),
            "schedule": schedule_state,
        }
        steps = store_state["ledger"]["steps"]
        self.last_checkpoint = checkpoints.save(self._folder / "checkpoints", steps, state, config.keep_checkpoints)

    def export(self) -> None:
        recorder = self._recorder
        for name, snapshot, score in (
            ("best", recorder.best, recorder.best_return),
            ("export", self._store.pull(), None),
        ):
            if snapshot and snapshot is not self._exported.get(name):
                exports.write(self._folder / name, self._store.networks, snapshot, self._plan.settings, score)
                self._exported[name] = snapshot

    def summarise(self, stopped_by: str | None) -> dict[str, Any]:
        """`stopped_by` is None while the run goes on."""
        config, ledger, settings = self._plan.config, self._store.ledger, self._plan.settings
        libraries = {name: importlib.metadata.version(name) for name in ("gymnasium", "ale-py", "numpy")}
        summary = {
            "format_version": run_folder.FORMAT_VERSION,
            "env": as_text(config.env),
            "algo": config.algo,
            "seed": config.seed,
            "steps": ledger.steps,
            "episodes": ledger.episodes,
            "updates": ledger.updates,
            "seconds": round(ledger.seconds, 3),
            "steps_per_second": round(ledger.steps / ledger.seconds, 1) if ledger.seconds else 0.0,
            "stopped_by": stopped_by,
            "best_eval_return": self._recorder.best_return,
            "mean_staleness": round(ledger.total_staleness / max(1, ledger.updates), 3),
            "protocol": {name: settings[name] for name in atari.PROTOCOL if name in settings},
            "versions": {
                "tf_a3c": VERSION, "python": platform.python_version(),
                "tensorflow": tf.__version__, "keras": keras.__version__, **libraries,
            },
        }  # fmt: skip
        atomic.write_text(self._folder / "summary.json", json.dumps(summary, indent=2) + "\n")
        return summary

    def plot(self, only_if_cheap: bool) -> None:
        started = time.monotonic()
        if only_if_cheap and started < self._plot_after:
            return
        from tf_a3c.monitoring import plots

        title = f"{as_text(self._plan.config.env)}, {self._plan.config.algo}"
        curves = plots.Curves.read(self._folder)
        for axis in plots.AXES:
            plots.draw({title: [curves]}, axis, title, self._folder / "plots" / f"{axis}.png")
        self._plot_after = started + (time.monotonic() - started) / _PLOTTING_SHARE
