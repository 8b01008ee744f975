"""Collects from environments that restart by themselves, and whose rows may be idle (envs/groups.py)."""

import numpy as np

from tf_a3c.envs import groups
from tf_a3c.experience.collector import Collector, CollectorState
from tf_a3c.experience.records import EndedEpisode, Report, Rollout


class GroupCollector(Collector):
    def get_state(self) -> CollectorState:
        """A row cannot be replayed alone, so a resume starts new episodes."""
        return {}

    def _count(self) -> int:
        assert self._task.grouping
        return self._size // self._task.grouping.rows

    def _start(self, last_call: int) -> None:
        self._make_calls(last_call)
        self._standing = self._environments().call(groups.reset, [self._new_seed() for _ in range(self._count())])
        self._playing = True

    def _roll_out(self, report: Report) -> Rollout | None:
        rows: list[tuple[object, ...]] = []
        first_state, live, never = self._recurrent_state.copy(), [], np.zeros(self._size, bool)
        for _ in range(self._config.t_max):
            if self._is_cut_short(report):
                return None
            observations, masks, starts = self._standing
            self._recurrent_state[starts] = 0
            self._lengths = ages = np.where(starts, 0, self._lengths + 1)
            actions, outputs, self._recurrent_state = self._policy.act(observations, masks, self._recurrent_state)
            moves, self._standing, finished = self._environments().call(groups.step, actions)
            report.steps += int(moves.live.sum())
            report.episodes += [EndedEpisode(length, total, report.steps, info) for _, length, total, info in finished]
            ends = moves.terminated, moves.truncated, never
            rows.append(
                (observations, masks, actions, outputs, ages, moves.observations, moves.rewards, *ends, moves.masks)
            )
            live.append(moves.live)
        return _with_idle_rows(self._assemble(rows, first_state, report, np.array(live)))


def _with_idle_rows(rollout: Rollout) -> Rollout:
    """An idle step leads nowhere, at no cost and no discount. So its TD error is 0 even if a loss ignores `live`."""
    idle = ~rollout.live
    rollout.next_observations[idle], rollout.rewards[idle] = rollout.observations[idle], 0
    rollout.discounts[idle], rollout.truncated[idle] = 1, True
    return rollout
