"""Replay at scale: what priorities cost, and a full Atari buffer's memory."""

import statistics
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measuring import header, row
from tf_a3c.experience.priorities import Priorities
from tf_a3c.experience.records import Rollout
from tf_a3c.experience.replay import ReplayBuffer
from tf_a3c.experience.replay_flags import ReplayFlags
from tf_a3c.training import planning


def prioritized_cost(size: int, kind: str) -> float:
    """Microseconds to draw 32 rows and update them, with a rank's re-sorting shared out."""
    priorities, rng, rows = Priorities(size, kind, 0.6), np.random.default_rng(0), np.arange(size)
    priorities.update(rows, rng.exponential(size=size))
    priorities.draw(32, 0.4, rng)
    rounds, started = size // 4 // 32 + 2, time.perf_counter()  # One whole cycle between sorts.
    for _ in range(rounds):
        priorities.update(priorities.draw(32, 0.4, rng)[0], rng.exponential(size=32))
    return (time.perf_counter() - started) / rounds * 1e6


def full_atari_replay() -> None:
    plan = planning.make_plan({"env": "ALE/Pong-v5", "algo": "dqn", "replay_size": 10**6}, Path(), resuming=False)
    assert isinstance(plan.config, ReplayFlags)
    before, replay = psutil.Process().memory_info().rss, ReplayBuffer(plan.config, plan.task, np.random.default_rng(0))
    frames = np.random.default_rng(0).integers(256, size=(1000, 1, 4, 84, 84), dtype=np.uint8)
    flags, numbers = np.zeros((1000, 1), bool), np.zeros((1000, 1), np.float32)
    fields = dict.fromkeys(Rollout._fields, numbers) | {"observations": frames, "next_observations": frames}
    fields |= {"terminated": flags, "starts": np.arange(1000)[:, None] == 0, "next_masks": flags}
    for _ in range(1001):
        replay.add(Rollout(**fields))
    assert replay.sample(0)[1].observations.any()
    print(f"\nA full Atari replay of 1M steps holds {(psutil.Process().memory_info().rss - before) / 1e9:.2f} GB.")


if __name__ == "__main__":
    header("µs to draw and update 32", "100k rows", "1M rows", "ratio")
    for kind in ("proportional", "rank"):
        small, large = (statistics.median(prioritized_cost(n, kind) for _ in range(3)) for n in (10**5, 10**6))
        row(kind, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}")
    full_atari_replay()
