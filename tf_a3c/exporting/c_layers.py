"""A saved actor as the chain of layers that the C export runs, or a refusal that names what is in the way."""

from typing import NamedTuple

import numpy as np

from tf_a3c.errors import UsageError
from tf_a3c.models.numpy_actor import ACTIVATIONS
from tf_a3c.saving import model_config
from tf_a3c.saving.saved_policy import SavedPolicy

MEMORY = "memory"
_WITHOUT_EFFECT = ("InputLayer", "Flatten", "Dropout")  # On one flat observation, outside training.


class Layer(NamedTuple):
    name: str
    kernel: np.ndarray  # The LSTM's reads its input and then h.
    bias: np.ndarray
    activation: str


def of(saved: SavedPolicy) -> list[Layer]:
    """In the order in which they run. The last gives scores and means, but no σ."""
    assert saved.model
    models = {it["config"]["name"]: it for it in saved.model["config"]["layers"]}
    layers = _dense(saved, "trunk", models["trunk"]) if "trunk" in models else []
    if saved.parts[MEMORY]:
        *kernels, bias = saved.parts[MEMORY]
        layers.append(Layer(MEMORY, np.vstack(kernels), bias, "linear"))
    *layers, last = *layers, *_dense(saved, "actor", models["actor"])
    used = saved.task.actions.num_logits + saved.task.actions.continuous_dims
    return [*layers, last._replace(kernel=last.kernel[:, :used], bias=last.bias[:used])]


def _dense(saved: SavedPolicy, part: str, model: dict) -> list[Layer]:
    # With no layer that merges, a Functional model of one input and one output is a chain too.
    entries = model["config"]["layers"] if model["class_name"] in ("Sequential", "Functional") else [model]
    if obstacles := dict.fromkeys(filter(None, map(_obstacle, entries))):
        raise _refusal(part, ", ".join(obstacles))
    configs = [entry["config"] for entry in entries if entry["class_name"] == "Dense"]
    weights, layers = iter(saved.parts[part]), []
    for number, config in enumerate(configs):
        kernel = next(weights)
        bias = next(weights) if config["use_bias"] else np.zeros(kernel.shape[1])
        layers.append(Layer(f"{part}_{number}", kernel, bias, config["activation"]))
    if part == "trunk" and layers and len(layers[0].kernel) != saved.observation_scaling[0].size:
        raise _refusal(part, "Dense before Flatten")
    return layers


def _obstacle(entry: dict) -> str | None:
    kind, config = entry["class_name"], entry["config"]
    if code := next(model_config.code_in(entry), None):
        return ascii(code[1])
    if config.get("data_format") == "channels_first":
        return f"{kind} with channels first"
    if kind != "Dense":
        return None if kind in _WITHOUT_EFFECT else kind
    if str(config["activation"]) not in ACTIVATIONS:
        return f"the activation {config['activation']!a}"
    if not config["trainable"] or config.get("lora_rank"):
        return "a frozen Dense"
    return "a Dense that is called twice" if entry.get("inbound_nodes", [])[1:] else None


def _refusal(part: str, what: str) -> UsageError:
    return UsageError(
        f"C takes only Dense layers ({', '.join(ACTIVATIONS)}) and the LSTM of --lstm, and this policy's {part} has "
        f"{what}. Choose another format, such as .tflite or .onnx."
    )
