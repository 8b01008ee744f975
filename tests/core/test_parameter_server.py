import concurrent.futures
import dataclasses

import numpy as np
import pytest

from tests import toys
from tests.helpers import plan
from tf_a3c import RunError
from tf_a3c.algorithms import a3c
from tf_a3c.core.parameter_server import ParameterServer
from tf_a3c.core.progress import Progress
from tf_a3c.core.worker import Worker
from tf_a3c.core.worker_factory import WorkerFactory
from tf_a3c.experience.moments import Moments
from tf_a3c.experience.records import Report
from tf_a3c.models import muon
from tf_a3c.models.local_networks import LocalNetworks
from tf_a3c.runtimes.stop import Stop

RMSPROP = {"optimizer": "rmsprop", "optimizer_decay": 0.99, "optimizer_epsilon": 0.1, "anneal_lr": False}


def make_server(env=toys.Match, **flags):
    the_plan = plan(env, hidden_sizes=4, **flags)
    return ParameterServer(
        the_plan.algorithm,
        the_plan.algorithm.networks(the_plan.config, the_plan.task),
        Progress(the_plan.config, Stop()),
    )


def step_taken(server, worker=0, steps=0):
    before = server.pull().weights
    return before - server.push(np.ones_like(before), Report(worker, steps=steps)).weights


def test_statistics_are_shared_and_rates_are_separate():
    server = make_server(actor_lr=1, critic_lr=0.5, **RMSPROP)
    first, second, spans = (
        step_taken(server, worker=0),
        step_taken(server, worker=1),
        server.networks.layout.spans,
    )
    np.testing.assert_allclose(first[spans["actor"]], 1 / np.sqrt(0.01 + 0.1), rtol=1e-5)
    np.testing.assert_allclose(first[spans["critic"]], 0.5 / np.sqrt(0.01 + 0.1), rtol=1e-5)
    # With statistics of its own, the second worker would have stepped as far as the first.
    np.testing.assert_allclose(second[spans["actor"]], 1 / np.sqrt(0.0199 + 0.1), rtol=1e-5)
    np.testing.assert_array_equal(server.networks.get_weights(), server.pull().weights)


def test_adam_starts_unbiased_and_anneals_linearly():
    server = make_server(optimizer="adam", actor_lr=0.1, critic_lr=0.1, max_steps=100)
    steps = [step_taken(server, steps=25)[0] for _ in range(4)]
    np.testing.assert_allclose(steps, [0.1, 0.075, 0.05, 0.025], rtol=1e-3)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3)])
def test_muon_keeps_a_matrixs_directions_and_evens_out_its_singular_values(shape):
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=shape), full_matrices=False)
    found = u.T @ muon.orthogonalised(np.float32(u @ np.diag([100, 10, 1]) @ vt)).numpy() @ vt.T
    np.testing.assert_allclose(found, np.diag(np.diag(found)), atol=1e-3)
    np.testing.assert_allclose(np.diag(found), 1, atol=0.35)


def test_muon_moves_hidden_kernels_and_adam_the_rest():
    steps = {}
    for optimizer in ("adam", "muon"):
        server = make_server(optimizer=optimizer, actor_lr=0.1)
        before = server.pull().weights
        after = server.push(np.ones_like(before), Report(0)).weights
        steps[optimizer] = server.networks.layout.split(before - after)["actor"]
    (kernel, *rest), (_, *adams) = steps["muon"], steps["adam"]
    # A [1, 4] gradient has one singular value, and five rounds of the quintic take it from 1 to 0.696.
    np.testing.assert_allclose(kernel, 0.1 * muon.SIZE * 0.696, rtol=0.01)
    np.testing.assert_equal(rest, adams)


def test_muon_takes_a_convolutions_window_for_its_inputs():
    server = make_server(toys.Pictures, optimizer="muon", network="small", frame_size=24, actor_lr=0.1)
    kernel, bias, *_ = server.networks.layout.split(step_taken(server))["trunk"]
    # As [inputs, 16], this gradient has one singular value, which is shared among all of its entries.
    assert kernel.ndim == 4 and kernel.shape[-1] == 16
    np.testing.assert_allclose(kernel, 0.1 * muon.SIZE * 0.696 / 16**0.5, rtol=0.01)
    np.testing.assert_allclose(bias, 0.1, rtol=0.01)


