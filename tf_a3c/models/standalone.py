"""The actor and critic as whole Keras models, from raw observations to usable outputs."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tf_a3c.envs import spaces
from tf_a3c.envs.observations import ObservationLayout, is_categorical
from tf_a3c.envs.task import Task
from tf_a3c.experience.moments import OBSERVATION_CLIP
from tf_a3c.experience.records import Snapshot
from tf_a3c.models import action_layers, own_network
from tf_a3c.models.action_layers import affine
from tf_a3c.models.backend import Tensor, device, keras
from tf_a3c.models.layout import STATE, Parts
from tf_a3c.models.networks import Networks

NOISE_INPUT = "tf_a3c_noise"
_FARTHEST_IN_FLOAT32 = 1e4  # A mean this many σ from 0 is still read to within σ / 1000.
_OUR_LAYERS = ("trunk", "memory", "actor", "critic")


def build(networks: Networks, snapshot: Snapshot) -> dict[str, keras.Model]:
    """Fresh models that hold the snapshot's weights; the global ones go on training."""
    heads = ("actor", "critic") if networks.critic and not networks.gives_action_values else ("actor",)
    with device(large=False):
        return {head: _model(networks, snapshot, head) for head in heads}


def drawing(
    actor: keras.Model, task: Task, scaling: np.ndarray, clip: float, weights: Parts, distribution: str
) -> keras.Model:
    """An exported actor with one more input, last: standard normal noise, with which it draws its Box actions."""
    named, layout = {layer.name: layer for layer in actor.layers}, task.actions
    with device(large=False):
        trunk = own_network.clone(named["trunk"]) if "trunk" in named else None
        inputs, x, state = _features(task.observations, scaling, clip, trunk, weights["memory"])
        noise = keras.Input((layout.continuous_dims,), name=NOISE_INPUT)
        outputs = own_network.clone(named["actor"])(x)
        units = action_layers.drawn(layout, outputs, noise, weights["spread"], distribution)
        actions = action_layers.actions(task, inputs[0], outputs, units)
        return keras.Model([*inputs, noise], [actions, *state] if state else actions, name="tf_a3c_drawing_actor")


def draws(model: keras.Model) -> bool:
    return any(layer.name == NOISE_INPUT for layer in model.layers)


def input_dtypes(layout: ObservationLayout, scaling: np.ndarray) -> list[str]:
    """For each part of the observation. Most runtimes prefer float32, so float64 is only for where it shows."""
    far = (np.abs(scaling[0]) * scaling[1] > _FARTHEST_IN_FLOAT32).ravel() & (layout.scaling_dtype is np.float64)
    return [
        "int32" if is_categorical(leaf)
        else "float64" if far[layout.spans[path]].any() and not np.can_cast(leaf.dtype or bool, np.float32)
        else "float32"
        for path, leaf in spaces.leaves(layout.space)
    ]  # fmt: skip


def _model(networks: Networks, snapshot: Snapshot, head: str) -> keras.Model:
    task, weights = networks.task, networks.layout.split(snapshot.weights)
    trunk = _copy(networks.trunk, weights["trunk"], weights.get(STATE, [])) if networks.trunk else None
    scaling = snapshot.observation_scaling, networks.observation_clip
    (observation, *previous), x, state = _features(task.observations, *scaling, trunk, weights["memory"])
    inputs = [observation, *previous]
    if networks.heads[head].reads_actions:
        action = keras.Input((task.actions.continuous_dims,), name="tf_a3c_action")
        inputs, x = [*inputs, action], keras.layers.Concatenate()([x, _in_half_ranges(networks, action)])
    outputs = _copy(networks.models[head], weights[head])(x)
    if networks.dueling:
        outputs = _duel(outputs, _copy(networks.critic, weights["critic"])(x))
    if head == "critic":
        outputs = _values(networks, snapshot, outputs)
    elif networks.gives_action_values:
        outputs = action_layers.masked(task, observation, _values(networks, snapshot, outputs))
    else:
        units = action_layers.greedy(task.actions, outputs) if task.actions.boxes else None
        outputs = action_layers.actions(task, observation, outputs, units)
    return keras.Model(
        inputs if inputs[1:] else observation, [outputs, *state] if state else outputs, name=f"tf_a3c_{head}"
    )


