"""The layout of Keras 2's `save_weights`, with the model that those weights fit as JSON beside it.

A dense policy comes out as the textbooks' class has it: hidden layers on raw observations, a mean and a σ.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from tf_a3c.errors import UsageError
from tf_a3c.exporting.comparison import Runner
from tf_a3c.models import action_layers, standalone
from tf_a3c.models.backend import Tensor, keras
from tf_a3c.models.choosing import SMALLEST_STD, spread_for
from tf_a3c.saving.saved_policy import SavedPolicy

# The layers that networks are made of, with the arguments that both versions of Keras take.
_ARGUMENTS = {
    "Dense": ("units", "activation", "use_bias"),
    "Conv2D": ("filters", "kernel_size", "strides", "padding", "dilation_rate", "activation", "use_bias"),
    "Permute": ("dims",), "Reshape": ("target_shape",), "Flatten": (), "ZeroPadding2D": ("padding",),
    "Activation": ("activation",), "Rescaling": ("scale", "offset"), "Cropping1D": ("cropping",),
    "Add": (), "Subtract": (), "Multiply": (), "Maximum": (), "Minimum": (),
    "LayerNormalization": ("axis", "epsilon", "center", "scale"),
}  # fmt: skip
_FARTHEST_FOLDED = 1000  # A mean more σ than this from 0 would drown its feature in a Dense layer's float32 sums.
_WEIGHT_NAMES = {"LSTM": ("kernel", "recurrent_kernel", "bias"), "Normalization": ("mean", "variance", "count")}
Output = tuple[str, int]  # A layer's name, and which of its outputs.


class _Layer(NamedTuple):
    kind: str
    arguments: dict[str, object]
    inputs: list[Output]
    weights: list[np.ndarray]


class _Graph:
    def __init__(self) -> None:
        self.layers: dict[str, _Layer] = {}
        self.outputs: list[Output] = []

    def add(self, kind: str, inputs: list[Output], weights: Sequence[ArrayLike] = (), **arguments: object) -> Output:
        taken = sum(layer.kind == kind for layer in self.layers.values())
        name = f"{kind.lower()}_{taken}" if taken else kind.lower()
        self.layers[name] = _Layer(kind, arguments, inputs, [np.array(array) for array in weights])
        return name, 0

    def copy(self, x: Output, layers: list[keras.Layer]) -> Output:
        for layer in layers:
            x = self._add_like(layer, [x])
        return x

    def apply(self, function: Callable[..., Tensor], *inputs: tuple[Output, int]) -> Output:
        """Adds the layers that `function` puts on inputs of those widths."""
        tensors = [keras.Input((width,)) for _, width in inputs]
        model = keras.Model(tensors, result := function(*tensors))
        made = {id(tensor): x for tensor, (x, _) in zip(tensors, inputs)}
        for layer in model.layers:
            if id(layer.output) not in made:
                made[id(layer.output)] = self._add_like(layer, [made[id(x)] for x in keras.tree.flatten(layer.input)])
        return made[id(result)]

    def _add_like(self, layer: keras.Layer, inputs: list[Output]) -> Output:
        kind, config = type(layer).__name__, layer.get_config()
        return self.add(kind, inputs, layer.get_weights(), **{name: config[name] for name in _ARGUMENTS[kind]})


def write(saved: SavedPolicy, model: keras.Model, path: Path) -> Runner:
    graph = _graph(saved, {layer.name: layer for layer in model.layers})
    _write_weights(graph, path)
    path.with_suffix(".json").write_text(json.dumps(_model_config(graph), indent=1) + "\n")
    twin, states = _build(graph), 2 * saved.description["recurrent"]
    twin.load_weights(path)

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        results = [np.asarray(result) for result in keras.tree.flatten(twin(arrays if arrays[1:] else arrays[0]))]
        return [results[0], *results[len(results) - states :]]

    return run


def _graph(saved: SavedPolicy, named: dict[str, keras.Layer]) -> _Graph:
    observations, trunk = saved.task.observations, named.get("trunk")
    if not _fits(saved, trunk):
        raise UsageError(
            "--format=keras2 needs a built-in network, one vector or image, and one Discrete or vector "
            "action. Choose another format."
        )
    graph, (shift, scale) = _Graph(), saved.observation_scaling.astype(np.float64)
    (dtype,) = standalone.input_dtypes(observations, saved.observation_scaling)
    precision = {"dtype": dtype} if dtype == "float64" else {}
    x = graph.add("InputLayer", [], batch_input_shape=[None, *observations.shape], **precision)
    folds = not observations.images and (not trunk or isinstance(trunk.layers[0], keras.layers.Dense))
    if _is_exact(saved):
        folds = folds and (np.abs(shift) * scale * saved.varied).max() < _FARTHEST_FOLDED
    if not folds:
        x = _standardise(graph, x, shift, scale, saved.observation_clip, precision)
    elif _is_exact(saved) and np.isfinite(saved.observation_clip):  # These layers have no weights.
        reach = saved.observation_clip / np.where(scale, scale, 1)
        x = graph.apply(lambda raw: action_layers.clipped(raw, shift - reach, shift + reach), (x, len(shift)))
    observed = x
    x, state = graph.copy(x, trunk.layers if trunk else []), []
    if size := saved.description["state_size"]:
        previous = [graph.add("InputLayer", [], batch_input_shape=[None, size]) for _ in "hc"]
        x = graph.add("Reshape", [x], target_shape=(1, len(saved.parts["memory"][0])))
        x = graph.add("LSTM", [x, *previous], saved.parts["memory"], units=size, return_state=True)
        state = [(x[0], 1), (x[0], 2)]
    x = graph.copy(x, named["actor"].layers[:-1])
    graph.outputs = [*(_drawn if standalone.NOISE_INPUT in named else _heads)(graph, x, saved), *state]
    for layer in graph.layers.values():
        if folds and layer.inputs == [observed]:
            _fold(layer.weights, shift, scale * saved.varied)
    return graph


def _is_exact(saved: SavedPolicy) -> bool:
    """A policy of format 1 or 2 converts to the textbooks' layers and no others."""
    return saved.description["format_version"] >= 3


