"""From the flags that were given to a checked plan. All that can be refused without a model is refused here."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from tf_a3c.algorithms import registry
from tf_a3c.config import defaults
from tf_a3c.config.options import Settings, options_of
from tf_a3c.config.settings import DENSE, OPTIONS, Config, env_settings, on_another_env
from tf_a3c.config.values import as_text, placeholders, with_placeholders
from tf_a3c.config.waiting import Call
from tf_a3c.core.algorithm import Algorithm
from tf_a3c.envs import spaces
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.probe import Probe, probe
from tf_a3c.envs.task import RewardOffset, Task
from tf_a3c.errors import UsageError
from tf_a3c.experience.records import State
from tf_a3c.experience.replay_flags import ReplayFlags, check_replay
from tf_a3c.logs.log import Log
from tf_a3c.runtimes import hosting
from tf_a3c.saving import warm_start
from tf_a3c.saving.resuming import Resumed, drop_outdated, read_run
from tf_a3c.saving.saved_policy import SavedPolicy
from tf_a3c.training import footprint, logged

_PROBE_STEPS = 10
_BUILDING_SECONDS = 30  # What a first look may take beyond --env_timeout for each step and reset.
_FOR_IMAGES = ("nips", "nature", "slim", "small")
_NETWORKS = (*DENSE, "board", *_FOR_IMAGES)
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
    log: Log | None = None
    teammates: tuple[Task, ...] = ()  # Of any further policies.

    @property
    def team(self) -> list[tuple[Config, Task]]:
        """Each policy's workers step as many worlds as the first one's do."""
        if not (self.teammates and self.task.grouping):
            return [(self.config, self.task)]
        worlds, tasks = self.config.envs_per_worker // self.task.grouping.rows, (self.task, *self.teammates)
        return [
            (dataclasses.replace(self.config, envs_per_worker=worlds * task.grouping.rows), task)
            for task in tasks
            if task.grouping
        ]


def make_plan(given: Settings, run_dir: Path, resuming: bool, from_python: warm_start.FromPython | None = None) -> Plan:
    """Flags that are `given` beat those `saved` in the folder, then those `implied` by weights or evaluation."""
    from_python = from_python or warm_start.FromPython()
    warnings: list[str] = []
    saved, checkpoint, notes = _read_folder(given, run_dir, warnings.append) if resuming else ({}, None, [])
    asked = _asked(saved | given)
    starts_warm = bool(asked.init_from) and not checkpoint

    # Look at the task.
    implied = warm_start.preprocessing(asked, from_python) if starts_warm else {}
    make_env = EnvMaker(env_settings(implied | saved | given | ({} if asked.env or not asked.data else {"env": _none})))
    found, log = _first_look(asked, make_env, bool(checkpoint), from_python.data)
    implied |= {} if asked.env else logged.without_env(saved | given)
    task, traits = _task(found, asked, make_env, checkpoint), _traits(found, asked)
    make_eval_env, for_evaluation = _evaluation(asked, make_env, found)
    implied |= for_evaluation
    start = None
    if starts_warm:
        usual = registry.resolve(given, traits, implied | saved)  # Its heads say which of the weights are wanted.
        start, task, for_weights = _warm_start(asked, task, *usual, from_python)
        _require_raw_observations(start, for_weights, saved | given)
        implied = for_weights | implied

    # Resolve the flags.
    algorithm, config = registry.resolve(given, traits, implied | saved)
    config = _as_built(_fit_rows(_fit_policies(config, traits, given), task, given), make_env, task)
    task = _as_learned(task, config)
    applying = defaults.applicable(config, traits)

    # Refuse what cannot work, and say what may surprise.
    if log:
        registry.require_study(algorithm, task)
        notes += logged.notes(log, config)
    _require_workable(algorithm, config, task, found)
    if start:
        start.require_fit(task, config.subject)
    if checkpoint:
        _require_same_model(checkpoint.state["identity"], identity(config, task, found.teammates), applying)
    warnings += [*found.warnings, *_warnings(config, start)]
    notes += _notes_on_objects(asked)
    notes += [] if "algo" in implied | saved else registry.remarks(given, traits)
    notes += [] if checkpoint else _notes_on_scales(task, given)

    settings = {name: value for name, value in applying.items() if name not in _NOT_SAVED and value is not None}
    return Plan(
        algorithm, config, settings, task, traits, make_env, make_eval_env, found.steps, checkpoint, start,
        warnings, notes, log, found.teammates,
    )  # fmt: skip


def _read_folder(
    given: Settings, run_dir: Path, warn: Callable[[str], None]
) -> tuple[Settings, Resumed | None, list[str]]:
    """The saved flags that still hold, the checkpoint, and notes on the flags that do not."""
    options = registry.options_for({"algo": given.get("algo"), "run_dir": run_dir, "resume": True})
    saved, checkpoint = read_run(run_dir, options, warn)
    notes = drop_outdated(run_dir, checkpoint, saved, given, options) if checkpoint else []
    if given.get("runtime", saved.get("runtime")) != saved.get("runtime"):
        saved.pop("take_turns", None)
    return saved, checkpoint, notes


def _asked(chosen: Settings) -> Config:
    """What is known before the task is: the common flags, without the defaults that depend on it."""
    asked = Config(**{name: value for name, value in chosen.items() if name in OPTIONS})
    if not asked.has_own_network and asked.network not in _NETWORKS:
        raise UsageError(f"--network={asked.network}: choose from {', '.join(_NETWORKS)}, or give module:function.")
    return asked


def _none() -> None:
    raise UsageError("this run has no environment. Add --env.")


def _first_look(asked: Config, make_env: EnvMaker, resumed: bool, data: object) -> tuple[Probe, Log | None]:
    """A run that has a log takes no random step."""
    if not asked.data:
        return _look(asked, make_env, 0 if resumed else _PROBE_STEPS), None
    return logged.read(asked, data, _look(asked, make_env, 0) if asked.env else None)


def _task(found: Probe, asked: Config, make_env: EnvMaker, checkpoint: Resumed | None) -> Task:
    """On a resume it has the order of parts, and the offset of rewards, that the checkpoint's weights expect."""
    task, preprocessing = found.task, make_env.settings.preprocessing
    scale = asked.action_scale or task.actions.scale
    if not checkpoint:
        return task.laid_out(preprocessing, scale)
    saved = checkpoint.state["identity"]
    observed = spaces.from_json(saved["observation_space"]) if saved["observation_space"] else task.observations.space
    task = task.laid_out(preprocessing, scale, (observed, spaces.from_json(saved["actions"])))
    offset = saved["reward_offset"]
    return dataclasses.replace(task, reward_offset=RewardOffset(*offset) if offset else None)


