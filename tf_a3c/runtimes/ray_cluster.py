"""Whole workers as Ray actors. A thread of the driver carries each one's snapshots out, and its gradients or
batches back, with the new rows of any replay buffer.
"""

import concurrent.futures
import contextlib
import copy
import functools
import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol
from unittest import mock

import cloudpickle
import numpy as np

from tf_a3c.config.extras import install_command
from tf_a3c.config.settings import Config
from tf_a3c.envs.restarts import Restarts
from tf_a3c.errors import RunError, UsageError, one_line
from tf_a3c.experience.records import Report, ServerHandle, Snapshot, State
from tf_a3c.experience.replay import Rows
from tf_a3c.runtimes import processes
from tf_a3c.runtimes.threads import Runnable

# Builds a worker around the server that it is given. Its other arguments are the index, the step count and
# what reads its saved rows.
BuildWorker = Callable[[ServerHandle, int, int, Callable[[], Iterable[Rows]]], Runnable]

_ANSWER_SECONDS = 2.0  # What a checkpoint waits for a worker that may hang.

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
            # Ray asks a cloud's metadata addresses about any TPU that it finds, and from its API server, which
            # starts even with the dashboard and usage statistics off. Workers need neither.
            local = {"address": "local", "resources": {"TPU": 0}, "object_store_memory": room}
            where = {"address": config.ray_address} if config.ray_address else local
            undo.callback(ray.shutdown)
            on_sigterm, on_exception = signal.getsignal(signal.SIGTERM), sys.excepthook
            try:
                with mock.patch("ray._private.node.Node.start_api_server"):
                    ray.init(**where, log_to_driver=False, logging_level=logging.ERROR)
            except Exception as error:
                raise UsageError(f"cannot reach Ray ({one_line(error)}). Check --ray_address.") from error
            finally:  # Ray's own handler would exit without saving.
                sys.excepthook = on_exception
                if threading.current_thread() is threading.main_thread():
                    signal.signal(signal.SIGTERM, on_sigterm)
        yield


class SavedRows(Protocol):
    """The driver's copy of a replay buffer, which outlives the worker."""

    until: np.ndarray

    def add(self, rows: Rows) -> None: ...

    def catch_up(self) -> None: ...

    def read(self) -> Iterator[Rows]: ...


class _Request(NamedTuple):
    """A call of the server. Only the driver can call, so it goes out as a reply."""

    method: str
    arguments: tuple


_Reply = tuple[_Request | RunError | None, Rows | None]


class _Mailbox:
    """The server as a remote worker sees it."""

    snapshot: Snapshot  # The last that it was sent.

    def __init__(self) -> None:
        self.outgoing: queue.SimpleQueue[_Request | concurrent.futures.Future] = queue.SimpleQueue()
        self.incoming: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._asking = threading.Lock()

    def pull(self) -> Snapshot:
        return self.snapshot

    def __getattr__(self, method: str) -> Callable[..., Any]:
        """The server's other methods are answered by the driver."""
        return functools.partial(self._ask, method)

    def saved_rows(self) -> Iterator[Rows]:
        while rows := self._ask("next_rows"):
            yield rows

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
        self._worker = build(self._mailbox, index, snapshot.steps, self._mailbox.saved_rows)
        self._worker.set_state(state)

    def begin(self, method: str, since: np.ndarray | None) -> _Reply:
        self._thread.submit(getattr(self._worker, method)).add_done_callback(self._mailbox.outgoing.put)
        return self._reply(since)

    def answer(self, answer: object, since: np.ndarray | None) -> _Reply:
        self._mailbox.incoming.put(answer)
        return self._reply(since)

    def rows_since(self, since: np.ndarray) -> Rows | None:
        return self._worker.rows_since(since)

    def get_state(self, at_rest: bool) -> State:
        return self._worker.get_state(at_rest)

    def _reply(self, since: np.ndarray | None) -> _Reply:
        message = self._mailbox.outgoing.get()
        rows = None if since is None else self.rows_since(since)
        try:
            return message if isinstance(message, _Request) else message.result(), rows
        except RunError as error:  # Returned, because Ray would wrap it in a page of its own.
            return error, rows