def _fits(saved: SavedPolicy, trunk: keras.Layer | None) -> bool:
    seen, actions = saved.task.observations, saved.task.actions
    if trunk and not (
        isinstance(trunk, keras.Sequential) and {type(x).__name__ for x in trunk.layers} <= set(_ARGUMENTS)
    ):
        return False
    vector = isinstance(actions.space, spaces.Box) and len(actions.space.shape) == 1
    one_box = isinstance(seen.space, spaces.Box) and seen.space.shape == seen.shape
    return one_box and (vector or isinstance(actions.space, spaces.Discrete))


def _standardise(
    graph: _Graph, x: Output, shift: np.ndarray, scale: np.ndarray, clip: float, precision: dict[str, str]
) -> Output:
    with np.errstate(divide="ignore"):  # An infinite variance silences a feature.
        mean, variance = np.array([shift, scale**-2], precision.get("dtype", "float32"))
    x = graph.add("Normalization", [x], [mean, variance, np.int64(0)], axis=list(range(1, shift.ndim + 1)), **precision)
    if np.isinf(clip):
        return x
    x = graph.add("ReLU", [graph.add("Rescaling", [x], scale=1.0, offset=clip)], max_value=2 * clip)
    return graph.add("Rescaling", [x], scale=1.0, offset=-clip)


def _fold(weights: list[np.ndarray], shift: np.ndarray, scale: np.ndarray) -> None:
    """Standardising, inside a Dense layer."""
    kernel = weights[0] * scale[:, None]
    weights[:] = np.float32(kernel), np.float32(weights[1] - shift @ kernel)  # type: ignore[assignment]


