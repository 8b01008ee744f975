"""The global scope: the Keras actor and critic, the optimizer that all workers share, and the normalisers."""

import dataclasses
import math
import threading
from typing import Any

import numpy as np

from tf_a3c.errors import RunError
from tf_a3c.experience import moments
from tf_a3c.experience.moments import Moments
from tf_a3c.experience.records import Report, Snapshot
from tf_a3c.ledger import Ledger, News
from tf_a3c.models.networks import Networks
from tf_a3c.models.optimizer import SharedOptimizer


class Store:
    def __init__(self, networks: Networks, ledger: Ledger) -> None:
        self.networks, self.ledger, self.optimizer = networks, ledger, SharedOptimizer(networks)
        self.lock = threading.RLock()
        self._config, self._observations = networks.config, networks.task.observations
        zeros = np.zeros(self._observations.shape)
        self._observation_moments, self._return_moments = Moments(0, zeros, zeros), Moments(0, 0.0, 0.0)
        self._publish(networks.get_weights())

    def pull(self) -> Snapshot:
        return self._snapshot

    def push(self, gradient: np.ndarray | None, report: Report) -> Snapshot:
        """Applies a gradient, however stale, and returns the new parameters."""
        weights = None
        if gradient is not None:
            self._refuse_non_finite(gradient, report)
            if self._config.hogwild:
                weights = self._apply(gradient)
        with self.lock:
            if gradient is not None and weights is None:
                weights = self._apply(gradient)
            if report.observation_moments:
                self._observation_moments = self._observation_moments.merge(report.observation_moments)
            if report.return_moments:
                self._return_moments = moments.merge_returns(self._return_moments, report.return_moments)
            self.ledger.record(report, updated=gradient is not None)
            self._publish(self._snapshot.weights if weights is None else weights)
            return self._snapshot

    def take_news(self) -> News:
        with self.lock:
            news, self.ledger.news = self.ledger.news, News()
        return news

    def start_from(self, weights: np.ndarray, observation_moments: Moments, return_moments: Moments) -> None:
        self.networks.set_weights(weights)
        if self._config.normalize_observations:
            self._observation_moments = observation_moments
        if self._config.normalize_returns:
            self._return_moments = return_moments
        self._publish(weights)

    def get_state(self) -> dict[str, Any]:
        with self.lock:
            return {
                "weights": self._snapshot.weights,
                "optimizer": self.optimizer.get_state(),
                "observation_moments": dataclasses.asdict(self._observation_moments),
                "return_moments": dataclasses.asdict(self._return_moments),
                "ledger": self.ledger.get_state(),
            }

    def set_state(self, state: dict[str, Any]) -> None:
        self.optimizer.set_state(state["optimizer"])
        self.ledger.set_state(state["ledger"])
        self.start_from(state["weights"], Moments(**state["observation_moments"]), Moments(**state["return_moments"]))

    def _apply(self, gradient: np.ndarray) -> np.ndarray:
        config = self._config
        spent = self.ledger.progress(timed=not config.deterministic) if config.anneal_lr else 0.0
        return self.optimizer.apply(gradient, 1 - spent)

    def _publish(self, weights: np.ndarray) -> None:
        observations = self._observations
        self._snapshot = Snapshot(
            weights,
            moments.observation_scaling(self._observation_moments, observations.measured, observations.images),
            moments.return_scaling(self._return_moments),
            self.ledger.updates,
            self.ledger.steps,
        )

    def _refuse_non_finite(self, gradient: np.ndarray, report: Report) -> None:
        """One NaN in the optimizer's statistics would never leave."""
        for name, value in (*report.statistics.items(), ("gradient", gradient.sum())):
            if not math.isfinite(value):
                raise RunError(
                    f"worker {report.worker}, step {self.ledger.steps + report.steps:,}: {name} is {value}. "
                    "Lower --actor_lr and --critic_lr, or --reward_scale."
                )