def _traits(found: Probe, asked: Config) -> defaults.TaskTraits:
    """How long a step takes must not shape a run that has to repeat."""
    return dataclasses.replace(found.traits, slow=found.traits.slow and not asked.deterministic)


def _evaluation(asked: Config, make_env: EnvMaker, trained: Probe) -> tuple[EnvMaker, Settings]:
    """What builds evaluation's environments, and the flags that those call for."""
    if asked.eval_env is None and asked.eval_env_kwargs is None:
        return make_env, {}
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
    return make_eval_env, {"eval_max_steps": found.traits.time_limit or Config().eval_max_steps}


def _warm_start(
    asked: Config, task: Task, algorithm: Algorithm, usual: Config, from_python: warm_start.FromPython
) -> tuple[SavedPolicy, Task, Settings]:
    """The weights of --init_from, the task as they know it, and the flags that they call for."""
    algorithm.check(usual, task)
    actor, *others = heads = algorithm.heads(usual, task)
    wants_values = not actor.pop_art and any(head.name == "critic" and not head.reads_actions for head in others)
    start = warm_start.read(asked, task, wants_values, from_python)
    like = start.task.observations.space, start.task.actions.space
    task = task.laid_out(task.observations.preprocessing, start.task.actions.scale, like)
    if asked.action_scale not in (None, task.actions.scale):
        raise UsageError(f"{start.path} has its own --action_scale. Remove that flag.")
    task = dataclasses.replace(task, reward_offset=start.task.reward_offset)
    return start, task, warm_start.defaults(start, usual, heads, bool(algorithm.replay))


def _require_raw_observations(start: SavedPolicy, called_for: Settings, chosen: Settings) -> None:
    if chosen.get("normalize_observations") and called_for.get("normalize_observations") is False:
        raise UsageError(f"{start.path} reads raw observations. Remove --normalize_observations.")


def _as_built(config: Config, make_env: EnvMaker, task: Task) -> Config:
    """With the flags that the environment's id and the first look have settled."""
    made = make_env.settings
    return dataclasses.replace(
        config, sticky_actions=made.sticky_actions, grayscale=made.grayscale, action_scale=task.actions.scale
    )


def _as_learned(task: Task, config: Config) -> Task:
    keeps_offset = not (config.reward_shift or config.clip_rewards or config.gamma == 1)
    return dataclasses.replace(task, reward_offset=task.reward_offset if keeps_offset else None, hindsight=config.her)


def _require_workable(algorithm: Algorithm, config: Config, task: Task, found: Probe) -> None:
    algorithm.check(config, task)
    if isinstance(config, ReplayFlags):
        check_replay(config)
    if config.network in _FOR_IMAGES and not found.traits.images:
        raise UsageError(f"--network={config.network} is for images, which this environment lacks. Use mlp.")
    if config.network == "board" and not all(it.observations.board for it in (task, *found.teammates)):
        raise UsageError("--network=board needs a Box of three axes, with 5 to 19 rows and columns. Use mlp.")
    if found.one_instance:
        hosting.refuse_sharing(config)
    footprint.require_room(config, task)


