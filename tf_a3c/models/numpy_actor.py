"""The actor's forward pass in NumPy. For a small network it is many times cheaper than a call to TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tf_a3c.models.layout import Parts

_ZERO = np.zeros((), np.float32)  # NumPy would convert a Python number at every call.


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, _ZERO, out=x),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "elu": lambda x: np.maximum(x, np.expm1(np.minimum(x, 0))),
}


def activations_of(model: Any) -> list[str] | None:
    """Walks a Keras model. None unless it is a Sequential of plain Dense layers, which is all that NumPy copies."""
    if model is None:
        return []
    if type(model).__name__ != "Sequential":
        return None
    found = []
    for layer in model.layers:
        activation = layer.get_config().get("activation")
        plain = type(layer).__name__ == "Dense" and len(layer.trainable_variables) == len(layer.variables) == 2
        if not plain or layer.compute_dtype != "float32" or str(activation) not in ACTIVATIONS:
            return None
        found.append(activation)
    return found


class NumpyActor:
    def __init__(self, activations: list[list[str]], clip: float, convolutions: Sequence[Callable] = ()) -> None:
        """`convolutions` are the layers of a trunk that holds its own weights."""
        self._convolutions = convolutions
        self._low, self._high = np.array(-clip, np.float32), np.array(clip, np.float32)
        self._activations = dict(zip(("trunk", "actor"), activations, strict=True))

    def load(self, parts: Parts, observation_scaling: np.ndarray) -> None:
        self._shift, self._scale = observation_scaling
        self._trunk, self._actor = (
            list(zip(parts[part][::2], parts[part][1::2], [ACTIVATIONS[name] for name in names], strict=True))
            for part, names in self._activations.items()
        )
        self._lstm = parts["memory"]
        if parts["spread"]:  # As extra outputs of the last layer, which saves joining them at each step.
            kernel, bias, activation = self._actor[-1]
            padding = np.zeros((len(kernel), len(parts["spread"][0])), np.float32)
            self._actor[-1] = (
                np.hstack([kernel, padding]),
                np.concatenate([bias, parts["spread"][0]]),
                activation,
            )

    def __call__(self, observations: np.ndarray, recurrent_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N, ...] and [N, 2H] -> outputs [N, outputs] and the next memory."""
        x = np.minimum(np.maximum((observations - self._shift) * self._scale, self._low), self._high)
        x = x.astype(np.float32, copy=False)
        for layer in self._convolutions:
            x = layer(x)
        for kernel, bias, activation in self._trunk:
            x = activation(x.dot(kernel) + bias)
        if self._lstm:
            x, recurrent_state = self._remember(x, recurrent_state)
        for kernel, bias, activation in self._actor:
            x = activation(x.dot(kernel) + bias)
        return x, recurrent_state

    def _remember(self, x: np.ndarray, recurrent_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Keras's LSTM cell, whose gates are in the order input, forget, candidate, output."""
        kernel, recurrent_kernel, bias = self._lstm
        n = len(recurrent_kernel)
        gates = x.dot(kernel) + recurrent_state[:, :n].dot(recurrent_kernel) + bias
        opened = _sigmoid(gates)
        c = opened[:, n : 2 * n] * recurrent_state[:, n:] + opened[:, :n] * np.tanh(gates[:, 2 * n : 3 * n])
        h = opened[:, 3 * n :] * np.tanh(c)
        return h, np.concatenate([h, c], axis=1)
