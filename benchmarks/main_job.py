"""The main job, as users run it: on twenty seeds that no tuning has seen, and for ten times its usual length.

python -m benchmarks.main_job [seeds] [long]
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.measuring import header, row, run_python, spread, trained
from tf_a3c.saving.tables import read_table

FLAGS = "--env=Pendulum-v1", "--workers=8"
SEEDS = range(6000, 6020)
USUAL_STEPS = 10**6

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


def seeds() -> None:
    """The last policy of each, and its worst evaluation after the first that reached −200."""
    header("seed", "last policy on reset seeds 0–99", "steps to −200", "worst evaluation after", "warnings")
    scores = []
    for seed in SEEDS:
        with trained(*FLAGS, f"--seed={seed}") as (outcome, run_dir):
            actor, table = run_dir / "export" / "actor.h5", read_table(run_dir / "eval.csv")
            scores.append(float(run_python("-c", _KERAS_ALONE, str(actor)).output.split()[-1]))
            first = np.argmax(table["mean_return"] >= -200)
            worst, warnings = table["mean_return"][first:].min(), outcome.output.count("warning:")
            when = table["steps"][first + table["mean_return"][first:].argmin()]
            row(seed, f"{scores[-1]:.1f}", f"{table['steps'][first]:,.0f}", f"{worst:.0f} at {when:,.0f}", warnings)
    row("all", spread(scores), "", "", "")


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
    for part in sys.argv[1:] or ("seeds", "long"):
        {"seeds": seeds, "long": long}[part]()