def _fit_policies(config: Config, traits: defaults.TaskTraits, given: Settings) -> Config:
    """A worker trains one policy. Worker i has policy i modulo their number."""
    policies = traits.policies
    if (traits.turns or policies > 1) and not config.plays_games:
        what = "agents that take turns" if traits.turns else "a policy for each kind of agent"
        raise UsageError(f"--algo={config.algo} cannot train {what}. Use --algo=auto, ppo or a3c.")
    if policies == 1:
        return config
    if given.get("workers", policies) < policies:
        raise UsageError(f"each of the {policies} policies needs a worker. Raise --workers, or leave it out.")
    for name, allowed in (("runtime", "threads"), ("init_from", None), ("cost_limit", None)):
        if getattr(config, name) != allowed:
            raise UsageError(f"--{name}={getattr(config, name)} is for one policy, and this has {policies}. Remove it.")
    return dataclasses.replace(config, workers=given.get("workers", policies * -(-config.workers // policies)))


def _fit_rows(config: Config, task: Task, given: Settings) -> Config:
    """A worker steps one vector, or whole worlds of agents."""
    if not task.grouping:
        return config
    rows, agents = task.grouping[:2]
    size = rows * -(-config.envs_per_worker // rows) if agents else rows
    if given.get("envs_per_worker", size) != size:
        why = f"counts agents, of which a world has {rows}" if agents else "is the vector's num_envs"
        raise UsageError(f"--envs_per_worker {why}. Make it {size}, or leave it out.")
    return dataclasses.replace(config, envs_per_worker=size)


def identity(config: Config, task: Task, teammates: Sequence[Task] = ()) -> State:
    """What a checkpoint and the run that resumes it must have in common."""
    fixed = [name for name, option in options_of(type(config)).items() if option.fixed]
    return {
        "flags": {name: as_text(getattr(config, name)) for name in fixed},
        "replay": {name: getattr(config, name) for name in _SHAPING_REPLAY} if config.save_replay else None,
        "observations": list(task.observations.shape),
        "observation_space": spaces.to_json(task.observations.space),
        "reward_offset": task.reward_offset,
        "actions": spaces.to_json(task.actions.space),
        "teammates": [[spaces.to_json(part.space) for part in (it.observations, it.actions)] for it in teammates],
    }


def _warnings(config: Config, start: SavedPolicy | None) -> list[str]:
    warnings = [assumed] if start and (assumed := start.description.get("assumptions")) else []
    anneals = config.anneal_lr or any(getattr(config, name, 0) for name in ("prioritized", "action_noise_decay"))
    if config.deterministic and anneals and not (config.max_steps or config.max_episodes):
        warnings.append(
            "with --deterministic the clock drives no schedule, so under --max_seconds alone nothing anneals. "
            "Add --max_steps."
        )
    return warnings


def _notes_on_objects(asked: Config) -> list[str]:
    return [
        f"{flag} holds Python objects ({objects}), which are not saved: pass it again to resume"
        for flag in ("env_kwargs", "eval_env_kwargs")
        if (objects := ", ".join(placeholders(with_placeholders(getattr(asked, flag) or {}))))
    ]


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
        return hosting.call_in_child(timeout, probe, make_env, steps, asked)
    if not timeout:
        return probe(make_env, steps, asked)
    look = Call(probe, make_env, steps, asked).start("first look")
    if not look.wait(timeout):
        raise UsageError("on its first steps the environment took longer than --env_timeout. Raise it.")
    return look.result()


def _require_same_model(saved: State, now: State, applying: Settings) -> None:
    for name, value in ({"lstm": "false"} | saved["flags"]).items():  # Not named means no LSTM.
        if name in applying and now["flags"].get(name, value) != value:  # config.flags holds no others.
            raise UsageError(
                f"--{name}={now['flags'][name]} would change the saved weights' shape or meaning. "
                f"Keep --{name}={value}, or start a new run."
            )
    for name, value in (saved["replay"] or {}).items():
        if now["replay"] and now["replay"][name] != value:
            raise UsageError(
                f"the saved replay buffer needs --{name}={as_text(value)}. Keep that, or drop it with --nosave_replay."
            )
    observed = saved["observation_space"] or now["observation_space"], now["observation_space"]
    was, are = ([path for path, _ in spaces.leaves(spaces.from_json(it))] for it in observed)
    renamed = len(was) > 1 and len(are) > 1 and was != are
    for what in ("observations", "actions", "teammates"):
        if saved[what] != now[what] or (what == "observations" and renamed):
            raise UsageError(f"this environment's {what} are not those of the saved run. Start a new run.")