class _Lost(Exception):
    """The actor is gone, or has not answered in time."""


class RayWorker:
    """Stands in for one remote worker, and replaces it if its process or node is lost."""

    def __init__(
        self, index: int, config: Config, build: BuildWorker, server: ServerHandle, stopping: Callable[[], bool],
        saved: SavedRows | None,
    ) -> None:  # fmt: skip
        self._index, self._server, self._stopping = index, server, stopping
        self._payload = processes.pack(build)
        self._actor: Any = None
        self._built = False
        self._state: State = {}  # The last that is known.
        self._saved = saved
        self._unsent: Iterator[Rows] = iter(())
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

        actor, self._actor, self._built = self._actor, None, False
        if actor is not None and ray.is_initialized():
            ray.kill(actor)

    def rows_since(self, since: np.ndarray) -> Rows | None:
        with contextlib.suppress(_Lost):
            return copy.deepcopy(self._call("rows_since", since, timeout=_ANSWER_SECONDS)) if self._built else None
        return None

    def get_state(self, at_rest: bool) -> State:
        with contextlib.suppress(_Lost):
            if self._built:
                state = self._call("get_state", at_rest, timeout=None if at_rest else _ANSWER_SECONDS)
                self._state = copy.deepcopy(state)
                return self._state
        return self._state if at_rest else self._lasting_state()

    def set_state(self, state: State) -> None:
        self._state = state

    def _place(self) -> None:
        import ray

        # Ray would never place more workers than it has cores, though workers may mostly wait.
        # One thread serves the step, and the other a checkpoint.
        actor_class = ray.remote(num_cpus=0.001, scheduling_strategy="SPREAD", max_concurrency=2)(_Host)
        self._actor = actor_class.remote()
        self._call("build", processes.import_paths(), self._payload, self._index, self._server.pull(), self._state)
        self._built, self._unsent = True, self._saved.read() if self._saved else iter(())
        self._serve("open")

    def _lasting_state(self) -> State:
        """What is still true of an earlier state. Its episodes and random numbers would only be repeated."""
        return {"replay": {"priorities": (self._state.get("replay") or {}).get("priorities")}}

    def _serve(self, method: str) -> None:
        """Has the worker do that, and answers it until it is done."""
        result = self._exchange("begin", method)
        while isinstance(result, _Request):
            if result.method == "next_rows":
                result = self._exchange("answer", next(self._unsent, None))
            else:
                result = self._exchange("answer", getattr(self._server, result.method)(*result.arguments))
        if result:
            raise result

    def _exchange(self, method: str, argument: object) -> _Request | RunError | None:
        saved = self._saved
        result, rows = self._call(method, argument, saved.until if saved else None)
        if saved and rows:
            saved.add(copy.deepcopy(rows))  # Arrays that are kept would keep their room in Ray's object store.
            if (rows.until < rows.written).any():
                saved.catch_up()
        return result

    def _call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        import ray

        if (actor := self._actor) is None:
            raise _Lost("it was stopped")
        try:
            return ray.get(getattr(actor, method).remote(*arguments), timeout=timeout)
        except ray.exceptions.GetTimeoutError:
            raise _Lost("it did not answer") from None
        except ray.exceptions.RayTaskError as error:
            failure = RunError(
                f"worker {self._index} failed on Ray: {one_line(error.cause)}. Every node needs tf_a3c "
                "and your environment's module."
            )
            failure.add_note(str(error))
            raise failure from None
        except ray.exceptions.RayError as error:
            if timeout is None:  # A checkpoint leaves that to the worker's own thread, which will say why.
                self._state = self._lasting_state()
                self.abort()
            raise _Lost(type(error).__name__) from None

    def _recover(self, cause: str) -> None:
        if self._stopping():
            return
        line = f"worker {self._index}, step {self._server.pull().steps:,}: its process or node was lost ({cause})."
        self._server.push(None, Report(self._index, warnings=[self._restarts.use(line, verb="Replacing")]))
