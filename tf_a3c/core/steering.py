"""What callbacks have changed in a run: its flags, and its environments. Both last across a resume."""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any

from tf_a3c.config.defaults import F
from tf_a3c.config.settings import Config
from tf_a3c.envs.calls import EnvCall
from tf_a3c.experience.records import Snapshot, State

KEPT_CALLS = 1000  # Of each method.


def steered(flags: F, snapshot: Snapshot) -> F:
    return dataclasses.replace(flags, **snapshot.changed_flags) if snapshot.changed_flags else flags


class Steering:
    """The server's lock guards every change."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.changed_flags: dict[str, Any] = {}  # Replaced and never changed, since snapshots hold it.
        self.last_call = 0
        self._calls: dict[str, collections.deque[EnvCall]] = {}

    def add_call(self, method: str, arguments: tuple, keywords: dict[str, Any]) -> None:
        self.last_call += 1
        self._keep(EnvCall(self.last_call, method, arguments, keywords))

    def calls(self, after: int, until: int) -> list[EnvCall]:
        return sorted(call for calls in self._calls.values() for call in calls if after < call.number <= until)

    def get_state(self, storable: Callable[[str, object], bool]) -> State:
        calls = self.calls(0, self.last_call)
        return {
            "flags": {name: (getattr(self._config, name), value) for name, value in self.changed_flags.items()},
            "calls": [call for call in calls if storable(f"the call of {call.method}", call)],
            "last_call": self.last_call,
        }

    def set_state(self, state: State) -> None:
        """A flag that the user has given another value since is the user's again."""
        flags = state["flags"].items()
        self.changed_flags = {name: value for name, (was, value) in flags if getattr(self._config, name) == was}
        self.last_call = state["last_call"]
        for call in state["calls"]:
            self._keep(EnvCall(*call))

    def _keep(self, call: EnvCall) -> None:
        self._calls.setdefault(call.method, collections.deque(maxlen=KEPT_CALLS)).append(call)
