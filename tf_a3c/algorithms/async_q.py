"""The loop and loss of Mnih et al. (2016)'s three asynchronous value learners, which differ only in their targets."""

from tf_a3c.algorithms import q_learning
from tf_a3c.algorithms.returns import if_live, lambda_returns
from tf_a3c.config.defaults import TaskTraits
from tf_a3c.core.algorithm import Learned
from tf_a3c.core.worker import Worker
from tf_a3c.experience.records import Rollout
from tf_a3c.models.backend import Tensor, tf
from tf_a3c.models.local_networks import LocalNetworks


def step(worker: Worker) -> None:
    snapshot = worker.pull()  # θ′ ← θ, with the shared target network θ⁻
    rollout = worker.collect(snapshot)  # act ε-greedily on Q(s, a; θ′)
    worker.push(worker.gradient(snapshot, rollout))  # The server copies θ⁻ ← θ by the global step count.


def learn(
    flags: q_learning.QFlags, local: LocalNetworks, rollout: Rollout, next_values: Tensor, lambda_: float
) -> Learned:
    """Moves Q(s, a; θ′) towards targets that bootstrap after one step (λ = 0), or at the rollout's end (λ = 1)."""
    truncated = tf.cast(rollout.truncated, tf.float32)
    targets = lambda_returns(rollout.rewards, rollout.discounts, truncated, next_values, lambda_)  # [T, B]
    with tf.GradientTape() as tape:
        tape.watch(local.weights)
        features = local.see(rollout.observations, training=True)
        values = q_learning.value_of(local.action_values(features), rollout.actions[..., 0])
        targets = if_live(rollout.live, targets, tf.stop_gradient(values))
        loss = local.total(q_learning.huber((targets - values) / local.return_std, flags.huber_delta))
    return Learned(local.gradient(tape, loss), targets, {"value_loss": loss, "value": tf.reduce_mean(values)})


def defaults(flags: q_learning.QFlags, traits: TaskTraits) -> dict[str, object]:
    if traits.images:
        return q_learning.FOR_IMAGES
    values: dict[str, object] = {"huber_delta": 0.0, "momentum": 0.9} | ({} if traits.unbatched else {"t_max": 8})
    return values | ({"actor_lr": 3e-4} if flags.stale else {})
