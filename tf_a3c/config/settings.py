"""The flags of every run, and of what the core offers to algorithms that ask. Each algorithm adds its own.

The values here are the base layer; defaults.py and the algorithm adjust them to the kind of task.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import cast

import numpy as np
from absl import flags as absl_flags

from tf_a3c.config.cores import usable_cores
from tf_a3c.config.options import Needs, Settings, define, option, options_of
from tf_a3c.config.values import (
    as_text,
    choice,
    count,
    environment,
    info_keys,
    keywords,
    listed,
    real,
    switch,
    text,
    text_or_function,
)
from tf_a3c.errors import UsageError

PREPROCESSING = 3
DENSE = ("mlp", "dense")  # The values of --network that need no images.
MAX_ENVIRONMENTS = 16_384
MAX_ROLLOUT_STEPS = 1_000_000
_FEW_ROLLOUTS = 1000
_WIDEST_UNSPLIT = 256
FRACTION = real(0, 1)
POSITIVE = real(0, above=True)
_LAYERS = listed(count(1, 8192), longest=16)
_IMAGES = Needs("environments that show images", lambda flags, traits: traits.images)
_CONTINUOUS = Needs("continuous actions", lambda flags, traits: traits.continuous)
_AGENTS = Needs("a world of agents", lambda flags, traits: traits.agents)
_ATARI = Needs("Atari games", lambda flags, traits: traits.atari)
_RESET_SINGLY = Needs(
    "environments that are reset one at a time", lambda flags, traits: not (traits.grouped or traits.atari)
)
_ADAM = Needs("--optimizer=adam or muon", lambda flags, traits: flags.optimizer != "rmsprop")
_RMSPROP = Needs("--optimizer=rmsprop", lambda flags, traits: flags.optimizer == "rmsprop")
_INIT_FROM = Needs("--init_from with Keras 2 weights", lambda flags, traits: flags.init_from)
_RAY = Needs("--runtime=ray", lambda flags, traits: flags.runtime == "ray")
_EVALUATES = Needs("--eval_episodes above 0", lambda flags, traits: flags.eval_episodes)
_OWN_NETWORK = Needs("your own --network", lambda flags, traits: flags.has_own_network)
WITH_DATA = Needs("a run with --data", lambda flags, traits: flags.data)
_LSTM = Needs("--lstm", lambda flags, traits: flags.lstm)
_NOISY = Needs("--noisy", lambda flags, traits: flags.noisy)


@dataclasses.dataclass(frozen=True)
class EnvSettings:
    """All that it takes to build the environment again. Exports carry these in policy.json."""

    env: str | Callable = option(
        None, environment, "The environment: a Gymnasium id, or your own as module:Class, module:function or module:Id."
    )
    env_kwargs: Settings = option({}, keywords, """The environment's arguments, as JSON: '{"g": 9.81}'.""")
    wrappers: tuple[str | Callable, ...] = option(
        (),
        listed(text_or_function, longest=32),
        "Wrappers to put round the environment, as module:Name, comma-separated, innermost first.",
    )
    max_episode_steps: int | None = option(None, count(), "Sets or overrides the environment's time limit, in steps.")
    policies: str | None = option(
        None, choice("shared", "separate"),
        "shared: one policy for all agents; separate: one for each (default: agents with equal spaces share one).",
        _AGENTS, fixed=True,
    )  # fmt: skip

    preprocessing: int = option(
        PREPROCESSING, count(1, PREPROCESSING), "How observations are read. Stored runs name their own.", fixed=True
    )
    frame_size: int = option(84, count(16, 256), "Frames are resized to this many pixels square.", _IMAGES, fixed=True)
    frame_stack: int = option(4, count(1, 32), "The policy sees this many recent frames.", _IMAGES, fixed=True)
    grayscale: bool | None = option(None, switch, "Turn frames grey (default: only Atari's).", _IMAGES, fixed=True)
    frame_skip: int = option(4, count(1, 64), "Emulator frames for which an action is repeated.", _ATARI)
    max_pool: bool = option(True, switch, "Show the maximum of the last two emulator frames.", _ATARI)
    noop_max: int = option(30, count(0, 1000), "A game starts with up to this many no-op frames.", _ATARI)
    sticky_actions: float | None = option(
        None, FRACTION, "Chance that a frame repeats the previous action (default: the game id's own).", _ATARI
    )
    max_episode_frames: int = option(
        108_000, count(1, 10**9), "A game is cut short after this many emulator frames.", _ATARI
    )
    press_fire: bool = option(False, switch, "The first action of each life is FIRE, if the game has one.", _ATARI)
    terminal_on_life_loss: bool = option(
        True, switch, "For learning only, a lost life ends the episode. The game plays on.", _ATARI
    )


