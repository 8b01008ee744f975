"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).

Departures: the critics are layer-normalised, so that several updates a step do not inflate them; their mean
takes the place of their minimum until an episode terminates (as in Lee et al. 2025, arXiv:2502.15280); α is learned in
units of the rewards' spread; the actor learns from half of each batch, which saves a fifth of the work; only the
critics train any shared convolutions or LSTM.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from tf_a3c.algorithms.ddpg import require_box_actions
from tf_a3c.config.defaults import TaskTraits
from tf_a3c.config.options import Needs, option
from tf_a3c.config.settings import CriticFlags, PolyakFlags
from tf_a3c.config.values import real, switch
from tf_a3c.core.algorithm import Algorithm, Learned, Polyak
from tf_a3c.core.batches import transitions_spec
from tf_a3c.core.worker import Worker
from tf_a3c.envs.task import Task
from tf_a3c.experience.replay import ReplayBuffer
from tf_a3c.experience.replay_flags import CloningFlags, SequenceFlags, replay_defaults
from tf_a3c.models.backend import Tensor, tf
from tf_a3c.models.choosing import spread_for
from tf_a3c.models.distributions import squashed_sample
from tf_a3c.models.heads import Head
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.models.networks import Networks

CRITICS = ("critic", "twin_critic")
LOG_ALPHA_BOUNDS = -14.0, 4.0  # Where the target entropy is out of reach, α must neither overflow nor vanish.
SMALLEST_SPREAD = 0.01  # In units of the returns' σ.
STEEPNESS = 10.0
CLONING = 2.5  # With --cloning_weight=1, the actor then strays from the log's policy by under half of its noise.
UPDATES_A_CALL, MOST_UPDATES_A_CALL = 8, 64
NARROW = 64  # Units a layer, up to which an update costs less than a call, or than sharing it between cores.
_SLOW = Needs("slow steps without --deterministic", lambda flags, traits: flags.learns_while_waiting)


@dataclasses.dataclass(frozen=True)
class Flags(CloningFlags, SequenceFlags, PolyakFlags, CriticFlags):
    initial_temperature: float = option(
        0.2,
        real(0, above=True),
        "The entropy bonus's weight α at the start, as a multiple of the rewards' standard deviation.",
    )
    temperature_lr: float = option(1e-3, real(0, above=True), "Learning rate of log α.", steerable=True)
    target_entropy: float = option(
        -1.0,
        real(),
        "α is adjusted to hold the policy's entropy at this value for each dimension of the action.",
        steerable=True,
    )
    always_pessimistic: bool = option(
        False, switch, "Use the smaller of the two critics, as the paper does, even where no episode terminates."
    )
    actor_share: float = option(
        0.5, real(0, 1, above=True), "The share of each batch that the actor learns from; 1 is the paper's."
    )
    normalize_critic: bool = option(True, switch, "Layer-normalise the last of the critic's dense layers.", fixed=True)
    max_updates_per_step: float = option(
        20.0,
        real(0, 1000),
        "While waiting for a slow environment, make extra updates, up to this many in all for each step.",
        _SLOW,
    )

    favours_first_rewards = True

    @property
    def learns_while_waiting(self) -> bool:
        return self.step_cost == "slow" and not self.on_one_thread

    @property
    def narrow(self) -> bool:
        return self.network == "mlp" and not self.lstm and max(self.hidden_sizes, default=0) <= NARROW

    @property
    def learns_abreast(self) -> bool:
        """Every other gradient is then one update old, which is little beside the ten that momentum averages."""
        return not self.narrow

    @property
    def updates_a_call(self) -> int:
        """All that a rollout makes due, within bounds: a call has its cost, and its batches take memory."""
        brief = 0 < (self.max_steps or 0) < 10_000  # The updates that its end leaves undone would matter.
        if self.narrow and self.step_cost == "fast" and not (brief or self.on_one_thread):
            return MOST_UPDATES_A_CALL
        due = int(self.t_max * self.envs_per_worker * (self.updates_per_step or 1.0))
        return min(max(due, UPDATES_A_CALL), MOST_UPDATES_A_CALL)


class Batch(NamedTuple):
    observations: Tensor  # [N, ...]
    actions: Tensor  # [N, dims]
    rewards: Tensor  # [N], over up to n steps
    discounts: Tensor  # [N]
    next_observations: Tensor  # [N, ...]
    first_states: Tensor  # These two are for an LSTM, as in `Transitions`.
    lengths: Tensor
    noise: Tensor  # [N, 2, dims]: ε for the action here, and for the next. Drawn by the worker, so that runs repeat.
    reward_spread: Tensor  # [N], all equal
    pessimistic: Tensor  # [N], all equal
    cloning: Tensor = np.zeros(0)  # [N], all equal; only with --data


