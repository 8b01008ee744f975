"""The actor and critic as whole Keras models, from raw observations to usable outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tf_a3c.envs import spaces
from tf_a3c.envs.actions import BoxActions
from tf_a3c.envs.observations import is_categorical
from tf_a3c.experience.moments import OBSERVATION_CLIP
from tf_a3c.experience.records import Snapshot
from tf_a3c.models import own_network
from tf_a3c.models.backend import Tensor, device, keras
from tf_a3c.models.encoders import columns, joined
from tf_a3c.models.layout import STATE
from tf_a3c.models.networks import Networks


def build(networks: Networks, snapshot: Snapshot) -> dict[str, keras.Model]:
    """Fresh models that hold the snapshot's weights; the global ones go on training."""
    heads = ("actor", "critic") if networks.critic and not networks.gives_action_values else ("actor",)
    with device(large=False):
        return {head: _model(networks, snapshot, head) for head in heads}


def _model(networks: Networks, snapshot: Snapshot, head: str) -> keras.Model:
    weights = networks.layout.split(snapshot.weights)
    inputs, x = _read_observations(networks)
    if networks.observation_clip == OBSERVATION_CLIP:
        x = _standardise(x, snapshot.observation_scaling)
    if networks.trunk:
        x = _copy(networks.trunk, weights["trunk"], weights.get(STATE, []))(x)
    state = []
    if networks.lstm:
        previous = [keras.Input((networks.lstm.units,), name=name) for name in ("h", "c")]
        lstm = keras.layers.LSTM(networks.lstm.units, return_state=True, recurrent_initializer="zeros", name="memory")
        x, *state = lstm(keras.layers.Reshape((1, x.shape[1]))(x), initial_state=previous)
        lstm.set_weights(weights["memory"])
        inputs = [inputs, *previous]
    if networks.heads[head].reads_actions:
        action = keras.Input((networks.task.actions.continuous_dims,), name="tf_a3c_action")
        inputs, x = [inputs, action], keras.layers.Concatenate()([x, _in_half_ranges(networks, action)])
    outputs = _copy(networks.models[head], weights[head])(x)
    if networks.dueling:
        outputs = _duel(outputs, _copy(networks.critic, weights["critic"])(x))
    is_value = head == "critic" or networks.gives_action_values
    outputs = _values(networks, snapshot, outputs) if is_value else _actions(networks, outputs)
    return keras.Model(inputs, [outputs, *state] if state else outputs, name=f"tf_a3c_{head}")


def _copy(model: keras.Model, trainable: list[np.ndarray], state: Sequence[np.ndarray] = ()) -> keras.Model:
    copy = own_network.clone(model)
    for variable, value in [
        *zip(copy.trainable_variables, trainable, strict=True),
        *zip(own_network.state_of(copy), state),
    ]:
        variable.assign(value)
    return copy


def _read_observations(networks: Networks) -> tuple[object, Tensor]:
    """What ObservationLayout.encode does: the inputs, nested as the space is, and one tensor."""
    layout = networks.task.observations
    if layout.images:
        frames = keras.Input(layout.shape, name="observation")
        return frames, frames
    inputs, pieces = [], []
    for number, (path, leaf) in enumerate(spaces.leaves(layout.space)):
        # Keras wants a flat dict's inputs to be named by their keys.
        by_key = len(path) == 1 and isinstance(path[0], str) and path[0].isidentifier() and not networks.lstm
        name = path[0] if by_key and path[0] not in networks.models else f"observation_{number}"
        inputs.append(keras.Input(leaf.shape, name=name, dtype="int32" if is_categorical(leaf) else "float32"))
        piece = keras.layers.Reshape((math.prod(leaf.shape or ()),))(inputs[-1])
        if is_categorical(leaf):
            counts, starts = spaces.categories(leaf)
            places = _affine(piece, np.ones(len(counts)), np.cumsum(counts) - counts - starts)
            piece = keras.layers.CategoryEncoding(int(counts.sum()), "multi_hot")(places)
        pieces.append(piece)
    return spaces.nest(layout.space, iter(inputs)), joined(pieces)


