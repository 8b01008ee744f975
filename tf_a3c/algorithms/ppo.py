"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347), asynchronous.

Workers collect as in A3C, and each rollout gets several epochs of the clipped loss on the shared optimizer.

Departure: other workers may have moved the weights since this rollout was collected. So the ratio is clipped
around the weights that its update starts from, and an importance weight covers the way from those that acted
(decoupled PPO: Hilton et al. 2021, arXiv:2110.00641). With one worker the two are the same.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from tf_a3c.algorithms import actor_critic, novelty
from tf_a3c.algorithms.returns import if_live, lambda_returns
from tf_a3c.config.defaults import TaskTraits
from tf_a3c.config.options import Needs, option
from tf_a3c.config.settings import BatchFlags
from tf_a3c.config.values import count, real, switch
from tf_a3c.core.algorithm import Algorithm, Learned
from tf_a3c.core.batches import rollout_spec
from tf_a3c.core.worker import Worker
from tf_a3c.envs.task import Task
from tf_a3c.experience.records import Rollout
from tf_a3c.models.backend import Tensor, tf
from tf_a3c.models.distributions import Distribution
from tf_a3c.models.heads import Head
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.models.networks import Networks

LONGEST_SEQUENCE = 16  # Steps that an LSTM's gradient reaches back.
LARGEST_WEIGHT = 2.0
LARGEST_GRID = 1500  # Features of an observation with pictures, up to which one dense layer reads it.
_STATE = Needs("agents that move at once, in a world with a `state()`", lambda flags, traits: traits.world_state)


@dataclasses.dataclass(frozen=True)
class Flags(BatchFlags, actor_critic.ActorCriticFlags):
    epochs: int = option(10, count(1, 1000), "Passes over each rollout.")
    refresh_advantages: bool = option(True, switch, "Compute advantages again for each epoch, with the newest critic.")
    clip_range: float = option(
        0.2, real(0, 1, above=True), "ε: the probability ratio is clipped to 1 ± ε.", steerable=True
    )
    novelty: float = option(
        0.0,
        real(0, 1e6),
        "Weight of a bonus for visiting rare states, where the task's own rewards have a weight of 1. It fades as the "
        "run goes on.",
    )
    central_critic: bool = option(
        False, switch, "Advantages come from a second critic, which also reads the world's state().", _STATE, fixed=True
    )

    @property
    def sequence_length(self) -> int:
        """Steps are shuffled singly, or for an LSTM in sequences that divide the rollout."""
        return max(n for n in range(1, LONGEST_SEQUENCE + 1) if self.t_max % n == 0) if self.lstm else 1

    @property
    def sequences(self) -> int:
        return self.t_max * self.envs_per_worker // self.sequence_length


class Sequences(NamedTuple):
    """N sequences of L steps. Each field is [N, L, ...]."""

    observations: Tensor
    masks: Tensor
    actions: Tensor
    starts: Tensor
    recurrent_states: Tensor  # Before each step.
    log_probs: Tensor  # log π_old(a|s)
    advantages: Tensor
    targets: Tensor
    world_states: Tensor


def heads(flags: Flags, task: Task) -> list[Head]:
    """The usual critic stays beside a central one, since an exported policy has only its own observation."""
    usual = actor_critic.actor_critic_heads(flags, task)
    if not (flags.central_critic and task.grouping):
        return usual
    inputs = (task.observations.shape[0] + task.grouping.state_size,)
    return [*usual, dataclasses.replace(usual[1], name="central_critic", clip_group="central_critic", inputs=inputs)]


