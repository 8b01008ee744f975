"""What comparing and searching share: the runs of one setting, and a few of them at a time."""

import concurrent.futures
import contextlib
import csv
import dataclasses
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar, cast

from tf_a3c.config.values import as_text
from tf_a3c.errors import Terminated
from tf_a3c.saving import atomic
from tf_a3c.tuning.jobs import Job, StartJob
from tf_a3c.tuning.settings import Sweep

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Campaign:
    sweep: Sweep
    base: dict[str, object]  # The training flags that every run has.
    folder: Path
    start_job: StartJob
    stopping: threading.Event = dataclasses.field(default_factory=threading.Event)

    @property
    def seeds(self) -> range:
        first = cast(int, self.base.get("seed", 0))
        return range(first, first + self.sweep.seeds)

    def run(self, changes: dict[str, object], seed: int, parent: Path) -> Job:
        job = self.start_job({**self.base, **changes, "seed": seed}, parent / f"seed_{seed}")
        with contextlib.closing(job):
            for standing in job:
                if self.stopping.is_set():
                    raise Terminated
                yield standing

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """--jobs at a time. An error or an interrupt stops every run that is under way."""
        with concurrent.futures.ThreadPoolExecutor(self.sweep.jobs) as pool:
            try:
                futures = [pool.submit(function, item) for item in items]
                for future in concurrent.futures.as_completed(futures):
                    future.result()
            except BaseException:
                self.stopping.set()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def write_table(self, name: str, rows: list[dict[str, object]]) -> None:
        """Settings go in as `describe` words them, so that no cell begins as a spreadsheet's formula does."""
        with atomic.replacing(self.folder / name) as partial, partial.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


def describe(changes: dict[str, object], exact: bool = False) -> str:
    """With four digits, or if `exact` with as many as a value has."""

    def short(value: object) -> str:
        rounded = isinstance(value, float) and (not exact or float(f"{value:.4g}") == value)
        return f"{value:.4g}" if rounded else as_text(value)

    return " ".join(f"{name}={short(value)}" for name, value in changes.items()) or "all"
