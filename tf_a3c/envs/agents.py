"""A PettingZoo ParallelEnv, whose agents share one policy. Each possible agent has a row, live while it is there."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tf_a3c.envs import adapters, groups, infos, results
from tf_a3c.envs.groups import Finished, Moves, Standing
from tf_a3c.envs.task import Grouping
from tf_a3c.errors import UsageError


class Agents(groups.Group):
    def __init__(self, env: Any) -> None:
        if hasattr(env, "agent_iter"):
            raise UsageError(
                "--env made a turn-based PettingZoo environment. Use its parallel_env, or "
                "pettingzoo.utils.turn_based_aec_to_parallel."
            )
        first, *others = self._names = list(env.possible_agents)
        for kind, space_of in (("observation", env.observation_space), ("action", env.action_space)):
            if unlike := [name for name in others if space_of(name) != space_of(first)]:
                raise UsageError(
                    f"{first} and {unlike[0]} have unlike {kind} spaces, so they cannot share a policy. Pad them with "
                    "SuperSuit's pad_observations_v0 and pad_action_space_v0."
                )
        super().__init__(env, env.observation_space(first), env.action_space(first))
        self.grouping, self._row = (
            Grouping(len(self._names), agents=True),
            {name: n for n, name in enumerate(self._names)},
        )
        self._max_episode_steps = getattr(self.unwrapped, "max_cycles", None)

    def reset_rows(self, seed: int | None) -> Standing:
        self._begin(seed)
        return self._standing(set(self._agents))

    def step_rows(self, actions: np.ndarray) -> groups.Stepped:
        decoded, size = self.task.actions.decode(actions), len(self._names)
        acting, rewards, terminations, truncations = self._move(
            {name: decoded[self._row[name]] for name in self._agents}
        )
        moves = Moves(*self._blank(), np.zeros(size), *np.zeros((3, size), bool))
        for name in acting:
            row, truncated = self._row[name], bool(truncations.get(name))
            # One that is gone without a word has left for good.
            terminated = bool(terminations.get(name)) or not (truncated or name in self._agents)
            moves.rewards[row], moves.live[row] = rewards.get(name, 0.0), True
            moves.terminated[row], moves.truncated[row] = terminated, truncated
            if name in self._observations or not terminated:
                moves.observations[row], moves.masks[row] = self._read(name, terminated or truncated, terminated)
        groups.require_finite_rewards(moves.rewards)
        if not self._agents:
            finished = Finished(0, self._length, self.mean_return, self.last_info)
            return moves, self.reset_rows(None), [finished]
        going_on = {name for name in acting if not (terminations.get(name) or truncations.get(name))}
        return moves, self._standing(set(self._agents) - going_on, moves), []

    def play(
        self, seed: int, act: Callable[[str, object, object], object], show: Callable[[], None], longest: int
    ) -> tuple[float, int, bool]:
        """One episode by `act(agent, observation, mask)`: its return, its length, and whether it ended by itself."""
        self._begin(seed)
        show()
        while self._agents and self._length < longest:
            self._move({name: act(name, *self._seen(name)) for name in self._agents})
            show()
        return self.mean_return, self._length, not self._agents

    @property
    def mean_return(self) -> float:
        return sum(self._totals.values()) / max(1, len(self._totals))

    @property
    def last_info(self) -> results.Info:
        """Each agent's under its name, and the mean of each number over the agents."""
        return infos.keep(self._last_infos | infos.means(list(self._last_infos.values())))

    def reset(self, *, seed: int | None = None, options: results.Info | None = None) -> tuple[object, results.Info]:
        self._begin(seed)
        self._shown = self._agents[0]
        observation, mask = self._seen(self._shown)
        return observation, {"action_mask": mask}

    def step(self, action: object) -> Any:
        """The other agents take any action that is allowed."""
        layout, name, before = self.task.actions, self._shown, self._seen(self._shown)
        others = {other: layout.first_allowed(self._allowed(self._seen(other)[1], False)) for other in self._agents}
        _, rewards, _, truncations = self._move(others | {name: action})
        observation, mask = self._seen(name) if name in self._observations else before
        truncated = bool(truncations.get(name))
        return (
            observation,
            rewards.get(name, 0.0),
            name not in self._agents and not truncated,
            truncated,
            {"action_mask": mask},
        )

    def render(self) -> Any:
        return self.env.render()

    def _begin(self, seed: int | None) -> None:
        self._observations, self._infos = self.env.reset(seed=seed)
        self._agents, self._gone = list(self.env.agents), set[str]()
        self._length, self._totals = 0, dict.fromkeys(self._agents, 0.0)
        self._last_infos: dict[str, Any] = {}

    def _move(
        self, actions: dict[str, object]
    ) -> tuple[list[str], Mapping[str, float], Mapping[str, bool], Mapping[str, bool]]:
        acting = list(actions)
        self._observations, rewards, terminations, truncations, self._infos = self.env.step(actions)
        self._length += 1
        # Not every world takes an agent off its list when that agent's episode ends.
        ended = {name for name in acting if terminations.get(name) or truncations.get(name)}
        self._gone = (self._gone | ended) & set(self.env.agents)
        self._agents = [name for name in self.env.agents if name not in self._gone]
        for name in acting:
            self._totals[name] = self._totals.get(name, 0.0) + float(rewards.get(name, 0.0))
            self._last_infos[name] = self._infos.get(name) or {}
        return acting, rewards, terminations, truncations

    def _seen(self, name: str) -> tuple[object, object]:
        if name not in self._observations:
            raise results.BadResult(f"no observation for {name}, which is among its agents; give it one")
        return self._observations[name], adapters.mask_in(self._observations[name], self._infos.get(name) or {})

    def _read(self, name: str, ended: bool, terminated: bool) -> tuple[np.ndarray, np.ndarray]:
        observation, mask = self._seen(name)
        return self._observed(observation, terminated), self._allowed(mask, ended)

    def _blank(self) -> tuple[np.ndarray, np.ndarray]:
        size, task = len(self._names), self.task
        return (
            np.zeros((size, *task.observations.shape), task.observations.dtype),
            np.ones((size, task.actions.num_logits), bool),
        )

    def _standing(self, joining: set[str], moves: Moves | None = None) -> Standing:
        observations, masks = (moves.observations.copy(), moves.masks.copy()) if moves else self._blank()
        for name in joining:
            observations[self._row[name]], masks[self._row[name]] = self._read(name, False, False)
        return Standing(observations, masks, np.array([name in joining for name in self._names]))
