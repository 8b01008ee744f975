"""--algo=auto: which algorithm suits a task, by its traits and never its name."""

import dataclasses
from typing import NamedTuple

from tf_a3c.config.defaults import TaskTraits
from tf_a3c.config.options import Settings

AUTO = "auto"
# The same rollouts and batches as on threads, in half as many messages.
_ON_PROCESSES: Settings = {"runtime": "processes", "envs_per_worker": 16, "t_max": 128, "batch_size": 128}


class Choice(NamedTuple):
    settings: Settings
    reason: str
    clearly_better: bool  # Than the default algorithm, so that a default run should say so.

    @property
    def flags(self) -> str:
        return " ".join(f"--{name}" if value is True else f"--{name}={value}" for name, value in self.settings.items())


def choose(traits: TaskTraits, lstm: bool = False) -> Choice:
    box_only = traits.continuous and not traits.discrete_dims
    one_discrete = traits.discrete_dims == 1 and not traits.continuous
    if lstm:
        return Choice({"algo": "ppo"}, "it trains an LSTM, and learns from each step several times", False)
    if traits.goals and traits.pays_otherwise:
        choice = choose(dataclasses.replace(traits, goals=False))
        return choice._replace(reason=f"{choice.reason}. Not --her: the steps do not pay what compute_reward does")
    if traits.goals and (box_only or one_discrete):
        reason = "with goals, hindsight learns from episodes that fail"
        return Choice({"algo": "sac" if box_only else "dqn", "her": True}, reason, True)
    if traits.slow and box_only and not traits.images:
        return Choice({"algo": "sac"}, "steps are slow, and it needs the fewest", True)
    # One that asks for processes may allow only one instance in each.
    batches_well = not (traits.slow or traits.images or traits.pictures or traits.grouped or traits.wants_processes)
    if traits.worth_a_process and batches_well:
        reason = "it learns from each step several times, and steps are dear enough to give each worker a core"
        return Choice({"algo": "ppo"} | _ON_PROCESSES, reason, False)
    return Choice({"algo": "ppo"}, "it learns from each step several times", traits.slow and not traits.images)
