"""Several updates in one compiled call: for each minibatch the gradient, the optimizer, and the target's move."""

import math

import numpy as np

from tf_a3c.config.notices import quietly
from tf_a3c.core.algorithm import Algorithm, Polyak
from tf_a3c.core.gradients import Gradient, Traced
from tf_a3c.experience.records import Snapshot
from tf_a3c.models.backend import Compiled, Tensor, specs_like, tf
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.models.networks import Networks
from tf_a3c.models.optimizer import SharedOptimizer

Carried = tuple[Tensor, Tensor, list[Tensor]]  # Updates done, their figures, and any target network.
_MOST_PRODUCTS_FOR_XLA = 1e8  # More than for a gradient alone, since it also fuses the optimizer and the target.


class CompiledUpdates(Traced):
    """It changes the global weights, so the server lets one thread in at a time."""

    def __init__(self, algorithm: Algorithm, networks: Networks, optimizer: SharedOptimizer) -> None:
        super().__init__(algorithm, networks)
        assert algorithm.minibatches
        self._optimizer = optimizer
        moves = self.target_rule
        self._polyak = moves if isinstance(moves, Polyak) else None
        rows, target = np.zeros(algorithm.minibatches(self.flags), np.int32), [networks.get_weights()] * bool(moves)
        scalings = self.blank_scaling, self.numbers(np.ones(2))
        xla = self.suits_xla(rows.shape[-1], _MOST_PRODUCTS_FOR_XLA)
        self._abreast = math.gcd(self.flags.updates_abreast, rows.shape[-2]) if xla else 1
        example = [self._arranged(rows), optimizer.rates(0), *scalings, *target, *self.arrays(self.spec)]
        specs = [tf.TensorSpec([None, None, *example[0].shape[2:]], tf.int32), *specs_like(*example[1:])]
        self._compiled = Compiled(self._trace, specs, networks.large, xla, self.flags.eager, loops=True)
        if not self.flags.eager:
            self.refuse_ignored_flags()
            with optimizer.untouched(), quietly():  # oneDNN logs an error for each type that it leaves to Eigen.
                self._compiled(*example)

    def __call__(
        self, snapshot: Snapshot, batch: tuple, rows: np.ndarray, rates: np.ndarray
    ) -> tuple[Gradient, list[np.ndarray] | None]:
        """The updates' mean figures, and the target network after them."""
        scaling, target = self.return_scaling(snapshot, batch.rewards), []  # type: ignore[attr-defined]
        if snapshot.target:  # In the online network's scale, or the two could not be averaged.
            target = [self.networks.rescaled(snapshot.target[0], snapshot.target[1], scaling)]
        numbers = self.numbers(scaling, snapshot.version, snapshot.changed_flags)
        fixed = [self._arranged(rows), rates, snapshot.observation_scaling, numbers]
        figures, *target = self._compiled(*fixed, *target, *self.arrays(batch))
        return self.read(None, figures, scaling, rows.size), [*target, scaling] if target else None

    def _arranged(self, rows: np.ndarray) -> np.ndarray:
        """[passes, rounds, abreast, size]. The gradients of a round are independent, so XLA can use a core for each."""
        updates, size = rows.shape[-2:]
        return rows.astype(np.int32).reshape(*rows.shape[:-2] or [1], updates // self._abreast, self._abreast, size)

    def _trace(self, rows: Tensor, rates: Tensor, scaling: Tensor, numbers: Tensor, *rest: Tensor) -> list[Tensor]:
        algorithm, tensors, (returns, seed, flags) = self.algorithm, iter(rest), self.unpack(numbers)
        target = [next(tensors)] if self.target_rule else []
        batch, optimizer = self.batch(tensors), self._optimizer

        def current(target: list[Tensor], done: Tensor = 0) -> LocalNetworks:
            local = LocalNetworks(self.networks, optimizer.weights(), scaling, returns, learning=True, seed=seed + done)
            if target:
                local.target = LocalNetworks(self.networks, target[0], scaling, returns, learning=True)
            return local

        def differentiate(batch: tuple, rows: Tensor, done: Tensor, target: list[Tensor]) -> tuple[Tensor, Tensor]:
            local = current(target, done)
            minibatch = type(batch)(*(tf.gather(x, rows) if x.shape.num_elements() else x for x in batch))
            local.live = getattr(minibatch, "live", None)
            learned = algorithm.gradient(flags, local, minibatch)
            # One NaN in the optimizer's statistics would never leave. The figures still tell of it.
            return tf.where(tf.math.is_finite(local.gradient_norm), learned.gradient, 0.0), self.figures(local, learned)

        def descend(gradient: Tensor, target: list[Tensor]) -> list[Tensor]:
            optimizer.descend(gradient, rates)
            if not (polyak := self._polyak):
                return target
            moved = polyak.moved(target[0], optimizer.flat_weights())
            return [moved if polyak.every == 1 else tf.where(optimizer.updates() % polyak.every == 0, moved, target[0])]

        def one_pass(done: Tensor, figures: Tensor, target: list[Tensor]) -> Carried:
            local, end = current(target), done + each
            local.initial = initial
            prepared = algorithm.prepare(flags, local, batch) if algorithm.prepare else batch

            def one_update(done: Tensor, figures: Tensor, target: list[Tensor]) -> Carried:
                abreast = tf.unstack(rows[done // each, done % each // self._abreast])
                found = [differentiate(prepared, it, done + i, target) for i, it in enumerate(abreast)]
                for gradient, its_figures in found:
                    done, figures, target = done + 1, figures.write(done, its_figures), descend(gradient, target)
                return done, figures, target

            return tf.while_loop(
                lambda done, *_: done < end, one_update, (done, figures, target), parallel_iterations=1
            )

        initial, each = current(target), tf.shape(rows)[1] * self._abreast
        count = tf.shape(rows)[0] * each
        start = tf.constant(0), tf.TensorArray(tf.float32, count), target
        _, figures, target = tf.while_loop(lambda done, *_: done < count, one_pass, start, parallel_iterations=1)
        return [tf.reduce_mean(figures.stack(), 0), *target]
