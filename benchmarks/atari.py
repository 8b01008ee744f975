"""Pong with the `nature` network: memory, and where the time goes. `benchmarks.rates` has its rate."""

import collections
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measuring import header, ours, row
from tf_a3c.core.progress import Progress
from tf_a3c.runtimes.stop import Stop
from tf_a3c.training import planning

GAME = "PongNoFrameskip-v4"


def memory() -> None:
    header("workers", "peak MB")
    for workers in (8, 16):
        flags = "--network=nature", f"--workers={workers}", "--max_steps=15e3", "--eval_episodes=0"
        row(workers, f"{ours(f'--env={GAME}', *flags).peak_memory:,.0f}")


def shares() -> None:
    """One worker alone, so that waiting for a core is not counted as work."""
    from tf_a3c.core.parameter_server import ParameterServer
    from tf_a3c.core.worker import Worker
    from tf_a3c.core.worker_factory import WorkerFactory
    from tf_a3c.envs.atari_vector import NativeAtari
    from tf_a3c.models import acting, backend

    backend.size_thread_pools(workers=8)
    plan = planning.make_plan({"env": GAME, "network": "nature"}, Path(), resuming=False)
    server = ParameterServer(
        plan.algorithm, plan.algorithm.networks(plan.config, plan.task), Progress(plan.config, Stop())
    )
    factory = WorkerFactory(server.algorithm, server.networks, plan.make_env, lambda: False)
    worker: Worker = Worker(factory, server, 0, 0)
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
        ("gradient", type(factory.gradient), "__call__"), ("optimizer", ParameterServer, "push"),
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