def test_concurrent_pushes_lose_no_update():
    server = make_server(actor_lr=2**-10, critic_lr=2**-10, **{**RMSPROP, "optimizer_decay": 0, "optimizer_epsilon": 3})
    before = server.pull().weights

    def push(worker):
        return [server.push(np.ones_like(before), Report(worker, steps=1)) for _ in range(150)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        snapshots = sorted(sum(pool.map(push, range(8)), []), key=lambda snapshot: snapshot.version)
    assert [snapshot.version for snapshot in snapshots] == list(range(1, 1201)) and server.progress.steps == 1200
    for snapshot in snapshots:  # Each holds exactly the updates that its version counts.
        np.testing.assert_allclose(before - snapshot.weights, snapshot.version * 2**-11, atol=2**-13)


def test_more_workers_add_no_slots_and_no_traces():
    traces, gradient = [], a3c.gradient
    counted = dataclasses.replace(a3c.A3C, gradient=lambda *arguments: traces.append(1) or gradient(*arguments))
    server = make_server(algo=counted, normalize_returns=False)
    factory = WorkerFactory(server.algorithm, server.networks, plan(toys.Match).make_env, lambda: False)
    slots = list(map(id, server.optimizer.keras_optimizer.variables))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: Worker(factory, server, index, 0).step(), range(4)))
    assert server.progress.updates == 4
    assert list(map(id, server.optimizer.keras_optimizer.variables)) == slots
    assert len(slots) == 2 * len(server.networks.variables) + 2  # Two moments each, a count and a rate.
    assert len(traces) == 1


def test_racing_pushes_publish_weights_in_the_scale_that_goes_with_them():
    server = make_server(hogwild=True)

    def value(snapshot):
        local = LocalNetworks(server.networks, snapshot.weights, snapshot.observation_scaling, snapshot.return_scaling)
        return float(local.value(local.see(np.float32([[1]])))[0])

    def push(worker):
        moments = (Moments(1000, 3.0 * n * (-1) ** worker, 1.0 + n) for n in range(40))
        return [server.push(np.zeros_like(first.weights), Report(worker, return_moments=m)) for m in moments]

    first = server.push(None, Report(0, return_moments=Moments(10, 5.0, 4.0)))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        snapshots = sum(pool.map(push, range(8)), [])
    np.testing.assert_allclose([value(snapshot) for snapshot in snapshots[::4]], value(first), atol=0.01)


def test_staleness_counts_the_updates_in_between():
    server = make_server()
    for _ in range(3):
        server.push(np.zeros_like(server.pull().weights), Report(0, version=0))
    assert server.progress.total_staleness == 0 + 1 + 2


def test_a_non_finite_gradient_never_reaches_the_optimizer():
    server = make_server()
    with pytest.raises(RunError, match="worker 3, step 8: gradient is nan"):
        server.push(np.full_like(server.pull().weights, np.nan), Report(3, steps=8))
    assert np.isfinite(step_taken(server)).all()


@pytest.mark.parametrize("flags", [{}, {"algo": "dqn"}, {"algo": "dqn", "dueling": True}])
def test_new_return_statistics_leave_the_values_as_they_were(flags):
    server = make_server(**flags)

    def values(snapshot):
        local = LocalNetworks(server.networks, snapshot.weights, snapshot.observation_scaling, snapshot.return_scaling)
        features = local.see(np.float32([[0], [1], [-4]]))
        return local.action_values(features) if flags else local.value(features)

    before = server.push(None, Report(0, return_moments=Moments(10, 5.0, 4.0)))
    after = server.push(np.zeros_like(before.weights), Report(0, return_moments=Moments(10, -20.0, 100.0)))
    assert after.return_scaling[1] > 5 * before.return_scaling[1]
    np.testing.assert_allclose(values(after), values(before), atol=1e-5)


def test_the_target_is_copied_on_the_global_step_count():
    server, copied = make_server(algo="q1", target_steps=10), []
    for worker in range(8):
        snapshot = server.push(np.ones_like(server.pull().weights), Report(worker, steps=4))
        copied.append(np.array_equal(snapshot.target[0], snapshot.weights))
    assert copied == [False, False, True, False, True, False, False, True]  # At 12, 20 and 32 steps.


def test_a_soft_target_moves_by_tau():
    server = make_server(toys.Drift, algo="ddpg", tau=0.25)
    before = server.pull().weights
    after = server.push(np.ones_like(before), Report(0))
    np.testing.assert_allclose(after.target[0], 0.75 * before + 0.25 * after.weights, atol=1e-7)
