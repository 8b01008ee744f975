"""Muon's step for a hidden layer's kernel (Jordan et al. 2024, https://kellerjordan.github.io/posts/muon).

Correlated inputs make a few directions dominate a gradient. Muon moves as far along each of the others.
Keras's own Muon picks its kernels by name, and has one learning rate for all of them.
"""

from tf_a3c.models.backend import Tensor, tf

MOMENTUM = 0.9
SIZE = 0.5  # The root mean square of a step, in learning rates.
_QUINTIC = 3.4445, -4.7750, 2.0315  # Five rounds of it take singular values from above 0.003 to within 0.3 of 1.


def step(gradient: Tensor, momentum: Tensor) -> Tensor:
    """[..., units]: a convolution's inputs are its window's. It also updates `momentum`, a variable."""
    momentum.assign(MOMENTUM * momentum + (1 - MOMENTUM) * gradient)
    nesterov = MOMENTUM * momentum + (1 - MOMENTUM) * gradient
    matrix = tf.reshape(nesterov, [-1, gradient.shape[-1]])
    return SIZE * max(matrix.shape) ** 0.5 * tf.reshape(orthogonalised(matrix), gradient.shape)


def orthogonalised(matrix: Tensor) -> Tensor:
    """U·S·Vᵀ -> about U·Vᵀ, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:  # The products are then smaller.
        return tf.transpose(orthogonalised(tf.transpose(matrix)))
    x, (a, b, c) = matrix / (tf.norm(matrix) + 1e-12), _QUINTIC
    for _ in range(5):
        gram = tf.matmul(x, x, transpose_b=True)
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x
