"""Pong with the `nature` network: memory, and where the time goes. `benchmarks.rates` has its rate."""

import collections
import time
from collections.abc import Callable
from typing import Any

from benchmarks import lone_worker
from benchmarks.measuring import header, ours, row
from tf_a3c.core.gradients import CompiledGradient
from tf_a3c.core.parameter_server import ParameterServer
from tf_a3c.envs.atari_vector import NativeAtari
from tf_a3c.models import acting, backend

GAME = "PongNoFrameskip-v4"


def memory() -> None:
    header("workers", "peak MB")
    for workers in (8, 16):
        flags = "--network=nature", f"--workers={workers}", "--max_steps=15e3", "--eval_episodes=0"
        row(workers, f"{ours(f'--env={GAME}', *flags).peak_memory:,.0f}")


def shares() -> None:
    backend.size_thread_pools(1)
    worker, _ = lone_worker.build({"env": GAME, "network": "nature"})
    spent = collections.Counter[str]()
    worker.step()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.perf_counter_ns()
            result = function(*arguments)
            spent[name] += time.perf_counter_ns() - started
            return result

        return call

    for name, owner, method in (
        ("emulator", NativeAtari, "step"), ("acting", acting.Actor, "act"), ("acting", acting.Actor, "sync"),
        ("gradient", CompiledGradient, "__call__"), ("optimizer", ParameterServer, "push"),
    ):  # fmt: skip
        setattr(owner, method, timed(name, getattr(owner, method)))
    for _ in range(30):
        timed("all", worker.step)()
    total = spent.pop("all")
    header(*spent, "other")
    row(*(f"{part / total:.0%}" for part in (*spent.values(), total - spent.total())))


if __name__ == "__main__":
    memory()
    shares()
