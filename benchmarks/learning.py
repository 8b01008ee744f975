"""Does it learn? Each best policy plays 100 greedy episodes, on reset seeds 0–99.

python -m benchmarks.learning [NAME ...]
"""

import sys
from pathlib import Path

from benchmarks.measuring import Outcome, header, row, run_python, score, spread, trained

_CHAIN = "--env=benchmarks.tasks:Chain --t_max=28 --max_steps=1e5"
# Name: flags, seeds.
TASKS = {
    "pendulum": ("--env=Pendulum-v1 --workers=8", 5),
    "cartpole": ("--env=CartPole-v1", 5),
    "textbook": ("--preset=textbook", 1),
    "acrobot": ("--env=Acrobot-v1", 3),
    "lunar_lander": ("--env=LunarLander-v3", 3),
    "inverted_pendulum": ("--env=InvertedPendulum-v5 --target_return=1000", 3),
    "taxi": ("--env=Taxi-v4", 3),
    "mountain_car_continuous": ("--preset=mountain_car_continuous", 3),
    "cartpole_no_velocity": ("--preset=cartpole_no_velocity --lstm", 3),
    "chain": (_CHAIN, 3),
    "chain_noisy": (f"{_CHAIN} --noisy --noise_scale=30", 3),
    **{f"{algo}_cartpole": (f"--env=CartPole-v1 --algo={algo} --max_steps=4e5", 3) for algo in ("q1", "sarsa1", "qn")},
    "dqn_cartpole": ("--env=CartPole-v1 --algo=dqn --max_steps=6e4", 3),
    "dqn_acrobot": ("--env=Acrobot-v1 --algo=dqn", 3),
    "ddpg_pendulum": ("--env=Pendulum-v1 --algo=ddpg --max_steps=15e3", 3),
    "ddpg_mountain_car": ("--preset=ddpg_mountain_car", 3),
}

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


def score_with_keras_alone(run_dir: Path) -> float:
    return float(run_python("-c", _KERAS_ALONE, str(run_dir / "best" / "actor.h5")).output.split()[-1])


def memory_gain(outcome: Outcome) -> float:
    """In a short run this would measure the start-up."""
    samples = [megabytes for at, megabytes in outcome.memory if at < outcome.summary["seconds"]]
    return samples[-1] - samples[len(samples) // 2]


def main(names: list[str]) -> None:
    header("flags", "mean return", "steps", "seconds", "warnings", "peak MB", "MB gained in the second half")
    for name in names or TASKS:
        (flags, seeds), scores, outcomes = TASKS[name], [], []
        for seed in range(seeds):
            with trained(*flags.split(), f"--seed={seed}") as (outcome, run_dir):
                scores.append(score_with_keras_alone(run_dir) if name == "pendulum" else score(run_dir))
                outcomes.append(outcome)
        gains = [memory_gain(outcome) for outcome in outcomes if outcome.summary["seconds"] > 40]
        row(
            f"`{flags}`",
            spread(scores),
            f"{max(outcome.summary['steps'] for outcome in outcomes):,}",
            spread((outcome.summary["seconds"] for outcome in outcomes), 0),
            sum(outcome.output.count("warning:") for outcome in outcomes),
            f"{max(outcome.peak_memory for outcome in outcomes):.0f}",
            f"{max(gains):.0f}" if gains else "too short",
        )


if __name__ == "__main__":
    main(sys.argv[1:])