def step(worker: Worker[Flags, Sequences]) -> None:
    snapshot = worker.pull()
    rollout = worker.collect(snapshot)
    flags, shape = worker.flags, minibatches(worker.flags)
    if flags.novelty:
        found = novelty.advantages(rollout, snapshot.observation_scaling[1], worker.rng)
        rollout = rollout._replace(novelty=novelty.weight(flags.novelty, snapshot.progress, rollout) * found)
    epochs = [worker.rng.permutation(flags.sequences)[: math.prod(shape) // flags.epochs] for _ in range(flags.epochs)]
    updated = worker.update(rollout, np.reshape(epochs, shape))  # For each pass `prepare`, then `gradient` for each row
    actor_critic.limit_kl(worker, snapshot, updated, rollout)


def batch_spec(flags: Flags, networks: Networks) -> Rollout:
    blank = rollout_spec(flags, networks)
    return blank._replace(novelty=blank.rewards) if flags.novelty else blank


def minibatches(flags: Flags) -> tuple[int, int, int]:
    """Passes with the same advantages, the minibatches in one, and the sequences in each."""
    size = min(max(1, flags.batch_size // flags.sequence_length), flags.sequences)
    passes = flags.epochs if flags.refresh_advantages else 1
    return passes, flags.epochs // passes * (flags.sequences // size), size


def prepare(flags: Flags, local: LocalNetworks, rollout: Rollout) -> Sequences:
    """π_old, the targets and the advantages. Each tensor is [T, B, ...]."""
    features, states = local.recur(local.see(rollout.observations), rollout.starts, rollout.recurrent_state)
    if flags.central_critic:
        values = central_values(local, rollout.observations, rollout.world_states)
        next_values = central_values(local, rollout.next_observations, rollout.next_world_states)
    else:
        values, next_values = local.value(features), local.value(local.next_features(rollout, features, states))
    truncated = tf.cast(rollout.truncated, tf.float32)
    lambda_ = actor_critic.gae_lambda(flags, rollout.discounts)
    targets = lambda_returns(rollout.rewards, rollout.discounts, truncated, next_values, lambda_)
    advantages = actor_critic.scale_advantages(flags, local, targets - values, rollout.rewards)
    if flags.novelty:
        advantages = novelty.mixed(advantages, rollout.novelty, local.return_std)
    targets, advantages = if_live(rollout.live, targets, values), if_live(rollout.live, advantages, 0.0)

    old = local.initial  # π_old stays that of the first pass.
    if flags.refresh_advantages:
        features, _ = old.recur(old.see(rollout.observations), rollout.starts, rollout.recurrent_state)
    log_probs = old.policy(features, rollout.masks).log_prob(rollout.actions)
    behaviour = Distribution(local.task.actions, rollout.outputs, rollout.masks).log_prob(rollout.actions)
    advantages *= tf.exp(tf.minimum(log_probs - behaviour, np.log(LARGEST_WEIGHT)))

    states = tf.concat([rollout.recurrent_state[None], states[:-1]], axis=0)
    fields = (
        rollout.observations,
        rollout.masks,
        rollout.actions,
        rollout.starts,
        states,
        log_probs,
        advantages,
        targets,
        rollout.world_states,
    )
    return Sequences(*(tf.reshape(_swap(x), (flags.sequences, flags.sequence_length, *x.shape[2:])) for x in fields))


def gradient(flags: Flags, local: LocalNetworks, minibatch: Sequences) -> Learned:
    batch = Sequences(*map(_swap, minibatch))  # [L, N, ...]
    with tf.GradientTape() as tape:
        tape.watch(local.weights)
        features, _ = local.recur(local.see(batch.observations, training=True), batch.starts, batch.recurrent_states[0])
        policy, values = local.policy(features, batch.masks), local.value(features)
        log_ratios = tf.minimum(policy.log_prob(batch.actions) - batch.log_probs, 20.0)  # exp must stay finite.
        ratios = tf.exp(log_ratios)  # r(θ)
        policy_loss = local.total(clipped_loss(ratios, batch.advantages, flags.clip_range))
        value_loss = local.total(tf.square((batch.targets - values) / local.return_std))
        if flags.central_critic:
            values = central_values(local, batch.observations, batch.world_states)
            value_loss += local.total(tf.square((batch.targets - values) / local.return_std))
        loss = actor_critic.total_loss(flags, local, policy, policy_loss, value_loss)
        loss += actor_critic.magnet_loss(flags, local, policy, batch, batch.recurrent_states[0])

    logged = actor_critic.statistics(local, policy, values, batch.targets) | {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "kl": tf.reduce_mean(ratios - 1 - log_ratios),
        "clip_fraction": tf.reduce_mean(tf.cast(tf.abs(ratios - 1) > flags.clip_range, tf.float32)),
    }
    return Learned(local.gradient(tape, loss), batch.targets, logged)


def central_values(local: LocalNetworks, observations: Tensor, world_states: Tensor) -> Tensor:
    """V(o, s), as in MAPPO (Yu et al. 2022, arXiv:2103.01955). No normaliser follows s, so a logarithm tames it."""
    tamed = tf.sign(world_states) * tf.math.log1p(tf.abs(world_states))
    return local.value(tf.concat([local.standardise(observations), tamed], -1), head="central_critic")


def clipped_loss(ratios: Tensor, advantages: Tensor, epsilon: float) -> Tensor:
    """−min(r·A, clip(r, 1 − ε, 1 + ε)·A): the paper's equation 7."""
    return -tf.minimum(ratios * advantages, tf.clip_by_value(ratios, 1 - epsilon, 1 + epsilon) * advantages)


def _swap(x: Tensor) -> Tensor:
    return tf.transpose(x, (1, 0, *range(2, len(x.shape))))


def defaults(flags: Flags, traits: TaskTraits) -> dict[str, object]:
    """Two workers keep two cores busy: one acts while the other learns."""
    workers = 8 if traits.slow and not traits.images else 2
    values: dict[str, object] = {"workers": workers, "take_turns": False, "gae_lambda": 0.95, "momentum": 0.9}
    if traits.images:
        values.update(t_max=128, epochs=3, batch_size=256, refresh_advantages=False)
        return values | {"clip_range": 0.1, "max_grad_norm": 0.5} | actor_critic.self_play(flags, traits)
    # Where an episode can end in a fall, the longer horizon would make standing still the first thing to learn.
    values |= actor_critic.horizon(traits, 1000 if traits.endless else 200) | {
        "t_max": 256, "batch_size": 128, "actor_lr": 5e-4, "critic_lr": 1e-3, "optimizer_decay": 0.999,
        "optimizer_epsilon": 1e-5, "normalize_critic": True, "initial_std": 0.6, "std_speed": 1.0,
        "entropy_beta": 0.002 if traits.continuous else 0.01, "stagger": not traits.grouped,
    }  # fmt: skip
    if traits.pictures and traits.features <= LARGEST_GRID:
        values |= {"epochs": 6, "batch_size": 256} | ({} if flags.init_from else {"network": "dense"})
        if not (flags.init_from or traits.continuous or traits.agents):  # Larger steps make up for the fewer updates.
            values.update(actor_lr=2e-3, critic_lr=2e-3)
    if traits.slow and not traits.continuous:  # Dear steps are worth a dearer optimizer, and more rollouts.
        values.update(workers=4, t_max=64, optimizer="muon", actor_lr=1e-3, critic_lr=2e-3)
    if flags.cost_limit is not None:  # λ goes by noisy episodes, so their noise must be small by the end.
        values.update(std_speed=4.0)
    if traits.unbatched:
        values.update(batch_size=64)
    values |= actor_critic.self_play(flags, traits)
    if values["competitive"]:  # Outcomes are noisy, and the opponent changes. So rollouts are wide, and used less.
        values.update(t_max=32, envs_per_worker=128, epochs=2, refresh_advantages=False, gae_lambda=0.8)
        if traits.policies == 1 and actor_critic.repays_processes(flags, traits):  # A game's steps hold the GIL.
            values.update(runtime="processes")
        if traits.hides_nothing:
            values.update(batch_size=1024, actor_lr=1e-3, momentum=0.5)
        else:  # Noise and momentum would widen the circles round a mixed equilibrium.
            values.update(batch_size=2048, actor_lr=2e-3, momentum=0.0)
        if not traits.board and (traits.hides_nothing or traits.features >= 64):
            values.update(hidden_sizes=(256, 256), actor_lr=1e-3)
    elif traits.world_state and flags.algo == "ppo" and not flags.init_from:  # Another loss might not train it.
        values.update(central_critic=True, gae_lambda=0.7, actor_lr=1e-3)  # It sees enough to be trusted sooner.
    return values | ({"hidden_sizes": (64,)} if flags.lstm else {})


PPO = Algorithm(
    "ppo", Flags, heads, step, gradient, defaults, actor_critic.check,
    minibatches=minibatches, prepare=prepare, batch_spec=batch_spec, target=actor_critic.magnet,
)  # fmt: skip