def step(worker: Worker[Flags, Batch]) -> None:
    flags, snapshot = worker.flags, worker.pull()
    worker.replay.add(worker.collect(snapshot))  # a ~ π(·|s)
    if not worker.replay.ready(snapshot.steps):
        return
    rate, leave = flags.updates_per_step or 1.0, 0
    if not flags.on_one_thread:  # A second thread learns while this one acts, and this one joins in if it lags.
        most = max(rate, flags.max_updates_per_step) if flags.learns_while_waiting else rate
        worker.meanwhile(functools.partial(learn, worker, most, snapshot.terminates))
        leave = flags.updates_a_call
    while learn(worker, rate, snapshot.terminates, leave):
        pass


def learn(worker: Worker[Flags, Batch], updates_per_step: float, terminates: bool, leave: int = 0) -> bool:
    """Makes one call's updates, if that many are due and `leave` more."""
    if due := worker.replay.claim(worker.flags.updates_a_call, updates_per_step, leave):
        update(worker, terminates)
    return due


def study(worker: Worker[Flags, Batch]) -> None:
    update(worker, worker.pull().terminates)


def update(worker: Worker[Flags, Batch], terminates: bool) -> None:
    updates = worker.flags.updates_a_call
    size = updates * worker.flags.batch_size
    _, drawn = worker.replay.sample(size=size)
    noise = worker.rng.standard_normal((size, 2, drawn.actions.shape[1]), np.float32)
    spread = np.full(size, reward_spread(drawn.rewards, worker.flags.n_step), np.float32)
    pessimistic = np.full(size, worker.flags.always_pessimistic or terminates)
    batch = Batch(*drawn[:5], drawn.first_states, drawn.lengths, noise, spread, pessimistic, drawn.cloning)
    worker.update(batch, worker.rng.permutation(size).reshape(updates, -1))  # Which mixes in any logged rows.


def reward_spread(rewards: np.ndarray, n_step: int) -> float:
    """Of one step's reward, from sums of n; a tenth of their size if they are all alike."""
    rewards = rewards.astype(np.float64) / n_step
    return float(np.hypot(rewards.std(), 0.1 * rewards.mean()))


def gradient(flags: Flags, local: LocalNetworks, batch: Batch) -> Learned:
    actions, std = local.task.actions, local.return_std
    alpha = temperature(flags, local.head("temperature")[0], batch.reward_spread[0], std)

    next_features = local.recall(batch, following=True)
    next_actions, next_log_probs = squashed_sample(actions, local.actor(next_features), batch.noise[:, 1])
    next_values = twin_q(local.target, local.target.recall(batch, following=True), next_actions, batch.pessimistic)
    targets = batch.rewards + batch.discounts * (next_values - alpha * next_log_probs)  # [N]

    with tf.GradientTape() as tape:
        tape.watch(local.weights)
        features = local.recall(batch, training=True)  # [N, F]
        values = tf.stack([local.value(features, batch.actions, critic) for critic in CRITICS])  # [2, N]
        value_loss = local.total(tf.square((targets - values) / std))  # J_Q, equation 5

        rows = slice(math.ceil(flags.actor_share * flags.batch_size))
        features = tf.stop_gradient(features[rows])
        outputs = local.actor(features)
        chosen, log_probs = squashed_sample(actions, outputs, batch.noise[rows, 0])
        chosen_values = twin_q(local.frozen(), features, chosen, batch.pessimistic[rows])
        policy_loss = local.total((alpha * log_probs - (chosen_values - local.return_mean)) / std)  # J_π, equation 9
        if flags.data:
            with tape.stop_recording():
                slopes = action_slopes(local, features, chosen, batch.pessimistic[rows]) / std
            means, _ = squashed_sample(actions, outputs, 0 * chosen)
            policy_loss += local.total(cloning_loss(means - batch.actions[rows], slopes, CLONING * batch.cloning[0]))

        entropy = -tf.stop_gradient(tf.reduce_mean(log_probs))
        surplus = entropy - flags.target_entropy * actions.continuous_dims
        loss = value_loss + policy_loss + local.head("temperature")[0] * surplus  # J(α), equation 18, in log α

    statistics = {"policy_loss": policy_loss, "value_loss": value_loss, "value": tf.reduce_mean(values)}
    return Learned(local.gradient(tape, loss), targets, statistics | {"policy_entropy": entropy, "temperature": alpha})


