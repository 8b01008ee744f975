"""From the flags that were given to a checked plan. All that can be refused without a model is refused here."""

import dataclasses
from pathlib import Path

from tf_a3c.algorithms import registry
from tf_a3c.config import defaults
from tf_a3c.config.options import Settings, options_of
from tf_a3c.config.settings import OPTIONS, Config, env_settings, on_another_env
from tf_a3c.config.values import as_text, placeholders, with_placeholders
from tf_a3c.core.algorithm import Algorithm
from tf_a3c.envs import spaces
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.probe import Probe, probe
from tf_a3c.envs.task import RewardOffset, Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.records import State
from tf_a3c.experience.replay_flags import ReplayFlags, check_replay
from tf_a3c.runtimes import placement
from tf_a3c.saving import warm_start
from tf_a3c.saving.resuming import Resumed, drop_outdated, read_run
from tf_a3c.saving.saved_policy import SavedPolicy
from tf_a3c.training import footprint

_PROBE_STEPS = 10
_BUILDING_SECONDS = 30  # What a first look may take beyond --env_timeout for each step and reset.
_NETWORKS = ("mlp", "nips", "nature", "small")
_NOT_SAVED = ("run_dir", "resume", "trust", "eager")
_SHAPING_REPLAY = ("workers", "envs_per_worker", "replay_size", "prioritized", "priority_kind", "her")


@dataclasses.dataclass(frozen=True)
class Plan:
    algorithm: Algorithm
    config: Config
    settings: Settings  # Those that apply: what config.flags holds.
    task: Task
    traits: defaults.TaskTraits
    make_env: EnvMaker
    make_eval_env: EnvMaker
    probe_steps: int
    checkpoint: Resumed | None
    warm_start: SavedPolicy | None
    warnings: list[str]
    notes: list[str]


def make_plan(given: Settings, run_dir: Path, resuming: bool, from_python: warm_start.FromPython | None = None) -> Plan:
    from_python = from_python or warm_start.FromPython()
    warnings: list[str] = []
    options = registry.options_for({"algo": given.get("algo"), "run_dir": run_dir, "resume": resuming})
    saved, checkpoint = read_run(run_dir, options, warnings.append) if resuming else ({}, None)
    notes = drop_outdated(run_dir, checkpoint, saved, given, options) if checkpoint else []
    chosen = {**saved, **given}
    asked = Config(**{name: value for name, value in chosen.items() if name in OPTIONS})
    if isinstance(asked.network, str) and asked.network not in _NETWORKS and ":" not in asked.network:
        raise UsageError(f"--network={asked.network}: choose from {', '.join(_NETWORKS)}, or give module:function.")

    if asked.init_from and not checkpoint:
        saved = warm_start.preprocessing(asked, from_python) | saved
    make_env = EnvMaker(env_settings(saved | given))
    found = _look(asked, make_env, 0 if checkpoint else _PROBE_STEPS)
    task = found.task.laid_out(make_env.settings.preprocessing, asked.action_scale or found.task.actions.scale)
    if checkpoint:
        task = _as_saved(task, checkpoint.state["identity"])
    warnings += found.warnings
    make_eval_env, eval_limit = _evaluation(asked, make_env, found)
    if make_eval_env is not make_env:
        saved = {"eval_max_steps": eval_limit or Config().eval_max_steps} | saved
    for flag in ("env_kwargs", "eval_env_kwargs"):
        if objects := ", ".join(placeholders(with_placeholders(chosen.get(flag, {})))):
            notes.append(f"{flag} holds Python objects ({objects}), which are not saved: pass it again to resume")
    # How long a step takes must not shape a run that has to repeat.
    traits = dataclasses.replace(found.traits, slow=found.traits.slow and not asked.deterministic)
    if given.get("runtime", saved.get("runtime")) != saved.get("runtime"):
        saved.pop("take_turns", None)
    start = None
    if asked.init_from and not checkpoint:
        algorithm, fresh = registry.resolve(given, traits, saved)
        algorithm.check(fresh, task)
        actor, *others = heads = algorithm.heads(fresh, task)
        wants_values = not actor.pop_art and any(head.name == "critic" and not head.reads_actions for head in others)
        start = warm_start.read(asked, task, wants_values, from_python)
        like = start.task.observations.space, start.task.actions.space
        task = task.laid_out(task.observations.preprocessing, start.task.actions.scale, like)
        if asked.action_scale not in (None, task.actions.scale):
            raise UsageError(f"{start.path} has its own --action_scale. Remove that flag.")
        task = dataclasses.replace(task, reward_offset=start.task.reward_offset)
        warnings += filter(None, [start.description.get("assumptions")])
        called_for = warm_start.defaults(start, fresh, heads, bool(algorithm.replay))
        if chosen.get("normalize_observations") and called_for.get("normalize_observations") is False:
            raise UsageError(f"{start.path} reads raw observations. Remove --normalize_observations.")
        saved = called_for | saved
    notes += [] if "algo" in saved else registry.remarks(given, traits)
    algorithm, config = registry.resolve(given, traits, saved)
    config = _fit_rows(config, task, given)
    algorithm.check(config, task)
    if isinstance(config, ReplayFlags):
        check_replay(config)
    made = make_env.settings
    config = dataclasses.replace(
        config, sticky_actions=made.sticky_actions, grayscale=made.grayscale, action_scale=task.actions.scale
    )
    if task.reward_offset and (config.reward_shift or config.clip_rewards or config.gamma == 1):
        task = dataclasses.replace(task, reward_offset=None)
    task = dataclasses.replace(task, hindsight=config.her)
    notes += [] if checkpoint else _notes_on_scales(task, given)
    if config.network in _NETWORKS[1:] and not traits.images:
        raise UsageError(f"--network={config.network} is for images, which this environment lacks. Use mlp.")
    if found.one_instance:
        placement.refuse_sharing(config)
    footprint.require_room(config, task)
    if start:
        start.require_fit(task, as_text(config.env))
    applying = defaults.applicable(config, traits)
    if checkpoint:
        _require_same_model(checkpoint.state["identity"], identity(config, task), applying)
    anneals = config.anneal_lr or any(getattr(config, name, 0) for name in ("prioritized", "action_noise_decay"))
    if config.deterministic and anneals and not (config.max_steps or config.max_episodes):
        warnings.append(
            "with --deterministic the clock drives no schedule, so under --max_seconds alone nothing anneals. "
            "Add --max_steps."
        )

    settings = {name: value for name, value in applying.items() if name not in _NOT_SAVED and value is not None}
    return Plan(
        algorithm,
        config,
        settings,
        task,
        traits,
        make_env,
        make_eval_env,
        found.steps,
        checkpoint,
        start,
        warnings,
        notes,
    )


