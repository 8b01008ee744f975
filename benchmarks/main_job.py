"""The main job, as users run it: on twenty new seeds, in a race, from Python, and for ten times its usual length.

python -m benchmarks.main_job [--peers=PYTHON] [seeds] [race] [start] [function] [long]
"""

import argparse
import functools
import math
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.measuring import header, ours, peer, row, run_python, spread, trained
from benchmarks.rates import SECONDS, side_by_side
from tf_a3c.saving.tables import read_table

FLAGS = "--env=Pendulum-v1", "--workers=8"
SEEDS = range(6000, 6020)
USUAL_STEPS = 10**6
TARGET = -200

_KERAS_ALONE = """
import sys; sys.modules["tf_a3c"] = None
import gymnasium, keras
actor, envs = keras.models.load_model(sys.argv[1], compile=False), gymnasium.make_vec("Pendulum-v1", 100, "sync")
observations, total = envs.reset(seed=0)[0], 0
for _ in range(200):
    observations, rewards, *_ = envs.step(actor(observations).numpy())
    total += rewards.mean()
print(total)
"""
_TRAIN = """
import json, pathlib, sys, tf_a3c
seed, seconds, folder = sys.argv[1:]
tf_a3c.train(env="Pendulum-v1", workers=8, seed=int(seed), max_seconds=int(seconds), run_dir=folder)
print(json.loads(pathlib.Path(folder, "summary.json").read_text())["steps_per_second"])
"""


def seeds() -> None:
    """The last policy of each, and its worst evaluation after the first that reached −200."""
    header("seed", "last policy on reset seeds 0–99", "steps to −200", "worst evaluation after", "warnings")
    scores = []
    for seed in SEEDS:
        with trained(*FLAGS, f"--seed={seed}") as (outcome, run_dir):
            actor, table = run_dir / "export" / "actor.h5", read_table(run_dir / "eval.csv")
            scores.append(float(run_python("-c", _KERAS_ALONE, str(actor)).output.split()[-1]))
            first = np.argmax(table["mean_return"] >= TARGET)
            worst, warnings = table["mean_return"][first:].min(), outcome.output.count("warning:")
            when = table["steps"][first + table["mean_return"][first:].argmin()]
            row(seed, f"{scores[-1]:.1f}", f"{table['steps'][first]:,.0f}", f"{worst:.0f} at {when:,.0f}", warnings)
    row("all", spread(scores), "", "", "")


def race(python: str | None) -> None:
    """Peers have the zoo's settings and its budget, and are scored after as many steps as we were."""
    header(f"Pendulum-v1 to {TARGET}", "training seconds", "whole process", "steps")
    runs: dict[str, list[tuple[float, float, float]]] = {}
    for seed in SEEDS[:3]:
        with trained(*FLAGS, f"--seed={seed}", f"--target_return={TARGET}") as (mine, run_dir):
            interval = mine.summary["steps"] // len(read_table(run_dir / "eval.csv")["steps"])
        outcomes = {"tf_a3c": mine}
        flags = "--algo=PPO", "--zoo", f"--seed={seed}", f"--target={TARGET}", f"--target_steps={interval}"
        outcomes["SB3 PPO"] = peer(*flags, "--seconds=inf", python=python)
        outcomes["SBX PPO"] = peer(*flags, "--seconds=inf", "--sbx", python=python)
        for name, outcome in outcomes.items():
            found = outcome.summary
            figures = found["seconds"], outcome.process_seconds - found.get("scoring_seconds", 0), found["steps"]
            reached = found.get("reached", found.get("stopped_by") == "target_return")
            runs.setdefault(name, []).append(figures if reached else (math.inf,) * 3)
    for name, found_runs in runs.items():
        seconds, whole, steps = zip(*found_runs)
        row(name, spread(seconds), spread(whole), f"{statistics.median(steps):,.0f}")


def start() -> None:
    """The race's time outside training, beside a process that does nothing but import."""
    outside, bare = [], []
    for seed in SEEDS[:5]:
        outcome = ours(*FLAGS, f"--seed={seed}", f"--target_return={TARGET}")
        outside.append(outcome.process_seconds - outcome.summary["seconds"])
        bare.append(run_python("-c", "import tensorflow, keras").process_seconds)
    header("seconds outside training", "importing TensorFlow and Keras", "ratio")
    row(spread(outside), spread(bare), f"{statistics.median(outside) / statistics.median(bare):.2f}")


def function() -> None:
    def from_python(seed: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return float(run_python("-c", _TRAIN, str(seed), str(SECONDS), folder).output.split()[-1])

    def command(seed: int) -> float:
        return ours(*FLAGS, f"--seed={seed}", f"--max_seconds={SECONDS}").summary["steps_per_second"]

    side_by_side("Steps", {"`train()`": from_python, "the command": command})


def long() -> None:
    """A usual run on each side of the long one shows how far the machine's own speed moved."""
    header("steps", "steps/s", "in its first and last million", "peak MB")
    for steps in (USUAL_STEPS, 10 * USUAL_STEPS, USUAL_STEPS):
        with trained(*FLAGS, "--seed=0", f"--max_steps={steps}") as (outcome, run_dir):
            ends = "; ".join(f"{_rate(run_dir, first):,.0f}" for first in (0, steps - USUAL_STEPS))
            row(f"{steps:,}", f"{outcome.summary['steps_per_second']:,.0f}", ends, f"{outcome.peak_memory:,.0f}")


def _rate(run_dir: Path, first: int) -> float:
    table = read_table(run_dir / "episodes.csv")
    steps, seconds = table["steps"], table["seconds"]
    within = (steps >= first) & (steps <= first + USUAL_STEPS)
    return np.ptp(steps[within]) / np.ptp(seconds[within])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has sbx-rl")
    parser.add_argument("parts", nargs="*", default=["seeds", "race", "start", "function", "long"])
    asked = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {"race": functools.partial(race, asked.peers)}
    for part in asked.parts:
        (parts | {it.__name__: it for it in (seeds, start, function, long)})[part]()
