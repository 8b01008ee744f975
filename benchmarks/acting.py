"""A loaded Atari policy's `act` beside acting in training, and the rate of `play` beside the emulator's.

python -m benchmarks.acting
"""

import functools
import time
from collections.abc import Callable

import numpy as np

import tf_a3c
from benchmarks import lone_worker
from benchmarks.measuring import busy_cores, side_by_side
from tf_a3c.algorithms.registry import options_for
from tf_a3c.config.command_line import parse_keywords

CALLS = 1000
PLAYERS = {"pong": "pong_fast", "pong_ppo": "atari_fast"}  # With the presets that trained them.


def calls_a_second(call: Callable[[], object], seed: int) -> float:
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    return CALLS / (time.perf_counter() - started)


def playing_rate(policy: tf_a3c.Policy, seed: int) -> float:
    """Of the loop of `play`. Making the emulator is on the clock too."""
    started = time.perf_counter()
    return sum(tf_a3c.evaluate(policy, seed=seed)["lengths"]) / (time.perf_counter() - started)


def emulator_rate(policy: tf_a3c.Policy, seed: int) -> float:
    with policy.make_env() as env:
        env.reset(seed=seed)
        rate = calls_a_second(lambda: any(env.step(0)[2:4]) and env.reset(), seed)
    return rate


def main() -> None:
    policies = {name: tf_a3c.load_policy(f"pretrained/{name}") for name in PLAYERS}
    playing, emulator = (functools.partial(rate, policies["pong"]) for rate in (playing_rate, emulator_rate))
    side_by_side("Steps of Pong", {"play": playing, "the emulator": emulator, "play, busy": busy_cores()(playing)})
    for name, policy in policies.items():
        with policy.make_env() as env:
            frames = env.reset(seed=0)[0]
        worker, server = lone_worker.build(parse_keywords({"preset": PLAYERS[name]}, options_for))
        worker.behaviour.sync(server.pull())
        acts = {
            "loaded": functools.partial(policy.act, frames),
            "in training": functools.partial(worker.behaviour.act, frames[None], None, np.zeros((1, 0), np.float32)),
        }
        side_by_side(f"Acts, {name}", {way: functools.partial(calls_a_second, act) for way, act in acts.items()})


if __name__ == "__main__":
    main()
