"""Reads an exported actor back out of a Keras model, by the names that models/standalone.py gives its layers."""

from pathlib import Path

import numpy as np

from tf_a3c.config.options import Settings
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.moments import OBSERVATION_CLIP, UNSCALED
from tf_a3c.models.backend import Model, keras
from tf_a3c.saving.saved_policy import Description, SavedPolicy


def read(model: Model, path: Path, task: Task) -> SavedPolicy:
    named = {layer.name: layer for layer in model.layers}
    added = [
        name for name, layer in named.items() if layer.trainable_weights and name not in ("trunk", "memory", "actor")
    ]
    if "actor" not in named or added:
        why = f"has weights of its own in {added[0]}" if "actor" in named else "is not an actor that tf_a3c exported"
        raise UsageError(f"{path} {why}. Train `load_policy(...).actor` itself with `fit`, and give that.")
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
        scaling = _scaling(model, standardise).reshape(scaling.shape)
    else:
        settings["normalize_observations"] = False
    parts = {name: named[name].get_weights() for name in ("memory", "actor") if name in named}
    trunk = named["trunk"].get_weights() if "trunk" in named else []
    if not all(np.isfinite(array).all() for arrays in (trunk, *parts.values()) for array in arrays):
        raise UsageError(f"{path} has weights that are NaN or infinite. Fit it again, with a lower rate.")
    description: Description = {"env": "", "steps": 0, "settings": settings, "fitted": True}
    return SavedPolicy(path, description, task, parts, scaling, np.array(UNSCALED, np.float32), trunk_weights=trunk)


def _scaling(model: Model, standardise: "keras.layers.Normalization") -> np.ndarray:
    """`standalone._standardise`, inverted."""
    mean, variance = (array.astype(np.float64) for array in standardise.get_weights()[:2])
    rescalings = [layer for layer in model.layers if isinstance(layer, keras.layers.Rescaling)]
    units = np.array(next((layer.scale for layer in rescalings if layer.output is standardise.input), 1.0))
    return np.stack([mean / units, OBSERVATION_CLIP / np.sqrt(variance) * units]).astype(np.float32)
