"""The shipped players of the A3C paper's five games, and the race to +18 on Pong.

python -m benchmarks.games [PLAYER ...]
python -m benchmarks.games race [PRESET ...]
"""

import csv
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tf_a3c
from benchmarks.measuring import header, row, run_python, spread

# The game, the preset and the budgets. A second budget resumes the run, whose rates rise to where they would be under
# that budget alone.
PLAYERS = {
    "space_invaders": ("SpaceInvaders", "atari_steady", [9.99e6]),
    "beam_rider": ("BeamRider", "atari_steady", [9.99e6]),
    "breakout_a3c": ("Breakout", "pong_fast", [9.99e6]),
    "breakout": ("Breakout", "atari_fast", [7e6, 9.99e6]),
    "pong_ppo": ("Pong", "atari_fast", [1e6]),
    "qbert": ("Qbert", "atari_fast", [2.5e6]),
}
DEPARTURES = {"pong_fast": ("--press_fire", "--eval_episodes=0", "--bfloat16")}
FOLDER = Path("runs/games")  # Runs are long, so they are kept, and the same command resumes one.
RACERS = {"pong_fast": (1.6e6, [0]), "atari_fast": (5e5, [3, 4, 5])}  # Budget and seeds.
EVALUATED = "--eval_episodes=2", "--eval_share=0.04"


def train(game: str, preset: str, steps: float, seed: int, *flags: str) -> Path:
    run_dir = FOLDER / f"{game}-{preset}-{seed}"
    if not (run_dir / "summary.json").exists() or summary_of(run_dir)["steps"] < steps:
        flags = f"--preset={preset}", f"--env={game}NoFrameskip-v4", f"--max_steps={steps}", f"--seed={seed}", *flags
        run_python("-m", "tf_a3c.main", *flags, f"--run_dir={run_dir}", "--resume")
    return run_dir


def summary_of(run_dir: Path) -> dict[str, Any]:
    return json.loads((run_dir / "summary.json").read_text())


def scores(players: list[str]) -> None:
    header("Player", "steps", "training", "mean of 30 games", "its standard error", "least", "median", "most")
    for player in players:
        game, preset, budgets = PLAYERS[player]
        for steps in budgets:
            run_dir = train(game, preset, steps, 0, *DEPARTURES.get(preset, ()))
        summary, returns = summary_of(run_dir), tf_a3c.evaluate(run_dir / "export", None, 30, sample=True)["returns"]
        figures = np.mean(returns), np.std(returns, ddof=1) / 30**0.5, *np.percentile(returns, [0, 50, 100])
        row(player, f"{summary['steps']:,}", f"{summary['seconds'] / 60:.0f} min", *(f"{x:,.1f}" for x in figures))


def seconds_to_18(table: Path, column: str, window: int) -> float:
    """When a mean over that many rows first reaches it."""
    with table.open() as file:
        seconds, returns = np.array([(line["seconds"], line[column]) for line in csv.DictReader(file)], float).T
    means = np.convolve(returns, np.ones(window), "valid") / window
    return float(seconds[window - 1 :][means >= 18].min(initial=np.inf))


def race(presets: list[str]) -> None:
    header("Seconds to +18", "in a greedy evaluation", "over 20 training games")
    for preset in presets:
        steps, seeds = RACERS[preset]
        runs = [train("Pong", preset, steps, seed, *EVALUATED) for seed in seeds]
        greedy = spread((seconds_to_18(run / "eval.csv", "mean_return", 1) for run in runs), 0)
        row(preset, greedy, spread((seconds_to_18(run / "episodes.csv", "return", 20) for run in runs), 0))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["race", *presets]:
            race(presets or list(RACERS))
        case players:
            scores(players or list(PLAYERS))
