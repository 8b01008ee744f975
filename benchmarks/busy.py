"""The steps a second of each way to train, alone and while another process spins on each core.

python -m benchmarks.busy

Each path is one run, in a process of its own, whose seconds alternate between the two.
"""

import contextlib
import statistics
import sys
import tempfile
import threading
import time

import tf_a3c
from benchmarks.measuring import busy_cores, header, row, run_python, spread
from tf_a3c.algorithms.registry import options_for
from tf_a3c.config.command_line import parse_keywords
from tf_a3c.training.train import launch

SECONDS, ROUNDS = 3, 3
PATHS: dict[str, dict[str, object]] = {
    "the main job": {"env": "Pendulum-v1", "workers": 8},
    "`ppo`, Hopper": {"algo": "ppo", "env": "Hopper-v5"},
    "`ppo`, MinAtar": {"algo": "ppo", "env": "benchmarks.tasks:minatar_breakout"},
    "`sac`, Hopper": {"algo": "sac", "env": "Hopper-v5", "warmup_steps": 100},
    "`pong_fast`": {"preset": "pong_fast"},
}


class Alternate(tf_a3c.Callback):
    def __init__(self) -> None:
        self.rates: dict[bool, list[float]] = {False: [], True: []}  # By whether the cores were busy.

    def on_start(self, run: tf_a3c.Run) -> None:
        threading.Thread(target=self._measure, args=(run,), daemon=True).start()

    def _measure(self, run: tf_a3c.Run) -> None:
        _next_report(run)
        for busy in [False, True] * ROUNDS:
            with busy_cores() if busy else contextlib.nullcontext():
                steps, started = _next_report(run)
                time.sleep(SECONDS)
                later_steps, ended = _next_report(run)
            self.rates[busy].append((later_steps - steps) / (ended - started))
        run.stop()


def _next_report(run: tf_a3c.Run) -> tuple[int, float]:
    """Steps are counted a rollout at a time, so a measurement begins and ends with one."""
    steps = run.steps
    while run.steps == steps:
        time.sleep(0.005)
    return run.steps, time.perf_counter()


def measure(name: str) -> None:
    alternate = Alternate()
    with tempfile.TemporaryDirectory() as folder:
        flags = PATHS[name] | {"max_seconds": 600, "eval_episodes": 0, "seed": 0, "quiet": True, "run_dir": folder}
        launch(parse_keywords(flags, options_for), own_process=True, callbacks=[alternate])
    alone, busy = alternate.rates.values()
    row(name, spread(alone, 0), spread(busy, 0), f"{statistics.median(busy) / statistics.median(alone):.0%}")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        header("steps/s", "Alone", "Busy", "Share")
        for name in PATHS:
            print(run_python("-m", "benchmarks.busy", name).output.splitlines()[-1], flush=True)
