"""How an algorithm describes its networks. The optimizer, acting and the exports all read this."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

# What the actor's outputs are: logits, then means and spreads of Gaussians; Q-values; the action itself;
# or the means and spreads of Gaussians whose draws go through tanh.
ActionDistribution = Literal["softmax_gaussian", "epsilon_greedy", "deterministic", "squashed_gaussian"]


@dataclasses.dataclass(frozen=True)
class Head:
    """Dense layers of --hidden_sizes on the shared features. "actor" acts, and "critic" is exported beside it."""

    name: str
    outputs: int
    rate: float  # Its learning rate.
    gain: float = 0.1  # Scales the last layer's first weights.
    bias: Sequence[float] = ()  # The last layer's first biases; zeros if empty.
    constant: bool = False  # It has only those biases: a learned vector, the same in every state.
    reads_actions: bool = False  # The action joins its input, as in Q(s, a).
    normalized: bool = False  # Its last hidden layer is layer-normalised.
    # Pop-Art keeps values as they are when the returns' moments move. Advantages it scales, but does not shift.
    pop_art: Literal["values", "advantages"] | None = None
    # Neighbours in one group are clipped together. With shared layers there is only one group.
    clip_group: str = "actor"
    distribution: ActionDistribution = "softmax_gaussian"  # Only the actor's is read.
    bounds: tuple[float, float] | None = None  # Each update leaves a constant head within these.
    every: int = 1  # Only every nth update moves it. The others leave its optimizer statistics alone too.
    # From the shape of its input to a Keras model, which takes the place of the hidden layers. Not for the actor.
    network: Callable[[tuple[int, ...]], object] | None = None
    inputs: tuple[int, ...] | None = None  # The shape of what it reads, if that is not the features.
