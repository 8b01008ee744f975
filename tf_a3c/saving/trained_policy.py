"""A trained policy, ready to act. Small networks run without TensorFlow."""

import contextlib
import copy
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import cloudpickle
import gymnasium as gym
import numpy as np

from tf_a3c.config.command_line import parse_keywords
from tf_a3c.config.options import Settings, parse_value
from tf_a3c.config.settings import ENV_OPTIONS, OPTIONS, Config, EnvSettings, on_another_env
from tf_a3c.config.values import as_text
from tf_a3c.envs import adapters, probe, spaces
from tf_a3c.envs.agents import Agents
from tf_a3c.envs.making import EnvMaker
from tf_a3c.envs.results import BadResult
from tf_a3c.envs.trust import require_harmless
from tf_a3c.errors import UsageError, one_line
from tf_a3c.experience import exploration
from tf_a3c.models import choosing, loaded_actor, numpy_convolutions
from tf_a3c.models.backend import Model
from tf_a3c.models.numpy_actor import NumpyActor
from tf_a3c.saving import keras2_weights, keras_models, saved_policy

Forward = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]  # Observations, memory -> outputs, next memory.


class Policy:
    """A trained policy, as `load_policy` and `Run.policy` return it.

    ```python
    env = policy.make_env()
    observation, info = env.reset()
    policy.reset()
    observation, reward, terminated, truncated, info = env.step(policy.act(observation))
    ```

    It takes the environment's own observations, and normalises them as training did. It does not need its files once
    it is loaded, and it can be pickled.

    Attributes:
        description (dict): The content of `policy.json`: the environment, its spaces and the preprocessing.
    """

    def __init__(self, saved: saved_policy.SavedPolicy, env_overrides: Settings) -> None:
        self._saved, self._task, description = saved, saved.task, saved.description
        self.description = description
        self._rng = np.random.default_rng()
        self._agent: str | None = None  # That it was loaded for.
        self._teammates: list[Policy] = []  # The run's other policies, which play beside it.
        self._models: dict[str, Model] = {}  # Those that have been loaded in Keras.
        self._saved_critic: saved_policy.SavedPolicy | None = None
        with contextlib.suppress(UsageError):  # Acting does not need it.
            self._saved_critic = saved_policy.critic_of(saved) if saved.content else None
        try:
            self._recurrent_size = 2 * description["state_size"]
            saved_settings = {"preprocessing": saved.task.observations.preprocessing, **description["env_settings"]}
            if description["env"]:  # One that learned from logged data alone has none.
                saved_settings["env"] = description["env"]
            parsed = {name: parse_value(name, value, ENV_OPTIONS) for name, value in saved_settings.items()}
            self._env_settings, self._overrides = EnvSettings(**parsed | env_overrides), env_overrides
            self._load_forward()
            self.reset()
            self._forward(
                np.zeros((1, *self._task.observations.shape), self._task.observations.dtype), self._recurrent_state
            )
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"{saved.path} cannot be run ({one_line(error)}). Export it again.") from error

    def reset(self, seed: int | None = None) -> None:
        """Clears a recurrent policy's state. Call it at the start of each episode.

        Args:
            seed: If given, seeds the sampling of actions.
        """
        self._recurrent_state = np.zeros((1, self._recurrent_size), np.float32)
        self._batch_state: np.ndarray | None = None
        if seed is not None:
            self._rng = np.random.default_rng([seed, 1])  # Apart from an environment with the same seed.

    def act(self, observation: object, mask: object = None, sample: bool | None = None) -> Any:
        """Chooses an action for one observation, and advances a recurrent policy's state.

        Args:
            observation: As the environment gives it, so the whole dict if it is one. For images, that is the frame
                stack that `make_env` gives.
            mask: Which discrete actions are allowed, such as `info["action_mask"]`. An `"action_mask"` inside the
                observation is used without this.
            sample: True samples the action and False acts greedily. The default is whichever scored more in training.

        Returns:
            An action for `env.step`.

        Raises:
            UsageError: The observation does not fit the policy's observation space, or is not finite.
        """
        outputs, self._recurrent_state = self._outputs(self._encode(observation), self._recurrent_state)
        return self._task.actions.decode(self._choose(outputs, self._mask(observation, mask), sample))[0]

    def act_batch(self, observations: Any, masks: Any = None, sample: bool | None = None, starts: Any = None) -> Any:
        """Chooses an action for each of several observations, such as those of a vector environment.

        A recurrent policy keeps a state for each row, until `reset` or until `starts` is true for that row.

        Args:
            observations: An array or a list of observations, or arrays that are nested as the observation space is.
            masks: An action mask for each observation.
            sample: As in `act`.
            starts: A boolean for each observation, which is true if it is the first of an episode.

        Returns:
            An array of actions, or a list if the action space is a Dict or a Tuple.
        """
        try:
            layout, encoded = self._task.actions, self._task.observations.checked_batch(observations)
        except BadResult as error:
            raise self._refusal(error) from None
        state = self._batch_state if self._recurrent_size else None
        state = np.zeros((len(encoded), self._recurrent_size), np.float32) if state is None else state
        if masks is None and isinstance(observations, list):
            masks = [adapters.mask_in(observation, {}) for observation in observations]
        if masks is None and (columns := adapters.mask_in(observations, {})) is not None:
            masks = self._rows_of(columns)
        for name, rows in (("recurrent states", state), ("masks", masks), ("starts", starts)):
            if rows is not None and len(rows) != len(encoded):
                remedy = "Call reset() first" if rows is state else "Give one for each"
                raise UsageError(f"there are {len(encoded)} observations, but {len(rows)} {name}. {remedy}.")
        if starts is not None:
            state = state * ~np.asarray(starts, bool)[:, None]
        outputs, self._batch_state = self._outputs(encoded, state)
        actions = layout.decode(self._choose(outputs, None if masks is None else layout.encode_masks(masks), sample))
        return actions if layout.leaves[0][0] else np.asarray(actions)

    def probabilities(self, observation: object, mask: object = None) -> Any:
        """Gives the probability with which `act(sample=True)` takes each discrete action.

        It reads a recurrent policy's state without advancing it. A Q-learner is ε-greedy, by its `--eval_epsilon`.

        Args:
            observation: As in `act`.
            mask: As in `act`.

        Returns:
            An array of probabilities or, if an action has several discrete choices, a list with an array for each.

        Raises:
            UsageError: The actions are continuous.
        """
        layout, masks = self._task.actions, self._mask(observation, mask)
        if not layout.discrete_dims:
            raise UsageError(
                "this policy's actions are continuous, so they have no probabilities. Use act(sample=True)."
            )
        outputs, _ = self._outputs(self._encode(observation), self._recurrent_state)
        if self._saved.distribution == "epsilon_greedy":
            epsilon, (best,) = self.description["eval_epsilon"], choosing.greedy(layout, outputs, masks)[0].astype(int)
            chances = epsilon * choosing.probabilities(layout, 0 * outputs, masks)[0][0]
            chances[best] += 1 - epsilon
            return chances
        found = [rows[0] for rows in choosing.probabilities(layout, outputs, masks)]
        return found if found[1:] else found[0]

    def value(self, observation: object, mask: object = None) -> float:
        """Estimates the discounted return from an observation, in the environment's reward units.

        It reads a recurrent policy's state without advancing it.

        Args:
            observation: As in `act`.
            mask: As in `act`.

        Returns:
            V(s) or, if the algorithm learns action values, Q(s, a) of the greedy action.

        Raises:
            UsageError: The policy has no critic, or it learned from shifted rewards whose shift cannot be undone.
        """
        if not self.description.get("true_values", True):
            raise UsageError(
                "this policy has no values in the environment's units: it learned from shifted rewards, and what the "
                "shift adds up to depends on when an episode ends. Use evaluate to measure its returns."
            )
        layout, encoded = self._task.actions, self._encode(observation)
        inputs = [keras_models.inputs(self._task.observations, observation)]
        inputs += np.split(self._recurrent_state, 2, axis=1) if self._recurrent_size else []
        if self._saved.distribution == "epsilon_greedy":
            masks = self._mask(observation, mask)
            return float(
                keras_models.first_output(self.actor, inputs).max(
                    where=True if masks is None else masks, initial=-np.inf
                )
            )
        if not self.description.get("shapes", {}).get("critic", True):
            raise UsageError(f"--algo={self.description['algo']} exports no critic. Use evaluate to measure returns.")
        if not (critic := self.critic):
            raise UsageError(
                f"{self._saved.path} has no critic.h5 of the same export beside it. Load the run's folder."
            )
        if self._saved.distribution != "softmax_gaussian":
            (action,) = layout.decode(choosing.greedy(layout, self._outputs(encoded, self._recurrent_state)[0], None))
            inputs.append(np.hstack([np.asarray(spaces.pick(action, path)).ravel() for path, _ in layout.leaves])[None])
        return float(keras_models.first_output(critic, inputs)[0, 0])

    @property
    def actor(self) -> Model:
        """The actor as a Keras model, the same that `actor.h5` holds.

        Once you have asked for this model the policy acts with it, so training it with `fit` changes the policy too.
        """
        if "actor" not in self._models:
            if not self._saved.content:
                raise UsageError(
                    f"{self._saved.path} holds Keras 2 weights and no model. Train with --init_from first."
                )
            self._models["actor"] = keras_models.load(self._saved)
            self._load_forward()
        return self._models["actor"]

    @property
    def critic(self) -> "Model | None":
        """The critic as a Keras model. It is None for a Q-learner, for `discrete_sac` and for a lone `actor.h5`."""
        if self._saved_critic and "critic" not in self._models:
            self._models["critic"] = keras_models.load(self._saved_critic)
        return self._models.get("critic")

    def make_env(self, render_mode: str | None = None) -> gym.Env:
        """Builds a new environment with the arguments, wrappers and preprocessing of training.

        Args:
            render_mode: Gymnasium's render mode, such as `"rgb_array"`.

        Raises:
            UsageError: The policy does not fit the environment, or it is someone else's and names code to run. To
                allow that code, load the policy with `trust=True`.
        """
        if not self._saved.trusted:
            require_harmless(self._env_settings, set(self._overrides), self._saved.path)
        env = probe.open_env(EnvMaker(self._env_settings), render_mode)
        if isinstance(env, Agents) and (
            own := [name for name in self.description.get("agents", ()) if name in env.tasks]
        ):
            env.task = env.tasks[own[0]]
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(probe.close_env, env)
            self._saved.require_fit(probe.task_of(env), as_text(self._env_settings.env), to_play=True)
            on_failure.pop_all()
        return env

    def __copy__(self) -> "Policy":
        twin = object.__new__(Policy)
        vars(twin).update(vars(self), _models=dict(self._models))
        return twin

    def __getstate__(self) -> bytes:
        """By cloudpickle, for the functions and classes of a script or a notebook."""
        weights = {name: model.get_weights() for name, model in self._models.items()}
        return cloudpickle.dumps((vars(self) | {"_forward": None, "_models": {}}, weights))

    def __setstate__(self, state: bytes) -> None:
        attributes, weights = cloudpickle.loads(state)
        vars(self).update(attributes)
        for name, arrays in weights.items():
            getattr(self, name).set_weights(arrays)
        if "actor" not in weights:
            self._load_forward()

    def _on_another_env(self, env: str | Callable | None, env_kwargs: Settings | None) -> "Policy":
        """A twin with a state of its own."""
        twin = copy.copy(self)
        twin._env_settings = on_another_env(self._env_settings, env, env_kwargs)
        twin._overrides = self._overrides | ({"env": env} if env else {})
        twin._overrides |= {f"env_kwargs.{name}": value for name, value in (env_kwargs or {}).items()}
        return twin

    def _encode(self, observation: object) -> np.ndarray:
        try:
            return self._task.observations.checked(observation)[None]
        except BadResult as error:
            raise self._refusal(error) from None

    def _refusal(self, error: BadResult) -> UsageError:
        """The layout's remedy is for the author of an environment, and here the caller made the observation."""
        cause = f"the policy was given {str(error).partition('; ')[0]}"
        if self._task.observations.images:
            return UsageError(f"{cause}. This policy sees frame stacks: use policy.make_env().")
        return UsageError(f"{cause}. Pass the whole observation, as the environment gives it and with finite numbers.")

    def _mask(self, observation: object, mask: object) -> np.ndarray | None:
        mask = adapters.mask_in(observation, {"action_mask": mask})
        return None if mask is None else self._task.actions.encode_mask(mask)[None]

    def _rows_of(self, masks: Any) -> Any:
        """Of the masks in a batch of observations, whose arrays are nested as the space is."""
        if not isinstance(masks, Mapping | tuple):
            return masks
        space = cast(gym.spaces.Dict, self._task.observations.space)["action_mask"]
        columns: list[Any] = [spaces.pick(masks, path) for path, _ in spaces.leaves(space)]
        return [spaces.nest(space, iter(row)) for row in zip(*columns, strict=True)]

    def _act_on_rows(
        self, encoded: np.ndarray, masks: np.ndarray | None, recurrent_state: np.ndarray, sample: bool | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As a worker's behaviour acts: encoded arrays in and out."""
        outputs, recurrent_state = self._outputs(encoded, recurrent_state)
        return self._choose(outputs, masks, sample), outputs, recurrent_state

    def _outputs(self, encoded: np.ndarray, recurrent_state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        outputs, recurrent_state = self._forward(encoded, recurrent_state)
        return self._saved.to_our_outputs(outputs) if self._saved.to_our_outputs else outputs, recurrent_state

    def _choose(self, outputs: np.ndarray, masks: np.ndarray | None, sample: bool | None) -> np.ndarray:
        layout = self._task.actions
        sample = self.description.get("sample", False) if sample is None else sample
        if sample and (sampler := choosing.SAMPLERS.get(self._saved.distribution)):
            return sampler(layout, self._rng, outputs, masks)
        actions = choosing.greedy(layout, outputs, masks)
        if sample:
            if self._saved.distribution == "deterministic":
                raise UsageError("this policy is deterministic, so there is nothing to sample. Drop --sample.")
            exploration.randomise(actions, layout.num_logits, masks, self.description["eval_epsilon"], self._rng)
        return actions

    def _load_forward(self) -> None:
        saved, activations = self._saved, self.description["dense_activations"]
        self._forward: Forward
        parts, convolutions = saved.parts, list[numpy_convolutions.Layer]()
        if saved.model and (found := numpy_convolutions.read(saved.model, parts["trunk"])):
            parts, convolutions, activations = parts | {"trunk": []}, found[0], [[], found[1]]
        if activations and "actor" not in self._models:
            self._forward = actor = NumpyActor(activations, saved.observation_clip, convolutions)
            actor.load(parts, saved.observation_scaling)
            return
        self._models["actor"] = model = self._models.get("actor") or keras_models.load(saved)
        scaling = saved.observation_scaling, saved.observation_clip
        self._forward = loaded_actor.load(
            model, saved.parts, *scaling, self._task.observations.dtype, self._recurrent_size
        )


def open_policy(
    source: str,
    latest: bool,
    env_overrides: Settings,
    conventions: Settings,
    trust: bool,
    custom_objects: Mapping[str, object] | None = None,
    agent: str | None = None,
    any_agent: bool = False,
) -> Policy:
    """`conventions` are the flags that describe a Keras 2 file. What is assumed for one goes to standard error.

    With `any_agent` and no `agent`, a run's first policy stands for all of them.
    """
    path = (
        saved_policy.find_all(source, latest)[0]
        if any_agent and not agent
        else saved_policy.find(source, latest, agent)
    )
    try:
        saved = saved_policy.read(path, trust=trust, custom_objects=custom_objects)
    except saved_policy.Keras2File:
        if "env" not in env_overrides:
            raise UsageError(f"{path} holds Keras 2 weights, which do not name their environment. Add --env.") from None
        with probe.closing(probe.open_env(EnvMaker(EnvSettings(**env_overrides, preprocessing=1)))) as env:
            task = probe.task_of(env).laid_out(1, None)
        saved = keras2_weights.read(path, task, Config(**env_overrides, **conventions))
        print(saved.description["assumptions"], file=sys.stderr)
        return Policy(saved, env_overrides)
    if conventions:
        raise UsageError(f"--{min(conventions)} is only for Keras 2 weights; {path} describes itself. Remove it.")
    policy = Policy(saved, env_overrides)
    others = [it for it in saved_policy.find_all(source, latest) if it != path]
    policy._teammates = [Policy(saved_policy.read(it, "actor", trust, custom_objects), {}) for it in others]
    policy._agent = agent
    return policy


def load_policy(
    source: str | os.PathLike[str],
    env: str | Callable[..., gym.Env] | None = None,
    latest: bool = False,
    *,
    agent: str | None = None,
    trust: bool = False,
    custom_objects: Mapping[str, object] | None = None,
    env_kwargs: Settings | None = None,
    **conventions: str | None,
) -> Policy:
    """Loads a trained policy.

    Args:
        source: A run folder, or an exported `actor.h5`.
        env: An id or a function that replaces the environment of training. The policy must fit its spaces.
        latest: Take the run's last policy in place of its best one.
        agent: The agent whose policy to load, if the run has a policy for each kind of agent.
        trust: Let the file run whatever code it names. Your own runs do not need this.
        custom_objects: The file's custom layers by name, as in Keras. They then need no `trust`.
        env_kwargs: Arguments for the environment, in place of those of training.
        **conventions: `activation`, `old_heads` and `old_mean`, which describe a file of Keras 2 weights as they do
            for `play`. Such a file also needs `env`.

    Returns:
        The policy, ready to act.

    Raises:
        UsageError: `source` holds no policy that can be read, or the policy does not fit `env`.
    """
    overrides = parse_keywords({"env": env, "env_kwargs": env_kwargs}, ENV_OPTIONS)
    given = parse_keywords(conventions, keras2_weights.OPTIONS)
    trust = parse_keywords({"trust": trust}, OPTIONS).get("trust", False)  # So that "false" is not true.
    policy = open_policy(os.fspath(source), latest, overrides, given, trust, custom_objects, agent)
    if env is not None:
        probe.close_env(policy.make_env())
    return policy
