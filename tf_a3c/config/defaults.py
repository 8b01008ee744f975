"""Defaults by kind of task, never by an environment's name, and the checks between settings."""

import dataclasses
import secrets
from collections.abc import Callable
from typing import Any

from tf_a3c.config.settings import OPTIONS, Config
from tf_a3c.errors import UsageError

MAX_ENVIRONMENTS = 16_384
MAX_ROLLOUT_STEPS = 1_000_000
_BUDGETS = ("max_steps", "max_episodes", "max_seconds")


@dataclasses.dataclass(frozen=True)
class Kind:
    """What the defaults may know about a task."""

    continuous: bool = False  # Some action is a real number.
    images: bool = False
    atari: bool = False
    slow: bool = False  # A step costs far more than choosing an action does.
    time_limit: int | None = None


# When an option means something, and how an error says so.
CONDITIONS: dict[str, tuple[Callable[[Config, Kind], bool], str]] = {
    "a3c": (lambda config, kind: config.algo == "a3c", "--algo=a3c"),
    "entropy": (lambda config, kind: config.algo == "a3c" and not config.noisy, "--algo=a3c without --noisy"),
    "gaussian": (lambda config, kind: config.algo == "a3c" and kind.continuous, "a3c on continuous actions"),
    "noisy": (lambda config, kind: config.noisy, "--noisy"),
    "lstm": (lambda config, kind: config.lstm, "--lstm"),
    "adam": (lambda config, kind: config.optimizer == "adam", "--optimizer=adam"),
    "ray": (lambda config, kind: config.runtime == "ray", "--runtime=ray"),
    "images": (lambda config, kind: kind.images, "environments that show images"),
    "atari": (lambda config, kind: kind.atari, "Atari games"),
}


def applies(name: str, config: Config, kind: Kind) -> bool:
    needs = OPTIONS[name].needs
    return needs is None or CONDITIONS[needs][0](config, kind)


def resolve(given: dict[str, Any], kind: Kind, saved: dict[str, Any] | None = None) -> Config:
    """Layers the settings: `given` beats those `saved` with a resumed run, which beat the defaults."""
    chosen = {**(saved or {}), **given}
    config = Config(**{**_defaults(Config(**chosen), kind, chosen), **chosen})
    for name in given:
        needs = OPTIONS[name].needs
        if needs and given[name] is not False and not applies(name, config, kind):
            raise UsageError(f"--{name} would be ignored: it is only for {CONDITIONS[needs][1]}. Remove it.")
    check_together(config)
    return config


def check_together(config: Config) -> None:
    """Refuses settings that are each fine alone."""
    if config.workers * config.envs_per_worker > MAX_ENVIRONMENTS:
        raise UsageError(f"--workers × --envs_per_worker is past the limit of {MAX_ENVIRONMENTS:,}. Lower one.")
    if config.t_max * config.envs_per_worker > MAX_ROLLOUT_STEPS:
        raise UsageError(f"--t_max × --envs_per_worker is past the limit of {MAX_ROLLOUT_STEPS:,}. Lower one.")
    if config.target_return is not None and not config.eval_episodes:
        raise UsageError("--target_return is an evaluation mean. Set --eval_episodes above 0.")
    if config.hogwild and config.deterministic:
        raise UsageError("--hogwild lets updates race and --deterministic does not. Choose one.")
    if config.take_turns and config.runtime == "ray":
        raise UsageError("--take_turns shares one process's GIL, which Ray workers do not. Add --notake_turns.")
    if config.normalize_advantages and config.t_max * config.envs_per_worker == 1:
        raise UsageError("one step has no spread to normalise by. Add --nonormalize_advantages.")


def _defaults(asked: Config, kind: Kind, chosen: dict[str, Any]) -> dict[str, Any]:
    """`asked` holds the user's choices over the base values; later rules override earlier ones."""
    values: dict[str, Any] = {"seed": secrets.randbelow(2**31)}
    if not any(name in chosen for name in _BUDGETS):
        values["max_steps"] = 10_000_000 if kind.images else 1_000_000
    if kind.time_limit:
        values["eval_max_steps"] = kind.time_limit
    if kind.continuous:
        values.update(gamma=0.95, entropy_beta=0.0, actor_lr=1.5e-3, critic_lr=3e-3)
    if asked.lstm:
        values.update(hidden_sizes=(64,))

    values["take_turns"] = asked.runtime == "threads" and not (
        kind.slow or kind.images or asked.deterministic or asked.hogwild
    )
    if asked.runtime != "threads":
        values["max_restarts"] = 3
    if kind.slow or asked.runtime == "processes":
        # In a batch, every environment would wait for the slowest, and share its process.
        values.update(envs_per_worker=1, t_max=32, eval_episodes=5)
    if not chosen.get("take_turns", values["take_turns"]) and asked.workers > 2:
        # Each gradient is now about `workers` updates old; shorter steps keep it valid.
        values.update(actor_lr=3e-4, critic_lr=1e-3)

    if kind.images:
        values.update(
            network="nature", hidden_sizes=(), lstm_size=256, gamma=0.99, gae_lambda=1.0, t_max=5,
            envs_per_worker=1 if asked.runtime == "processes" else 4, actor_lr=2.5e-4, critic_lr=2.5e-4,
            momentum=0.9, normalize_returns=not kind.atari, normalize_advantages=False, eval_episodes=5,
        )  # fmt: skip
    if kind.atari:
        values.update(clip_rewards=True, eval_stuck_steps=2000)
    return values
