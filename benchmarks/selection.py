"""The policy that `load_policy` gives, beside the run's last one acting either way, and what evaluation cost.

python -m benchmarks.selection [--seeds=FIRST,COUNT] [--runs=FOLDER] [lucky_best] [acrobot] [hopper]

Runs are kept in --runs, and a finished one is only read.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import tf_a3c
from benchmarks.measuring import header, row, spread
from benchmarks.tasks import Counted

# The environment, the budget, and the episodes that score each policy.
TASKS = {
    "lucky_best": ("tests.pitfalls:LuckyBest", 40_000, 10_000),
    "acrobot": ("Acrobot-v1", 1_000_000, 100),
    "hopper": ("Hopper-v5", 1_000_000, 30),
}
CLEARLY = 3.0  # In standard errors of the paired difference.


def measure(name: str, seed: int, run_dir: Path) -> dict[str, Any]:
    (env, steps, episodes), Counted.steps = TASKS[name], 0
    shutil.rmtree(run_dir, ignore_errors=True)
    trained = tf_a3c.train(env, wrappers=[Counted], seed=seed, max_steps=steps, run_dir=run_dir, quiet=True).summary
    share = Counted.steps / trained["steps"] - 1
    best, last = tf_a3c.load_policy(run_dir), tf_a3c.load_policy(run_dir, latest=True)
    ways = {"default": (best, None), "greedy": (last, False), "drawing": (last, True)}
    returns = {way: tf_a3c.evaluate(it, None, episodes, sample=sample)["returns"] for way, (it, sample) in ways.items()}
    return {**returns, "share": share, "reported": trained["best_eval_return"], "draws": best.description.get("sample")}


def is_clearly_worse(run: dict[str, Any]) -> bool:
    gaps = np.array([run["greedy"], run["drawing"]]) - run["default"]  # [2, episodes]
    return bool((gaps.mean(axis=1) > CLEARLY * gaps.std(axis=1) / np.sqrt(gaps.shape[1] - 1)).any())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="200,10")
    parser.add_argument("--runs", type=Path, default=Path("runs/selection"))
    parser.add_argument("names", nargs="*", default=list(TASKS))
    asked = parser.parse_args()
    first, count = map(int, asked.seeds.split(","))
    header("", "default", "last, greedy", "last, drawing", "reported", "draws", "clearly worse", "evaluation's steps")
    for name in asked.names:
        runs = []
        for seed in range(first, first + count):
            if not (path := asked.runs / name / f"seed_{seed}" / "scores.json").exists():
                path.write_text(json.dumps(measure(name, seed, path.parent)))
            runs.append(json.loads(path.read_text()))
        digits = 3 if name == "lucky_best" else 0
        row(
            name, *(spread((np.mean(run[way]) for run in runs), digits) for way in ("default", "greedy", "drawing")),
            spread((run["reported"] for run in runs), digits), sum(bool(run["draws"]) for run in runs),
            sum(map(is_clearly_worse, runs)), spread((run["share"] for run in runs), 3),
        )  # fmt: skip


if __name__ == "__main__":
    main()
