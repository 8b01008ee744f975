"""Steps and updates a second, for equal work, beside Stable-Baselines3, SBX and RLtools. Run it on an idle machine.

python -m benchmarks.rates [--peers=PYTHON] [PART ...]

The parts are ppo, grids, sac, small_sac, dqn, ddpg, a3c, start, cores and pong.
"""

import argparse
import functools
import json
import os
import statistics
import time

import gymnasium as gym

from benchmarks.measuring import (
    SEEDS,
    Rate,
    header,
    one_core,
    ours,
    peer,
    reported,
    row,
    run_python,
    side_by_side,
    spread,
)
from tf_a3c.models.backend import has_fast_bfloat16

SECONDS = 6
PONG_SECONDS = 20  # A run's first and last batches would weigh too much in 6 seconds.
WARMUP = 100  # The peers' steps before their first update from replay.
PAPERS_SAC = (
    "--algo=sac --activation=relu --nonormalize_critic --actor_share=1 --always_pessimistic --updates_per_step=1 "
    f"--warmup_steps={WARMUP}"
)
MAIN_JOB = "--env=Pendulum-v1 --workers=8"
WHOLE_JOB = "--max_seconds=600 --max_steps=1e6"  # The main job's own budget.
IN_CHILDREN = "--max_seconds=10"  # A shorter run would stay on threads.
WIDE = "--hidden_sizes=256,256 --batch_size=256"


def our_rate(flags: str, seed: int, of: str = "steps") -> float:
    summary = ours(f"--max_seconds={SECONDS}", "--eval_episodes=0", f"--seed={seed}", *flags.split()).summary
    return summary[of] / summary["seconds"]


def peer_rate(python: str | None, flags: str, seed: int) -> float:
    summary = peer(f"--seconds={SECONDS}", f"--seed={seed}", *flags.split(), python=python).summary
    return (summary["steps"] - WARMUP * ("SAC" in flags)) / summary["seconds"]


def at_its_best(python: str | None, flags: str) -> Rate:
    """A peer gets one core or two, whichever suits it."""

    def placed(flags: str) -> list[Rate]:
        one, two = (functools.partial(peer_rate, python, f"{flags} --threads={threads}") for threads in (1, 2))
        return [one_core()(one), two]

    trials = [rate(0) for rate in placed(f"{flags} --seconds={SECONDS / 3}")]
    return placed(flags)[trials.index(max(trials))]


def peers(python: str | None, flags: str) -> dict[str, Rate]:
    return {"SB3": at_its_best(python, flags), "SBX": at_its_best(python, f"{flags} --sbx")}


def environment_rate(env_id: str, seed: int) -> float:
    """One environment alone, on actions drawn beforehand."""
    with gym.make(env_id, disable_env_checker=True) as env:
        actions = [env.action_space.sample() for _ in range(1000)]
        env.reset(seed=seed)
        steps, started = 0, time.perf_counter()
        while time.perf_counter() - started < SECONDS / 2:
            for action in actions:
                if any(env.step(action)[2:4]):
                    env.reset()
            steps += len(actions)
    return steps / (time.perf_counter() - started)


def ppo(python: str | None) -> None:
    same = "--hidden_sizes=64,64 --batch_size=64 --epochs=10 --envs_per_worker=8 --t_max=256"
    theirs = json.dumps({"n_steps": 256}, separators=(",", ":"))
    for env in ("CartPole-v1", "Hopper-v5"):
        mine = functools.partial(our_rate, f"--algo=ppo --env={env} {same}")
        others = peers(python, f"--algo=PPO --env={env} --envs=8 --arguments={theirs}")
        side_by_side(f"PPO's steps, {env}", {"tf_a3c": mine, **others})


def sac(python: str | None) -> None:
    mine = functools.partial(our_rate, f"{PAPERS_SAC} --env=Hopper-v5 {WIDE}", of="updates")
    side_by_side("SAC's updates, Hopper-v5", {"tf_a3c": mine, **peers(python, "--algo=SAC --env=Hopper-v5")})


