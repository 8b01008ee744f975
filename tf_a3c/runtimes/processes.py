"""Environments in a child process, which has its own GIL and can crash alone.

The child loads no TensorFlow: it gets actions and sends back observations. It is started afresh, never
forked, and unlike multiprocessing it does not run the user's script again.
"""

import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from tf_a3c.envs.vector import EnvFailure
from tf_a3c.errors import UsageError, one_line
from tf_a3c.runtimes.subprocesses import Program, python_running
from tf_a3c.runtimes.timeouts import POLL_SECONDS, timed_out

_CLOSE_SECONDS = 3.0


def pack(function: Callable[..., object], *arguments: object) -> bytes:
    """A call for another process. Classes from a notebook or a script travel by value."""
    try:
        return cloudpickle.dumps((function, arguments))
    except Exception as error:
        raise UsageError(
            f"the environment cannot be sent to another process ({one_line(error)}). "
            "Let its function open files, locks and sockets itself."
        ) from error


def import_paths() -> list[str]:
    """Where another process of this machine should look for the user's modules."""
    return [*(os.path.abspath(path) for path in sys.path), os.getcwd()]


class Child:
    """Runs `function(*arguments)` in a new process, and then calls methods of its result."""

    def __init__(self, timeout: float | None, function: Callable[..., object], *arguments: object) -> None:
        if os.name != "posix":
            raise UsageError("--runtime=processes needs Linux or macOS. On Windows, use WSL or threads.")
        payload, self._timeout = pack(function, *arguments), timeout
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._program = Program(python_running("tf_a3c.runtimes.child"), channel=theirs.fileno())
            self._connection = Connection(ours.detach())
        self.abort = self._program.kill
        try:
            self._exchange((import_paths(), payload, timeout), timeout=None)
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: object, hurry: Callable[[], bool] | None = None) -> Any:
        """Once `hurry` is true, so is `is_hurried` in the child."""
        return self._exchange((method, arguments), self._timeout, hurry)

    def close(self) -> None:
        if not self._connection.closed:
            self._connection.close()  # The child closes its environments and exits.
            self._program.end(_CLOSE_SECONDS)

    def _exchange(self, request: object, timeout: float | None, hurry: Callable[[], bool] | None = None) -> object:
        try:
            self._connection.send_bytes(pickle.dumps(request))
            reply = None
            while reply is None:  # None says that the next environment has begun its step.
                self._wait(timeout, hurry)
                reply = self._connection.recv()
        except (EOFError, OSError):
            raise self._died() from None
        succeeded, result = reply
        if not succeeded:
            raise result
        return result

    def _wait(self, timeout: float | None, hurry: Callable[[], bool] | None) -> None:
        started = time.monotonic()
        while not self._connection.poll(POLL_SECONDS):
            if self._program.status() is not None and not self._connection.poll():
                raise EOFError  # Something that it started still holds its end open.
            if hurry and hurry():
                hurry = None
                self._connection.send(None)
            if timeout and time.monotonic() - started > timeout:
                self.abort()
                raise timed_out(timeout)

    def _died(self) -> EnvFailure:
        status = self._program.status(_CLOSE_SECONDS)
        if status and status < 0:
            return EnvFailure(f"lost its process to signal {-status} ({signal.strsignal(-status)})")
        return EnvFailure(f"ended its process with status {status}")
