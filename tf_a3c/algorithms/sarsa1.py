"""Asynchronous one-step SARSA: Algorithm 1 of Mnih et al. (2016), arXiv:1602.01783, with the action taken as a′.

Departure: where the next action has not been taken (at a rollout's end or a time limit), one is drawn from the
same ε-greedy policy.
"""

import numpy as np

from tf_a3c.algorithms import async_q, q_learning
from tf_a3c.core.algorithm import Learned
from tf_a3c.core.batches import rollout_spec
from tf_a3c.core.worker import Worker
from tf_a3c.experience.records import Rollout
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.models.networks import Networks


def step(worker: Worker[q_learning.QFlags, Rollout]) -> None:
    snapshot = worker.pull()
    rollout = worker.collect(snapshot)
    worker.push(worker.gradient(snapshot, rollout._replace(next_actions=next_actions(worker, rollout))))


def gradient(flags: q_learning.QFlags, local: LocalNetworks, rollout: Rollout) -> Learned:
    """y = r + γ·Q(s′, a′; θ⁻), for each step."""
    next_q = local.target.action_values(local.target.see(rollout.next_observations))  # [T, B, actions]
    return async_q.learn(flags, local, rollout, q_learning.value_of(next_q, rollout.next_actions[..., 0]), lambda_=0.0)


def next_actions(worker: Worker[q_learning.QFlags, Rollout], rollout: Rollout) -> np.ndarray:
    actions, untaken = np.roll(rollout.actions, -1, axis=0), rollout.truncated.copy()
    untaken[-1] = True
    observations, no_state = rollout.next_observations[untaken], np.zeros((untaken.sum(), 0), np.float32)
    actions[untaken] = worker.behaviour.act(observations, rollout.next_masks[untaken], no_state)[0]
    return actions


def batch_spec(flags: q_learning.QFlags, networks: Networks) -> Rollout:
    spec = rollout_spec(flags, networks)
    return spec._replace(next_actions=spec.actions)


SARSA1 = q_learning.q_learner(
    "sarsa1", q_learning.QFlags, step=step, gradient=gradient, defaults=async_q.defaults, batch_spec=batch_spec
)
