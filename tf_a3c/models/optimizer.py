"""The one optimizer that all workers share. Its statistics belong to the global weights."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tf_a3c.models import muon, trunks
from tf_a3c.models.backend import Compiled, Tensor, device, keras, tf
from tf_a3c.models.heads import Head
from tf_a3c.models.layout import STATE, Parts
from tf_a3c.models.networks import Networks

_SHARED = ("trunk", "memory", STATE)  # Every head trains these, so a delayed actor does not hold them back.


class SharedOptimizer:
    def __init__(self, networks: Networks, takes_gradients: bool = True) -> None:
        """Without `takes_gradients`, only `descend` moves the weights, inside the caller's own trace."""
        self._networks, config = networks, networks.config
        with device(networks.large):
            if config.optimizer != "rmsprop":
                self.keras_optimizer = keras.optimizers.Adam(
                    beta_1=config.momentum, beta_2=config.optimizer_decay, epsilon=config.optimizer_epsilon
                )
            else:  # Departure: Keras starts the mean square at 0, where TensorFlow 1 started it at 1.
                self.keras_optimizer = keras.optimizers.RMSprop(
                    rho=config.optimizer_decay, epsilon=config.optimizer_epsilon, centered=config.centered
                )
            trainable = [variable for part, it in networks.parts.items() if part != STATE for variable in it]
            self.keras_optimizer.build(trainable)  # Keras would build lazily, with no mutex.
        self._momenta: dict[int, Tensor] = {}  # Of the kernels that Muon moves, by their id.
        if config.optimizer == "muon":  # They take the place of Adam's, so both optimizers store the same state.
            momenta = [it for it in self.keras_optimizer.variables if it.name.endswith("momentum")]
            hidden = {id(it) for name in networks.heads for it in networks.parts[name][:-2] if it.ndim == 2}
            if config.network in trunks.CONVOLUTIONS:
                hidden |= {id(it) for it in networks.parts["trunk"] if it.ndim > 1}
            self._momenta = {id(it): m for it, m in zip(trainable, momenta, strict=True) if id(it) in hidden}
        gradient, rates, rescaling = (tf.TensorSpec([size]) for size in (networks.layout.size, len(networks.parts), 2))
        self.set_rates(list(networks.heads.values()))
        self._moves_actor = np.array([networks.head_of(part).name == "actor" for part in networks.parts])
        if config.hogwild or not takes_gradients:
            self._rescale = Compiled(self._rescale_values, [rescaling], networks.large, xla=False)
        if config.hogwild:  # XLA locks the variables for the whole update, which is just what Hogwild! does not do.
            self._race = Compiled(self.descend, [gradient, rates], networks.large, xla=False)
        elif takes_gradients:
            specs = [gradient, rates, rescaling]
            self._apply = Compiled(
                self._descend_and_rescale, specs, networks.large, xla=True, may_be_brief=config.may_be_brief
            )
            with self.untouched():  # Compiles now, not on the clock.
                self.apply(np.zeros(networks.layout.size, np.float32), self.rates(0))

    def set_rates(self, heads: Sequence[Head]) -> None:
        rates, networks = {head.name: head.rate for head in heads}, self._networks
        self._rates = np.array([rates[networks.head_of(part).name] for part in networks.parts], np.float32)

    def rates(self, scale: float, actor_scale: float = 1.0) -> np.ndarray:
        """The learning rate of each part of the weights."""
        return self._rates * np.where(self._moves_actor, scale * actor_scale, scale).astype(np.float32)

    def apply(self, gradient: np.ndarray, rates: np.ndarray, rescaling: tuple[float, float] = (1, 0)) -> np.ndarray:
        """Updates the global Keras models, and returns their new weights.

        With `rescaling` (a, b), the outputs that are values then become a·output + b.
        """
        return self._apply(gradient, rates, np.array(rescaling, np.float32))[0]

    def race(self, gradient: np.ndarray, rates: np.ndarray) -> None:
        """Hogwild!'s first half of `apply`, which any number of threads may be in."""
        self._race(gradient, rates)

    def rescale(self, rescaling: tuple[float, float]) -> np.ndarray:
        """Its second half, for one thread at a time."""
        return self._rescale(np.array(rescaling, np.float32))[0]

    def get_state(self) -> list[np.ndarray]:
        return [np.array(variable.numpy()) for variable in self.keras_optimizer.variables]

    def set_state(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self.keras_optimizer.variables, state, strict=True):
            variable.assign(value)

    @contextlib.contextmanager
    def untouched(self) -> Iterator[None]:
        state, weights = self.get_state(), self._networks.get_weights()
        yield
        self.set_state(state)
        self._networks.set_weights(weights)

    # What follows runs inside a trace.

    def descend(self, gradient: Tensor, rates: Tensor) -> list[Tensor]:
        networks = self._networks
        for rate, (part, pieces) in zip(tf.unstack(rates), networks.layout.split(gradient, tf.reshape).items()):
            every = 1 if part in _SHARED else networks.head_of(part).every
            if every == 1:
                self._move(part, pieces, rate)
            else:
                move = functools.partial(self._move, part, pieces, rate * self._unbiasing(every))
                tf.cond((self.updates() + 1) % every == 0, move, lambda: None)
        self.keras_optimizer.iterations.assign_add(1)
        return []

    def updates(self) -> Tensor:
        """How many there have been."""
        return tf.identity(self.keras_optimizer.iterations.value)

    def weights(self) -> Parts:
        return {part: [tf.identity(variable.value) for variable in it] for part, it in self._networks.parts.items()}

    def flat_weights(self) -> Tensor:
        return tf.concat([tf.reshape(variable, [-1]) for variable in self._networks.variables], 0)

    def _move(self, part: str, gradients: list[Tensor], rate: Tensor) -> None:
        for gradient, variable in zip(gradients, self._networks.parts[part]):
            if part == STATE:
                variable.assign_sub(gradient)
            elif id(variable) in self._momenta:
                variable.assign_sub(rate * muon.step(gradient, self._momenta[id(variable)]))
            else:  # `apply_gradients` knows one rate; this is the same update with a rate for each variable.
                self.keras_optimizer.update_step(gradient, variable, rate)
                if bounds := self._networks.head_of(part).bounds:
                    variable.assign(tf.clip_by_value(variable, *bounds))

    def _unbiasing(self, every: int) -> Tensor:
        """Keras's Adam corrects its bias by the count of all updates. This factor makes that a delayed head's own."""
        config, updates = self._networks.config, tf.cast(self.updates() + 1, tf.float32)
        if config.optimizer == "rmsprop":
            return 1.0
        own, shared = (
            tf.sqrt(1 - config.optimizer_decay**t) / (1 - config.momentum**t) for t in (updates / every, updates)
        )
        return own / shared

    def _descend_and_rescale(self, gradient: Tensor, rates: Tensor, rescaling: Tensor) -> list[Tensor]:
        self.descend(gradient, rates)
        return self._rescale_values(rescaling)

    def _rescale_values(self, rescaling: Tensor) -> list[Tensor]:
        factor, offset = tf.unstack(rescaling)
        for (kernel, bias), shifted in self._networks.value_layers(self._networks.parts):
            kernel.assign(kernel * factor)
            bias.assign(bias * factor + (offset if shifted else 0.0))
        return [self.flat_weights()]
