"""Running workers: each on its own thread, or all on one thread in a seeded order."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from tf_a3c.ledger import Stop


class Runnable(Protocol):
    def open(self) -> None: ...

    def step(self) -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None:
        """Called from another thread, when `step` will not return."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


class Threads:
    """Whatever a thread raises stops the run. They are daemons, so that a hung one cannot block exit."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._threads: list[tuple[threading.Thread, Callable[[], None]]] = []

    def start(self, name: str, function: Callable[[], None], abort: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                function()
            except BaseException as error:
                self._stop.fail(error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        self._threads.append((thread, abort))

    def wait(self, seconds: float) -> bool:
        """Whether all have finished within this time."""
        deadline = time.monotonic() + seconds
        for thread, _ in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        return not any(thread.is_alive() for thread, _ in self._threads)

    def join(self, seconds: float) -> list[str]:
        """Waits, aborts what is still running, and returns the names of those threads."""
        self.wait(seconds)
        stuck = [(thread, abort) for thread, abort in self._threads if thread.is_alive()]
        for _, abort in stuck:
            abort()
        self.wait(1)
        return [thread.name for thread, _ in stuck]


class FreeSchedule:
    """The paper's: every worker steps as fast as it can. There is no moment when all are at rest."""

    def __init__(self, workers: Sequence[Runnable], stop: Stop, on_ready: Callable[[], None]) -> None:
        self._workers, self._stop, self._on_ready = workers, stop, on_ready
        self.unpaused = threading.Event()
        self.unpaused.set()

    def start(self, threads: Threads) -> None:
        for index, worker in enumerate(self._workers):
            threads.start(f"worker {index}", lambda worker=worker: self._run(worker), worker.abort)  # type: ignore[misc]

    @contextlib.contextmanager
    def state(self) -> Iterator[dict[str, Any] | None]:
        """Nothing to keep: resumed workers start new episodes, seeded from the seed and the step count."""
        yield {}

    def set_state(self, state: dict[str, Any]) -> None:
        pass

    def _run(self, worker: Runnable) -> None:
        with contextlib.closing(worker):
            worker.open()
            self._on_ready()
            while not self._stop.is_set():
                worker.step()
                if not self.unpaused.is_set():
                    self.unpaused.wait()


class SeededSchedule:
    """One worker steps at a time, in a seeded order, each with the weights that its last push returned.

    Gradients are thus as stale as on free threads, but the same ones every time.
    """

    def __init__(
        self, workers: Sequence[Runnable], stop: Stop, on_ready: Callable[[], None],
        rng: np.random.Generator, between_steps: Callable[[], None],
    ) -> None:  # fmt: skip
        self._workers, self._stop, self._on_ready = workers, stop, on_ready
        self._rng, self._between_steps = rng, between_steps
        self._stepping, self._door = threading.Lock(), threading.Lock()
        self._final_state: dict[str, Any] | None = None
        self.unpaused = threading.Event()
        self.unpaused.set()

    def start(self, threads: Threads) -> None:
        threads.start("workers", self._run, self._abort)

    @contextlib.contextmanager
    def state(self) -> Iterator[dict[str, Any] | None]:
        """Holds the workers at rest, and gives their state; or None if one is still in mid-step."""
        with self._door:  # Keeps the stepping thread from taking the lock straight back.
            at_rest = self._stepping.acquire(timeout=5)
        try:
            yield (self._final_state or self._state()) if at_rest else None
        finally:
            if at_rest:
                self._stepping.release()

    def set_state(self, state: dict[str, Any]) -> None:
        if state:
            self._rng.bit_generator.state = state["rng"]
            for worker, worker_state in zip(self._workers, state["workers"]):
                worker.set_state(worker_state)

    def _state(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "workers": [worker.get_state() for worker in self._workers],
        }

    def _run(self) -> None:
        with contextlib.ExitStack() as closing:
            with self._stepping:
                for worker in self._workers:
                    closing.callback(worker.close)
                    worker.open()
            self._on_ready()
            try:
                while not self._stop.is_set():
                    with self._door:
                        self._stepping.acquire()
                    try:
                        self._between_steps()
                        if not self._stop.is_set():
                            self._workers[int(self._rng.integers(len(self._workers)))].step()
                    finally:
                        self._stepping.release()
                    self.unpaused.wait()
            finally:
                with self._stepping:
                    self._final_state = self._state()

    def _abort(self) -> None:
        for worker in self._workers:
            worker.abort()
