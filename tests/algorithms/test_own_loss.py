"""What the core does for a loss of the user's own, shown on the manual's."""

import dataclasses
import re

import numpy as np
import pytest

import tf_a3c
from tests import toys
from tests.helpers import ROOT, plan, random_snapshot
from tf_a3c.algorithms import rollout_spec
from tf_a3c.core.gradients import CompiledGradient
from tf_a3c.core.progress import Metrics
from tf_a3c.envs.task import Grouping
from tf_a3c.experience.collector import _with_idle_rows
from tf_a3c.experience.records import Episode
from tf_a3c.monitoring.diagnostics import Diagnostics

CODE = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.DOTALL)[1]
NO_BONUS = (" - flags.entropy_beta * entropy", "")
SMALL = {"t_max": 4, "envs_per_worker": 2, "hidden_sizes": 8}


def manuals(*edits):
    code, names = CODE, {"__name__": __name__}
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    exec(code, names)
    return names["AWR"]


class Rows:
    """A gradient, and a random rollout of which three steps in eight are idle."""

    def __init__(self, algorithm, **flags):
        planned = plan(toys.Drift, algo=algorithm, **SMALL | flags)
        networks = algorithm.networks(planned.config, dataclasses.replace(planned.task, grouping=Grouping(2, True)))
        self.compiled, self.snapshot = CompiledGradient(algorithm, networks), random_snapshot(networks)
        blank, rng = rollout_spec(planned.config, networks), np.random.default_rng(0)
        names = ("observations", "next_observations", "actions", "rewards")
        self.rollout = blank._replace(
            **{name: np.float32(rng.normal(size=getattr(blank, name).shape)) for name in names},
            discounts=blank.discounts + 0.9,
            live=np.array([[1, 1], [0, 1], [1, 0], [1, 0]], bool),
            truncated=np.array([[1, 0], [0, 1], [0, 0], [0, 0]], bool),
            starts=np.array([[1, 1], [0, 0], [1, 0], [0, 0]], bool),
        )

    def gradient(self, scribbled=None):
        rollout = type(self.rollout)(*(array.copy() for array in self.rollout))
        if scribbled is not None:
            rollout.observations[scribbled] += 0.7
            rollout.actions[scribbled] -= 2
        return self.compiled(self.snapshot, _with_idle_rows(rollout)).flat


@pytest.mark.parametrize("flags", [{}, {"lstm": True, "lstm_size": 4}])
def test_idle_rows_teach_nothing(flags):
    rows = Rows(manuals(), **flags)
    gradient, live = rows.gradient(), rows.rollout.live
    np.testing.assert_allclose(rows.gradient(scribbled=~live), gradient, atol=1e-5)
    assert np.abs(rows.gradient(scribbled=live) - gradient).max() > 1e-2
    live[:] = False
    assert not rows.gradient().any()


def test_the_manuals_loss_obeys_entropy_beta():
    assert np.abs(np.subtract(*(Rows(manuals(), entropy_beta=beta).gradient() for beta in (0, 0.5)))).max() > 1e-2


@pytest.mark.parametrize(("edits", "flag"), [([NO_BONUS], "entropy_beta"), ([], "saturation_weight")])
def test_a_flag_that_the_loss_never_reads_is_refused(train, edits, flag):
    with pytest.raises(tf_a3c.UsageError, match=f"--{flag} would be ignored"):
        train(toys.Drift, algo=manuals(*edits), max_steps=16, **SMALL, **{flag: 0.5})


def test_a_loss_may_ignore_a_flag_that_was_not_given_and_log_what_it_likes(train):
    logs = '{"value_loss": value_loss, "entropy": entropy}'
    counted = '{"error_variance": value_loss, "ends": tf.math.count_nonzero(rollout.terminated), "constant": 2}'
    result = train(toys.Drift, algo=manuals(NO_BONUS, (logs, counted)), max_steps=600, deterministic=True, **SMALL)
    assert result.summary["updates"] > 50


@pytest.mark.parametrize(
    ("name", "value", "warnings"),
    [
        ("entropy", 0, ["entropy collapse"]),
        ("entropy", 0.6, []),
        ("saturation", 1, ["saturated actions"]),
        ("error_variance", 1, []),
        ("return_variance", 1, []),
        ("anything", 1, []),
    ],
)
def test_a_lone_statistic_is_averaged_and_gives_only_its_own_warning(name, value, warnings):
    planned = plan(toys.Match)
    failing = [Episode(number, 0, 0, 0.0, 1, number % 2, {}) for number in range(100)]
    metrics = Metrics(failing, sums={name: 2000 * value, "staleness": 0}, updates=2000)
    assert metrics.means() == {name: value, "staleness": 0}
    said = Diagnostics(planned.config, planned.task.actions, resumed=False).observe(metrics, progress=0.5)
    assert [line.split(":")[0] for line in said] == warnings


def test_the_two_variances_together_become_the_share_that_is_explained():
    means = Metrics(sums={"error_variance": 2, "return_variance": 8}, updates=2).means()
    assert means == {"explained_variance": pytest.approx(0.75)}