def small_sac(python: str | None) -> None:
    def rl_tools(seed: int) -> float:
        summary = reported("-m", "benchmarks.rl_tools", str(seed), str(SECONDS), python=python).summary
        return summary["updates"] / summary["seconds"]

    flags = f"{PAPERS_SAC} --env=Pendulum-v1 --hidden_sizes=64,64 --batch_size=100 --t_max=64"
    mine = functools.partial(our_rate, flags, of="updates")
    side_by_side("SAC's updates, Pendulum-v1", {"tf_a3c": mine, "RLtools": rl_tools})


def grids(python: str | None) -> None:
    """Our defaults beside SB3's, whose actor and critic are widened to about as many weights as ours have."""
    for name, width in (("minatar_breakout", 80), ("door_key", 88)):
        env = f"--env=benchmarks.tasks:{name}"
        arguments = json.dumps({"policy_kwargs": {"net_arch": [width, width]}}, separators=(",", ":"))
        theirs = at_its_best(python, f"--algo=PPO {env} --envs=8 --arguments={arguments}")
        side_by_side(
            f"PPO's steps, {name}", {"tf_a3c": functools.partial(our_rate, f"--algo=ppo {env}"), "SB3": theirs}
        )


def dqn(python: str | None) -> None:
    value_learner(python, "DQN", "CartPole-v1", "--hidden_sizes=64,64 --batch_size=32 --t_max=4")


def ddpg(python: str | None) -> None:
    value_learner(python, "DDPG", "Pendulum-v1", "--hidden_sizes=400,300 --batch_size=256 --t_max=1")


def value_learner(python: str | None, algo: str, env: str, same: str) -> None:
    flags = f"--algo={algo.lower()} --env={env} {same} --warmup_steps={WARMUP} --n_step=1"
    theirs = at_its_best(python, f"--algo={algo} --env={env} --envs=1")
    side_by_side(f"{algo}'s steps, {env}", {"tf_a3c": functools.partial(our_rate, flags), "SB3": theirs})


def a3c(python: str | None) -> None:
    alone = functools.partial(environment_rate, "Pendulum-v1")
    mine = functools.partial(our_rate, f"{MAIN_JOB} {WHOLE_JOB}")
    side_by_side("Steps, Pendulum-v1", {"a3c": mine, "the environment alone": alone})


def start(python: str | None) -> None:
    """A short main job's time outside training, beside a process that does nothing but import."""
    outside, bare = [], []
    # TensorFlow's bytecode was cached when it was installed. A first run caches that of a checkout.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    ours(*MAIN_JOB.split(), "--max_steps=1000")
    for seed in SEEDS:
        outcome = ours(*MAIN_JOB.split(), f"--seed={seed}", "--target_return=-200")
        outside.append(outcome.process_seconds - outcome.summary["seconds"])
        bare.append(run_python("-c", "import tensorflow, keras").process_seconds)
    header("seconds outside training", "importing TensorFlow and Keras", "ratio")
    row(spread(outside), spread(bare), f"{statistics.median(outside) / statistics.median(bare):.2f}")


def cores(python: str | None) -> None:
    for env in ("HalfCheetah-v5", "Walker2d-v5", "benchmarks.tasks:Working"):
        rate = functools.partial(our_rate, f"--env={env} --novtrace {IN_CHILDREN}")
        side_by_side(f"a3c's steps, {env}", {"two cores": rate, "one core": one_core()(rate)})


def pong(python: str | None) -> None:
    env = "--env=PongNoFrameskip-v4"
    same = f"{env} --network=nature --envs_per_worker=16 --t_max=5 --workers=4"
    same += f" --max_seconds={PONG_SECONDS}"
    contenders: dict[str, Rate] = {"a3c": functools.partial(our_rate, same)}
    contenders["SB3"] = at_its_best(python, f"--algo=A2C {env} --zoo --envs=16 --seconds={PONG_SECONDS}")
    if has_fast_bfloat16():
        contenders["a3c, bfloat16"] = functools.partial(our_rate, f"{same} --bfloat16")
    side_by_side("Steps, Pong", contenders)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ppo, grids, sac, small_sac, dqn, ddpg, a3c, start, cores, pong)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has sbx-rl, rltools[mkl], and the environments")
    parser.add_argument("parts", nargs="*", default=list(parts))
    asked = parser.parse_args()
    for name in asked.parts:
        parts[name](asked.peers)
