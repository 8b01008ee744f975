"""What each shortcut in models/backend.py gains, in CPU time or memory, with and without it in alternation.

python -m benchmarks.compiling [direct] [deferred] [shared] [freed]
"""

import contextlib
import itertools
import json
import sys
import tempfile
import time
from typing import Any
from unittest import mock

import psutil

import tf_a3c
from benchmarks import lone_worker
from benchmarks.measuring import header, reported, row, spread
from tf_a3c.config.settings import Config
from tf_a3c.models import backend

REPEATS = 3
_ROLLOUTS = 200
_SHAPES = 11
_NUMBERS = itertools.count()
_WITHOUT: dict[str, Any] = {
    "direct": mock.patch.object(backend, "_direct_calls_work", lambda: False),
    "deferred": mock.patch.object(Config, "may_be_brief", False),
    "shared": mock.patch.object(backend, "fingerprint", lambda *_: str(next(_NUMBERS))),
    "freed": mock.patch.multiple(backend, _drop_stack_traces=lambda _: None, free_compiled_code=lambda: None),
}


def _switched(shortcut: str, on: bool) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if on else _WITHOUT[shortcut]


def _cpu_seconds_to_train(env: str, **flags: Any) -> float:
    with tempfile.TemporaryDirectory() as run_dir:
        started = time.process_time()
        tf_a3c.train(env, run_dir=run_dir, quiet=True, seed=0, **flags)
        return time.process_time() - started


def _in_a_new_process(function: str, on: bool) -> float:
    return reported("-c", f"from benchmarks import compiling; compiling.{function}({on})").summary["figure"]


def _report(label: str, pairs: list[list[float]], digits: int = 2) -> None:
    row(label, *(spread(figures, digits) for figures in zip(*pairs)))


def direct() -> None:
    def milliseconds(worker: Any) -> float:
        started = time.process_time()
        for _ in range(_ROLLOUTS):
            worker.step()
        return (time.process_time() - started) / _ROLLOUTS * 1e3

    for env, envs, t_max in ("Pendulum-v1", 8, 16), ("CartPole-v1", 1, 5):
        flags = {"env": env, "envs_per_worker": envs, "t_max": t_max, "max_steps": 10**8, "take_turns": False}
        workers = []
        for on in (True, False):
            with _switched("direct", on):
                workers.append(lone_worker.build(flags | {"runtime": "threads", "seed": 0})[0])
        pairs = [list(map(milliseconds, workers)) for _ in range(REPEATS)]
        _report(f"direct calls: CPU ms a rollout of {envs} × {t_max} steps, {env}", pairs)


def brief_run(on: bool) -> None:
    backend.size_thread_pools(1)
    with _switched("deferred", on):
        _cpu_seconds_to_train("CartPole-v1", max_steps=2000)
    print(json.dumps({"figure": time.process_time()}))


def deferred() -> None:
    pairs = [[_in_a_new_process("brief_run", on) for on in (True, False)] for _ in range(REPEATS)]
    _report("deferred XLA: CPU seconds of a process that trains CartPole-v1 for 2,000 steps", pairs, 1)


def shared() -> None:
    def seconds(on: bool) -> float:
        with _switched("shared", on), _switched("deferred", False):
            return _cpu_seconds_to_train("Pendulum-v1", workers=8, max_steps=10_000)

    with mock.patch.object(backend, "_MOST_XLA_FUNCTIONS", 100):  # The runs that share nothing would evict the rest.
        seconds(True)
        pairs = [[seconds(on) for on in (True, False)] for _ in range(REPEATS)]
    _report("fingerprints: CPU seconds of a further `train()` of Pendulum-v1, for 10,000 steps", pairs, 1)


def new_shapes(on: bool) -> None:
    backend.size_thread_pools(1)
    megabytes = []
    with _switched("freed", on):
        for width in range(32, 32 + _SHAPES):
            flags: dict[str, Any] = {"algo": "ppo", "max_steps": 1100, "workers": 1, "eval_episodes": 0}
            _cpu_seconds_to_train("Pendulum-v1", hidden_sizes=(width, 32), **flags)
            megabytes.append(psutil.Process().memory_info().rss / 1e6)
    print(json.dumps({"figure": max(megabytes)}))


def freed() -> None:
    pairs = [[_in_a_new_process("new_shapes", on) for on in (True, False)]]
    _report(f"freeing compiled code: highest resident MB over {_SHAPES} calls of `train()` with new shapes", pairs, 0)


if __name__ == "__main__":
    backend.size_thread_pools(1)
    header("", "with", "without")
    with backend.limit_blas_threads(1):
        for part in sys.argv[1:] or _WITHOUT:
            {"direct": direct, "deferred": deferred, "shared": shared, "freed": freed}[part]()