@dataclasses.dataclass(frozen=True)
class Config(EnvSettings):
    """The resolved settings of one run."""

    # The algorithm.
    algo: str = option(None, text, "The algorithm.", fixed=True)
    t_max: int = option(
        16, count(1, 10_000), "Length of a rollout: the steps that each environment takes between updates."
    )
    gamma: float = option(
        0.99,
        FRACTION,
        "The discount γ. For a3c and ppo the default follows the time limit, and is shown for 500 steps.",
    )
    loss_reduction: str = option(
        "mean", choice("mean", "sum"), "mean or sum: how the losses of a batch's steps are combined."
    )
    cost_limit: float | None = option(
        None, real(0), 'Keep the sum of info["cost"] over an episode at or under this, on average.'
    )

    # Logged data.
    data: str | None = option(None, text, "Learn from logged transitions: a .csv, an .npz or a Minari data set.")
    max_updates: int | None = option(
        None, count(0), "Updates to make from --data alone, before the first step in the environment.", WITH_DATA
    )

    # Scaling.
    normalize_observations: bool = option(
        True, switch, "Standardise observations by their running mean and standard deviation.", fixed=True
    )
    normalize_returns: bool = option(
        True, switch, "Standardise the value targets by the returns' running mean and standard deviation.", fixed=True
    )
    action_scale: float | None = option(
        None, POSITIVE,
        "The size of a typical action, used where the bounds are wider than ±10 (default: found by trying several).",
        _CONTINUOUS, fixed=True,
    )  # fmt: skip
    reward_shift: float = option(0.0, real(), "Added to each reward for learning. Reported returns do not change.")
    reward_scale: float = option(1.0, POSITIVE, "Multiplies each reward for learning, after --reward_shift is added.")
    clip_rewards: bool = option(False, switch, "Clip rewards to ±1 for learning. Reported returns do not change.")

    # The networks.
    network: str | Callable = option(
        "mlp",
        text_or_function,
        "The layers that actor and critic share: mlp (usually none), dense (one layer), the convolutional board "
        "(for games), nips, nature, slim or small, or your own module:function.",
        fixed=True,
    )
    training_mode: bool = option(
        True,
        switch,
        "Apply the network's regularisers, dropout and batch statistics in the loss.",
        _OWN_NETWORK,
        fixed=True,
    )
    hidden_sizes: tuple[int, ...] = option(
        (64, 64), _LAYERS, "Widths of the actor's and the critic's hidden layers, such as 64,64.", fixed=True
    )
    activation: str = option(
        "relu", choice("relu", "tanh", "elu"), "Activation of the hidden layers: relu, tanh or elu.", fixed=True
    )
    bfloat16: bool = option(
        False, switch, "Compute the convolutions' gradients in bfloat16, if the CPU supports it.", _IMAGES
    )

    # The shared optimizer.
    optimizer: str = option(
        "adam",
        choice("adam", "muon", "rmsprop"),
        "The optimizer that all workers share: adam, muon or rmsprop.",
        fixed=True,
    )
    actor_lr: float = option(
        1e-3, POSITIVE, "Learning rate of the actor or Q-network, and of shared layers.", steerable=True
    )
    actor_warmup: int = option(
        0,
        count(0),
        "Steps over which --actor_lr rises from 0, so that an untrained critic cannot wreck a trained actor.",
    )
    anneal_lr: bool = option(True, switch, "Lower the learning rates linearly to 0 over the run's budget.")
    momentum: float = option(0.5, real(0, 1, below=True), "Decay of the mean gradient: Adam's β₁.", _ADAM)
    centered: bool = option(False, switch, "Use centred RMSProp, as the DQN paper does.", _RMSPROP, fixed=True)
    optimizer_decay: float = option(
        0.99, real(0, 1, below=True), "Decay of the mean squared gradient: Adam's β₂, or RMSProp's α."
    )
    optimizer_epsilon: float = option(1e-7, POSITIVE, "The optimizer's ε (for RMSProp, inside the root).")
    max_grad_norm: float = option(1.0, real(0), "Gradients are clipped to this norm; 0 turns that off.")
    hogwild: bool = option(False, switch, "Apply updates without a lock, as the A3C paper does.")

    # Workers.
    workers: int = option(8, count(1, 1024), "Workers that act and learn asynchronously.")
    envs_per_worker: int = option(8, count(1, 1024), "Environments that each worker steps.")
    stagger: bool = option(
        False, switch,
        "If an environment's first episode reaches the time limit, cut its second short at a random step, "
        "so that the environments do not all start their episodes together.",
        _RESET_SINGLY,
    )  # fmt: skip
    take_turns: bool = option(
        False,
        switch,
        "Workers act one after another, while the others learn. If the environment holds Python's GIL, "
        "this is faster and gradients are less stale.",
    )
    step_cost: str = option(
        None,
        choice("fast", "slow"),
        "fast or slow: the kind of environment that the defaults should suit (default: found by timing a few steps).",
    )
    runtime: str = option(
        "threads",
        choice("threads", "processes", "ray"),
        "Where environments run: threads, processes or ray. A long a3c run uses processes by default if it can.",
    )
    ray_address: str | None = option(None, text, "HOST:PORT of a cluster (default: start a local Ray).", _RAY)
    env_timeout: float | None = option(
        None, real(0, 1e6, above=True), "An environment has failed if one step or reset takes more seconds than this."
    )
    max_restarts: int = option(
        0, count(0), "How many times a worker may rebuild a failed environment. Except on threads, the default is 3."
    )
    seed: int = option(None, count(0, 2**32 - 1), "Seeds weights, actions and environments (default: random).")
    eager: bool = option(False, switch, "Run TensorFlow eagerly and on one thread, so that breakpoints work in a loss.")
    deterministic: bool = option(
        False, switch, "Run the workers in an order that --seed fixes, so that a run on a CPU repeats exactly."
    )

    # When to stop.
    max_steps: int | None = option(
        None, count(0), "Stop after this many environment steps, summed over all workers. 0 learns from --data alone."
    )
    max_episodes: int | None = option(None, count(), "Stop after this many training episodes.")
    max_seconds: float | None = option(None, POSITIVE, "Stop after training for this many seconds.")
    target_return: float | None = option(
        None, real(), "Stop when an evaluation's mean return reaches this, and fresh episodes confirm it."
    )

    # Evaluation.
    eval_episodes: int = option(20, count(0, 10_000), "Episodes per evaluation; 0 turns evaluation off.")
    eval_env: str | Callable | None = option(
        None, environment, "Evaluate on this other environment, which must have the same spaces.", _EVALUATES
    )
    eval_env_kwargs: Settings | None = option(
        None,
        keywords,
        "Arguments of the evaluation's environment, as JSON. Without --eval_env, they add to --env_kwargs.",
        _EVALUATES,
    )
    info_keys: tuple[str, ...] | None = option(
        None,
        info_keys,
        "Comma-separated keys of an episode's last info, whose numbers go to the tables, plots and TensorBoard.",
    )
    eval_share: float = option(
        0.2,
        real(0, 1, above=True),
        "Evaluation steps to take for each training step. This sets how often the policy is evaluated.",
    )
    eval_max_steps: int = option(
        10_000, count(), "An evaluation episode is cut at this length (default: the time limit, if there is one)."
    )
    eval_stuck_steps: int = option(
        0, count(0), "An evaluation episode is cut after this many identical actions in a row; 0 turns that off."
    )

    # Files and the terminal.
    run_dir: str | None = option(None, text, "The run's folder (default: a new one under runs/).")
    resume: bool = option(False, switch, "Continue the run in --run_dir, or start it if there is none.")
    init_from: str | None = option(None, text, "Start from the weights in a run folder, or an .h5 or .keras file.")
    old_heads: str | None = option(
        None,
        choice("mean,std", "std,mean", "mean"),
        "The order of a Keras 2 actor's output layers: mean,std (the default), std,mean or mean.",
        _INIT_FROM,
    )
    old_mean: str | None = option(
        None,
        choice("tanh", "sigmoid", "linear"),
        "The activation of a Keras 2 actor's mean: tanh (the default), sigmoid or linear.",
        _INIT_FROM,
    )
    trust: bool = option(
        False,
        switch,
        "Run any code that an --init_from file or a resumed run's settings name. This flag is not saved with the run.",
    )
    checkpoint_seconds: float = option(30.0, POSITIVE, "Seconds between checkpoints and exports.")
    keep_checkpoints: int = option(3, count(2, 10_000), "How many recent checkpoints are kept.")
    print_episodes: bool = option(False, switch, "Print a line for each episode.")
    quiet: bool = option(False, switch, "Print only errors. log.txt still has everything.")

    for_the_loss: tuple[str, ...] = ()  # The `in_loss` flags that were given, with other values than their defaults.

    # What the core reads of flags that only some algorithms have.
    lstm, lstm_size, noisy, noise_kind, noise_scale = False, 64, False, "independent", 1.0
    eval_sample = cast(bool | None, None)
    eval_epsilon, save_replay, her = 0.0, False, False
    plays_games, central_critic, competitive = False, False, cast(bool | None, None)

    def discount(self, progress: float, terminates: bool) -> float:
        return self.gamma

    def scheduled(self, progress: float) -> dict[str, float]:
        """The steerable flags that change as the run goes on."""
        return {}

    def studies(self, steps: int, studied: int) -> bool:
        """Whether the run learns from --data alone, after those steps and those updates on it."""
        return self.max_steps == 0 or (not steps and studied < (self.max_updates or 0))

    def learning_rewards(self, rewards: np.ndarray) -> np.ndarray:
        rewards = (rewards + self.reward_shift) * self.reward_scale
        return (np.clip(rewards, -1, 1) if self.clip_rewards else rewards).astype(np.float32)

    @property
    def subject(self) -> str:
        """What the run learns, for people to read."""
        return as_text(self.env or self.data)

    @property
    def has_own_network(self) -> bool:
        return not isinstance(self.network, str) or ":" in self.network

    @property
    def on_one_thread(self) -> bool:
        return self.deterministic or self.eager

    @property
    def threads_a_product(self) -> int:
        """Splitting a product among threads changes its last bits, and slows a narrow one. Those runs split none."""
        narrow = self.network in DENSE and max(self.hidden_sizes, default=0) <= _WIDEST_UNSPLIT
        return 1 if self.deterministic or narrow else max(1, usable_cores() // self.workers)

    @property
    def learns_abreast(self) -> bool:
        """Whether two of a call's minibatches may get their gradients from the same weights."""
        return False

    @property
    def updates_abreast(self) -> int:
        """How many do, which takes a core for each."""
        return 2 if self.learns_abreast and usable_cores() >= 2 * self.workers and not self.on_one_thread else 1

    @property
    def may_be_brief(self) -> bool:
        """Whether it could end before compiling has paid. An exact run cannot change its arithmetic halfway."""
        few_updates = self.max_steps and self.max_steps <= _FEW_ROLLOUTS * self.t_max * self.envs_per_worker
        return bool(few_updates or self.target_return is not None or self.max_episodes) and not self.deterministic

    @property
    def stale(self) -> bool:
        """Whether gradients will be about `workers` updates old, and not about one."""
        return self.workers > 2 and not self.take_turns


@dataclasses.dataclass(frozen=True)
class CriticFlags(Config):
    critic_lr: float = option(2e-3, POSITIVE, "Learning rate of the critic.", steerable=True)


@dataclasses.dataclass(frozen=True)
class BatchFlags(Config):
    batch_size: int = option(128, count(1, 65_536), "Transitions in the batch of each update.")


@dataclasses.dataclass(frozen=True)
class PolyakFlags(Config):
    tau: float = option(
        0.01, real(0, 1, above=True), "τ of Polyak averaging: how far each update moves the target network."
    )


@dataclasses.dataclass(frozen=True)
class RecurrentFlags(Config):
    lstm: bool = option(False, switch, "Give the policy memory, with an LSTM.", fixed=True)
    lstm_size: int = option(64, count(1, 4096), "Units in the LSTM.", _LSTM, fixed=True)


@dataclasses.dataclass(frozen=True)
class NoisyFlags(Config):
    noisy: bool = option(False, switch, "NoisyNet: explore by learned noise on the actor's weights.", fixed=True)
    noise_kind: str = option(
        "independent", choice("independent", "factorised"), "The kind of noise: independent or factorised.", _NOISY
    )
    noise_scale: float = option(1.0, POSITIVE, "Multiplies the NoisyNet paper's initial σ.", _NOISY)


OPTIONS = options_of(Config)
ENV_OPTIONS = options_of(EnvSettings)


def env_settings(values: Settings) -> EnvSettings:
    """The environment's share of some settings."""
    return EnvSettings(**{name: value for name, value in values.items() if name in ENV_OPTIONS})


def on_another_env(settings: EnvSettings, env: str | Callable | None, env_kwargs: Settings | None) -> EnvSettings:
    """The same wrappers and preprocessing. Another environment does not inherit this one's arguments."""
    inherited = settings.env_kwargs if env is None or as_text(env) == as_text(settings.env) else {}
    return dataclasses.replace(settings, env=env or settings.env, env_kwargs=inherited | (env_kwargs or {}))


# Settings that are each fine alone: their names, what must hold of them, and what to say if it does not.
_RULES: list[tuple[str, Callable[..., object], str]] = [
    ("workers envs_per_worker", lambda a, b: a * b <= MAX_ENVIRONMENTS,
     f"their product is past the limit of {MAX_ENVIRONMENTS:,}. Lower one."),
    ("t_max envs_per_worker", lambda a, b: a * b <= MAX_ROLLOUT_STEPS,
     f"their product is past the limit of {MAX_ROLLOUT_STEPS:,}. Lower one."),
    ("target_return eval_episodes", lambda target, episodes: target is None or episodes,
     "--target_return is an evaluation mean. Set --eval_episodes above 0."),
    ("max_steps data", lambda steps, data: steps != 0 or data,
     "with no steps there is nothing to learn from. Raise --max_steps, or add --data."),
    ("max_steps max_updates", lambda steps, updates: steps != 0 or updates != 0,
     "with no steps and no updates nothing is learned. Raise one."),
    ("max_steps max_episodes", lambda steps, episodes: steps != 0 or not episodes,
     "with no steps no episode would ever end. Use --max_updates."),
    ("data runtime", lambda data, runtime: not (data and runtime == "ray"),
     "--data is held by one process. Use --runtime=threads or processes."),
    ("hogwild deterministic", lambda a, b: not (a and b),
     "--hogwild lets updates race and --deterministic does not. Choose one."),
    ("take_turns runtime", lambda turns, runtime: not (turns and runtime == "ray"),
     "--take_turns shares one process's GIL, which Ray workers do not. Add --notake_turns."),
    ("eager runtime", lambda eager, runtime: not (eager and runtime == "ray"),
     "a breakpoint on Ray would stop in another process. Use --runtime=threads."),
]  # fmt: skip


def validate(config: Config) -> None:
    names = {name for rule in _RULES for name in rule[0].split()}
    defined = define({name: dataclasses.replace(OPTIONS[name], default=getattr(config, name)) for name in names})
    for rule_names, holds, message in _RULES:
        absl_flags.register_multi_flags_validator(
            rule_names.split(), functools.partial(_holds, holds), message, flag_values=defined
        )
    try:
        defined.validate_all_flags()
    except absl_flags.IllegalFlagValueError as error:
        raise UsageError(str(error).splitlines()[0]) from None


def _holds(rule: Callable[..., object], values: Settings) -> bool:
    return bool(rule(*values.values()))
