"""The OpenSim runner: what a second process gives, and a trained policy beside two that learn nothing.

python -m benchmarks.runner [RUN_DIR]
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.measuring import header, ours, row, score, spread

SECONDS = 12


def rates() -> None:
    """The rates are so low that the policy stays as it starts, and every run simulates the same falls."""
    flags = "--preset=learning_to_run", f"--max_seconds={SECONDS}", "--eval_episodes=0", "--actor_lr=1e-9"
    found: dict[int, list[float]] = {1: [], 2: []}
    for seed in range(3):
        for workers, column in found.items():
            column.append(ours(*flags, f"--workers={workers}", f"--seed={seed}").summary["steps_per_second"])
    header("steps/s, 1 process", "2 processes", "ratio")
    row(spread(found[1], 0), spread(found[2], 0), f"{statistics.median(found[2]) / statistics.median(found[1]):.2f}")


def untrained(act: Callable[[Any], np.ndarray], episodes: int) -> float:
    total = 0.0
    with gym.make("tf_a3c:tf_a3c/LearningToRun-v0", accuracy=0.001) as env:
        env.action_space.seed(0)
        for _ in range(episodes):
            env.reset()
            over = False
            while not over:
                _, reward, terminated, truncated, _ = env.step(act(env.action_space))
                total, over = total + float(reward), terminated or truncated
    return total / episodes


def scores(run_dir: Any) -> None:
    header("metres: random", "no activation", "trained")
    random, limp = untrained(lambda space: space.sample(), 10), untrained(lambda space: space.low, 3)
    row(f"{random:.2f}", f"{limp:.2f}", f"{score(run_dir, 3):.2f}")


if __name__ == "__main__":
    scores(sys.argv[1]) if sys.argv[1:] else rates()
