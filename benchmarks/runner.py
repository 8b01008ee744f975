"""The OpenSim runner: what a second process gives, and a trained policy beside two that learn nothing.

python -m benchmarks.runner [RUN_DIR or POLICY]
"""

import statistics
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

import tf_a3c
from benchmarks.measuring import header, ours, row, spread

RUNNER = "tf_a3c/LearningToRun-v0"
CHALLENGE = {"integrator": "merson", "accuracy": 5e-5, "push": 0, "fallen": 0.6}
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
    with gym.make(RUNNER) as env:
        env.action_space.seed(0)
        for _ in range(episodes):
            env.reset()
            over = False
            while not over:
                _, reward, terminated, truncated, _ = env.step(act(env.action_space))
                total, over = total + float(reward), terminated or truncated
    return total / episodes


def scores(source: str) -> None:
    """With the challenge's settings. Every episode starts alike, so only drawn actions make one differ from another."""
    header("metres: random", "no activation", "greedy", "drawn")
    random, limp = untrained(lambda space: space.sample(), 10), untrained(lambda space: space.low, 1)
    greedy, drawn = (tf_a3c.evaluate(source, None, n, sample=n > 1, env_kwargs=CHALLENGE)["returns"] for n in (1, 10))
    row(f"{random:.2f}", f"{limp:.2f}", f"{greedy[0]:.2f}", f"mean {np.mean(drawn):.2f}; {spread(drawn)}")


if __name__ == "__main__":
    scores(sys.argv[1]) if sys.argv[1:] else rates()
