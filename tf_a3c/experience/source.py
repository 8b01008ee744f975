"""Where a worker's rollouts come from."""

from typing import Any, NamedTuple

from tf_a3c.envs.restarts import Restarts
from tf_a3c.envs.vector import EnvFailure
from tf_a3c.experience.records import Report, Rollout, Snapshot


class Attempt(NamedTuple):
    rollout: Rollout | None  # None if the run is stopping, or an environment broke.
    report: Report
    failure: EnvFailure | None = None


class Source:
    """Whatever breaks is closed, and the next attempt opens it again, up to --max_restarts times."""

    def __init__(self, worker: int, max_restarts: int) -> None:
        self._worker, self._restarts = worker, Restarts(max_restarts)

    def collect(self, snapshot: Snapshot) -> tuple[Rollout | None, Report]:
        rollout, report, failure = self.attempt(snapshot)
        if failure:
            step = snapshot.steps + report.steps
            report.warnings.append(self._restarts.after(failure, f"worker {self._worker}", step))
            self.close()  # Only if the run goes on. One that ends must not wait on `close` to say why.
        return rollout, report

    def open(self, last_call: int = 0) -> None:
        """Gets ready, ahead of the clock. If that fails, `attempt` says why."""
        raise NotImplementedError

    def attempt(self, snapshot: Snapshot) -> Attempt:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        """Gives up on a call that hangs. The only method that another thread may call."""

    def get_state(self) -> Any:
        """What an exact resume needs."""
        return {}

    def set_state(self, state: Any) -> None:
        """Comes before `open`."""
