"""--network=module:function: any Keras model, with custom layers, regularisers, dropout and frozen parts."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from typing import NamedTuple

from tf_a3c.errors import UsageError, one_line
from tf_a3c.models.backend import Tensor, keras, tf
from tf_a3c.models.layout import STATE, Parts


class Pass(NamedTuple):
    features: Tensor
    state: list[Tensor]  # STATE, after the pass.
    losses: list[Tensor]  # Of regularisers and `add_loss`.


def build(function: Callable, shape: tuple[int, ...], seed: int, label: str) -> keras.Model:
    """What `function` makes for inputs of that shape. Errors call it `label`."""
    before = random.getstate()
    random.seed(seed)  # Keras seeds unseeded initializers from Python's generator.
    try:
        model = _as_graph(function(shape), shape)
        inputs, outputs = model.inputs, model.outputs
        if len(inputs) != 1 or tuple(inputs[0].shape[1:]) != shape or [len(o.shape) for o in outputs] != [2]:
            raise ValueError(f"it maps {model.input_shape} to {model.output_shape}")
    except Exception as error:
        raise UsageError(
            f"{label}: {one_line(error)}. It must take the input shape, {shape}, and return a Keras model or layer "
            "from that shape to one vector."
        ) from error
    finally:
        random.setstate(before)
    model.name = "trunk"
    try:  # Now, and not at the first save.
        clone(model)
    except Exception as error:
        raise UsageError(
            f"{label} could not be exported, as Keras cannot rebuild it from its config ({one_line(error)}). Give each "
            "custom layer a get_config, and let its `build` make all of its weights."
        ) from error
    return model


def state_of(model: keras.Model) -> list[keras.Variable]:
    return [weight for weight in model.non_trainable_weights if weight.dtype == "float32"]


def call(trunk: keras.Model, parts: Parts, inputs: Tensor, seed: Tensor | None) -> Pass:
    """With those weights. With a `seed` for its random layers it is a training pass, and without one inference."""
    variables, weights = trunk.non_trainable_variables, {id(weight) for weight in trunk.weights}
    state = {id(variable): value for variable, value in zip(state_of(trunk), parts.get(STATE, ()))}
    values = [state.get(id(variable), variable) for variable in variables]
    if seed is None:
        return Pass(trunk.stateless_call(parts["trunk"], values, inputs)[0], [], [])
    for place, variable in enumerate(variables):
        if id(variable) not in weights and variable.name == "seed_generator_state":
            values[place] = tf.cast(tf.stack([seed, 1000 * place]), variable.dtype)
    features, after, losses = trunk.stateless_call(parts["trunk"], values, inputs, training=True, return_losses=True)
    moved = {id(variable): value for variable, value in zip(variables, after)}
    return Pass(features, [moved[key] for key in state], losses)


def clone(model: keras.Model) -> keras.Model:
    """With the same weights, and each layer as frozen as it was."""
    with keras.saving.custom_object_scope(custom_objects(model)):
        copy = keras.models.clone_model(model, clone_function=_clone_layer, recursive=True)
    copy.set_weights(model.get_weights())
    return copy


def custom_objects(model: keras.Model) -> dict[str, object]:
    """Its classes and functions that are not Keras's: layers, and their activations, regularisers and the like."""
    found: dict[str, object] = {}
    for operation in operations(model):
        for part in [operation, *filter(callable, vars(operation).values())]:
            definition = part if inspect.isfunction(part) else type(part)
            if definition.__module__.partition(".")[0] not in ("keras", "builtins", "functools"):
                found[keras.saving.get_registered_name(definition)] = definition
    return found


def operations(model: keras.Operation) -> list[keras.Operation]:
    """Itself, and all layers and operators inside it."""
    inner = getattr(model, "operations", None) or getattr(model, "layers", None) or []
    return [model, *(operation for layer in inner for operation in operations(layer))]


def _as_graph(network: keras.Layer, shape: tuple[int, ...]) -> keras.Model:
    if isinstance(network, keras.Model) and hasattr(network, "inputs"):
        return network
    if not isinstance(network, keras.Layer):
        raise TypeError(f"it returned a {type(network).__name__}")
    inputs = keras.Input(shape)
    return keras.Model(inputs, network(inputs))


def _clone_layer(layer: keras.Layer) -> keras.Layer:
    if isinstance(layer, keras.layers.Lambda):  # Its config is bytecode, which Keras will not load unasked.
        return layer
    return type(layer).from_config(layer.get_config())
