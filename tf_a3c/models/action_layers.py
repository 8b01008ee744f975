"""What choosing.py and ActionLayout do with the actor's outputs, in Keras's built-in layers."""

from __future__ import annotations

import math

import numpy as np
from gymnasium import spaces as gym_spaces

from tf_a3c.envs import spaces
from tf_a3c.envs.actions import ActionLayout, BoxActions, DiscreteActions, MaskError, _flatten, _mask_at, can_free_bits
from tf_a3c.envs.task import Task
from tf_a3c.models.backend import Tensor, keras
from tf_a3c.models.choosing import SMALLEST_STD
from tf_a3c.models.encoders import columns, joined

FORBIDDEN = -1e30  # The score of an action that the mask rules out. Finite, so that a cross-entropy stays so.
MASK = "action_mask"
# Layers that fitted_actor.py looks for.
SCALE_LAYER, PART_LAYER = "tf_a3c_action_scale", "tf_a3c_action_"
_LARGEST = float(np.finfo(np.float32).max)


def actions(task: Task, observation: object, outputs: Tensor, units: Tensor | None) -> object:
    """Nested as the action space is: scores for each choice, from `outputs`, and amounts, from `units`."""
    layout, results = task.actions, []
    scores = masked(task, observation, columns(outputs, slice(0, layout.num_logits))) if layout.num_logits else None
    amounts = in_bounds(layout, units) if layout.boxes else None
    next_score = next_amount = 0
    for part in layout.parts:
        if isinstance(part, BoxActions):
            flat = columns(amounts, slice(next_amount, next_amount := next_amount + part.size))
            results.append(keras.layers.Reshape(part.space.shape)(flat))
        else:
            results.append(columns(scores, slice(next_score, next_score := next_score + int(part.counts.sum()))))
    if results[1:]:  # Keras sorts a dict's keys, so only these names keep the parts' order.
        results = [keras.layers.Identity(name=f"{PART_LAYER}{n}")(result) for n, result in enumerate(results)]
    return spaces.nest(layout.space, iter(results))


def greedy(layout: ActionLayout, outputs: Tensor) -> Tensor:
    """[N, outputs] -> [N, continuous dims], in the policy's units."""
    return _squashed(layout, _means(layout, outputs))


def drawn(layout: ActionLayout, outputs: Tensor, noise: Tensor, spread: list[np.ndarray], distribution: str) -> Tensor:
    """Likewise, for standard normal `noise` [N, continuous dims]. Without a constant `spread`, σ is an output."""
    if spread:
        steps = affine(noise, np.logaddexp(spread[0], 0) + SMALLEST_STD)
    else:
        spreads = columns(outputs, slice(layout.num_logits + layout.continuous_dims, outputs.shape[1]))
        steps = keras.layers.Multiply()([affine(_activated("softplus", spreads), 1, SMALLEST_STD), noise])
    if distribution == "squashed_gaussian":
        return _squashed(layout, keras.layers.Add()([_means(layout, outputs), steps]))
    return keras.layers.Add()([greedy(layout, outputs), steps])


def in_bounds(layout: ActionLayout, units: Tensor) -> Tensor:
    """BoxActions.decode, for all Boxes at once: [N, continuous dims] -> the same."""
    half_range, centre, low, high = np.hstack([[box.half_range, box.centre, box.low, box.high] for box in layout.boxes])
    if layout.scale:
        units, half_range = keras.layers.Rescaling(layout.scale, name=SCALE_LAYER)(units), half_range / layout.scale
    amounts = affine(units, half_range, centre)
    if (whole := np.hstack([[box.space.dtype.kind != "f"] * box.size for box in layout.boxes])).any():
        amounts = _rounded(amounts, whole)
    return clipped(amounts, low, high)


