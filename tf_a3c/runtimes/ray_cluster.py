"""Whole workers as Ray actors. A thread of the driver carries each one's snapshots out and gradients back."""

import concurrent.futures
import contextlib
import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tf_a3c.config.extras import install_command
from tf_a3c.config.settings import Config
from tf_a3c.envs.calls import EnvCall
from tf_a3c.envs.restarts import Restarts
from tf_a3c.errors import RunError, UsageError, one_line
from tf_a3c.experience.records import Report, ServerHandle, Snapshot, State
from tf_a3c.runtimes import processes
from tf_a3c.runtimes.threads import Runnable

# Builds a worker around the server that it is given. Its other arguments are the index and the step count.
BuildWorker = Callable[[ServerHandle, int, int], Runnable]

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_worker_niceness": "0",  # Ray's 15 would starve the workers beside anything else on the machine.
}


def object_store_bytes(config: Config, weights: int) -> int:
    """A worker's step holds two snapshots, each maybe with a target, and a gradient. Ray frees the last step's late."""
    arrays = 2 * 2 + 1
    return max(2**28, 2 * arrays * config.workers * 4 * weights)


@contextlib.contextmanager
def connect(config: Config, weights: int = 0) -> Iterator[None]:
    """Uses the caller's Ray if there is one. Otherwise joins or starts one, and leaves it afterwards."""
    added = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(added)
    with contextlib.ExitStack() as undo:
        for name in added:
            undo.callback(os.environ.pop, name, None)
        try:
            import ray
        except ImportError:
            raise UsageError(f"Ray is not installed. Install it with: {install_command('ray')}") from None
        if not ray.is_initialized():
            room = object_store_bytes(config, weights)
            local = {"address": "local", "include_dashboard": False, "object_store_memory": room}
            where = {"address": config.ray_address} if config.ray_address else local
            undo.callback(ray.shutdown)
            on_sigterm, on_exception = signal.getsignal(signal.SIGTERM), sys.excepthook
            try:
                ray.init(**where, log_to_driver=False, logging_level=logging.ERROR)
            except Exception as error:
                raise UsageError(f"cannot reach Ray ({one_line(error)}). Check --ray_address.") from error
            finally:  # Ray's own handler would exit without saving.
                sys.excepthook = on_exception
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, on_sigterm)
        yield


class _Request(NamedTuple):
    """A call of the server. Only the driver can call, so it goes out as a reply."""

    method: str
    arguments: tuple


class _Mailbox:
    """The server as a remote worker sees it."""

    snapshot: Snapshot  # The last that it was sent.

    def __init__(self) -> None:
        self.outgoing: queue.SimpleQueue[_Request | concurrent.futures.Future] = queue.SimpleQueue()
        self.incoming: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._asking = threading.Lock()

    def pull(self) -> Snapshot:
        return self.snapshot

    def pull_newest(self) -> Snapshot:
        return self._ask("pull_newest")

    def push(self, gradient: np.ndarray | None, report: Report) -> Snapshot:
        return self._ask("push", gradient, report)

    def update(self, batch: tuple, rows: np.ndarray, report: Report) -> Snapshot:
        return self._ask("update", batch, rows, report)

    def env_calls(self, after: int, until: int) -> list[EnvCall]:
        return self._ask("env_calls", after, until)

    def _ask(self, method: str, *arguments: object) -> Any:
        with self._asking:
            self.outgoing.put(_Request(method, arguments))
            if isinstance(answer := self.incoming.get(), Snapshot):
                self.snapshot = answer
            return answer


class _Host:
    """The actor. Its worker lives on one other thread, so that it can wait in mid-step for the server's answer."""

    def build(self, paths: list[str], payload: bytes, index: int, snapshot: Snapshot, state: State) -> None:
        sys.path.extend(paths)
        build, _ = cloudpickle.loads(payload)
        self._mailbox, self._thread = _Mailbox(), concurrent.futures.ThreadPoolExecutor(1)
        self._mailbox.snapshot = snapshot
        self._worker = build(self._mailbox, index, snapshot.steps)
        self._worker.set_state(state)

    def begin(self, method: str) -> _Request | RunError | None:
        self._thread.submit(getattr(self._worker, method)).add_done_callback(self._mailbox.outgoing.put)
        return self._reply()

    def answer(self, answer: object) -> _Request | RunError | None:
        self._mailbox.incoming.put(answer)
        return self._reply()

    def get_state(self) -> State:
        return self._worker.get_state()

    def _reply(self) -> _Request | RunError | None:
        message = self._mailbox.outgoing.get()
        try:
            return message if isinstance(message, _Request) else message.result()
        except RunError as error:  # Returned, because Ray would wrap it in a page of its own.
            return error


class _Lost(Exception):
    """The actor is gone."""


class RayWorker:
    """Stands in for one remote worker, and replaces it if its process or node is lost."""

    def __init__(
        self, index: int, config: Config, build: BuildWorker, server: ServerHandle, stopping: Callable[[], bool]
    ) -> None:
        self._index, self._server, self._stopping = index, server, stopping
        self._payload = processes.pack(build)
        self._actor: Any = None
        self._state: State = {}
        self._restarts = Restarts(config.max_restarts)

    def open(self) -> None:
        with contextlib.suppress(_Lost):  # `step` tries again, and says why.
            self._place()

    def step(self) -> None:
        try:
            if self._actor is None:
                self._place()
            self._serve("step")
        except _Lost as lost:
            self._recover(str(lost))

    def close(self) -> None:
        if self._actor is not None:
            with contextlib.suppress(_Lost):
                self._serve("close")
        self.abort()

    def abort(self) -> None:
        import ray

        actor, self._actor = self._actor, None
        if actor is not None and ray.is_initialized():
            ray.kill(actor)

    def get_state(self) -> State:
        with contextlib.suppress(_Lost):
            return self._state if self._actor is None else self._call("get_state")
        return {}

    def set_state(self, state: State) -> None:
        self._state = state

    def _place(self) -> None:
        import ray

        # Ray would never place more workers than it has cores, though workers may mostly wait.
        actor_class = ray.remote(num_cpus=0.001, scheduling_strategy="SPREAD")(_Host)
        self._actor = actor_class.remote()
        state, self._state = self._state, {}
        snapshot = self._server.pull()
        self._call("build", processes.import_paths(), self._payload, self._index, snapshot, state)
        self._serve("open")

    def _serve(self, method: str) -> None:
        """Has the worker do that, and answers it until it is done."""
        result = self._call("begin", method)
        while isinstance(result, _Request):
            result = self._call("answer", getattr(self._server, result.method)(*result.arguments))
        if result:
            raise result

    def _call(self, method: str, *arguments: object) -> Any:
        import ray

        if (actor := self._actor) is None:
            raise _Lost("it was stopped")
        try:
            return ray.get(getattr(actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            failure = RunError(
                f"worker {self._index} failed on Ray: {one_line(error.cause)}. Every node needs tf_a3c "
                "and your environment's module."
            )
            failure.add_note(str(error))
            raise failure from None
        except ray.exceptions.RayError as error:
            self.abort()
            raise _Lost(type(error).__name__) from None

    def _recover(self, cause: str) -> None:
        if self._stopping():
            return
        line = f"worker {self._index}, step {self._server.pull().steps:,}: its process or node was lost ({cause})."
        self._server.push(None, Report(self._index, warnings=[self._restarts.use(line, verb="Replacing")]))
