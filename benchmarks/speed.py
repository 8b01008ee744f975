"""Default flags and 8 workers beside Stable-Baselines3: steps a second, and time to −200 on Pendulum."""

import functools
import math
import statistics
import sys

from benchmarks.measuring import Outcome, header, ours, peer, row, spread

SEEDS = range(5)
RATE_SECONDS = 3


@functools.cache
def best_threads(*flags: str) -> str:
    """The peer gets whichever thread count suits it."""
    choices = ["--threads=1", "--threads=2"]
    return max(choices, key=lambda threads: peer(*flags, threads, "--seconds=2").summary["steps_per_second"])


def rates() -> None:
    header("steps/s", "tf_a3c", "SB3 A2C", "ratio")
    for env in ("Pendulum-v1", "CartPole-v1"):
        threads, mine, theirs = best_threads("--algo=A2C", f"--env={env}"), [], []
        for seed in SEEDS:
            flags = f"--env={env}", f"--seed={seed}"
            mine.append(ours(*flags, "--workers=8", f"--max_seconds={RATE_SECONDS}").summary["steps_per_second"])
            theirs.append(peer(*flags, threads, f"--seconds={RATE_SECONDS}").summary["steps_per_second"])
        row(
            env,
            spread(mine, 0),
            spread(theirs, 0),
            f"{statistics.median(mine) / statistics.median(theirs):.1f}",
        )


def time_to_target(others: tuple[str, ...]) -> None:
    threads = {algo: best_threads(f"--algo={algo}", "--env=Pendulum-v1") for algo in ("PPO", *others)}
    outcomes: dict[str, list[Outcome]] = {name: [] for name in ("tf_a3c", "PPO", *others)}
    for seed in SEEDS:
        outcomes["tf_a3c"].append(ours("--env=Pendulum-v1", "--workers=8", f"--seed={seed}", "--target_return=-200"))
        outcomes["PPO"].append(peer("--algo=PPO", f"--seed={seed}", "--target=-200", threads["PPO"]))
    # The others are followed only as long as they could still prove faster than PPO.
    limit = statistics.median(outcome.summary["seconds"] for outcome in outcomes["PPO"])
    for algo in others:
        flags = f"--algo={algo}", "--target=-200", threads[algo], f"--seconds={limit}"
        for seed in SEEDS:
            if sum(not run.summary["reached"] for run in outcomes[algo]) <= len(SEEDS) // 2:  # Or the median is out.
                outcomes[algo].append(peer(*flags, f"--seed={seed}"))

    header("Pendulum −200", "training seconds", "whole process", "steps")
    for name, runs in outcomes.items():
        reached = [run.summary.get("reached", run.summary.get("stopped_by") == "target_return") for run in runs]
        columns = [
            [run.summary["seconds"] for run in runs],
            [run.process_seconds - run.summary.get("scoring_seconds", 0) for run in runs],
            [run.summary["steps"] for run in runs],
        ]
        cells = [[value if hit else math.inf for value, hit in zip(column, reached)] for column in columns]
        row(name, spread(cells[0]), spread(cells[1]), spread(cells[2], 0))
    print(f"\n— is not within {limit:.1f} s, PPO's median. Peer threads: {threads}")


if __name__ == "__main__":
    if sys.argv[1:] == ["ppo"]:  # Only the race against the fastest peer.
        time_to_target(others=())
    else:
        rates()
        time_to_target(others=("A2C", "SAC"))
