"""Where each weight lies in the one flat vector that moves between workers and the server."""

import math
from collections.abc import Callable

from tf_a3c.models.backend import Tensor

Shapes = dict[str, list[tuple[int, ...]]]
Parts = dict[str, list[Tensor]]  # Part name -> its weights, as arrays or tensors.
# The last part, if there is one: the weights of a user's network that no gradient trains, such as batch statistics.
STATE = "state"


class Layout:
    """The parts, in order: trunk, memory, actor, spread, noise, critic, other heads. Any but the actor may be empty."""

    def __init__(self, shapes: Shapes) -> None:
        self.shapes = shapes
        self.spans: dict[str, slice] = {}
        self._places: dict[str, list[tuple[slice, tuple[int, ...]]]] = {}
        self.size = 0
        for part, part_shapes in shapes.items():
            first, self._places[part] = self.size, []
            for shape in part_shapes:
                self._places[part].append((slice(self.size, self.size + math.prod(shape)), shape))
                self.size += math.prod(shape)
            self.spans[part] = slice(first, self.size)

    def split(self, flat: Tensor, reshape: Callable = lambda array, shape: array.reshape(shape)) -> Parts:
        """Views of `flat`."""
        return {part: [reshape(flat[span], shape) for span, shape in places] for part, places in self._places.items()}

    def perturb(
        self, parts: Parts, noise: Tensor, reshape: Callable = lambda array, shape: array.reshape(shape)
    ) -> Parts:
        """NoisyNet: the actor's weights become μ + σ·ε, for a flat ε."""
        if not parts["noise"]:
            return parts
        offsets = Layout({"actor": self.shapes["actor"]}).split(parts["noise"][0] * noise, reshape)["actor"]
        return {**parts, "actor": [mean + offset for mean, offset in zip(parts["actor"], offsets)]}
