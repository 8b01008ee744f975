"""The Keras actor and critic, and any other heads that the algorithm asks for.

observation → standardise → [trunk] → [LSTM] ┬→ actor
                                             └→ critic, …
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tf_a3c.config.settings import DENSE, Config
from tf_a3c.envs.task import Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.moments import OBSERVATION_CLIP, rescaling
from tf_a3c.models import noise, own_network, trunks
from tf_a3c.models.backend import Model, Tensor, device, has_fast_bfloat16, keras
from tf_a3c.models.heads import Head
from tf_a3c.models.layout import STATE, Layout, Parts


class Networks:
    def __init__(self, config: Config, task: Task, heads: Sequence[Head]) -> None:
        self.config, self.task, self.heads = config, task, {head.name: head for head in heads}
        _check(self.heads, f"--algo={config.algo}")
        self.distribution = self.heads["actor"].distribution
        self.gives_action_values = self.distribution == "epsilon_greedy"
        self.dueling = self.heads["actor"].pop_art == "advantages"
        self.large = task.observations.images or (task.observations.is_large and config.network != "dense")
        self.own_parts = ["trunk"] * config.has_own_network + [head.name for head in heads if head.network]
        self.plain = config.network in DENSE and not (self.large or self.own_parts)  # Only dense layers and an LSTM.
        # Raw numbers have no σ to be clipped at. Pixels are always scaled.
        self.observation_clip = (
            OBSERVATION_CLIP if config.normalize_observations or task.observations.images else math.inf
        )
        self.in_training_mode = config.has_own_network and config.training_mode
        self._seeds = itertools.count(int(np.random.default_rng(config.seed).integers(2**30)))
        # Trainable variables. Stored weights are in this order, so other heads come after these.
        self.parts: Parts = {part: [] for part in ("trunk", "memory", "actor", "spread", "noise", "critic")}
        self.models: dict[str, Model] = {}
        with device(self.large):
            self._build(config, task)
        self.actor, self.critic = self.models["actor"], self.models.get("critic")
        self.layout = Layout({part: [tuple(v.shape) for v in group] for part, group in self.parts.items()})
        self.variables = list(itertools.chain(*self.parts.values()))
        self.recurrent_size = 2 * config.lstm_size if config.lstm else 0  # h, then c
        self.noise_size = self.layout.shapes["noise"][0][0] if config.noisy else 0
        self.output_size = sum(head.outputs for head in heads if head.name in ("actor", "spread"))

    def head_of(self, part: str) -> Head:
        """Shared layers and NoisyNet's σ learn as the actor does."""
        return self.heads.get(part, self.heads["actor"])

    def get_weights(self) -> np.ndarray:
        return np.concatenate([variable.numpy().ravel() for variable in self.variables])

    def set_weights(self, flat: np.ndarray) -> None:
        for variable, value in zip(self.variables, itertools.chain(*self.layout.split(flat).values())):
            variable.assign(value)

    def value_layers(self, parts: Parts) -> list[tuple[list[Tensor], bool]]:
        """The kernel and bias of each layer that Pop-Art rescales, and whether it also shifts them."""
        heads = [head for head in self.heads.values() if head.pop_art and self.config.normalize_returns]
        return [(parts[head.name][-2:], head.pop_art == "values") for head in heads]

    def rescaled(self, weights: np.ndarray, old_scaling: np.ndarray, new_scaling: np.ndarray) -> np.ndarray:
        """Weights that give the same values under another scaling of the returns."""
        weights, (factor, offset) = weights.copy(), rescaling(old_scaling, new_scaling)
        for (kernel, bias), shifted in self.value_layers(self.layout.split(weights)):
            kernel *= factor
            bias[:] = bias * factor + offset * shifted
        return weights

    def _build(self, config: Config, task: Task) -> None:
        self.trunk = trunks.build(config, task.observations, self._initializer)
        features = self.trunk.outputs[0].shape[1] if self.trunk else task.observations.shape[0]
        narrow = config.bfloat16 and config.network in trunks.CONVOLUTIONS and has_fast_bfloat16()
        self.learning_trunk = trunks.in_bfloat16(self.trunk) if narrow else self.trunk
        self.lstm = None
        if config.lstm:
            self.lstm = keras.layers.LSTM(
                config.lstm_size, return_state=True, name="memory", kernel_initializer=self._initializer(0.7),
                recurrent_initializer=keras.initializers.Orthogonal(seed=next(self._seeds)),
            )  # fmt: skip
            self.lstm.build((None, 1, features))
            features = config.lstm_size
        self.models |= {name: model for name, model in (("trunk", self.trunk), ("memory", self.lstm)) if model}
        for name, head in self.heads.items():
            if head.constant:
                self.parts[name] = [keras.Variable(np.array(head.bias or [0] * head.outputs, np.float32), name=name)]
            else:
                shape = head.inputs or (features + head.reads_actions * task.actions.continuous_dims,)
                self.models[name] = self._model(head, tuple(shape))
        self.parts |= {name: model.trainable_variables for name, model in self.models.items()}
        if config.noisy:
            sigma = noise.initial_sigma([tuple(v.shape) for v in self.parts["actor"]], config.noise_kind)
            self.parts["noise"] = [keras.Variable(sigma * config.noise_scale, name="noise")]
        if self.in_training_mode and (state := own_network.state_of(self.trunk)):
            self.parts[STATE] = state

    def _model(self, head: Head, shape: tuple[int, ...]) -> Model:
        hidden = self._own(head, shape) if head.network else self._dense(head, shape)
        last = keras.layers.Dense(head.outputs, kernel_initializer=self._initializer(head.gain))
        model = trunks.sequence(head.name, shape, [*hidden, last])
        if head.bias:
            last.bias.assign(np.array(head.bias, np.float32))
        return model

    def _own(self, head: Head, shape: tuple[int, ...]) -> list["keras.Layer"]:
        assert head.network
        label = f'the network of the head "{head.name}"'
        model = own_network.build(head.network, shape, next(self._seeds), label)
        if model.non_trainable_variables or model.losses:  # Only the trunk has a training pass.
            raise UsageError(f"{label} has dropout, statistics, frozen weights or a regulariser. Remove them.")
        return [model]

    def _dense(self, head: Head, shape: tuple[int, ...]) -> list["keras.Layer"]:
        layers = []
        for inputs, units in itertools.pairwise((math.prod(shape), *self.config.hidden_sizes)):
            # With biases of 0, an observation at its mean would switch every ReLU off, and teach nothing.
            biases = keras.initializers.RandomUniform(-(inputs**-0.5), inputs**-0.5, seed=next(self._seeds))
            layers.append(keras.layers.Dense(units, self.config.activation, True, self._initializer(1), biases))
        if head.normalized and layers:
            # Unbounded, values run away in rare states, such as those just before a fall, and feed on themselves.
            layers += trunks.normalised(layers.pop())
        return [keras.layers.Flatten("channels_last"), *layers] if shape[1:] else layers

    def _initializer(self, gain: float) -> object:
        return keras.initializers.VarianceScaling(gain**2, "fan_in", "uniform", seed=next(self._seeds))


def _check(heads: dict[str, Head], algorithm: str) -> None:
    if "actor" not in heads:
        raise UsageError(f'{algorithm} has no head named "actor". Add one.')
    if heads["actor"].network:  # NoisyNet and the Keras 2 export rely on its dense layers.
        raise UsageError(f"{algorithm} gives its actor a `network`. Give that as --network instead.")
    for name, head in heads.items():
        if head.inputs and name in ("actor", "critic"):
            raise UsageError(f'{algorithm}: "{name}" is exported, so it must read the features. Remove its `inputs`.')
        if head.every < 1:
            raise UsageError(f'{algorithm}: "{name}" has every={head.every}. Make it 1 or more.')
