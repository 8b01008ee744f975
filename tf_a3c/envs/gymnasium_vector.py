"""A Gymnasium VectorEnv, in any of its auto-reset modes."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, utils

from tf_a3c.envs import adapters, groups, infos, results
from tf_a3c.envs.groups import Finished, Moves, Standing
from tf_a3c.envs.observations import require_finite
from tf_a3c.envs.task import Grouping
from tf_a3c.errors import UsageError

_DECLARE = 'Set metadata["autoreset_mode"] to the gymnasium.vector.AutoresetMode that it follows'


class Vector(groups.Group):
    def __init__(self, env: gym.vector.VectorEnv) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space)
        self.grouping, self._size, inner = Grouping(env.num_envs, agents=False), env.num_envs, env.unwrapped
        # Some share one `metadata` among all instances, so the attribute is the better witness.
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        if mode is None:
            raise UsageError(f"the vector does not say when it restarts a row. {_DECLARE}.")
        self._mode = AutoresetMode(mode)
        self._max_episode_steps = getattr(inner, "max_episode_steps", None) or getattr(
            env.spec, "max_episode_steps", None
        )
        self._asks_for_masks = hasattr(inner, "call") and all(inner.call("has_wrapper_attr", "action_masks"))
        self._all_allowed = np.ones((self._size, self.task.actions.num_logits), bool)

    def reset_rows(self, seed: int) -> Standing:
        observations, info = self.env.reset(seed=seed)
        self._lengths, self._totals = np.zeros(self._size, int), np.zeros(self._size)
        self._resetting = np.zeros(self._size, bool)  # In NEXT_STEP mode, the rows whose next step is only a reset.
        return Standing(*self._read(observations, info, self._resetting, self._resetting), ~self._resetting)

    def step_rows(self, actions: np.ndarray) -> groups.Stepped:
        observations, rewards, terminated, truncated, info = self.env.step(
            self._batched(self.task.actions.decode(actions))
        )
        live = ~self._resetting
        if np.ravel(rewards)[self._resetting].any():
            raise results.BadResult(f"a reward in a step that should only have restarted its row. {_DECLARE}")
        rewards = groups.require_finite_rewards(np.where(live, np.ravel(rewards), 0.0))
        terminated, truncated = (np.ravel(flags).astype(bool) & live for flags in (terminated, truncated))
        ended, nowhere = terminated | truncated, np.zeros_like(live)
        self._lengths += live
        self._totals += rewards
        last_info = info.get("final_info", {}) if self._mode == AutoresetMode.SAME_STEP else info
        finished = [
            Finished(row, int(self._lengths[row]), float(self._totals[row]), infos.keep(infos.of_row(last_info, row)))
            for row in np.flatnonzero(ended).tolist()
        ]
        self._lengths[ended] = self._totals[ended] = 0

        if self._mode == AutoresetMode.SAME_STEP:
            onward = last = self._read(observations, info, nowhere, nowhere)
            last = self._with_final(*onward, info, ended, terminated) if finished else last
        else:
            onward = last = self._read(observations, info, ended, terminated)
        if self._mode == AutoresetMode.DISABLED and finished:
            observations, info = self.env.reset(options={"reset_mask": ended})
            fresh = self._read(observations, info, nowhere, nowhere)
            onward = np.where(ended[:, None], fresh[0], last[0]), np.where(ended[:, None], fresh[1], last[1])
        starts, self._resetting = (
            (self._resetting, ended) if self._mode == AutoresetMode.NEXT_STEP else (ended, nowhere)
        )
        return Moves(*last, rewards, terminated, truncated, live), Standing(*onward, starts), finished

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[object, results.Info]:
        return self._first(*self.env.reset(seed=seed))

    def step(self, action: object) -> Any:
        """The other rows take the same action, or where they have masks any that is allowed."""
        actions = [action, *(self._any_action(action, mask) for mask in self._masks[1:])]
        observations, rewards, terminated, truncated, info = self.env.step(self._batched(actions))
        ended = np.logical_or(terminated, truncated)
        if self._mode == AutoresetMode.DISABLED and ended.any() and not ended[0]:
            observations, info = self.env.reset(options={"reset_mask": ended})
        observation, first_info = self._first(observations, info)
        if ended[0] and self._mode == AutoresetMode.SAME_STEP:
            observation, info = info["final_obs"][0], info.get("final_info", {})
        first_info = infos.of_row(info, 0) | first_info if ended[0] else first_info
        return observation, rewards[0], terminated[0], truncated[0], first_info

    def render(self) -> Any:
        return self.env.render()[0]

    def _batched(self, actions: Any) -> object:
        if isinstance(self.action_space, gym.spaces.Dict | gym.spaces.Tuple):
            empty: Any = utils.create_empty_array(self.action_space, self._size)
            return utils.concatenate(self.action_space, actions, empty)
        return np.asarray(actions, self.action_space.dtype)

    def _rows(self, observations: object) -> list[object]:
        return list(utils.iterate(self.env.observation_space, observations))

    def _masks_of(self, observations: object, info: Mapping[str, Any]) -> list[object] | None:
        masks: Any = adapters.mask_in(observations, info)
        if masks is None:
            return list(self.env.unwrapped.call("action_masks")) if self._asks_for_masks else None
        return [mask if given else None for mask, given in zip(masks, info.get("_action_mask", [True] * self._size))]

    def _read(
        self, observations: object, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Encoded observations [rows, features], and masks [rows, logits]."""
        if isinstance(self.observation_space, gym.spaces.Box):  # All at once, which is what a native vector is for.
            layout = self.task.observations
            encoded = np.array(observations, layout.dtype).reshape(self._size, *layout.shape)
            if not np.isfinite(encoded).all():
                require_finite(encoded[~terminated])
                encoded[terminated] = 0
        else:
            encoded = np.array(list(map(self._observed, self._rows(observations), terminated)))
        masks = self._masks_of(observations, info)
        return encoded, self._all_allowed if masks is None else np.array(list(map(self._allowed, masks, ended)))

    def _with_final(
        self, encoded: np.ndarray, masks: np.ndarray, info: Mapping[str, Any], ended: np.ndarray, terminated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        encoded, masks, final_masks = encoded.copy(), masks.copy(), info.get("final_info", {}).get("action_mask")
        for row in np.flatnonzero(ended):
            final = info["final_obs"][row]
            mask = adapters.mask_in(final, {}) if final_masks is None else final_masks[row]
            encoded[row], masks[row] = self._observed(final, terminated[row]), self._allowed(mask, ended=True)
        return encoded, masks

    def _first(self, observations: object, info: Mapping[str, Any]) -> tuple[object, results.Info]:
        self._masks = self._masks_of(observations, info) or [None] * self._size
        return self._rows(observations)[0], {"action_mask": self._masks[0]}

    def _any_action(self, action: object, mask: object) -> object:
        layout = self.task.actions
        return action if mask is None else layout.first_allowed(self._allowed(mask, ended=True))
