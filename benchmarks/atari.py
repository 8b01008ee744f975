"""Pong with the `nature` network beside Stable-Baselines3's A2C: rate, memory, and where the time goes."""

import collections
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measuring import header, ours, peer, row, spread
from tf_a3c import planning
from tf_a3c.ledger import Ledger, Stop

GAME = "PongNoFrameskip-v4"
SECONDS = 10


def rates() -> None:
    trials = {n: peer(f"--env={GAME}", f"--threads={n}", "--seconds=4").summary["steps_per_second"] for n in (1, 2)}
    threads = max(trials, key=lambda n: trials[n])
    flags = f"--env={GAME}", "--network=nature", f"--max_seconds={SECONDS}", "--eval_episodes=0"
    mine, theirs = [], []
    for seed in range(3):
        mine.append(ours(*flags, f"--seed={seed}"))
        theirs.append(peer(f"--env={GAME}", f"--seed={seed}", f"--threads={threads}", f"--seconds={SECONDS}"))
    baseline = statistics.median(outcome.summary["steps_per_second"] for outcome in theirs)
    header("", "steps/s", "× SB3", "peak MB")
    sixteen = [ours(*flags, "--workers=16")]
    for name, runs in (("8 workers", mine), ("16 workers", sixteen), (f"SB3 A2C, {threads} threads", theirs)):
        values = [outcome.summary["steps_per_second"] for outcome in runs]
        ratio, peak = statistics.median(values) / baseline, max(outcome.peak_memory for outcome in runs)
        row(name, spread(values, 0), f"{ratio:.2f}", f"{peak:,.0f}")


def shares() -> None:
    """One worker alone, so that waiting for a core is not counted as work."""
    from tf_a3c import workers
    from tf_a3c.envs.batch import LocalBatch
    from tf_a3c.models import acting, backend, networks
    from tf_a3c.store import Store

    backend.size_thread_pools(workers=8)
    plan = planning.make_plan({"env": GAME, "network": "nature"}, Path(), resuming=False)
    store = Store(networks.Networks(plan.config, plan.task), Ledger(plan.config, Stop()))
    workshop = workers.Workshop(acting.Actors(store.networks), plan.make_env, lambda: False)
    worker, spent = workers.LocalWorker(workshop, store, 0, 0), collections.Counter[str]()
    worker.step()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.perf_counter_ns()
            result = function(*arguments)
            spent[name] += time.perf_counter_ns() - started
            return result

        return call

    for name, owner, method in (
        ("emulator", LocalBatch, "step"), ("acting", acting.Policy, "act"), ("acting", acting.Policy, "sync"),
        ("gradient", type(workshop.gradient), "__call__"), ("optimizer", Store, "push"),
    ):  # fmt: skip
        setattr(owner, method, timed(name, getattr(owner, method)))
    for _ in range(30):
        timed("all", worker.step)()
    total = spent.pop("all")
    header(*spent, "other")
    row(*(f"{part / total:.0%}" for part in (*spent.values(), total - spent.total())))


if __name__ == "__main__":
    rates()
    shares()
