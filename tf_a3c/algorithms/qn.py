"""Asynchronous n-step Q-learning: Algorithm S2 of Mnih et al. (2016), arXiv:1602.01783."""

from tf_a3c.algorithms import async_q, q_learning
from tf_a3c.core.algorithm import Learned
from tf_a3c.experience.records import Rollout
from tf_a3c.models.local_networks import LocalNetworks


def gradient(flags: q_learning.MaxQFlags, local: LocalNetworks, rollout: Rollout) -> Learned:
    """R ← r + γR, from max Q(s, ·; θ⁻) at the rollout's end."""
    next_values = q_learning.best_next_value(flags, local, rollout)
    return async_q.learn(flags, local, rollout, next_values, lambda_=1.0)


QN = q_learning.q_learner("qn", q_learning.MaxQFlags, step=async_q.step, gradient=gradient, defaults=async_q.defaults)