def _standardise(x: Tensor, scaling: np.ndarray) -> Tensor:
    """There is no clipping layer, so this shrinks to ±1, applies hard_tanh, and grows again."""
    if len(x.shape) > 2:  # The .h5 format forgets all of a Normalization's axes but one.
        flat = _standardise(keras.layers.Reshape((scaling[0].size,))(x), scaling.reshape(2, -1))
        return keras.layers.Reshape(x.shape[1:])(flat)
    if not 1e-12 < scaling[1].min() <= scaling[1].max() < 1e7:  # Keras floors σ, and its square may overflow.
        units = np.exp2(np.round(np.log2(scaling[1])))  # Powers of two, so that nothing is rounded.
        x, scaling = _affine(x, units, 0 * units), np.stack([scaling[0] * units, scaling[1] / units])
    normalization = keras.layers.Normalization(name="tf_a3c_standardise")
    normalization.build(x.shape)
    variance = np.square(OBSERVATION_CLIP / scaling[1].astype(np.float64))
    normalization.set_weights([scaling[0], variance, np.array(0)])
    normalization.finalize_state()
    return keras.layers.Rescaling(OBSERVATION_CLIP)(keras.layers.Activation("hard_tanh")(normalization(x)))


def _in_half_ranges(networks: Networks, actions: Tensor) -> Tensor:
    boxes = [part for part in networks.task.actions.parts if isinstance(part, BoxActions)]
    scale = 1 / np.maximum(np.concatenate([box.half_range for box in boxes]), 1e-12)
    return _affine(actions, scale, -scale * np.concatenate([box.centre for box in boxes]))


def _duel(advantages: Tensor, value: Tensor) -> Tensor:
    """V + A − mean A is linear in [A, V]."""
    n = advantages.shape[1]
    combine = keras.layers.Dense(n, use_bias=False, kernel_initializer="zeros", trainable=False, name="tf_a3c_duel")
    outputs = combine(keras.layers.Concatenate()([advantages, value]))
    combine.set_weights([np.vstack([np.eye(n) - 1 / n, np.ones(n)])])
    return outputs


def value_shift(networks: Networks, snapshot: Snapshot) -> float | None:
    """What turns learned values into true ones. None if that depends on when the episode will terminate."""
    config, offset = networks.config, networks.task.reward_offset
    gamma = config.discount(snapshot.progress, snapshot.terminates)
    if offset and offset.episode_steps:
        return offset.reward if offset.episode_steps == 1 else None
    if config.reward_shift and (snapshot.terminates or gamma == 1):
        return None
    taken_off = offset.reward if offset else -config.reward_shift
    return taken_off and taken_off / (1 - gamma)


def _values(networks: Networks, snapshot: Snapshot, outputs: Tensor) -> Tensor:
    """Back in the environment's units."""
    mean, std = snapshot.return_scaling.astype(np.float64) / networks.config.reward_scale
    return keras.layers.Rescaling(float(std), float(mean + (value_shift(networks, snapshot) or 0.0)))(outputs)


def _actions(networks: Networks, outputs: Tensor) -> object:
    """Nested as the action space is: scores for each choice, and amounts within their bounds."""
    layout, results = networks.task.actions, []
    next_score, next_amount = 0, layout.num_logits
    for part in layout.parts:
        if isinstance(part, BoxActions):
            results.append(_within_bounds(columns(outputs, slice(next_amount, next_amount + part.size)), part))
            next_amount += part.size
        else:
            results.append(columns(outputs, slice(next_score, next_score + int(part.counts.sum()))))
            next_score += int(part.counts.sum())
    return spaces.nest(layout.space, iter(results))


def _within_bounds(raw: Tensor, box: BoxActions) -> Tensor:
    """What choosing.greedy and Amounts.decode do."""
    # A hair short of the range, so that float32's rounding cannot carry an action past a bound.
    margin = 4 * np.spacing((np.abs(box.centre) + box.half_range).astype(np.float32))
    low_only, high_only = box.has_low & ~box.has_high, box.has_high & ~box.has_low
    centre = box.centre + (box.centre != 0) * margin * (1.0 * low_only - high_only)
    branches = [
        ("tanh", 1, box.bounded * np.maximum(box.half_range - margin, 0)),
        ("linear", 1, 1.0 * (~box.has_low & ~box.has_high)),
        ("relu", 1, 1.0 * low_only),
        ("relu", -1, -1.0 * high_only),
    ]
    terms = [
        _affine(
            keras.layers.Activation(name)(raw if sign == 1 else keras.layers.Rescaling(-1.0)(raw)),
            scale,
            centre * (i == 0),
        )
        for i, (name, sign, scale) in enumerate(branches)
        if i == 0 or scale.any()
    ]
    return keras.layers.Reshape(box.space.shape)(keras.layers.Add()(terms) if terms[1:] else terms[0])


def _affine(x: Tensor, scale: np.ndarray, offset: np.ndarray) -> Tensor:
    return keras.layers.Rescaling(scale.astype(float).tolist(), offset.astype(float).tolist())(x)