def _heads(graph: _Graph, x: Output, saved: SavedPolicy) -> list[Output]:
    (kernel, bias), layout = saved.parts["actor"][-2:], saved.task.actions
    if not layout.boxes:
        return [graph.add("Dense", [x], [kernel, bias], units=len(bias))]
    box, n = layout.boxes[0], layout.continuous_dims
    if _is_exact(saved) or not layout.all_bounded:
        mean = graph.add("Dense", [x], [kernel[:, :n], bias[:n]], units=n)
        outputs = [
            graph.apply(lambda raw: action_layers.in_bounds(layout, action_layers.greedy(layout, raw)), (mean, n))
        ]
    else:
        mean = graph.add("Dense", [x], [kernel[:, :n], bias[:n]], units=n, activation="tanh")
        outputs = [graph.add("Rescaling", [mean], scale=box.half_range.tolist(), offset=box.centre.tolist())]
    half_range = np.maximum(box.half_range, 1e-12)
    if saved.parts["spread"]:
        std = (np.logaddexp(saved.parts["spread"][0], 0) + SMALLEST_STD) * half_range
        weights = np.zeros_like(kernel), np.float32(spread_for(std))
    else:  # A plain softplus of these is in the action's units for a small σ, where softplus is exp.
        weights = kernel[:, n:], np.float32(bias[n:] + np.log(half_range[: len(bias) - n]))
    if len(bias) > n and _is_exact(saved):
        spread = graph.add("Dense", [x], weights, units=n)
        spread = graph.add("Rescaling", [spread], scale=1.0, offset=(-np.log(half_range)).tolist())
        std = graph.add("Activation", [spread], activation="softplus")
        least = SMALLEST_STD * half_range
        outputs.append(graph.add("Rescaling", [std], scale=half_range.tolist(), offset=least.tolist()))
    elif np.size(weights[1]):
        outputs.append(graph.add("Dense", [x], weights, units=n, activation="softplus"))
    return outputs


def _drawn(graph: _Graph, x: Output, saved: SavedPolicy) -> list[Output]:
    (kernel, bias), layout = saved.parts["actor"][-2:], saved.task.actions

    def draw(outputs: Tensor, noise: Tensor) -> Tensor:
        units = action_layers.drawn(layout, outputs, noise, saved.parts["spread"], saved.distribution)
        return action_layers.in_bounds(layout, units)

    outputs = graph.add("Dense", [x], [kernel, bias], units=len(bias))
    noise = graph.add("InputLayer", [], batch_input_shape=[None, layout.continuous_dims])
    return [graph.apply(draw, (outputs, len(bias)), (noise, layout.continuous_dims))]


def _write_weights(graph: _Graph, path: Path) -> None:
    weighted = {name: layer for name, layer in graph.layers.items() if layer.weights}
    with h5py.File(path, "w") as file:
        file.attrs.update(layer_names=np.array(list(weighted), "S"), backend=b"tensorflow", keras_version=b"2.4.0")
        for name, layer in weighted.items():
            kinds = _WEIGHT_NAMES.get(layer.kind, ("kernel", "bias"))
            names, group = [f"{name}/{kind}:0" for kind, _ in zip(kinds, layer.weights)], file.create_group(name)
            group.attrs["weight_names"] = np.array(names, "S")
            group.update(zip(names, layer.weights))


def _model_config(graph: _Graph) -> dict[str, object]:
    """For Keras 2's `model_from_json`."""
    layers = [
        {
            "class_name": layer.kind,
            "name": name,
            "config": {"name": name, **layer.arguments},
            "inbound_nodes": [[[source, 0, index, {}] for source, index in layer.inputs]] if layer.inputs else [],
        }
        for name, layer in graph.layers.items()
    ]
    inputs = [[name, 0, 0] for name, layer in graph.layers.items() if not layer.inputs]
    outputs = [[name, 0, index] for name, index in graph.outputs]
    config = {"name": "actor", "layers": layers, "input_layers": inputs, "output_layers": outputs}
    return {"class_name": "Functional", "config": config}


def _build(graph: _Graph) -> keras.Model:
    """The same model in Keras 3, with no weights, which can load Keras 2's."""
    made: dict[str, list[keras.KerasTensor]] = {}
    for name, layer in graph.layers.items():
        if not layer.inputs:
            made[name] = [
                keras.Input(batch_shape=layer.arguments["batch_input_shape"], dtype=layer.arguments.get("dtype"))
            ]
            continue
        x, *others = (made[source][index] for source, index in layer.inputs)
        built = getattr(keras.layers, layer.kind)(**layer.arguments)
        result = built(x, initial_state=others) if layer.kind == "LSTM" else built([x, *others] if others else x)
        made[name] = keras.tree.flatten(result)
    inputs = [made[name][0] for name, layer in graph.layers.items() if not layer.inputs]
    return keras.Model(inputs if inputs[1:] else inputs[0], [made[name][index] for name, index in graph.outputs])
