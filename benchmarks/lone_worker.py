"""One worker and its server on the calling thread, so that waiting for a core is not counted as work."""

from pathlib import Path
from typing import Any

from tf_a3c.core.parameter_server import ParameterServer
from tf_a3c.core.progress import Progress
from tf_a3c.core.worker import Worker
from tf_a3c.core.worker_factory import WorkerFactory
from tf_a3c.runtimes.stop import Stop
from tf_a3c.training import planning


def build(settings: dict[str, Any], kind: type[ParameterServer] = ParameterServer) -> tuple[Worker, Any]:
    """The worker, and its server of that `kind`."""
    plan = planning.make_plan(settings, Path(), resuming=False)
    server = kind(plan.algorithm, plan.algorithm.networks(plan.config, plan.task), Progress(plan.config, Stop()))
    return Worker(WorkerFactory(server.algorithm, server.networks, plan.make_env, lambda: False), server, 0, 0), server
