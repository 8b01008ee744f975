"""Reads what Keras 1 or 2 wrote for a dense actor, such as a textbook's pendulum_actor.h5.

`model.save` recorded the activations. `save_weights` did not, so there they come from flags, whose defaults are the
textbooks'.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_a3c.config import settings
from tf_a3c.config.settings import Config
from tf_a3c.config.values import as_text
from tf_a3c.envs.actions import BoxActions
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.moments import UNSCALED
from tf_a3c.models.choosing import SMALLEST_STD, spread_for
from tf_a3c.models.numpy_actor import ACTIVATIONS
from tf_a3c.saving import hdf5, saved_policy
from tf_a3c.saving.saved_policy import Description, SavedPolicy

OPTIONS = {name: settings.OPTIONS[name] for name in ("activation", "old_heads", "old_mean")}
_MEANS = ("tanh", "sigmoid", "linear")
_STD_LIMITS = 0.01, 1.0  # The textbooks clip σ, in the action's own units, outside the model.
# By their number of dimensions, as Keras 2 and Keras 1 name them. TensorFlow 1 numbers a name that is taken.
_WEIGHT_NAMES = {2: r".*(/kernel|_W|/param_0)(_\d+)?(:0)?", 1: r".*(/bias|_b|/param_1)(_\d+)?(:0)?"}
_IDLE_LAYERS = ("InputLayer", "Flatten", "Reshape", "Dropout", "GaussianNoise", "GaussianDropout", "AlphaDropout")
Dense = tuple[np.ndarray, np.ndarray]  # Kernel, bias.


def read(path: Path, task: Task, asked: Config) -> SavedPolicy:
    task = task.laid_out(task.observations.preprocessing, None)  # Their means are scaled to the bounds, however wide.
    (layers, recorded), layout = _dense_layers(path), task.actions
    if task.observations.images or len(layout.parts) != 1 or layout.discrete_dims[1:]:
        raise UsageError(f"{path}: Keras 2 weights are read only for vectors, and one Box or Discrete action.")
    if layout.num_logits and (asked.old_heads or asked.old_mean):
        raise UsageError("--old_heads and --old_mean are for Box actions. Remove them.")
    names = (asked.old_heads or _likely_heads(recorded)).split(",") if layout.continuous_dims else ["logits"]
    hidden, heads = layers[: -len(names)], dict(zip(names, layers[-len(names) :]))
    sizes = [len(bias) for _, bias in hidden]
    if _shapes(layers) != _chain(task, sizes, [layout.num_logits or layout.continuous_dims] * len(names)):
        raise UsageError(
            f"{path} has layers {', '.join('{}×{}'.format(*shape) for shape in _shapes(layers))}, which do not lead "
            f"from {task.observations.shape[0]} inputs to {' and '.join(names)} for {layout.space}. Give the actor "
            "of this environment; if it has a mean but no σ, add --old_heads=mean."
        )
    activations = [" then ".join(steps) or "linear" for steps in recorded[: len(sizes)]] or [asked.activation] * len(
        sizes
    )
    mean = asked.old_mean or "tanh"
    if recorded and "mean" in names and not asked.old_mean:
        mean = [*recorded[len(sizes) + names.index("mean")], "linear"][0]
    if unknown := [name for name in activations if name not in ACTIVATIONS] + [mean] * (mean not in _MEANS):
        raise UsageError(
            f"{path} has {unknown[0]!a} after a Dense layer, which is not read. Hidden layers may have "
            f"{', '.join(ACTIVATIONS)}; for a mean, see --old_mean."
        )
    box = layout.parts[0]
    if isinstance(box, BoxActions):
        last, adapt = _gaussian_head(heads, mean), functools.partial(_to_our_outputs, box, mean)
        ending = f"a {mean} mean{'' if mean == 'linear' else ' scaled to the bounds'}"
        ending = ", then ".join(ending if name == "mean" else "a softplus σ" for name in names)
    else:
        last, adapt, ending = heads["logits"], None, "logits"
    kinds = " and ".join(dict.fromkeys(activations)) or asked.activation
    description: Description = {
        "env": as_text(asked.env), "env_settings": {}, "protocol": {}, "steps": 0, "state_size": 0,
        "algo": "ddpg" if names == ["mean"] else "a3c", "eval_max_steps": asked.eval_max_steps, "eval_stuck_steps": 0,
        "observation_clip": None, "dense_activations": [[], [*activations, "linear"]],
        "settings": {
            "hidden_sizes": tuple(sizes), "state_dependent_std": "std" in names, "normalize_observations": False,
        },
        "old_mean": mean,
        "assumptions": f"{path} holds Keras 2 weights. Assuming raw observations, {kinds} layers of "
        f"{as_text(tuple(sizes)) or 'none'}, and {ending}; see --activation, --old_heads and --old_mean.",
    }  # fmt: skip
    parts = {"trunk": [], "memory": [], "spread": [], "actor": [array for layer in (*hidden, last) for array in layer]}
    unscaled = np.stack([np.full(task.observations.shape, value, np.float32) for value in UNSCALED])
    return SavedPolicy(path, description, task, parts, unscaled, np.array(UNSCALED, np.float32), adapt)


def read_for_training(path: Path, task: Task, asked: Config, wants_values: bool) -> SavedPolicy:
    """With the critic beside it, if this run learns values in plain units as that one did."""
    saved = read(path, task, asked)
    task = saved.task
    parts, description, box = dict(saved.parts), saved.description, task.actions.parts[0]
    activation, *others = set((description["dense_activations"] or [[]])[-1][:-1]) or {asked.activation}
    if others or activation in ("linear", "sigmoid"):
        raise UsageError(f"training needs relu, tanh or elu in all hidden layers alike, so {path} is only for play.")
    description["settings"]["activation"] = activation
    if isinstance(box, BoxActions):
        if description["old_mean"] == "linear" and box.bounded.any():
            raise UsageError("training bounds a mean with tanh, so --old_mean=linear is only for play.")
        if description["settings"]["state_dependent_std"]:  # Exact for a small σ, where softplus is exp.
            parts["actor"][-1][box.size :] -= np.log(np.maximum(box.half_range, 1e-12))
        else:
            del parts["spread"]
    beside = path.with_name("critic".join(path.name.rsplit("actor", 1)))
    if beside != path and beside.is_file() and wants_values:
        if asked.normalize_returns:
            description["assumptions"] += f" {beside.name} is left out; --nonormalize_returns would keep it."
        else:
            critic, _ = _dense_layers(beside)
            parts["critic"] = [array for layer in critic for array in layer]
            task = dataclasses.replace(task, reward_offset=None)  # Its values are of the whole rewards.
    return dataclasses.replace(saved, task=task, parts=parts)


def _dense_layers(path: Path) -> tuple[list[Dense], list[list[str]]]:
    """Every weight, in the order in which Keras would load them; and what follows each layer, if the file says."""
    with saved_policy.opened(path) as file:
        weights = file if "layer_names" in file.attrs else file["model_weights"]
        groups = [weights[name] for name in weights.attrs["layer_names"]]
        groups += [weights[name] for name in ("top_level_model_weights",) if name in weights]
        datasets = [group[name] for group in groups for name in group.attrs["weight_names"]]
        paired = datasets and [dataset.ndim for dataset in datasets] == [2, 1] * (len(datasets) // 2)
        if not (paired and all(re.fullmatch(_WEIGHT_NAMES[dataset.ndim], dataset.name) for dataset in datasets)):
            raise UsageError(f"{path} holds more than Dense layers with biases, and only those are read.")
        layers = [
            (hdf5.array(kernel, kernel.shape), hdf5.array(bias, kernel.shape[1:]))
            for kernel, bias in zip(datasets[::2], datasets[1::2])
        ]
        if weights is file:
            return layers, []
        before, *after = _steps(json.loads(file.attrs["model_config"]))
        if before or len(after) != len(layers):
            raise UsageError(f"{path} holds more than Dense layers with biases, and only those are read.")
        return layers, after


def _steps(model: dict) -> list[list[str]]:
    """The activations and other layers after the input, and after each Dense layer. None is ever run."""
    steps: list[list[str]] = [[]]
    branches: dict[str, list[str]] = {}
    for layer in _flat_layers(model):
        kind, config, inbound = layer["class_name"], layer["config"], layer.get("inbound_nodes")
        if kind == "Dense":
            steps.append([])
        source = str(inbound[0][0][0]) if inbound and kind != "Dense" else ""
        branch = branches[config["name"]] = branches.get(source, steps[-1])
        if kind in ("Dense", "Activation"):
            branch += [str(config["activation"])] * (config["activation"] != "linear")
        elif kind == "ReLU" and not any(map(config.get, ("max_value", "negative_slope", "threshold"))):
            branch.append("relu")
        elif kind not in _IDLE_LAYERS:
            branch.append(str(kind))
    return steps


def _flat_layers(model: dict) -> Iterator[dict]:
    config = model["config"]
    for layer in config if isinstance(config, list) else config["layers"]:  # A list until Keras 2.2.
        yield from _flat_layers(layer) if layer["class_name"] in ("Sequential", "Model", "Functional") else [layer]


def _likely_heads(recorded: list[list[str]]) -> str:
    last_two = [steps[0] if steps else "linear" for steps in recorded[-2:]]
    if last_two[:-1] == ["softplus"]:
        return "std,mean"
    return "mean" if last_two[-1:] in (["tanh"], ["sigmoid"]) else "mean,std"


def _shapes(layers: list[Dense]) -> list[tuple[int, ...]]:
    return [kernel.shape for kernel, _ in layers]


def _chain(task: Task, sizes: list[int], heads: list[int]) -> list[tuple[int, int]]:
    widths = [task.observations.shape[0], *sizes]
    return [*zip(widths, sizes), *((widths[-1], outputs) for outputs in heads)]


def _gaussian_head(heads: dict[str, Dense], mean: str) -> Dense:
    """One layer, as ours is. A sigmoid from bound to bound is a tanh of half the input."""
    halved = [array * np.float32(0.5 if mean == "sigmoid" else 1) for array in heads["mean"]]
    kernel, bias = (np.concatenate(arrays, -1) for arrays in zip(halved, *([heads["std"]] if "std" in heads else [])))
    return kernel, bias


def _to_our_outputs(box: BoxActions, mean: str, outputs: np.ndarray) -> np.ndarray:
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
