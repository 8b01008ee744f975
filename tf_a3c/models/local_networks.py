"""The paper's θ′: the Keras networks run with a snapshot's weights in place of the global ones."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

from tf_a3c.errors import UsageError
from tf_a3c.experience.moments import UNSCALED
from tf_a3c.experience.records import Rollout
from tf_a3c.models import own_network
from tf_a3c.models.backend import Tensor, tf
from tf_a3c.models.distributions import Distribution
from tf_a3c.models.layout import STATE, Parts
from tf_a3c.models.networks import Networks


class LocalNetworks:
    target: "LocalNetworks"  # θ⁻, for an algorithm that has a target network.
    initial: "LocalNetworks"  # In `prepare`: as they were before the first pass.
    gradient_norm: Tensor  # Before clipping; set by `gradient`.

    def __init__(
        self, networks: Networks, weights: Tensor | Parts, observation_scaling: Tensor,
        return_scaling: Tensor = UNSCALED, learning: bool = False, seed: Tensor = 0,
    ) -> None:  # fmt: skip
        self._trunk = networks.learning_trunk if learning else networks.trunk
        self._networks, self._scaling, self.task = networks, observation_scaling, networks.task
        self.return_mean, self.return_std = return_scaling[0], return_scaling[1]
        self._parts = weights if isinstance(weights, dict) else networks.layout.split(weights, tf.reshape)
        self._trainable = {part: weights for part, weights in self._parts.items() if part != STATE}
        self.weights = list(itertools.chain(*self._trainable.values()))  # What a tape should watch.
        self.seed = seed  # Another for each update, and the same when a run is repeated.
        self._added: dict[str, Callable[[], Tensor]] = {}
        self.added_losses: dict[str, Tensor] = {}  # Their values; set by `gradient`.
        self.live: Tensor | None = None  # [T, B], of a rollout that has idle rows. No gradient comes from those.
        self._training_pass: own_network.Pass | None = None

    def features(self, observations: Tensor, recurrent_state: Tensor) -> tuple[Tensor, Tensor]:
        """One step: [N, ...] and [N, 2H] -> features [N, F] and the next recurrent state."""
        return self._remember(self.see(observations), recurrent_state)

    def unroll(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """The features of each observation, and (with no gradient) of each next one; both [T, B, F]."""
        features, states = self.recur(
            self.see(rollout.observations, training=True), rollout.starts, rollout.recurrent_state
        )
        return features, tf.stop_gradient(self.next_features(rollout, features, states))

    def recall(self, batch: Any, following: bool = False, training: bool = False) -> Tensor:
        """The features [N, F] of replayed observations, or of the `following` ones. An LSTM reads their windows."""
        seen = self.see(batch.next_observations if following else batch.observations, training)
        if not self._networks.lstm:
            return seen
        seen, side = tf.transpose(seen, (1, 0, 2)), int(following)  # [W, N, F]
        features, _ = self.recur(seen, tf.zeros(seen.shape[:2]), batch.first_states[:, side])
        return tf.reduce_sum(features * tf.one_hot(batch.lengths[:, side] - 1, seen.shape[0], axis=0)[..., None], 0)

    def recur(self, seen: Tensor, starts: Tensor, first_state: Tensor) -> tuple[Tensor, Tensor]:
        """Through any LSTM: [T, B, F], [T, B] and [B, 2H] -> the features, and the state after each step."""
        if not self._networks.lstm:
            return seen, tf.zeros((*seen.shape[:2], 0))

        def step(carried: tuple[Tensor, Tensor], row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return self._remember(row[0], carried[1] * row[1][:, None])

        first = (tf.zeros((seen.shape[1], self._networks.lstm.units)), first_state)
        return tf.scan(step, (seen, 1 - tf.cast(starts, tf.float32)), first)

    def frozen(self) -> "LocalNetworks":
        """The same networks, through which a gradient reaches inputs but no weight."""
        frozen = copy.copy(self)
        frozen._parts = tf.nest.map_structure(tf.stop_gradient, self._parts)
        return frozen

    def actor(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """[..., F] -> [..., outputs]."""
        parts = self._parts if noise is None else self._networks.layout.perturb(self._parts, noise, tf.reshape)
        outputs = self._run("actor", parts["actor"], features)
        if not parts["spread"]:
            return outputs
        return tf.concat([outputs, self._if_live(tf.zeros_like(outputs[..., :1]) + parts["spread"][0])], axis=-1)

    def policy(self, features: Tensor, masks: Tensor, noise: Tensor | None = None) -> Distribution:
        """π(·|s), for an actor that gives logits, means and spreads."""
        return Distribution(self.task.actions, self.actor(features, noise), masks)

    def head(self, name: str, features: Tensor | None = None) -> Tensor:
        """Any head's outputs: [..., F] -> [..., outputs], or [outputs] for a constant one."""
        return self._parts[name][0] if features is None else self._run(name, self._parts[name], features)

    def value(self, features: Tensor, actions: Tensor | None = None, head: str = "critic") -> Tensor:
        """A critic's V(s), or Q(s, a), in the units of the rewards: [..., F] -> [...]."""
        inputs = features if actions is None else tf.concat([features, actions], axis=-1)
        return self.return_mean + self.return_std * self.head(head, inputs)[..., 0]

    def action_values(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """A Q-learner's Q(s, ·): [..., F] -> [..., actions]. Dueling, it is V + A − mean A."""
        scores = self.return_std * self.actor(features, noise)
        if not self._networks.dueling:
            return self.return_mean + scores
        return self.value(features)[..., None] + (scores - tf.reduce_mean(scores, axis=-1, keepdims=True))

    def mean_actions(self, features: Tensor) -> Tensor:
        """A deterministic actor's μ(s): [..., F] -> [..., continuous dims]."""
        raw, layout = self.actor(features), self.task.actions
        return tf.where(layout.bounded, tf.tanh(raw), raw)

    def total(self, losses: Tensor) -> Tensor:
        return tf.reduce_sum(losses) if self._networks.config.loss_reduction == "sum" else tf.reduce_mean(losses)

    def add_loss(self, name: str, loss: Callable[[], Tensor]) -> None:
        """`gradient` will call it under its tape, so it can extend the loss of another algorithm."""
        self._added[name] = loss

    def gradient(self, tape: "tf.GradientTape", loss: Tensor) -> Tensor:
        """Of the loss, added ones and any regularisers by all weights, clipped: [P]. For STATE it is old − new."""
        for name, added in self._added.items():
            with tape:
                self.added_losses[name] = added()
                loss += self.added_losses[name]
        moves = []
        if self._networks.in_training_mode:
            if not (passed := self._training_pass):
                raise UsageError("your --network needs a training pass. Under the tape, call see(…, training=True).")
            with tape:
                loss = tf.add_n([loss, *map(tf.reduce_sum, passed.losses)])
            moves = [tf.reshape(old - new, [-1]) for old, new in zip(self._parts.get(STATE, []), passed.state)]
        gradients = tape.gradient(loss, self.weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        shared = bool(self._parts["trunk"] or self._parts["memory"])
        names = [shared or self._networks.head_of(part).clip_group for part, it in self._trainable.items() for _ in it]
        groups = [
            tf.concat([tf.reshape(gradient, [-1]) for _, gradient in group], 0)
            for _, group in itertools.groupby(zip(names, gradients), lambda pair: pair[0])
        ]
        norms = [tf.sqrt(2 * tf.nn.l2_loss(group)) for group in groups]
        if limit := self._networks.config.max_grad_norm:
            groups = [group * (limit / tf.maximum(norm, limit)) for group, norm in zip(groups, norms)]
        self.gradient_norm = tf.norm(tf.stack(norms))
        return tf.concat(groups + moves, 0)

    def see(self, observations: Tensor, training: bool = False) -> Tensor:
        """Through the trunk: [N, ...] or [T, B, ...] -> [..., F]. `training` marks the pass that the loss is of."""
        if len(observations.shape) == len(self.task.observations.shape) + 2:
            return _unfold(self.see(_fold(observations), training), observations.shape[0])
        standardised, trunk = self.standardise(observations), self._trunk
        if not trunk:
            return standardised
        training = training and self._networks.in_training_mode
        passed = own_network.call(trunk, self._parts, standardised, self.seed if training else None)
        self._training_pass = passed if training else self._training_pass
        return passed.features

    def standardise(self, observations: Tensor) -> Tensor:
        """As the trunk reads them: shifted, scaled and clipped, in float32 and in the same shape."""
        standardised = (tf.cast(observations, self._scaling.dtype) - self._scaling[0]) * self._scaling[1]
        clip = self._networks.observation_clip
        return tf.cast(tf.clip_by_value(standardised, -clip, clip), tf.float32)

    def _remember(self, seen: Tensor, recurrent_state: Tensor) -> tuple[Tensor, Tensor]:
        if not self._networks.lstm:
            return seen, recurrent_state
        cell = self._networks.lstm.cell
        (features, state), _ = cell.stateless_call(
            self._parts["memory"], cell.non_trainable_variables, seen, tf.split(recurrent_state, 2, axis=1)
        )
        return features, tf.concat(state, axis=1)

    def _run(self, head: str, weights: list[Tensor], features: Tensor) -> Tensor:
        model = self._networks.models[head]
        if len(features.shape) == len(model.inputs[0].shape):
            return model.stateless_call(weights, [], features)[0]
        return self._if_live(_unfold(model.stateless_call(weights, [], _fold(features))[0], features.shape[0]))

    def _if_live(self, outputs: Tensor) -> Tensor:
        if self.live is None or outputs.shape[:-1].num_elements() != self.live.shape.num_elements():
            return outputs
        return tf.where(tf.reshape(self.live, [*outputs.shape[:-1], 1]), outputs, tf.stop_gradient(outputs))

    def next_features(self, rollout: Rollout, features: Tensor, recurrent_states: Tensor) -> Tensor:
        """Each next observation is read with the recurrent state of its own episode, even where that was cut.

        There it gets the state from before the last step. A memory one step older is never trained, so if episodes
        are short its value would run away.
        """
        if self._networks.lstm:
            before = tf.concat([rollout.recurrent_state[None], recurrent_states[:-1]], axis=0)
            before = tf.where(rollout.starts[..., None], 0.0, before)
            recurrent_states = tf.where(rollout.truncated[..., None], before, recurrent_states)
        if not self._networks.large:
            following = self.features(_fold(rollout.next_observations), _fold(recurrent_states))[0]
            return _unfold(following, features.shape[0])
        # Convolutions are dear, so only what is not simply the next row is computed.
        places = tf.where(tf.concat([rollout.truncated[:-1], tf.ones_like(rollout.truncated[:1])], axis=0))
        recurrent_state = tf.gather_nd(recurrent_states, places) if self._networks.lstm else None
        computed, _ = self.features(tf.gather_nd(rollout.next_observations, places), recurrent_state)
        return tf.tensor_scatter_nd_update(tf.concat([features[1:], features[:1]], axis=0), places, computed)


def _fold(tensor: Tensor) -> Tensor:
    """[T, B, ...] -> [T·B, ...]."""
    return tf.reshape(tensor, (tensor.shape[0] * tensor.shape[1], *tensor.shape[2:]))


def _unfold(tensor: Tensor, steps: int) -> Tensor:
    return tf.reshape(tensor, (steps, tensor.shape[0] // steps, *tensor.shape[1:]))