def _evaluation(asked: Config, make_env: EnvMaker, trained: Probe) -> tuple[EnvMaker, int | None]:
    """What builds evaluation's environments, and their time limit."""
    if asked.eval_env is None and asked.eval_env_kwargs is None:
        return make_env, trained.traits.time_limit
    flag = "eval_env" if asked.eval_env or placeholders(asked.eval_env_kwargs or {}) else "env"
    make_eval_env = EnvMaker(on_another_env(make_env.settings, asked.eval_env, asked.eval_env_kwargs), flag)
    found = _look(dataclasses.replace(asked, deterministic=False), make_eval_env, steps=0)
    if difference := trained.task.difference(found.task):
        kind, ours, theirs = difference
        raise UsageError(
            f"evaluation's {kind} are {theirs}, but training's are {ours}. Mend --eval_env or --eval_env_kwargs."
        )
    if found.task.grouping != trained.task.grouping:
        raise UsageError(
            "evaluation and training must both be one environment, or vectors or agents of one size. Mend --eval_env."
        )
    return make_eval_env, found.traits.time_limit


def _fit_rows(config: Config, task: Task, given: Settings) -> Config:
    """A worker steps one vector, or whole worlds of agents."""
    if not task.grouping:
        return config
    rows, agents = task.grouping
    size = rows * -(-config.envs_per_worker // rows) if agents else rows
    if given.get("envs_per_worker", size) != size:
        why = f"counts agents, of which a world has {rows}" if agents else "is the vector's num_envs"
        raise UsageError(f"--envs_per_worker {why}. Make it {size}, or leave it out.")
    return dataclasses.replace(config, envs_per_worker=size)


def identity(config: Config, task: Task) -> State:
    """What a checkpoint and the run that resumes it must have in common."""
    fixed = [name for name, option in options_of(type(config)).items() if option.fixed]
    return {
        "flags": {name: as_text(getattr(config, name)) for name in fixed},
        "replay": {name: getattr(config, name) for name in _SHAPING_REPLAY} if config.save_replay else None,
        "observations": list(task.observations.shape),
        "observation_space": spaces.to_json(task.observations.space),
        "reward_offset": task.reward_offset,
        "actions": spaces.to_json(task.actions.space),
    }


def _as_saved(task: Task, saved: State) -> Task:
    """With the order of parts, and the offset of rewards, that a checkpoint's weights expect."""
    observed = spaces.from_json(saved["observation_space"]) if "observation_space" in saved else task.observations.space
    task = task.laid_out(
        task.observations.preprocessing, task.actions.scale, (observed, spaces.from_json(saved["actions"]))
    )
    offset = saved.get("reward_offset")
    return dataclasses.replace(task, reward_offset=RewardOffset(*offset) if offset else None)


def _notes_on_scales(task: Task, given: Settings) -> list[str]:
    notes = []
    if task.actions.scale and "action_scale" not in given:
        notes.append(f"the actions' bounds are far wider than useful actions, so --action_scale={task.actions.scale:g}")
    if task.reward_offset:
        notes.append(f"every step pays about {task.reward_offset.reward:g}, which learning leaves out. Logs stay raw")
    return notes


def _look(asked: Config, make_env: EnvMaker, steps: int) -> Probe:
    timeout = asked.env_timeout and _BUILDING_SECONDS + 2 * (steps + 1) * asked.env_timeout
    if asked.runtime != "threads":
        return placement.call_in_child(timeout, probe, make_env, steps, asked)
    return (
        placement.call_in_thread(timeout, probe, make_env, steps, asked) if timeout else probe(make_env, steps, asked)
    )


def _require_same_model(saved: State, now: State, applying: Settings) -> None:
    for name, value in ({"lstm": "false"} | saved["flags"]).items():  # sac and dqn once lacked it.
        if name in applying and now["flags"].get(name, value) != value:  # config.flags holds no others.
            raise UsageError(
                f"--{name}={now['flags'][name]} would change the saved weights' shape or meaning. "
                f"Keep --{name}={value}, or start a new run."
            )
    for name, value in ({"her": False} | saved["replay"] if saved["replay"] else {}).items():
        if now["replay"] and now["replay"][name] != value:
            raise UsageError(
                f"the saved replay buffer needs --{name}={as_text(value)}. Keep that, or drop it with --nosave_replay."
            )
    was, are = (
        [path for path, _ in spaces.leaves(spaces.from_json(it["observation_space"]))] for it in (now | saved, now)
    )
    renamed = len(was) > 1 and len(are) > 1 and was != are
    for what in ("observations", "actions"):
        if saved[what] != now[what] or (what == "observations" and renamed):
            raise UsageError(f"this environment's {what} are not those of the saved run. Start a new run.")
