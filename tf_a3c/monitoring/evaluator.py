"""Scores snapshots on environments of its own while training goes on, and keeps the best."""

import dataclasses
import queue
from collections.abc import Callable

import numpy as np

from tf_a3c.core.parameter_server import ParameterServer
from tf_a3c.core.worker_factory import WorkerFactory
from tf_a3c.envs.restarts import Restarts
from tf_a3c.envs.vector import EnvFailure, VectorEnv
from tf_a3c.experience.records import Report, Snapshot
from tf_a3c.monitoring.scoring import Scores, score, score_group
from tf_a3c.runtimes.stop import Stop

CONFIRMING_EPISODES = 50
MOST_ENVIRONMENTS = 25
_MOST_OWED = 5  # In evaluations.


@dataclasses.dataclass(frozen=True)
class Scored:
    snapshot: Snapshot
    seconds: float
    scores: Scores
    confirmed: bool  # It met the target on fresh episodes too.
    inherited: bool = False  # It was the best on the task that the run had before it was resumed.


class Evaluator:
    def __init__(
        self, factory: WorkerFactory, server: ParameterServer, stop: Stop, best: Snapshot | None, same_task: bool
    ) -> None:
        """`best` is a resumed run's. If the task has changed, it is scored before any other snapshot."""
        self._inherited = None if same_task else best
        self._factory, self._config, self._server, self._stop = factory, factory.config, server, stop
        self.finished: queue.SimpleQueue[Scored] = queue.SimpleQueue()
        self.cancelled = self.playing = False
        self._envs: VectorEnv | None = None
        self._restarts, self._version = Restarts(self._config.max_restarts), -1
        self._owed = 0  # Steps of failed confirmations that have not yet been made up for by waiting.
        config = self._config
        self._size = min(config.eval_episodes, MOST_ENVIRONMENTS) if config.envs_per_worker > 1 else 1
        self._due_at = server.pull().steps + config.workers * config.envs_per_worker * config.t_max

    def run(self, keep_pace: Callable[[], None]) -> None:
        """The evaluator's thread."""
        while not self._stop.wait(0.02):
            keep_pace()
            self.evaluate_if_due()

    def evaluate_if_due(self) -> None:
        self._score_inherited(self._stop.is_set)
        snapshot = self._server.pull()
        if snapshot.steps >= self._due_at:
            self._evaluate(snapshot, self._stop.is_set)

    def evaluate_last(self) -> None:
        self._score_inherited(lambda: self.cancelled)
        if self._server.pull().version != self._version:
            self._evaluate(self._server.pull(), lambda: self.cancelled)

    def close(self) -> None:
        envs, self._envs = self._envs, None
        if envs:
            envs.close()

    def abort(self) -> None:
        if envs := self._envs:
            envs.abort()

    def _score_inherited(self, stopping: Callable[[], bool]) -> None:
        while (snapshot := self._inherited) and not stopping():
            try:
                if scores := self._score(snapshot, [self._config.seed, 1], self._config.eval_episodes, stopping):
                    self.finished.put(Scored(snapshot, self._server.progress.seconds, scores, False, inherited=True))
                    self._inherited = None
            except EnvFailure as failure:
                self._recover(failure, snapshot)

    def _evaluate(self, snapshot: Snapshot, stopping: Callable[[], bool]) -> None:
        config, seconds = self._config, self._server.progress.seconds
        try:
            # Always the same starts, so that two snapshots differ by their weights and not by luck.
            scores = self._score(snapshot, [config.seed, 1], config.eval_episodes, stopping)
            if scores is None:
                return
            steps, confirmed, target = scores.steps, False, config.target_return
            # Those starts may be lucky or unlucky, so near the target only fresh ones decide.
            if target is not None and scores.mean + scores.standard_error >= target and not self._stop.is_set():
                episodes = max(CONFIRMING_EPISODES, config.eval_episodes)
                fresh = self._score(snapshot, [config.seed, 2, snapshot.version], episodes, stopping)
                self._owed += fresh.steps if fresh else 0
                if fresh and fresh.mean >= target:
                    scores, confirmed = fresh, True
        except EnvFailure as failure:
            self._recover(failure, snapshot)
            return
        # A near miss is the worst time for a long wait, so a few are paid off in instalments.
        repaid = min(self._owed, max(steps // 4, self._owed - _MOST_OWED * steps))
        self._owed -= repaid
        self._version, self._due_at = snapshot.version, snapshot.steps + int((steps + repaid) / config.eval_share)
        self.finished.put(Scored(snapshot, seconds, scores, confirmed))
        if confirmed:
            self._stop.request("target_return")

    def _score(self, snapshot: Snapshot, seed: list[int], episodes: int, stopping: Callable[[], bool]) -> Scores | None:
        factory, config, rng = self._factory, self._config, np.random.default_rng(seed)
        if self._envs is None:
            first = config.workers * config.envs_per_worker
            self._envs = factory.open_eval_envs(range(first, first + (1 if factory.task.grouping else self._size)))
        policy = factory.scoring_policy(rng, config.eval_sample)
        policy.sync(snapshot)
        seeds = rng.integers(2**31, size=episodes).tolist()
        # In one turn: spread over many, it would cost as much, and its result would come later.
        with factory.turns.turn() as renew:
            factory.turns.learned()
            self.playing = True
            try:
                if factory.task.grouping:
                    return score_group(self._envs, policy, factory.task.grouping, seeds, config, renew, stopping)
                return score(self._envs, self._size, policy, factory.task, seeds, config, renew, stopping)
            finally:
                self.playing = False

    def _recover(self, failure: EnvFailure, snapshot: Snapshot) -> None:
        self._server.push(None, Report(-1, warnings=[self._restarts.after(failure, "evaluation", snapshot.steps)]))
        self.close()  # Only if the run goes on. One that ends is saved first.
