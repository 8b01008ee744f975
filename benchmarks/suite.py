"""Default flags apart from --algo: the last policy's greedy score on reset seeds 0–19, and one picture of the curves.

python -m benchmarks.suite [--seeds=200,201,202] [--runs=FOLDER] [--read] [NAME or ALGO ...]

Runs are kept in --runs, and a finished one is only read, so the table can be filled in several sittings.
Two rows need more: pip install popgym gymnasium-robotics mujoco==3.3.7 (Fetch fails to load in MuJoCo 4).
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import tf_a3c
from benchmarks.measuring import header, row, run_python, spread
from tf_a3c.saving.run_folder import read_summary
from tf_a3c.saving.tables import read_table

EPISODES = 20
_POINTS = 40
_ENVIRONMENTS = {
    "hopper": "Hopper-v5", "half_cheetah": "HalfCheetah-v5", "lunar_lander_continuous": "LunarLanderContinuous-v3",
    "walker2d": "Walker2d-v5", "bipedal_walker": "BipedalWalker-v3", "swimmer": "Swimmer-v5",
    "lunar_lander": "LunarLander-v3",
    "cartpole": "CartPole-v1", "acrobot": "Acrobot-v1", "mountain_car": "MountainCar-v0", "taxi": "Taxi-v4",
}  # fmt: skip
_BITS = "--algo=dqn --env=benchmarks.tasks:BitFlipping"
_SLOW = "--env=Pendulum-v1 --wrappers=benchmarks.tasks:Slowed"
TASKS = {
    **{
        f"{algo}/{name}": f"--algo={algo} --env={env}" for algo in ("a3c", "ppo") for name, env in _ENVIRONMENTS.items()
    },
    **{f"sac/{name}": f"--algo=sac --env={_ENVIRONMENTS[name]}" for name in ("hopper", "half_cheetah", "walker2d")},
    "sac/pendulum": "--algo=sac --env=Pendulum-v1 --max_steps=2500",
    "auto/slow_pendulum": f"--algo=auto {_SLOW} --workers=4 --max_steps=4000",
    "sac/fetch_reach": "--algo=sac --her --env=gymnasium_robotics:FetchReach-v4 --max_steps=2e4",
    "dqn/bits_her": f"{_BITS} --her",
    "dqn/bits": _BITS,
    "ppo/repeat_previous": "--algo=ppo --lstm --env=benchmarks.tasks:repeat_previous --max_steps=2e6",
}


def measure(flags: str, seed: str, run_dir: Path) -> None:
    """Evaluation takes time and teaches nothing, so it is off."""
    run_python(
        "-m", "tf_a3c.main", *flags.split(), "--eval_episodes=0", f"--seed={seed}", f"--run_dir={run_dir}", "--resume"
    )
    results = tf_a3c.evaluate(tf_a3c.load_policy(run_dir, latest=True, trust=True), episodes=EPISODES)
    summary, table = read_summary(run_dir), read_table(run_dir / "episodes.csv")
    bins = (table["steps"] * _POINTS // (table["steps"].max() + 1)).astype(int)
    curve = [[table[name][bins == at].mean().round(2) for at in np.unique(bins)] for name in ("steps", "return")]
    counts = {name: summary[name] for name in ("steps", "steps_per_second")}
    (run_dir / "last.json").write_text(json.dumps({**results, **counts, "curve": curve}))


def draw(runs: dict[str, list[dict[str, Any]]], path: Path) -> None:
    """Training returns: a panel for each environment, a colour for each algorithm, and a line for each seed."""
    shown = [task for task in _ENVIRONMENTS if any(name.endswith(f"/{task}") for name in runs)]
    figure = Figure(figsize=(12, 2.6 * -(-len(shown) // 4)), layout="constrained")
    for place, task in enumerate(shown, start=1):
        axes = figure.add_subplot(-(-len(shown) // 4), 4, place, title=_ENVIRONMENTS[task])
        for colour, algo in enumerate(("a3c", "ppo", "sac")):
            for number, results in enumerate(runs.get(f"{algo}/{task}", ())):
                axes.plot(*results["curve"], color=f"C{colour}", linewidth=1, label=None if number else algo)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="200,201,202")
    parser.add_argument("--runs", type=Path, default=Path("runs/suite"))
    parser.add_argument("--read", action="store_true", help="train nothing")
    parser.add_argument("names", nargs="*")
    asked, runs = parser.parse_args(), {}
    header("flags", "last policy", "successes", "steps", "steps/s")
    for name, flags in TASKS.items():
        if asked.names and not {name, name.partition("/")[0]} & set(asked.names):
            continue
        folders = {seed: asked.runs / name / f"seed_{seed}" for seed in asked.seeds.split(",")}
        for seed, folder in folders.items():
            if not (asked.read or (folder / "last.json").exists()):
                measure(flags, seed, folder)
        if finished := [folder for folder in folders.values() if (folder / "last.json").exists()]:
            runs[name] = results = [json.loads((folder / "last.json").read_text()) for folder in finished]
            shares = [it["success_rate"] for it in results if "success_rate" in it]
            row(
                f"`{flags}`", spread((it["mean_return"] for it in results), 2), spread(shares, 2) if shares else "",
                f"{results[0]['steps']:,}", spread((it["steps_per_second"] for it in results), 0),
            )  # fmt: skip
    if any(name.partition("/")[2] in _ENVIRONMENTS for name in runs):
        draw(runs, asked.runs / "curves.png")


if __name__ == "__main__":
    main()
