"""The layers that actor and critic share: convolutions for images, or a network of the user's own."""

from __future__ import annotations

from collections.abc import Callable

from tf_a3c.config.import_paths import import_callable
from tf_a3c.config.settings import Config
from tf_a3c.config.values import as_text
from tf_a3c.envs.observations import ObservationLayout
from tf_a3c.errors import UsageError
from tf_a3c.models import encoders, own_network
from tf_a3c.models.backend import keras

# (filters, kernel, stride) of each convolution, and the dense layer that follows.
CONVOLUTIONS = {
    "nips": ([(16, 8, 4), (32, 4, 2)], 256),  # Mnih et al. 2013, and the A3C paper
    "nature": ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512),  # Mnih et al. 2015
    "slim": ([(16, 8, 4), (32, 4, 2), (32, 3, 1)], 256),  # Ours: half as wide as `nature`, and layer-normalised
    "small": ([(16, 4, 2), (32, 4, 2), (32, 3, 2)], 256),  # Ours, for 42×42 frames
}
DENSE_UNITS = 128
Initializer = Callable[[float], "keras.Initializer"]  # A freshly seeded initializer with this gain.


def build(config: Config, observations: ObservationLayout, initializer: Initializer) -> keras.Model | None:
    """A model from standardised observations to [N, features], or None if nothing is shared."""
    if config.network == "mlp" and observations.pictures:
        return encoders.build(observations, initializer)
    if config.network == "board":
        return encoders.for_board(observations, initializer)
    if config.network == "mlp":
        layers = [keras.layers.Flatten("channels_last")] if observations.images else []
        if config.lstm:
            layers.append(keras.layers.Dense(config.lstm_size, config.activation, kernel_initializer=initializer(1)))
        return sequence("trunk", observations.shape, layers) if layers else None
    if config.network == "dense":
        shared = keras.layers.Dense(DENSE_UNITS, config.activation, kernel_initializer=initializer(1))
        flatten = [keras.layers.Flatten("channels_last")] if observations.images else []
        return sequence("trunk", observations.shape, [*flatten, shared])
    if config.network not in CONVOLUTIONS:
        function = import_callable(config.network, "--network")
        return own_network.build(function, observations.shape, config.seed, f"--network={as_text(config.network)}")
    try:
        return sequence("trunk", observations.shape, _convolutions(config.network, observations, initializer))
    except ValueError as error:
        raise UsageError(
            f"--frame_size={config.frame_size} is too small for --network={config.network}. Raise it."
        ) from error


def in_bfloat16(trunk: keras.Model) -> keras.Model:
    """A twin, for `stateless_call`, whose convolutions multiply in bfloat16. Weights and sums stay float32."""

    def twin(layer: keras.Layer) -> keras.Layer:
        # Casting a large kernel would cost more than it saves.
        narrow = not isinstance(layer, keras.layers.Dense | keras.layers.LayerNormalization | keras.layers.Activation)
        return type(layer).from_config({**layer.get_config(), "dtype": "mixed_bfloat16" if narrow else "float32"})

    return keras.models.clone_model(trunk, clone_function=twin)


def sequence(name: str, input_shape: tuple[int, ...], layers: list[keras.Layer]) -> keras.Sequential:
    for number, layer in enumerate(layers):
        layer.name = f"{name}_{number}"
    return keras.Sequential([keras.Input(input_shape, name=f"{name}_input"), *layers], name=name)


def normalised(dense: keras.layers.Dense) -> list[keras.Layer]:
    """The same layer with a layer normalisation before its activation, which bounds its features."""
    activation, dense.activation = dense.activation, keras.activations.linear
    norm = keras.layers.LayerNormalization(epsilon=1e-5, center=False, scale=False)
    return [dense, norm, keras.layers.Activation(activation)]


def _convolutions(name: str, observations: ObservationLayout, initializer: Initializer) -> list[keras.Layer]:
    (stack, units), shape = CONVOLUTIONS[name], observations.shape
    # Frames become channels.
    layers = [keras.layers.Permute((2, 3, 1, 4)[: len(shape)])]
    if len(shape) == 4:
        layers.append(keras.layers.Reshape((*shape[1:3], shape[0] * shape[3])))
    layers += encoders.convolutions(shape[1:3], stack, observations.preprocessing, initializer)
    dense = keras.layers.Dense(units, "relu", kernel_initializer=initializer(1))
    return [*layers, keras.layers.Flatten("channels_last"), *(normalised(dense) if name == "slim" else [dense])]
