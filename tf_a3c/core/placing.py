"""Workers that are not simply threads beside the server: in a process of their own, or stepped in a seeded order."""

from collections.abc import Callable, Iterable

import numpy as np

from tf_a3c.config.settings import Config
from tf_a3c.core.algorithm import Algorithm
from tf_a3c.core.worker import Worker
from tf_a3c.core.worker_factory import WorkerFactory
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.task import Task
from tf_a3c.experience.records import Report, ServerHandle, Snapshot, State
from tf_a3c.experience.replay import Rows
from tf_a3c.models import backend
from tf_a3c.runtimes.threads import Runnable


def build_remote(
    algorithm: Algorithm, config: Config, task: Task, make_env: EnvMaker, server: ServerHandle, index: int, steps: int,
    saved_rows: Callable[[], Iterable[Rows]],
) -> Worker:  # fmt: skip
    """There the networks only give shape to the snapshots' weights."""
    backend.size_thread_pools(config.threads_a_product)
    backend.limit_blas_threads(config.threads_a_product)
    factory = WorkerFactory(algorithm, algorithm.networks(config, task), make_env, lambda: False, remote=True)
    return Worker(factory, server, index, steps, saved_rows)


class LaggingWorker:
    """A worker whose `pull` gives what its last `push` returned, however long ago that was."""

    def __init__(self, server: ServerHandle, build: Callable[[ServerHandle], Runnable]) -> None:
        self._server, self._snapshot, self.pull_newest = server, server.pull(), server.pull_newest
        self.env_calls, self.has_budget = server.env_calls, server.has_budget
        self._worker = worker = build(self)
        self.step, self.close, self.abort, self.rows_since = worker.step, worker.close, worker.abort, worker.rows_since
        self._resumed = False

    def open(self) -> None:
        if not self._resumed:  # Callbacks may have steered the run since this was built.
            self._snapshot = self._server.pull()
        self._worker.open()

    def pull(self) -> Snapshot:
        return self._snapshot

    def push(self, gradient: np.ndarray | None, report: Report) -> Snapshot:
        self._snapshot = self._server.push(gradient, report)
        return self._snapshot

    def update(self, batch: tuple, rows: np.ndarray, report: Report) -> Snapshot:
        self._snapshot = self._server.update(batch, rows, report)
        return self._snapshot

    def get_state(self, at_rest: bool) -> State:
        return {"snapshot": self._snapshot._asdict(), "worker": self._worker.get_state(at_rest)}

    def set_state(self, state: State) -> None:
        if "snapshot" in state:
            self._snapshot, self._resumed = Snapshot(**state["snapshot"]), True
        self._worker.set_state(state.get("worker", state))
