"""Asynchronous one-step Q-learning: Algorithm 1 of Mnih et al. (2016), arXiv:1602.01783."""

from tf_a3c.algorithms import async_q, q_learning
from tf_a3c.core.algorithm import Learned
from tf_a3c.experience.records import Rollout
from tf_a3c.models.local_networks import LocalNetworks


def gradient(flags: q_learning.MaxQFlags, local: LocalNetworks, rollout: Rollout) -> Learned:
    """y = r + γ·max Q(s′, ·; θ⁻), for each step."""
    next_values = q_learning.best_next_value(flags, local, rollout)
    return async_q.learn(flags, local, rollout, next_values, lambda_=0.0)


Q1 = q_learning.q_learner("q1", q_learning.MaxQFlags, step=async_q.step, gradient=gradient, defaults=async_q.defaults)
