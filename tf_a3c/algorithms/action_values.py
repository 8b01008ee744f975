"""What the Q-learners bootstrap from, and their loss, as pure functions. The last axis is the action."""

from tf_a3c.models.backend import Tensor, tf


def value_of(action_values: Tensor, actions: Tensor) -> Tensor:
    """Q(s, a): [..., options] and [...] -> [...]. With the next action, it is SARSA's bootstrap."""
    return tf.reduce_sum(action_values * tf.one_hot(tf.cast(actions, tf.int32), action_values.shape[-1]), -1)


def greedy_value(action_values: Tensor, selector: Tensor, masks: Tensor) -> Tensor:
    """Q(s′, argmax selector(s′, ·)) over allowed actions.

    With Q as its own selector this is Q-learning's max; with the online network it is double Q-learning's.
    """
    return value_of(action_values, tf.argmax(tf.where(masks, selector, selector.dtype.min), -1))


def huber(errors: Tensor, delta: float) -> Tensor:
    """½·e² up to |e| = δ and linear beyond; δ = 0 leaves it ½·e² everywhere."""
    size = tf.abs(errors)
    quadratic = tf.minimum(size, delta) if delta else size
    return quadratic * (size - 0.5 * quadratic)
