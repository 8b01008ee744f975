"""Default flags and 8 workers beside the peers: steps a second, and time to a target. Run it on an idle machine.

python -m benchmarks.scoreboard [--sbx=PYTHON_WITH_SBX] [rates] [pong] [races]
"""

import argparse
import functools
import importlib.metadata
import math
import os
import platform
import statistics
import time
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.measuring import Outcome, header, ours, peer, reported, row, spread

SEEDS = range(5)
PONG = "PongNoFrameskip-v4"
# Target; the peers, the likeliest first; and for how many times our median they are followed.
RACES = {
    "Pendulum-v1": (-200, ("PPO", "SAC", "A2C"), 10),
    "CartPole-v1": (475, ("PPO", "A2C", "DQN"), 10),
    "LunarLander-v3": (200, ("PPO", "A2C", "DQN"), 1.25),
}


@functools.cache
def best_threads(*flags: str) -> str:
    """The peer gets whichever thread count suits it."""
    choices = ["--threads=1", "--threads=2"]
    return max(choices, key=lambda threads: peer(*flags, threads, "--seconds=2").summary["steps_per_second"])


def limit(env_id: str, seconds: float = 1.0) -> float:
    """The environment alone, on actions drawn beforehand: on one core if it is Python, and on all if it is Atari."""
    if env_id == PONG:
        from ale_py.vector_env import AtariVectorEnv

        env: Any = AtariVectorEnv("pong", 16, num_threads=os.cpu_count() or 1)
    else:
        env = gym.make(env_id, disable_env_checker=True)
    actions = [env.action_space.sample() for _ in range(20 if env_id == PONG else 1000)]
    env.reset(seed=0)
    steps, started = 0, time.perf_counter()
    while time.perf_counter() - started < seconds:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if env_id != PONG and (terminated or truncated):
                env.reset()
        steps += len(actions) * np.size(terminated)
    return steps / (time.perf_counter() - started)


def rates(env: str, seconds: float, *our_flags: str) -> None:
    threads = best_threads("--algo=A2C", f"--env={env}")
    found: dict[str, list[float]] = {}
    for seed in SEEDS:
        flags = f"--env={env}", f"--seed={seed}"
        runs = {
            "tf_a3c": ours(*flags, "--workers=8", f"--max_seconds={seconds}", *our_flags),
            "SB3 A2C": peer(*flags, threads, f"--seconds={seconds}"),
        }
        if env != PONG:
            runs["plain Keras"] = reported("-m", "benchmarks.plain_keras", *flags, f"--seconds={seconds}")
        for name, outcome in runs.items():
            found.setdefault(name, []).append(outcome.summary["steps_per_second"])
        found.setdefault("environment alone", []).append(limit(env))
    medians = {name: statistics.median(values) for name, values in found.items()}
    header(env, "steps/s", "tf_a3c's multiple", "share of the limit")
    for name, values in found.items():
        share = medians[name] / medians["environment alone"]
        row(name, spread(values, 0), f"{medians['tf_a3c'] / medians[name]:.3g}", f"{share:.2%}")


def race(env: str, sbx: str | None) -> None:
    target, algorithms, patience = RACES[env]
    mine = [ours(f"--env={env}", "--workers=8", f"--seed={seed}", f"--target_return={target}") for seed in SEEDS]
    header(f"{env} to {target}", "training seconds", "whole process", "steps")
    _race_row("tf_a3c", mine)
    longest = patience * statistics.median(run.summary["seconds"] for run in mine)
    for library in ("SB3", "SBX") if sbx else ("SB3",):
        for algo in algorithms:
            if library == "SBX" and algo == "A2C":  # It has none.
                continue
            flags = [f"--algo={algo}", f"--env={env}"]
            flags.append("--sbx" if library == "SBX" else best_threads(*flags))
            runs: list[Outcome] = []
            while len(runs) < len(SEEDS) and sum(not _reached(run) for run in runs) <= len(SEEDS) // 2:
                more = f"--target={target}", f"--seconds={longest}", f"--seed={len(runs)}"
                runs.append(peer(*flags, *more, python=sbx if library == "SBX" else None))
            median = _race_row(f"{library} {algo}", runs, longest)
            longest = min(longest, median)  # The rest are followed only while they could still be the fastest peer.


def _reached(run: Outcome) -> bool:
    return run.summary.get("reached", run.summary.get("stopped_by") == "target_return")


def _race_row(name: str, runs: list[Outcome], longest: float = math.inf) -> float:
    columns = [
        [run.summary["seconds"] for run in runs],
        [run.process_seconds - run.summary.get("scoring_seconds", 0) for run in runs],
        [run.summary["steps"] for run in runs],
    ]
    cells = [[value if _reached(run) else math.inf for value, run in zip(column, runs)] for column in columns]
    if math.isinf(median := statistics.median(cells[0])):
        row(name, f"not in {longest:.1f} or its budget, on three seeds", "", "")
    else:
        row(name, spread(cells[0]), spread(cells[1]), f"{statistics.median(cells[2]):,.0f}")
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sbx", help="A Python that has sbx-rl and gymnasium[box2d].")
    parser.add_argument("parts", nargs="*", default=["rates", "pong", "races"])
    flags = parser.parse_args()
    packages = ("tensorflow", "keras", "gymnasium", "ale-py", "stable-baselines3", "torch")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{os.cpu_count()} cores, {platform.machine()}; Python {platform.python_version()}, {versions}")
    if "rates" in flags.parts:
        for env in ("Pendulum-v1", "CartPole-v1"):
            rates(env, 3)
    if "pong" in flags.parts:
        rates(PONG, 10, "--network=nature", "--eval_episodes=0")
    if "races" in flags.parts:
        for env in RACES:
            race(env, flags.sbx)


if __name__ == "__main__":
    main()
