"""Prioritized replay (Schaul et al. 2016): drawing rows in proportion to their TD error, or to its rank."""

import numpy as np

from tf_a3c.experience.records import State

_FAN_OUT = 32  # A wide tree has few levels, and each level is a handful of NumPy calls.


class SumTree:
    """Sums are recomputed from their children, never adjusted, so rounding cannot pile up."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # Leaves first; each is [blocks, fan-out].
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))
        self.masses = self._levels[0].reshape(-1)

    def set(self, rows: np.ndarray, masses: np.ndarray | float) -> None:
        self.masses[rows] = masses
        for below, above in zip(self._levels, self._levels[1:]):
            rows = rows // _FAN_OUT
            above.reshape(-1)[rows] = below[rows].sum(axis=1)

    def set_all(self, masses: np.ndarray) -> None:
        self.masses[: len(masses)] = masses
        for below, above in zip(self._levels, self._levels[1:]):
            above.reshape(-1)[: len(below)] = below.sum(axis=1)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The rows that lie at these fractions of the total mass. None has a mass of 0."""
        left, rows = fractions * self._levels[-1].sum(), np.zeros(len(fractions), np.int64)
        each = np.arange(len(fractions))
        for level in reversed(self._levels):
            children = level[rows]
            ends = children.cumsum(axis=1)
            left = np.clip(left, 0, np.nextafter(ends[:, -1], 0))
            picks = (ends <= left[:, None]).sum(axis=1)
            left, rows = left - (ends - children)[each, picks], rows * _FAN_OUT + picks
        return rows


class Priorities:
    """P(row) ∝ error^α, or rank^−α.

    Ranks are exact after each sort. In between, a row takes the rank that its error would have had then.
    """

    def __init__(self, size: int, kind: str, alpha: float) -> None:
        self._tree, self._by_rank, self._alpha = SumTree(size), kind == "rank", alpha
        self._errors = np.zeros(size, np.float32)  # 0 marks a row that cannot be drawn.
        self._largest, self._sorted, self._changes = 1.0, np.zeros(0, np.float32), 0

    def admit(self, rows: np.ndarray, drawable: np.ndarray) -> None:
        """New rows get the largest error yet, so that each is soon drawn once."""
        self._set(rows, np.float32(self._largest) * drawable)

    def match(self, drawable: np.ndarray) -> None:
        """For rows that were saved at another moment than their priorities."""
        rows = np.flatnonzero(drawable != (self._errors > 0))
        self.admit(rows, drawable[rows])

    def update(self, rows: np.ndarray, errors: np.ndarray) -> None:
        errors = np.abs(errors) + 1e-6
        self._largest = max(self._largest, float(errors.max()))
        self._set(rows, errors)

    def draw(self, count: int, beta: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """One row from each of `count` equal slices of the mass, and weights (N·P)^−β over the batch's largest."""
        if self._by_rank and self._changes > len(self._sorted) // 4:
            self.sort()
        rows = self._tree.find((np.arange(count) + rng.random(count)) / count)
        masses = self._tree.masses[rows]
        return rows, ((masses / masses.min()) ** -beta).astype(np.float32)

    def sort(self) -> None:
        order = np.flatnonzero(self._errors)
        order = order[np.argsort(self._errors[order], kind="stable")]
        masses = np.zeros(len(self._errors))
        masses[order] = np.arange(len(order), 0, -1.0) ** -self._alpha
        self._tree.set_all(masses)
        self._sorted, self._changes = self._errors[order], 0

    def get_state(self) -> State:
        return {
            "masses": self._tree.masses.copy(), "errors": self._errors.copy(), "sorted": self._sorted,
            "largest": self._largest, "changes": self._changes,
        }  # fmt: skip

    def set_state(self, state: State) -> None:
        self._tree.set_all(state["masses"])
        self._errors[:], self._sorted = state["errors"], state["sorted"]
        self._largest, self._changes = state["largest"], state["changes"]

    def _set(self, rows: np.ndarray, errors: np.ndarray) -> None:
        self._errors[rows] = errors
        self._changes += len(rows)
        if self._by_rank:
            ranks = 1.0 + len(self._sorted) - np.searchsorted(self._sorted, errors.astype(np.float32), "right")
            self._tree.set(rows, ranks**-self._alpha * (errors > 0))
        else:
            self._tree.set(rows, errors.astype(np.float64) ** self._alpha * (errors > 0))
