"""What the benchmarks share: timed child processes, scoring, and tables."""

import dataclasses
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

SEEDS = range(3)
Rate = Callable[[int], float]  # Of a seed.


@dataclasses.dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    process_seconds: float
    memory: list[tuple[float, float]]  # Seconds since launch, and resident MB of the process and its children.
    output: str

    @property
    def peak_memory(self) -> float:
        return max(megabytes for _, megabytes in self.memory)


def run_python(*arguments: str, python: str | None = None) -> Outcome:
    started, memory = time.monotonic(), []
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen([python or sys.executable, *arguments], stdout=output, stderr=subprocess.STDOUT)
        while True:
            with suppress(psutil.TimeoutExpired):
                status = process.wait(0.5)
                break
            with suppress(psutil.Error):
                resident = sum(member.memory_info().rss for member in (process, *process.children(True)))
                memory.append((time.monotonic() - started, resident / 1e6))
        seconds = time.monotonic() - started
        output.seek(0)
        text = output.read()
    if status:
        raise RuntimeError(f"{arguments} ended with {status}:\n{text[-3000:]}")
    return Outcome({}, seconds, memory, text)


@contextmanager
def trained(*flags: str) -> Iterator[tuple[Outcome, Path]]:
    """Runs the training command as a user would, and gives its folder."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = run_python("-m", "tf_a3c.main", *flags, f"--run_dir={folder}")
        summary = json.loads(Path(folder, "summary.json").read_text())
        yield dataclasses.replace(outcome, summary=summary), Path(folder)


def ours(*flags: str) -> Outcome:
    with trained(*flags) as (outcome, _):
        return outcome


def peer(*flags: str, python: str | None = None) -> Outcome:
    return reported("-m", "benchmarks.stable_baselines", *flags, python=python)


def reported(*arguments: str, python: str | None = None) -> Outcome:
    """A program whose last line is its summary."""
    outcome = run_python(*arguments, python=python)
    return dataclasses.replace(outcome, summary=json.loads(outcome.output.splitlines()[-1]))


def score(run_dir: Path, episodes: int = 100, *flags: str) -> float:
    """The best policy's greedy mean over reset seeds 0, 1, …"""
    asked = f"--run_dir={run_dir}", f"--episodes={episodes}", "--json", "--nosample"
    outcome = run_python("-m", "tf_a3c.play", *asked, *flags)
    return next(json.loads(line) for line in outcome.output.splitlines() if line.startswith("{"))["mean_return"]


@contextmanager
def one_core() -> Iterator[None]:
    """Child processes inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def busy_cores() -> Iterator[None]:
    """A process spins on each core."""
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def side_by_side(title: str, contenders: dict[str, Rate]) -> None:
    """They alternate, so that a change in the machine's speed falls on all alike."""
    rates = list(zip(*([rate(seed) for rate in contenders.values()] for seed in SEEDS)))
    header(title, "a second", "the first ÷ this")
    for name, values in zip(contenders, rates):
        row(name, spread(values, 0), f"{statistics.median(rates[0]) / statistics.median(values):.2f}")


def spread(values: Iterable[float], digits: int = 1) -> str:
    """The median, then every value. Infinity stands for "not reached"."""
    values = list(values)
    words = ["—" if math.isinf(value) else f"{value:,.{digits}f}" for value in [statistics.median(values), *values]]
    return f"**{words[0]}** ({'; '.join(words[1:])})" if values[1:] else words[0]


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
