"""Reads what Keras 2's `save_weights` wrote for a dense actor, such as a textbook's pendulum_actor.h5.

Such a file has shapes but no activations, so those come from flags. Their defaults are the textbooks'.
"""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from tf_a3c.config import settings
from tf_a3c.config.settings import Config
from tf_a3c.config.values import as_text
from tf_a3c.envs.actions import Amounts
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.moments import UNSCALED
from tf_a3c.models.choosing import SMALLEST_STD, spread_for
from tf_a3c.storage import hdf5, saved_policy
from tf_a3c.storage.saved_policy import SavedPolicy

OPTIONS = {name: settings.OPTIONS[name] for name in ("activation", "old_heads", "old_mean")}
_STD_LIMITS = 0.01, 1.0  # The textbooks clip σ, in the action's own units, outside the model.
Dense = tuple[np.ndarray, np.ndarray]  # Kernel, bias.


def read(path: Path, task: Task, asked: Config) -> SavedPolicy:
    layers, layout = _dense_layers(path), task.actions
    if task.observations.images or len(layout.parts) != 1 or layout.choices[1:]:
        raise UsageError(f"{path}: Keras 2 weights are read only for vectors, and one Box or Discrete action.")
    if layout.options and (asked.old_heads or asked.old_mean):
        raise UsageError("--old_heads and --old_mean are for Box actions. Remove them.")
    names = (asked.old_heads or "mean,std").split(",") if layout.amounts else ["logits"]
    hidden, heads = layers[: -len(names)], dict(zip(names, layers[-len(names) :]))
    sizes = [len(bias) for _, bias in hidden]
    if _shapes(layers) != _chain(task, sizes, [layout.options or layout.amounts] * len(names)):
        raise UsageError(
            f"{path} has layers {', '.join('{}×{}'.format(*shape) for shape in _shapes(layers))}, which do not lead "
            f"from {task.observations.shape[0]} inputs to {' and '.join(names)} for {layout.space}. Give the actor "
            "of this environment; if it has a mean but no σ, add --old_heads=mean."
        )
    box, mean = layout.parts[0], asked.old_mean or "tanh"
    if isinstance(box, Amounts):
        last, adapt = _gaussian_head(heads, mean), functools.partial(_to_our_outputs, box, mean)
        ending = f"a {mean} mean{'' if mean == 'linear' else ' scaled to the bounds'}"
        ending = ", then ".join(ending if name == "mean" else "a softplus σ" for name in names)
    else:
        last, adapt, ending = heads["logits"], None, "logits"
    description = {
        "env": as_text(asked.env), "env_settings": {}, "protocol": {}, "steps": 0, "state_size": 0,
        "algo": "ddpg" if names == ["mean"] else "a3c", "eval_max_steps": asked.eval_max_steps, "eval_stuck_steps": 0,
        "observation_clip": None, "dense_activations": [[], [asked.activation] * len(hidden) + ["linear"]],
        "settings": {"hidden_sizes": tuple(sizes), "state_dependent_std": "std" in names},
        "assumptions": f"{path} holds Keras 2 weights. Assuming raw observations, {asked.activation} layers of "
        f"{as_text(tuple(sizes)) or 'none'}, and {ending}; see --activation, --old_heads and --old_mean.",
    }  # fmt: skip
    parts = {"trunk": [], "memory": [], "spread": [], "actor": [array for layer in (*hidden, last) for array in layer]}
    unscaled = np.stack([np.full(task.observations.shape, value, np.float32) for value in UNSCALED])
    return SavedPolicy(path, description, task, parts, unscaled, np.array(UNSCALED, np.float32), adapt)


def read_for_training(path: Path, task: Task, asked: Config) -> SavedPolicy:
    """With the critic beside it, if this run learns values in plain units as that one did."""
    saved = read(path, task, asked)
    parts, description, box = dict(saved.parts), saved.description, task.actions.parts[0]
    if isinstance(box, Amounts):
        if asked.old_mean == "linear" and box.bounded.any():
            raise UsageError("training bounds a mean with tanh, so --old_mean=linear is only for play.")
        if description["settings"]["state_dependent_std"]:  # Exact for a small σ, where softplus is exp.
            parts["actor"][-1][box.size :] -= np.log(np.maximum(box.half_range, 1e-12))
        else:
            del parts["spread"]
    beside = path.with_name("critic".join(path.name.rsplit("actor", 1)))
    if beside != path and beside.is_file() and asked.algo == "a3c":
        if asked.normalize_returns:
            description["assumptions"] += f" {beside.name} is left out; --nonormalize_returns would keep it."
        else:
            critic = _dense_layers(beside)
            parts["critic"] = [array for layer in critic for array in layer]
    return dataclasses.replace(saved, parts=parts)


def _dense_layers(path: Path) -> list[Dense]:
    """Every weight in the file, in the order in which Keras would load them."""
    with saved_policy.opened(path) as file:
        groups = [file[name] for name in file.attrs["layer_names"]]
        groups += [file[name] for name in ("top_level_model_weights",) if name in file]
        datasets = [group[name] for group in groups for name in group.attrs["weight_names"]]
        kinds = [(dataset.name.rpartition("/")[2].partition(":")[0], dataset.ndim) for dataset in datasets]
        if not kinds or kinds != [("kernel", 2), ("bias", 1)] * (len(kinds) // 2):
            raise UsageError(f"{path} holds more than Dense layers with biases, and only those are read.")
        return [
            (hdf5.array(kernel, kernel.shape), hdf5.array(bias, kernel.shape[1:]))
            for kernel, bias in zip(datasets[::2], datasets[1::2])
        ]


def _shapes(layers: list[Dense]) -> list[Any]:
    return [kernel.shape for kernel, _ in layers]


def _chain(task: Task, sizes: list[int], heads: list[int]) -> list[tuple[int, int]]:
    widths = [task.observations.shape[0], *sizes]
    return [*zip(widths, sizes), *((widths[-1], outputs) for outputs in heads)]


def _gaussian_head(heads: dict[str, Dense], mean: str) -> Dense:
    """One layer, as ours is. A sigmoid from bound to bound is a tanh of half the input."""
    halved = [array * np.float32(0.5 if mean == "sigmoid" else 1) for array in heads["mean"]]
    kernel, bias = (np.concatenate(arrays, -1) for arrays in zip(halved, *([heads["std"]] if "std" in heads else [])))
    return kernel, bias


def _to_our_outputs(box: Amounts, mean: str, outputs: np.ndarray) -> np.ndarray:
    """Ours are in half-ranges, and a bounded mean is read through tanh."""
    means, spreads = np.split(outputs.astype(np.float64), [box.size], axis=1)
    half_range = np.maximum(box.half_range, 1e-12)
    if mean == "linear":
        means = (means - box.centre) / half_range
        means = np.where(box.bounded, np.arctanh(np.clip(means, -1 + 1e-12, 1 - 1e-12)), means)
    if spreads.size:
        stds = np.clip(np.logaddexp(spreads, 0), *_STD_LIMITS) / half_range
        spreads = spread_for(np.maximum(stds - SMALLEST_STD, 1e-6))
    return np.hstack([means, spreads])
