"""--max_restarts: how often something that broke may be built again."""

from typing import NamedTuple

from tf_a3c.envs.vector import EnvFailure
from tf_a3c.errors import RunError


class Restart(NamedTuple):
    """A warning that the run also counts."""

    line: str
    details: str


class Restarts:
    def __init__(self, allowed: int) -> None:
        self._allowed, self._used = allowed, 0

    def after(self, failure: EnvFailure, who: str, step: int) -> Restart:
        """`use`, for an environment that broke."""
        return self.use(f"{who}, step {step:,}: the environment {failure.cause}.", failure.details, failure.curable)

    def use(self, line: str, details: str = "", curable: bool = True, verb: str = "Rebuilding") -> Restart:
        """A warning and its details, for the failure that `line` names. Raises if the run has to end instead."""
        if not curable or self._used >= self._allowed:
            error = RunError(f"{line} To carry on past this, raise --max_restarts." if curable else line)
            error.add_note(details)
            raise error from None
        self._used += 1
        return Restart(f"{line} {verb} it ({self._used} of {self._allowed}).", details)
