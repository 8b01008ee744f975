"""Asynchronous advantage actor-critic: Algorithm S3 of Mnih et al. (2016), arXiv:1602.01783.

Departures, each of which a flag undoes: a worker steps several environments; returns use GAE's λ;
values and advantages are standardised; losses are averaged. One more is fixed: a rollout runs on
through an episode's end, so that every update has the same shape.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from tf_a3c.algorithms import returns
from tf_a3c.algorithms.gradients import RolloutGradient
from tf_a3c.experience.collector import Collector
from tf_a3c.experience.records import Rollout, StoreHandle
from tf_a3c.models.backend import Tensor, tf
from tf_a3c.models.distributions import Distribution
from tf_a3c.models.local_copy import LocalCopy


class Worker:
    """One actor-learner thread."""

    def __init__(
        self,
        store: StoreHandle,
        collector: Collector,
        gradient: RolloutGradient,
        turn: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._store, self._collector, self._gradient, self._turn = store, collector, gradient, turn

    def step(self) -> None:
        """One pass of Algorithm S3's outer loop."""
        with self._turn():
            snapshot = self._store.pull()  # θ′ ← θ and θ′v ← θv
            rollout, report = self._collector.collect(snapshot)  # act by π(a|s; θ′) for t_max steps
        gradient = self._gradient(snapshot, rollout, report) if rollout else None  # dθ and dθv
        self._store.push(gradient, report)  # asynchronous update of θ and θv


def gradient(local: LocalCopy, rollout: Rollout, return_scaling: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Algorithm S3's inner loop, for a whole rollout at once: the flat gradient, R, and figures to log."""
    config, actions = local.config, local.task.actions
    mean, std = tf.unstack(return_scaling)
    total = tf.reduce_sum if config.loss_reduction == "sum" else tf.reduce_mean
    discounts = config.gamma * (1 - tf.cast(rollout.terminated, tf.float32))  # [T, B]
    truncated = tf.cast(rollout.truncated, tf.float32)  # [T, B]

    with tf.GradientTape() as tape:
        tape.watch(local.weights)
        features, next_features = local.unroll(rollout)  # [T, B, F]
        policy = Distribution(actions, local.actor(features, rollout.noise), rollout.masks)  # π(·|s; θ′)
        log_probs = policy.log_prob(rollout.actions)  # [T, B]
        values = mean + std * local.critic(features)  # V(s; θ′v), [T, B]

        with tape.stop_recording():
            next_values = mean + std * local.critic(next_features)
            if config.vtrace:
                behaviour = Distribution(actions, rollout.outputs, rollout.masks)
                ratios = tf.exp(log_probs - behaviour.log_prob(rollout.actions))
                targets, advantages = returns.vtrace(
                    rollout.rewards, discounts, truncated, values, next_values, ratios, config.gae_lambda
                )
            else:  # R ← r + γR, from V(s; θ′v) at the rollout's end
                targets = returns.lambda_returns(rollout.rewards, discounts, truncated, next_values, config.gae_lambda)
                advantages = targets - values  # R − V(s; θ′v)
            advantages = standardise(advantages, rollout.rewards) if config.normalize_advantages else advantages / std

        policy_loss = total(policy_gradient_loss(log_probs, advantages))  # dθ
        entropy_loss = -total(policy.entropy())
        value_loss = total(tf.square((targets - values) / std))  # dθv
        entropy_beta = 0.0 if config.noisy else config.entropy_beta  # NoisyNet explores in its place.
        loss = policy_loss + entropy_beta * entropy_loss + config.value_weight * value_loss

    flat_gradient, norm = local.flat_gradient(tape, loss)
    statistics = {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": tf.reduce_mean(policy.entropy()),
        "gradient_norm": norm,
        "saturation": policy.saturation(),
        "error_variance": tf.math.reduce_variance((targets - values) / std),
        "return_variance": tf.math.reduce_variance((targets - mean) / std),
    }
    return flat_gradient, targets, statistics


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """−log π(a|s)·A, whose gradient is the policy gradient when A is held constant."""
    return -log_probs * tf.stop_gradient(tf.ensure_shape(advantages, log_probs.shape))


def standardise(advantages: Tensor, rewards: Tensor) -> Tensor:
    """To mean 0 and about unit size.

    Where every step pays the same, advantages are only the critic's noise. The floor keeps that from
    being magnified until it drowns the entropy bonus.
    """
    floor = 0.5 * tf.abs(tf.reduce_mean(rewards)) + 1e-8
    return (advantages - tf.reduce_mean(advantages)) / tf.maximum(tf.math.reduce_std(advantages), floor)