def clipped(x: Tensor, low: np.ndarray, high: np.ndarray) -> Tensor:
    """[N, F] between bounds [F], which are rounded inwards to float32."""
    for merge, bound, inwards in ((keras.layers.Maximum, low, 1), (keras.layers.Minimum, high, -1)):
        near = np.clip(bound, -_LARGEST, _LARGEST).astype(np.float32)
        near = np.where(inwards * (near - bound) < 0, np.nextafter(near, inwards * _LARGEST), near)
        x = merge()([x, affine(x, 0, near)])
    return x


def affine(x: Tensor, scale: np.ndarray | float, offset: np.ndarray | float = 0, **keywords: object) -> Tensor:
    return keras.layers.Rescaling(np.asarray(scale, float).tolist(), np.asarray(offset, float).tolist(), **keywords)(x)


def mask_space(task: Task) -> gym_spaces.Space | None:
    """That of the observation's "action_mask", if it has one that fits the actions."""
    space = task.observations.space
    if not (task.actions.num_logits and isinstance(space, gym_spaces.Dict) and MASK in space.spaces):
        return None
    everything = (np.ones(leaf.shape or (), bool) for _, leaf in spaces.leaves(space[MASK]))
    try:
        task.actions.encode_mask(spaces.nest(space[MASK], everything))
    except MaskError:  # Then training had its masks from `info`.
        return None
    return space[MASK]


def masked(task: Task, observation: object, scores: Tensor) -> Tensor:
    """ActionLayout.encode_mask, of the mask among the model's inputs, applied to scores [N, logits]."""
    if (space := mask_space(task)) is None:
        return scores
    frees: list[bool] = []
    inputs, places = [], []  # `places` is a mask whose values are their own columns in `mask`.
    for path, leaf in spaces.leaves(space):
        size = math.prod(leaf.shape or ())
        inputs.append(affine(keras.layers.Reshape((size,))(spaces.pick(observation, (MASK, *path))), 1))
        places.append(len(frees) + np.arange(size).reshape(leaf.shape or ()))
        frees += [can_free_bits(leaf)] * size
    mask, flags = joined(inputs), []  # A flag is 0 for an option that is forbidden.
    for (path, _), part in zip(task.actions.leaves, task.actions.parts):
        if not isinstance(part, DiscreteActions):
            continue
        if (found := _mask_at(spaces.nest(space, iter(places)), path)) is None:
            flags.append(affine(columns(scores, slice(0, int(part.counts.sum()))), 0, 1))
            continue
        span = slice(int(_flatten(found)[0]), int(_flatten(found)[-1]) + 1)
        flags.append(columns(mask, span))
        if flags[-1].shape[1] < part.counts.sum():  # One value for each bit, which has two options.
            column = keras.layers.Reshape((part.size, 1))(flags.pop())
            off = affine(column, 1, -1) if any(frees[span]) else affine(column, 0, 1)
            flags.append(keras.layers.Reshape((2 * part.size,))(joined([off, column])))
    signs = _activated("hard_tanh", affine(joined(flags), -FORBIDDEN))
    ceilings = affine(keras.layers.Multiply()([signs, signs]), -2 * FORBIDDEN, FORBIDDEN)
    return keras.layers.Minimum()([scores, ceilings])


def _means(layout: ActionLayout, outputs: Tensor) -> Tensor:
    return columns(outputs, slice(layout.num_logits, layout.num_logits + layout.continuous_dims))


def _squashed(layout: ActionLayout, raw: Tensor) -> Tensor:
    if layout.all_bounded:
        return _activated("tanh", raw)
    return keras.layers.Add()([affine(_activated("tanh", raw), layout.bounded), affine(raw, ~layout.bounded)])


def _rounded(x: Tensor, whole: np.ndarray) -> Tensor:
    """No layer rounds, but from 2²³ up float32 holds only whole numbers. And `fit` still gets a gradient.

    The outer ReLU changes no value: it keeps a converter from cancelling the two offsets.
    """
    sides = [_activated("relu", affine(_activated("relu", side), 1, whole * 2.0**23)) for side in (x, affine(x, -1))]
    return keras.layers.Subtract()(sides)


def _activated(name: str, x: Tensor) -> Tensor:
    return keras.layers.Activation(name)(x)
