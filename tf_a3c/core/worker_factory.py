"""What the workers of one process share: compiled functions, their turns, and the way to open environments."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tf_a3c.config.cores import usable_cores
from tf_a3c.core.algorithm import Algorithm
from tf_a3c.core.gradients import CompiledGradient
from tf_a3c.envs.making import EnvMaker
from tf_a3c.experience.collector import Behaviour
from tf_a3c.experience.exploration import EpsilonGreedy
from tf_a3c.models.acting import ActorFactory
from tf_a3c.models.networks import Networks
from tf_a3c.runtimes import placement
from tf_a3c.runtimes.turns import NoTurns, Turns

_MOST_LANES = 4  # Each makes gradients an update staler than the rates were chosen for.


class WorkerFactory:
    """All tracing is done by the time that it is built, so threads only ever run."""

    def __init__(
        self, algorithm: Algorithm, networks: Networks, make_env: EnvMaker, stopping: Callable[[], bool],
        remote: bool = False, make_eval_env: EnvMaker | None = None,
    ) -> None:  # fmt: skip
        self.algorithm, self.stopping, self.actors = algorithm, stopping, ActorFactory(networks)
        self.config, self.task = networks.config, networks.task
        self.open_envs = functools.partial(placement.open_envs, self.config, make_env, self.task, remote)
        self.open_eval_envs = functools.partial(
            placement.open_envs,
            self.config,
            make_eval_env or make_env,
            dataclasses.replace(self.task, hindsight=False),
            remote,
        )
        # With minibatches, gradients are taken on the server.
        self.gradient = None if algorithm.minibatches else CompiledGradient(algorithm, networks)
        # A rollout takes longer than its gradient, so one learner keeps up. With replay it is the other way round.
        learners = self.config.workers if algorithm.replay else 1
        lanes = max(1, min(usable_cores(), self.config.workers - 1, _MOST_LANES))
        self.turns = Turns(learners, lanes) if self.config.take_turns else NoTurns()

    def scoring_policy(self, rng: np.random.Generator, sample: bool) -> Behaviour:
        actor, epsilon = self.actors.actor(rng if sample else None), self.config.eval_epsilon
        return EpsilonGreedy(actor, epsilon, 0, rng) if self.actors.networks.gives_action_values else actor
