"""NoisyNet (Fortunato et al. 2018) as noise on the actor's weights, so that its layers stay plain Dense.

Departure: the paper also perturbs the critic, and the dense layer that follows the convolutions.
"""

import numpy as np

Shapes = list[tuple[int, ...]]  # Kernel, bias, kernel, bias, …


def initial_sigma(shapes: Shapes, kind: str) -> np.ndarray:
    """0.017 for independent noise; 0.5 / √inputs for factorised."""
    layers = [
        np.full((inputs + 1) * outputs, 0.017 if kind == "independent" else 0.5 / inputs**0.5, np.float32)
        for inputs, outputs in shapes[::2]
    ]
    return np.concatenate(layers)


def draw(shapes: Shapes, kind: str, rng: np.random.Generator) -> np.ndarray:
    """A flat ε. Factorised, ε[i, j] = f(ε[i])·f(ε[j]) with f(x) = sign(x)·√|x|, and a bias gets f(ε[j])."""
    pieces = []
    for inputs, outputs in shapes[::2]:
        if kind == "independent":
            pieces.append(rng.standard_normal((inputs + 1) * outputs, np.float32))
        else:
            normal = rng.standard_normal(inputs + outputs, np.float32)
            factors = np.sign(normal) * np.sqrt(np.abs(normal))
            pieces += [np.outer(factors[:inputs], factors[inputs:]).ravel(), factors[inputs:]]
    return np.concatenate(pieces)