def _features(
    layout: ObservationLayout, scaling: np.ndarray, clip: float, trunk: keras.Model | None, memory: list[np.ndarray]
) -> tuple[list[object], Tensor, list[Tensor]]:
    """The inputs, which are the observation and any h and c; the features [N, F]; and any next h and c."""
    observation, x = _read_observations(layout, input_dtypes(layout, scaling), bool(memory))
    x = _standardise(x, scaling) if clip == OBSERVATION_CLIP else x
    x = trunk(x) if trunk else x
    if not memory:
        return [observation], x, []
    size = len(memory[1])
    previous = [keras.Input((size,), name=name) for name in ("h", "c")]
    lstm = keras.layers.LSTM(size, return_state=True, recurrent_initializer="zeros", name="memory")
    x, *state = lstm(keras.layers.Reshape((1, x.shape[1]))(x), initial_state=previous)
    lstm.set_weights(memory)
    return [observation, *previous], x, state


def _copy(model: keras.Model, trainable: list[np.ndarray], state: Sequence[np.ndarray] = ()) -> keras.Model:
    copy = own_network.clone(model)
    for variable, value in [
        *zip(copy.trainable_variables, trainable, strict=True),
        *zip(own_network.state_of(copy), state),
    ]:
        variable.assign(value)
    return copy


def _read_observations(layout: ObservationLayout, dtypes: list[str], recurrent: bool) -> tuple[object, Tensor]:
    """What ObservationLayout.encode does: the inputs, nested as the space is, and one tensor."""
    if layout.images:
        frames = keras.Input(layout.shape, name="observation")
        return frames, frames
    inputs, pieces, widest = [], [], "float64" if "float64" in dtypes else "float32"
    for number, ((path, leaf), dtype) in enumerate(zip(spaces.leaves(layout.space), dtypes)):
        # Keras wants a flat dict's inputs to be named by their keys, which no layer may then be called.
        key = path[0] if len(path) == 1 and isinstance(path[0], str) and not recurrent else ""
        free = key.isidentifier() and key not in _OUR_LAYERS and not hasattr(keras.layers, key.capitalize())
        inputs.append(keras.Input(leaf.shape, name=key if free else f"observation_{number}", dtype=dtype))
        piece = keras.layers.Reshape((math.prod(leaf.shape or ()),), dtype=widest)(inputs[-1])
        if is_categorical(leaf):
            counts, starts = spaces.categories(leaf)
            places = affine(piece, 1, np.cumsum(counts) - counts - starts)
            piece = keras.layers.CategoryEncoding(int(counts.sum()), "multi_hot")(places)
        pieces.append(piece)
    x = keras.layers.Concatenate(name="tf_a3c_join", dtype=widest)(pieces) if pieces[1:] else pieces[0]
    return spaces.nest(layout.space, iter(inputs)), x


def _standardise(x: Tensor, scaling: np.ndarray) -> Tensor:
    """There is no clipping layer, so this shrinks to ±1, applies hard_tanh, and grows again, in float32."""
    if len(x.shape) > 2:  # The .h5 format forgets all of a Normalization's axes but one.
        flat = _standardise(keras.layers.Reshape((scaling[0].size,))(x), scaling.reshape(2, -1))
        return keras.layers.Reshape(x.shape[1:])(flat)
    (shift, scale), dtype = scaling.astype(np.float64), x.dtype
    if not 1e-12 < scale.min() <= scale.max() < 1e7:  # Keras floors σ, and its square may overflow.
        scale = np.where(varied := scale > 0, scale, 1)
        units = np.exp2(np.round(np.log2(scale)))  # Powers of two, so that nothing is rounded.
        x, shift, scale = affine(x, units * varied, dtype=dtype), shift * units * varied, scale / units
    normalization = keras.layers.Normalization(name="tf_a3c_standardise", dtype=dtype)
    normalization.build(x.shape)
    normalization.set_weights([shift, np.square(OBSERVATION_CLIP / scale), np.array(0)])
    normalization.finalize_state()
    lost = (shift.astype(dtype) - shift) * scale  # By rounding a float64 mean.
    shrunk = keras.layers.Activation("hard_tanh")(normalization(x))
    return affine(shrunk, OBSERVATION_CLIP, lost if lost.any() else 0, name="tf_a3c_grow")


def _in_half_ranges(networks: Networks, actions: Tensor) -> Tensor:
    boxes = networks.task.actions.boxes
    scale = 1 / np.maximum(np.concatenate([box.half_range for box in boxes]), 1e-12)
    return affine(actions, scale, -scale * np.concatenate([box.centre for box in boxes]))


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
