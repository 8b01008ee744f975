"""Reads an exported actor back out of a Keras model, by the names that models/standalone.py gives its layers."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from tf_a3c.config.options import Settings
from tf_a3c.envs import spaces
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.moments import OBSERVATION_CLIP, UNSCALED
from tf_a3c.models.action_layers import PART_LAYER, SCALE_LAYER
from tf_a3c.models.backend import Model, Tensor, keras
from tf_a3c.models.standalone import draws
from tf_a3c.saving.saved_policy import Description, SavedPolicy


def read(model: Model, path: Path, task: Task) -> SavedPolicy:
    named = {layer.name: layer for layer in model.layers}
    added = [
        name for name, layer in named.items() if layer.trainable_weights and name not in ("trunk", "memory", "actor")
    ]
    if "actor" not in named or added:
        why = f"has weights of its own in {added[0]}" if "actor" in named else "is not an actor that tf_a3c exported"
        raise UsageError(f"{path} {why}. Train `load_policy(...).actor` itself with `fit`, and give that.")
    task = _laid_out(model, named, path, task)
    *hidden, _ = named["actor"].layers
    settings: Settings = {"hidden_sizes": tuple(layer.units for layer in hidden), "lstm": "memory" in named}
    settings |= {"activation": hidden[0].get_config()["activation"]} if hidden else {}
    settings |= {"lstm_size": named["memory"].units} if "memory" in named else {}
    scaling = np.stack([np.full(task.observations.shape, value, np.float32) for value in UNSCALED])
    if standardise := named.get("tf_a3c_standardise"):
        if (features := standardise.get_weights()[0].size) != scaling[0].size:
            raise UsageError(
                f"{path} reads {features} numbers, but this environment shows {scaling[0].size}. Use a matching one."
            )
        scaling = _scaling(named).reshape(scaling.shape).astype(task.observations.scaling_dtype)
    else:
        settings["normalize_observations"] = False
    parts = {name: named[name].get_weights() for name in ("memory", "actor") if name in named}
    trunk = named["trunk"].get_weights() if "trunk" in named else []
    if not all(np.isfinite(array).all() for arrays in (trunk, *parts.values()) for array in arrays):
        raise UsageError(f"{path} has weights that are NaN or infinite. Fit it again, with a lower rate.")
    description: Description = {"env": "", "steps": 0, "settings": settings, "fitted": True}
    return SavedPolicy(path, description, task, parts, scaling, np.array(UNSCALED, np.float32), trunk_weights=trunk)


def _scaling(named: dict[str, "keras.Layer"]) -> np.ndarray:
    """`standalone._standardise`, inverted."""
    standardise = named["tf_a3c_standardise"]
    mean, variance = (array.astype(np.float64) for array in standardise.get_weights()[:2])
    before = _maker(named, standardise.input)
    units = np.array(before.scale if isinstance(before, keras.layers.Rescaling) else 1.0)
    scale = OBSERVATION_CLIP / np.sqrt(variance)
    mean -= np.array(named["tf_a3c_grow"].offset if "tf_a3c_grow" in named else 0.0) / scale
    return np.stack([mean / np.where(units, units, 1), scale * units])


def _laid_out(model: Model, named: dict[str, "keras.Layer"], path: Path, task: Task) -> Task:
    """With the model's own scale of actions and order of parts."""
    observed, acted = task.observations.space, task.actions.space
    inputs = model.input[0] if "memory" in named or draws(model) else model.input
    if _tensors(inputs)[1:] and len(task.observations.spans) > 1:
        joins = (layer for layer in model.layers if isinstance(layer, keras.layers.Concatenate))
        join = named.get("tf_a3c_join") or next(joins)  # Older models have only that one.
        sources = [id(_source(named, piece)) for piece in join.input]
        observed = _in_order(observed, {keys: sources.index(id(x)) for keys, x in _tensors(inputs)}, path)
    if f"{PART_LAYER}0" in named:
        outputs = _tensors(model.output[0] if "memory" in named else model.output)
        acted = _in_order(acted, {keys: int(_maker(named, x).name[len(PART_LAYER) :]) for keys, x in outputs}, path)
    scale = named[SCALE_LAYER].scale if SCALE_LAYER in named else None
    return task.laid_out(task.observations.preprocessing, scale, (observed, acted))


def _tensors(nested: object) -> list[tuple[tuple[str, ...], Tensor]]:
    return [(tuple(map(str, keys)), x) for keys, x in keras.tree.flatten_with_path(nested)]


def _maker(named: dict[str, "keras.Layer"], x: Tensor) -> "keras.Layer":
    return next(layer for layer in named.values() if layer.output is x)


def _source(named: dict[str, "keras.Layer"], x: Tensor) -> Tensor:
    """The input from which a chain of layers leads to `x`."""
    layer = _maker(named, x)
    return x if isinstance(layer, keras.layers.InputLayer) else _source(named, layer.input)


def _in_order(space: gym.Space, places: dict[tuple[str, ...], int], path: Path) -> gym.Space:
    """`places` has the model's place for each leaf, by the keys that lead to it."""
    wanted = [tuple(map(str, keys)) for keys, _ in spaces.leaves(space)]
    if set(wanted) != set(places):
        theirs, ours = (", ".join(sorted(map(".".join, it))) for it in (places, wanted))
        raise UsageError(f"{path} has the parts {theirs}, but this environment has {ours}. Use a matching one.")

    def arranged(part: gym.Space, keys: tuple[str, ...]) -> tuple[int, gym.Space]:
        if isinstance(part, gym.spaces.Dict):
            children = sorted((*arranged(child, (*keys, str(key))), key) for key, child in part.spaces.items())
            return children[0][0], gym.spaces.Dict([(key, child) for _, child, key in children])
        if isinstance(part, gym.spaces.Tuple):
            firsts, items = zip(*(arranged(child, (*keys, str(n))) for n, child in enumerate(part.spaces)))
            return firsts[0], gym.spaces.Tuple(items)
        return places[keys], part

    return arranged(space, ())[1]
