"""What a large replay costs to resume and to save, and what many runs leave behind in one process.

python -m benchmarks.saving [resuming] [share] [shapes]
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces

import tf_a3c
from benchmarks.measuring import header, reported, row
from benchmarks.tasks import Step
from tf_a3c.models import backend
from tf_a3c.training.run import Supervisor

WIDTH = 7000
ROWS = 2 * 10**9 // (4 * WIDTH)  # 2 GB.
CALLS = 20
# Few updates of a small network, so that the replay is most of the run.
_FLAGS: dict[str, Any] = {"algo": "dqn", "hidden_sizes": 8, "updates_per_step": 0.01, "eval_episodes": 0, "seed": 0}
_PEAK = """
import json, resource, sys, tf_a3c
tf_a3c.train("benchmarks.saving:Wide", resume=True, quiet=True, **json.loads(sys.argv[1]))
print(json.dumps({"bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}))
"""
_stepped_at: list[float] = []


class Wide(gym.Env):
    """Once it has filled the replay, a step sleeps `seconds`."""

    observation_space, action_space = spaces.Box(0, 1, (WIDTH,)), spaces.Discrete(2)

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds, self._steps = seconds, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.random(WIDTH, np.float32), {}

    def step(self, action: int) -> Step:
        self._steps += 1
        if self._seconds and self._steps > ROWS:
            time.sleep(self._seconds)
        _stepped_at.append(time.monotonic())
        return self.np_random.random(WIDTH, np.float32), float(action), False, self._steps % 1000 == 0, {}


def _gigabytes_saved(run_dir: str) -> str:
    return f"{sum(path.stat().st_size for path in Path(run_dir, 'checkpoints').rglob('*.npz')) / 1e9:.2f}"


def resuming() -> None:
    """The kernel's own peak, since sampling could miss a brief copy."""
    header("a replay of 4 GB, half full", "peak GB", "GB on disk", "seconds")
    with tempfile.TemporaryDirectory() as run_dir:
        for label, steps in (("first run", ROWS), ("resumed", ROWS + 1000)):
            flags = _FLAGS | {"run_dir": run_dir, "replay_size": 2 * ROWS, "max_steps": steps}
            outcome = reported("-c", _PEAK, json.dumps(flags))
            peak = outcome.summary["bytes"] / 1e9
            row(label, f"{peak:.2f}", _gigabytes_saved(run_dir), f"{outcome.process_seconds:.0f}")


def _saving(step_seconds: float) -> None:
    """Workers go on during a save, so its cost is the steps by which they then fall short of their usual rate."""
    saves, save = list[tuple[float, float]](), Supervisor._save

    def timed(run: Supervisor, last: bool = False) -> Path | None:
        started, path = time.monotonic(), save(run, last)
        saves.append((started, time.monotonic()))
        return path

    _stepped_at.clear()
    flags: dict[str, Any] = _FLAGS | {"env_kwargs": {"seconds": step_seconds}, "max_steps": 10**9, "max_seconds": 150}
    with tempfile.TemporaryDirectory() as run_dir, mock.patch.object(Supervisor, "_save", timed):
        tf_a3c.train(Wide, run_dir=run_dir, replay_size=ROWS, quiet=True, **flags)
        on_disk = _gigabytes_saved(run_dir)
    (_, since), *saves = [(start, end) for start, end in saves if start > _stepped_at[ROWS]]  # With a full replay.
    times = np.array([at for at in _stepped_at if at > since])
    during = np.any([(start <= times) & (times <= end) for start, end in saves], axis=0)
    whole, saving = saves[-1][1] - since, sum(end - start for start, end in saves)
    rate = (~during).sum() / (whole - saving)
    shares = f"{saving / whole:.1%}", f"{(saving - during.sum() / rate) / whole:.1%}"
    row(f"{rate * 4 * WIDTH / 1e6:.0f}", on_disk, len(saves), *shares, f"{np.diff(times).max():.2f}")


def share() -> None:
    """A save writes the new rows, so its cost follows their rate. Without a sleep, all 2 GB may be new each time."""
    header("MB of new rows/s", "GB on disk", "saves", "time with a save under way", "steps lost", "longest pause, s")
    for step_seconds in (0.001, 0.0):
        _saving(step_seconds)


def shapes() -> None:
    """Compiled code is freed every few calls, so the highest of each five is what should stay level."""
    megabytes, seconds = [], []
    for width in [*range(32, 32 + CALLS), *[64] * 3]:
        with tempfile.TemporaryDirectory() as run_dir:
            started, brief = time.monotonic(), dict[str, Any](max_steps=1100, workers=1, eval_episodes=0, seed=0)
            tf_a3c.train("Pendulum-v1", algo="ppo", hidden_sizes=(width, 32), run_dir=run_dir, quiet=True, **brief)
            seconds.append(time.monotonic() - started)
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    header("calls, each with a new shape", "resident MB after each", "highest")
    for first in range(0, CALLS, 5):
        five = megabytes[first : first + 5]
        row(f"{first + 1}–{first + 5}", "; ".join(f"{it:,.0f}" for it in five), f"{max(five):,.0f}")
    print(f"\nA call takes {np.median(seconds[:CALLS]):.1f} s with a new shape, and {seconds[-1]:.1f} s with the last.")


if __name__ == "__main__":
    backend.size_thread_pools(1)
    for part in sys.argv[1:] or ("resuming", "share", "shapes"):
        {"resuming": resuming, "share": share, "shapes": shapes}[part]()
