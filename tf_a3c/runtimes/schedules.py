"""When workers step: each on its own thread, or all on one thread in a seeded order."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tf_a3c.experience.records import State
from tf_a3c.runtimes.stop import Stop
from tf_a3c.runtimes.threads import Runnable, Threads


class _Gate:
    """Held by a thread while it steps, and by a checkpoint while it reads that thread's workers."""

    def __init__(self) -> None:
        self._inside, self._door = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._door:
            self._inside.acquire()

    def __exit__(self, *error: object) -> None:
        self._inside.release()

    def hold(self, holding: contextlib.ExitStack, deadline: float) -> bool:
        with self._door:  # Keeps the stepping thread from taking the lock straight back.
            held = self._inside.acquire(timeout=max(0.1, deadline - time.monotonic()))
        if held:
            holding.callback(self._inside.release)
        return held


class FreeSchedule:
    """The paper's: every worker steps as fast as it can.

    A checkpoint does not stop the workers, so on resuming they start new episodes. Unless `keeps_state`, their
    random numbers then come from the seed and the step count.
    """

    def __init__(
        self, workers: Sequence[Runnable], stop: Stop, on_ready: Callable[[], None], keeps_state: bool,
        between_steps: Callable[[], None],
    ) -> None:  # fmt: skip
        self._between_steps = between_steps
        self._workers, self._stop, self._on_ready, self._keeps_state = workers, stop, on_ready, keeps_state
        self.unpaused = threading.Event()
        self.unpaused.set()

    def start(self, threads: Threads) -> None:
        for index, worker in enumerate(self._workers):
            threads.start(f"worker {index}", functools.partial(self._run, index), worker.abort, worker.close)

    @contextlib.contextmanager
    def state(self, patience: float) -> Iterator[State]:
        yield {"workers": [worker.get_state(at_rest=False) for worker in self._workers if self._keeps_state]}

    def set_state(self, state: State) -> None:
        for worker, saved in zip(self._workers, state.get("workers", ())):
            worker.set_state(saved.get("worker", saved))  # A seeded schedule's has one more layer.

    def _run(self, index: int) -> None:
        worker = self._workers[index]
        worker.open()
        self._on_ready()
        while not self._stop.is_set():
            worker.step()
            self._between_steps()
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
        self._gate = _Gate()
        self.unpaused = threading.Event()
        self.unpaused.set()

    def start(self, threads: Threads) -> None:
        threads.start("workers", self._run, self._abort, self._close)

    @contextlib.contextmanager
    def state(self, patience: float) -> Iterator[State]:
        """Holds the workers at rest. If one is still in mid-step after `patience` seconds, it is not exact."""
        with contextlib.ExitStack() as holding:
            at_rest = self._gate.hold(holding, time.monotonic() + patience)
            states = [worker.get_state(at_rest) for worker in self._workers]
            yield {"rng": self._rng.bit_generator.state, "workers": states, "exact": at_rest}

    def set_state(self, state: State) -> None:
        if "rng" in state:
            self._rng.bit_generator.state = state["rng"]
        for worker, saved in zip(self._workers, state.get("workers", ())):
            worker.set_state(saved)

    def _run(self) -> None:
        with self._gate:
            for worker in self._workers:
                worker.open()
        self._on_ready()
        while not self._stop.is_set():
            self._between_steps()
            with self._gate:
                if not self._stop.is_set():
                    self._workers[int(self._rng.integers(len(self._workers)))].step()
            self.unpaused.wait()

    def _close(self) -> None:
        with contextlib.ExitStack() as closing:
            for worker in self._workers:
                closing.callback(worker.close)

    def _abort(self) -> None:
        for worker in self._workers:
            worker.abort()
