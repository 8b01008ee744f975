import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_matches
from tests.models.test_distributions import inputs
from tf_a3c.algorithms import action_values, ddpg


@pytest.mark.parametrize("name", ["q_learning", "double_q", "sarsa", "sarsa_non_greedy"])
def test_q_vectors(vectors, name):
    x = inputs(vectors[name])
    if "next_actions" in x:
        next_values = action_values.value_of(x["next_q"], x["next_actions"])
    else:
        next_values = action_values.greedy_value(x["next_q"], x.get("next_q_selector", x["next_q"]), True)
    targets, q = x["rewards"] + x["discounts"] * next_values, tf.Variable(x["q"])
    with tf.GradientTape() as tape:
        errors = targets - action_values.value_of(q, x["actions"])
        loss = action_values.huber(errors, 0)
    for key, found in {"target": targets, "td_error": errors, "loss": loss, "dloss_dq": tape.gradient(loss, q)}.items():
        assert_matches(vectors[name], key, found)


def test_the_selector_chooses_and_a_masked_action_is_never_chosen():
    q, selector = tf.constant([[1.0, 2.0, 9.0]]), tf.constant([[5.0, 0.0, 7.0]])
    allowed = np.array([[True, True, False]])
    assert action_values.greedy_value(q, q, allowed) == 2
    assert action_values.greedy_value(q, selector, allowed) == 1


def test_huber():
    errors = tf.Variable([0.5, -3.0])
    with tf.GradientTape() as tape:
        loss = action_values.huber(errors, 1.0)
    assert (loss.numpy().tolist(), tape.gradient(loss, errors).numpy().tolist()) == ([0.125, 2.5], [0.5, -1])


@pytest.mark.parametrize("name", ["dpg_surrogate_loss", "dpg_actor_gradient"])
def test_dpg_vectors(vectors, name):
    x = inputs(vectors[name])
    weights, slopes = tf.Variable(x["actor_w"]), tf.stack([x["critic_w"]] * 2)
    with tf.GradientTape() as tape:
        loss = ddpg.policy_loss(x["states"] @ weights, slopes, float(x.get("dqda_clip_norm", 0)))
    found = {"loss": loss, "dloss_dactor_w": tape.gradient(loss, weights)}
    for key in vectors[name]["expected"]:
        assert_matches(vectors[name], key, found[key])
