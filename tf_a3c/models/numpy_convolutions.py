"""A saved convolutional trunk in NumPy. For one image, calling TensorFlow would cost more than the arithmetic."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tf_a3c.models.numpy_actor import ACTIVATIONS

Layer = Callable[[np.ndarray], np.ndarray]
KerasConfig = dict[str, Any]  # Of one layer, as a saved model has it.


def read(model: KerasConfig, weights: Sequence[np.ndarray]) -> tuple[list[Layer], list[str]] | None:
    """An exported actor's trunk, if it is one of `trunks.CONVOLUTIONS`, and the activations of the layers after it."""
    named = {layer["config"]["name"]: layer["config"] for layer in model["config"]["layers"]}
    trunk = named.get("trunk", {}).get("layers", [])[1:]
    if [(layer["class_name"], layer["config"]["name"]) for layer in trunk[:1]] != [("Permute", "trunk_0")]:
        return None
    remaining = iter(weights)
    layers = [_layer(layer["class_name"], layer["config"], remaining) for layer in trunk]
    return layers, [layer["config"]["activation"] for layer in named["actor"]["layers"][1:]]


def _layer(kind: str, config: KerasConfig, weights: Iterator[np.ndarray]) -> Layer:
    activation = ACTIVATIONS[config.get("activation", "linear")]
    kernel, bias = (next(weights), next(weights)) if kind in ("Dense", "Conv2D") else np.zeros((2, 0))
    layers: dict[str, Layer] = {
        "Permute": lambda x: x.transpose(0, *config["dims"]),
        "Reshape": lambda x: x.reshape(len(x), *config["target_shape"]),
        "ZeroPadding2D": lambda x: np.pad(x, [(0, 0), *config["padding"], (0, 0)]),
        "Conv2D": lambda x: activation(_convolve(x, kernel, config["strides"]) + bias),
        "Flatten": lambda x: x.reshape(len(x), -1),
        "Dense": lambda x: activation(x @ kernel + bias),
        "LayerNormalization": lambda x: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + config["epsilon"]),
        "Activation": activation,
    }
    return layers[kind]


def _convolve(images: np.ndarray, kernel: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """[N, rows, columns, C] and [height, width, C, filters] -> [N, rows′, columns′, filters]."""
    images, (height, width, channels, filters) = np.ascontiguousarray(images), kernel.shape
    (count, rows, columns, _), (image, row, column, number) = images.shape, images.strides
    places = count, (rows - height) // strides[0] + 1, (columns - width) // strides[1] + 1
    steps = image, strides[0] * row, strides[1] * column, row, number
    windows = np.ndarray((*places, height, width * channels), images.dtype, images, strides=steps)  # A view.
    # A product for each row. BLAS would split one large product among threads, which crawl on a busy machine.
    return windows.reshape(*places, -1) @ kernel.reshape(-1, filters)