def action_slopes(local: LocalNetworks, features: Tensor, actions: Tensor, pessimistic: Tensor) -> Tensor:
    """∇a Q(s, a): [N, dims]."""
    with tf.GradientTape() as tape:
        tape.watch(actions)
        values = twin_q(local, features, actions, pessimistic)
    return tape.gradient(values, actions)


def cloning_loss(gaps: Tensor, slopes: Tensor, weight: Tensor) -> Tensor:
    """w·‖μ(s) − a‖²/2, times the usual ‖∇a Q‖ over the usual ‖μ(s) − a‖: [N, dims] each -> [N].

    TD3+BC (Fujimoto and Gu 2021, arXiv:2106.06860) weighs cloning against the size of Q. This weight has no units:
    if the logged actions have a noise of σ, the actor rests σ/√(w² − 1) from their mean.
    """
    squares = tf.reduce_sum(tf.square(gaps), -1)
    ratio = tf.reduce_mean(tf.reduce_sum(tf.square(slopes), -1)) / (tf.reduce_mean(squares) + 1e-12)
    return 0.5 * weight * tf.stop_gradient(tf.sqrt(ratio)) * squares


def temperature(flags: Flags, log_alpha: Tensor, spread: Tensor, return_std: Tensor) -> Tensor:
    """α. Until a reward is seen the spread is 0, and only the values' own scale can give entropy a weight.

    Q is then flat, so α must fall very far. It falls more steeply there, so that log α is still near its start
    when rewards come. Otherwise the first of them would drive the policy to its bounds.
    """
    log_alpha = tf.clip_by_value(log_alpha, *LOG_ALPHA_BOUNDS)
    fall = tf.minimum(log_alpha - math.log(flags.initial_temperature), 0.0)
    log_alpha += tf.where(spread > 0, 0.0, (STEEPNESS - 1) * fall)
    return tf.exp(log_alpha) * tf.maximum(spread, SMALLEST_SPREAD * return_std)


def twin_q(local: LocalNetworks, features: Tensor, actions: Tensor, pessimistic: Tensor) -> Tensor:
    """min(Q₁, Q₂), against the overestimates that a maximising actor would seek out; or else their mean."""
    first, second = (local.value(features, actions, critic) for critic in CRITICS)
    return tf.where(pessimistic, tf.minimum(first, second), (first + second) / 2)


def heads(flags: Flags, task: Task) -> list[Head]:
    dims, log_alpha = task.actions.continuous_dims, math.log(flags.initial_temperature)
    critic = Head(
        "", 1, flags.critic_lr, reads_actions=True, normalized=flags.normalize_critic, pop_art="values",
        clip_group="critic",
    )  # fmt: skip
    temperature = Head("temperature", 1, flags.temperature_lr, bias=[log_alpha], constant=True)
    biases = [0.0] * dims + [spread_for(1.0)] * dims
    return [
        Head("actor", 2 * dims, flags.actor_lr, gain=0.01, bias=biases, distribution="squashed_gaussian"),
        *(dataclasses.replace(critic, name=name) for name in CRITICS),
        dataclasses.replace(temperature, clip_group="temperature", bounds=LOG_ALPHA_BOUNDS),
    ]


def batch_spec(flags: Flags, networks: Networks) -> Batch:
    blank = transitions_spec(flags, networks, flags.updates_a_call)
    noise = np.stack([blank.actions] * 2, axis=1)
    return Batch(*blank[:5], blank.first_states, blank.lengths, noise, blank.rewards, blank.rewards > 0, blank.cloning)


def defaults(flags: Flags, traits: TaskTraits) -> dict[str, object]:
    values = replay_defaults(flags, traits) | {"t_max": 4, "anneal_lr": False, "updates_per_step": 0.25}
    if flags.data:  # No step may come to correct an overestimate.
        values.update(always_pessimistic=True, anneal_lr=flags.max_steps == 0)
    if traits.images:
        return values | {"hidden_sizes": (256,)}
    if not flags.lstm:  # It has depth enough, and its updates are dear.
        values.update(hidden_sizes=(128, 128, 128), activation="elu", n_step=1, tau=0.03)
    return values | {
        "workers": 4 if traits.slow else 1, "updates_per_step": 2.0, "warmup_steps": 500, "actor_lr": 1e-3,
        "critic_lr": 1e-3, "optimizer_decay": 0.999, "replay_size": 1_000_000,
    }  # fmt: skip


SAC = Algorithm(
    "sac", Flags, heads, step, gradient, defaults, require_box_actions, batch_spec=batch_spec,
    target=lambda flags: Polyak(flags.tau), replay=ReplayBuffer, study=study,
    minibatches=lambda flags: (flags.updates_a_call, flags.batch_size),
)  # fmt: skip
