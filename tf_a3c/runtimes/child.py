"""The other end of processes.Child. It unpickles only what its parent sends over their private socket."""

import os
import pickle
import select
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.task import Task
from tf_a3c.envs.vector import LocalVectorEnv, as_failure
from tf_a3c.errors import UsageError

_parent: Connection
_timed = False  # The parent is timing each step.


def is_hurried() -> bool:
    """During a call, the parent speaks only to ask that it be cut short."""
    return bool(select.select([_parent], [], [], 0)[0])


def open_envs(make_env: EnvMaker, task: Task, indices: Sequence[int]) -> LocalVectorEnv:
    return LocalVectorEnv(make_env, task, indices, (lambda: _parent.send(None)) if _timed and indices[1:] else None)


def main() -> None:
    global _parent, _timed
    descriptor, pipe = map(int, sys.argv[1:])
    os.set_inheritable(descriptor, False)
    _die_with_parent(pipe)
    parent, served = Connection(descriptor), None
    try:
        paths, payload, timeout = parent.recv()
        sys.path[:] = paths + sys.path
        _parent, _timed = parent, bool(timeout)
        succeeded, served = _attempt(_open, payload)
        parent.send((succeeded, None if succeeded else served))
        while succeeded:
            if request := parent.recv():  # None only hurried the last one.
                parent.send(_attempt(getattr(served, request[0]), *request[1]))
    except (EOFError, OSError):
        pass
    finally:
        if close := getattr(served, "close", None):
            close()


def _open(payload: bytes) -> object:
    function, arguments = pickle.loads(payload)
    return function(*arguments)


def _attempt(function: Callable[..., object], *arguments: object) -> tuple[bool, object]:
    try:
        return True, function(*arguments)
    except UsageError as error:
        return False, error
    except (Exception, SystemExit) as error:
        return False, as_failure(error)


def _die_with_parent(pipe: int) -> None:
    """However the parent ends, its end of this pipe closes; then this process and all that it started end.

    Linux sees to that itself. This is for other systems.
    """

    def watch() -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
