"""The presets beside rl-baselines3-zoo's published A2C results, at its step budgets.

python -m benchmarks.zoo [PRESET ...]
"""

import statistics
import sys

from benchmarks.measuring import header, row, score, spread, trained

SEEDS = range(3)
# Preset: steps, and the mean return in the zoo's benchmark.md.
PUBLISHED = {
    "acrobot": (500_000, -83),
    "mountain_car": (1_000_000, -111),
    "lunar_lander": (200_000, 156),
    "bipedal_walker": (5_000_000, 300),
    "half_cheetah": (1_000_000, 3041),
    "hopper": (1_000_000, 733),
    "walker2d": (1_000_000, 582),
    "swimmer": (1_000_000, 201),
}


def main(presets: list[str]) -> None:
    header("preset", "steps", "the zoo's A2C", "last policy", "matched", "best policy", "seconds")
    for preset in presets or PUBLISHED:
        (steps, published), last, best, seconds = PUBLISHED[preset], [], [], []
        for seed in SEEDS:
            with trained(f"--preset={preset}", f"--max_steps={steps}", f"--seed={seed}") as (outcome, run_dir):
                last.append(score(run_dir, 50, "--latest"))  # The zoo scores its last policy.
                best.append(score(run_dir, 50))
                seconds.append(outcome.summary["seconds"])
        matched = "yes" if statistics.median(last) >= published else "no"
        time = f"{statistics.median(seconds):.0f}"
        row(f"`{preset}`", f"{steps:,}", f"{published:,}", spread(last), matched, spread(best), time)


if __name__ == "__main__":
    main(sys.argv[1:])
