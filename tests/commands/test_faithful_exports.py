"""Each export acts as training does on tasks where that is easy to get wrong. Random weights hide no mistake."""

import json
import re

import gymnasium as gym
import keras
import numpy as np
import onnxruntime
import pytest
import tf_keras
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from tests import networks, pitfalls, toys
from tests.helpers import ROOT, long, long_except, plan, random_snapshot
from tf_a3c import UsageError, evaluate, export, load_policy, play
from tf_a3c.envs import spaces
from tf_a3c.exporting import comparison, formats
from tf_a3c.models import choosing
from tf_a3c.models.acting import ActorFactory
from tf_a3c.saving import exports, fitted_actor, keras_models, saved_policy

EVERY_FORMAT = ["a.h5", "a.weights.h5", "a.keras", "served", "a.tflite", "a.onnx", "old.h5 --format=keras2"]
VECTOR = Box(-1, 1, (2,))


class Spaces(gym.Env):
    def __init__(self, observed, acted, mask=None):
        self.observation_space, self.action_space, self.mask = observed, acted, mask
        observed.seed(0)

    def see(self):
        seen = self.observation_space.sample()
        return seen | {"action_mask": self.mask(self.np_random)} if self.mask else seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.see(), {}

    def step(self, action):
        return self.see(), 0.0, True, False, {}


class Exported:
    """An export in `folder`, and the trainer that wrote it."""

    def __init__(self, folder, observed, acted, mask=None, scaling=None, sample=False, size=0.5, **flags):
        the_plan = plan(lambda: Spaces(observed, acted, mask), hidden_sizes=6, **flags)
        self.folder, self.task, self.env = folder, the_plan.task, the_plan.make_env()
        self.networks = the_plan.algorithm.networks(the_plan.config, self.task)
        snapshot = random_snapshot(self.networks, size)
        scaling = snapshot.observation_scaling if scaling is None else scaling
        scaling = np.array(scaling, self.task.observations.scaling_dtype)
        self.snapshot = snapshot._replace(observation_scaling=scaling, sample=sample)
        exports.write(folder, self.networks, self.snapshot, the_plan.settings, None)
        self.policy = load_policy(folder, trust=True)
        self.model = keras.models.load_model(
            folder / "actor.h5", {"Gate": networks.Gate, "wiggle": networks.wiggle}, compile=False
        )

    def outputs(self, seen):
        forward = ActorFactory(self.networks).load(self.snapshot, np.zeros(0, np.float32))
        return forward(self.task.observations.checked_batch(seen), np.zeros((len(seen), 0), np.float32))[0]

    def trained(self, seen, masks=None):
        layout = self.task.actions
        return layout.decode(choosing.greedy(layout, self.outputs(seen), masks and layout.encode_masks(masks)))

    def write(self, *outs):
        """The exit statuses. Each is 0 only if the file, loaded again, acted as the policy does."""
        return [export.main([f"--run_dir={self.folder}", *f"--out={self.folder}/{out}".split()]) for out in outs]

    def keras2(self):
        model = tf_keras.models.model_from_json((self.folder / "old.json").read_text())
        model.load_weights(str(self.folder / "old.h5"))
        return model

    def onnx(self, **inputs):
        return onnxruntime.InferenceSession(self.folder / "a.onnx").run(None, inputs)


def batch(space, seen):
    return spaces.nest(space, (np.array([spaces.pick(it, path) for it in seen]) for path, _ in spaces.leaves(space)))


def test_a_constant_has_no_effect_and_an_outlier_is_clipped(tmp_path):
    it = Exported(tmp_path, Box(-99, 99, (3,)), VECTOR, scaling=[[0.5, 60, 0], [2, 0, 0]], size=0.2)
    seen = np.float32([[1, 60, 0], [1, 59, 1e30], [5.5, 60, 0], [90, 60, 0]])
    expected = it.trained(seen)
    assert it.write(*EVERY_FORMAT) == [0] * 7 and np.ptp(expected, axis=0).max() > 0.01
    for found in (it.policy.act_batch(seen), it.model(seen), it.keras2()(seen)[0], it.onnx(observation=seen)[0]):
        np.testing.assert_allclose(found, expected[[0, 0, 2, 2]], atol=1e-5)


@pytest.mark.long
def test_differences_that_only_float64_holds_survive(tmp_path, capfd):
    it = Exported(tmp_path, Box(0, 2e9, (2,), np.float64), VECTOR, scaling=[[1e9 + 0.5, 7], [2, 0]])
    seen = np.array([[1e9, 7], [1e9 + 1, 8]])
    expected = it.trained(seen)
    assert it.write(*EVERY_FORMAT) == [0, 0, 0, 0, 2, 0, 0] and np.ptp(expected, axis=0).max() > 0.01
    assert "litert has no float64" in capfd.readouterr().err
    for found in (it.policy.act_batch(seen), it.model(seen), it.keras2()(seen)[0], it.onnx(observation=seen)[0]):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert it.policy.value(seen[0]) != it.policy.value(seen[1])


@pytest.mark.parametrize(("mean", "dtype"), [(1.1, "float32"), (1e9 + 0.5, "float64")])
def test_only_the_parts_that_need_float64_take_it(tmp_path, mean, dtype):
    space = Dict(a=Box(0, 2e9, (1,), np.float64), b=Box(0, 2e6, (1,)), c=Discrete(2))
    it = Exported(tmp_path, space, VECTOR, scaling=[[mean, 1e6 + 0.03, 0, 0], [2, 3, 1, 1]])
    assert [x.dtype for x in it.model.inputs] == [dtype, "float32", "int32"] and it.write("a.onnx") == [0]
    seen = [{"a": np.array([mean + n]), "b": np.float32([1e6 + n]), "c": n} for n in (0, 1)]
    np.testing.assert_allclose(it.model(batch(space, seen)), it.trained(seen), atol=1e-5)
    found = fitted_actor.read(it.model, tmp_path, it.task).observation_scaling
    np.testing.assert_allclose(found - it.snapshot.observation_scaling, 0, atol=1e-6)


def test_keras_2_keeps_a_float32_feature_that_is_far_from_zero(tmp_path):
    it = Exported(tmp_path, Box(0, 2e6, (1,)), VECTOR, scaling=[[1e6 + 0.5], [2]])
    seen = np.float32([[1e6], [1e6 + 1]])
    assert it.write("old.h5 --format=keras2") == [0]
    np.testing.assert_allclose(it.keras2()(seen)[0], it.trained(seen), atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_scaled_actions_are_only_clipped_and_whole_ones_are_rounded(tmp_path, dtype):
    space = Box(np.array([-100, 0, 2], dtype), np.array([100, 50, 7], dtype), dtype=dtype)
    it = Exported(tmp_path, VECTOR, space, action_scale=6, size=1)
    seen = np.random.default_rng(0).normal(0, 3, (200, 2)).astype(np.float32)
    expected = it.trained(seen)
    assert it.write("a.tflite", "a.onnx", "served", "old.h5 --format=keras2") == [0] * 4
    assert 0 < np.mean((expected == space.low) | (expected == space.high)) < 0.9
    for found in map(np.array, (it.model(seen), it.keras2()(seen)[0], it.onnx(observation=seen)[0])):
        np.testing.assert_allclose(found, expected, atol=1e-3)
        assert (found >= space.low).all() and (found <= space.high).all()


@pytest.mark.long
@pytest.mark.parametrize(("network", "side"), [("small", 24), ("slim", 40)])
def test_padded_convolutions_of_colour_frames(tmp_path, network, side):
    flags = {"network": network, "frame_size": side, "frame_stack": 2, "size": 0.05}
    it = Exported(tmp_path, Box(0, 255, (48, 48, 3), np.uint8), Discrete(3), **flags)
    assert "ZeroPadding2D" in it.model.to_json() and it.write("old.h5 --format=keras2", "a.tflite") == [0, 0]
    seen = np.array([it.env.reset(seed=seed)[0] for seed in range(3)])
    assert seen.shape == (3, 2, side, side, 3)
    np.testing.assert_allclose(it.keras2()(np.float32(seen)), it.outputs(seen), atol=1e-5)
    assert [it.policy.act(frames) for frames in seen] == it.trained(seen)


def flags(rng, size, dtype=np.int8):
    return (rng.permutation(size) < rng.integers(1, size + 1)).astype(dtype)


MASKS = {  # The actions, the mask's space, a mask, and flags.
    "discrete": (Discrete(5, start=2), MultiBinary(5), lambda rng: flags(rng, 5), {}),
    "q-values": (Discrete(5), Box(0, 1, (5,)), lambda rng: flags(rng, 5, np.float32) / 4, {"algo": "dqn"}),
    "flat": (MultiDiscrete([2, 3]), MultiDiscrete([2] * 5), lambda rng: np.hstack([flags(rng, 2), flags(rng, 3)]), {}),
    "tuple": (MultiDiscrete([2, 3]), Tuple([MultiBinary(2), MultiBinary(3)]), lambda r: (flags(r, 2), flags(r, 3)), {}),
    "rows": (Tuple([Discrete(3)] * 2), MultiBinary([2, 3]), lambda rng: np.stack([flags(rng, 3), flags(rng, 3)]), {}),
    "bits that may be on": (MultiBinary(4), MultiBinary(4), lambda rng: rng.random(4) < 0.5, {}),
    "bits that are fixed": (MultiBinary(4), Box(0, 2, (4,), np.int8), lambda rng: rng.integers(3, size=4), {}),
    "nested": (
        toys.Nested.action_space,
        Dict([("pair", Tuple([MultiBinary(2), MultiBinary(3)])), ("bits", Box(0, 1, (2,), bool))]),
        lambda rng: {"pair": (flags(rng, 2), flags(rng, 3)), "bits": rng.random(2) < 0.5},
        {},
    ),
}


@pytest.mark.parametrize("kind", long_except(MASKS, "discrete", "bits that may be on"))
def test_a_mask_in_the_observation_is_obeyed(tmp_path, kind):
    acted, mask_space, mask, more = MASKS[kind]
    space = Dict([("place", VECTOR), ("action_mask", mask_space)])
    it = Exported(tmp_path, space, acted, mask, **more)
    seen = [it.env.reset(seed=seed)[0] for seed in range(60)]
    expected, outputs = it.trained(seen, [each["action_mask"] for each in seen]), it.model(batch(space, seen))
    assert repr(expected) != repr(it.trained(seen))
    for path, leaf in spaces.leaves(acted):
        found = np.array(spaces.pick(outputs, path))
        if not isinstance(leaf, Box):
            counts, starts = spaces.categories(leaf)
            found = starts + np.transpose([x.argmax(1) for x in np.split(found, np.cumsum(counts)[:-1], axis=1)])
        np.testing.assert_allclose(found, [np.ravel(spaces.pick(action, path)) for action in expected], atol=1e-5)
    outs = EVERY_FORMAT[:-1] if kind == "nested" else ["a.onnx"]
    assert it.write(*outs) == [0] * len(outs)


def test_the_self_check_sees_a_mask_that_is_ignored(tmp_path):
    acted, mask_space, mask, _ = MASKS["discrete"]
    it = Exported(tmp_path, Dict(action_mask=mask_space), acted, mask)
    saved = saved_policy.read(tmp_path / "actor.h5")
    assert comparison.largest_gap(saved, formats._keras_runner(saved, keras_models.load(saved))) == 0
    assert comparison.largest_gap(saved, lambda arrays: [it.outputs({"action_mask": arrays[0]})]) > 0.1


HALF_OPEN = Box(np.float32([-1, 0, -100]), np.float32([3, np.inf, 100]))


@pytest.mark.parametrize("flags", [{}, long({"state_dependent_std": True}), long({"algo": "sac"})], ids=str)
def test_a_drawing_model_draws_as_training_does(tmp_path, flags):
    it = Exported(tmp_path, VECTOR, HALF_OPEN, action_scale=2, **flags)
    outs = EVERY_FORMAT if "algo" in flags else ["a.h5", "a.tflite", "a.onnx", "old.h5 --format=keras2"]
    assert it.write(*(f"{out} --sample" for out in outs)) == [0] * len(outs)
    seen, layout = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32), it.task.actions
    draw = choosing.SAMPLERS[it.networks.distribution]
    expected = layout.decode(draw(layout, np.random.default_rng(1), it.outputs(seen), None))
    noise = np.float32(np.random.default_rng(1).standard_normal((50, 3), np.float32 if "algo" in flags else float))
    model = keras.models.load_model(tmp_path / "a.h5", compile=False)
    for found in (model([seen, noise]), it.keras2()([seen, noise]), it.onnx(observation=seen, noise=noise)[0]):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(model([seen, 0 * noise]), it.model(seen), atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("flags", [{"lstm": True, "lstm_size": 3}, {"network": networks.gated}], ids=["lstm", "own"])
def test_a_drawing_model_of_nested_spaces(tmp_path, flags):
    it = Exported(tmp_path, toys.Nested.observation_space, toys.Nested.action_space, **flags)
    assert it.write("a.h5 --sample --trust", "a.onnx --sample --trust") == [0, 0]


def test_the_manuals_deployment_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (ROOT / "docs/exports.md").read_text("utf-8"), {}
    pendulum = Exported(tmp_path / "runs/pendulum", VECTOR, Box(-2, 2, (1,))).policy
    cartpole = Exported(tmp_path / "runs/cartpole", VECTOR, Discrete(4), size=0.3).policy
    commands = re.findall(r"tf_a3c.export (--run_dir=runs/[a-z].*)", page)
    assert [export.main(command.split()) for command in commands] == [0] * 3
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    seen, rng = [0.5, -0.5], np.random.default_rng([0, 1])
    pendulum.reset(0)  # Which seeds it as `rng` is.
    for _ in range(9):
        np.testing.assert_allclose(names["draw"](seen, rng), pendulum.act(seen, sample=True), atol=1e-5)
    mask = np.arange(4) != cartpole.act(seen)
    assert [names["choose"](seen), names["choose"](seen, mask)] == [cartpole.act(seen), cartpole.act(seen, mask)]
    shares = np.bincount([names["choose"](seen, mask, rng) for _ in range(4000)], minlength=4) / 4000
    assert shares == pytest.approx(cartpole.probabilities(seen, mask), abs=0.03) and not shares[~mask].any()


def test_export_says_how_to_draw(tmp_path, capfd):
    assert Exported(tmp_path / "box", VECTOR, VECTOR, sample=True).write("a.h5") == [0]
    assert "export it with --sample" in capfd.readouterr().out
    assert Exported(tmp_path / "choice", VECTOR, Discrete(2)).write("a.h5 --sample") == [2]
    assert Exported(tmp_path / "ddpg", VECTOR, VECTOR, algo="ddpg").write("a.h5 --sample") == [2]
    assert re.search("gives scores.*\n.*is deterministic", capfd.readouterr().err)


def test_keras_2_gives_the_true_state_dependent_std(tmp_path):
    it = Exported(tmp_path, VECTOR, Box(-5, 5, (1,)), state_dependent_std=True)
    seen = np.float32([[0, 1], [-1, 0.5]])
    assert it.write("old.h5 --format=keras2") == [0]
    np.testing.assert_allclose(it.keras2()(seen)[1], 5 * (np.log1p(np.exp(it.outputs(seen)[:, 1:])) + 0.01), rtol=1e-5)


@pytest.mark.parametrize("way", ["model", long("fitted.h5"), long("fitted.keras")])
def test_a_keras_actor_starts_a_run_with_its_own_scales_and_order(train, tmp_path, way):
    observed = [("z", Box(0, 2e9, (2,), np.float64)), ("a", Dict([("y", Discrete(2)), ("x", VECTOR)]))]
    acted = [("wide", Box(-100, 100, (1,))), ("narrow", Box(-1, 1, (1,)))]
    scaling = [[1e9 + 0.5, 7, 0, 0, 0.1, 0.2], [2, 0, 1, 1, 2, 3]]
    it = Exported(tmp_path, Dict(observed), Dict(acted), scaling=scaling, action_scale=0.5)
    start = it.policy.actor
    if "." in way:
        start.save(start := tmp_path / way)
    swapped = Dict([("a", Dict(x=VECTOR, y=Discrete(2))), ("z", Box(1e9, 1e9 + 1, (2,), np.float64))])
    swapped["z"].low[1] = swapped["z"].high[1] = 7
    still = {"max_steps": 20, "actor_warmup": 10**6}
    run = train(lambda: Spaces(swapped, Dict(acted[::-1])), init_from=start, **still)
    for seen in (swapped.sample() for _ in range(5)):
        before, after = it.policy.act(seen), load_policy(run.run_dir).act(seen)
        np.testing.assert_allclose([after[key] for key in before], list(before.values()), atol=1e-3)
    with pytest.raises(UsageError, match="has the parts a.x, a.y, z, but this environment has b, z"):
        train(lambda: Spaces(Dict(z=VECTOR, b=Box(0, 1, (4,))), Dict(acted)), init_from=start)


@pytest.mark.parametrize("flags", [{}, {"lstm": True, "lstm_size": 3}], ids=str)
def test_a_keras_actor_with_masks_tells_its_order_of_parts(tmp_path, flags):
    acted, mask_space, mask, _ = MASKS["nested"]
    space = Dict([("place", VECTOR), ("action_mask", mask_space)])
    it = Exported(tmp_path, space, acted, mask, **flags)
    other = it.task.laid_out(3, None, (Dict(dict(space)), Dict([*acted.items()][::-1])))
    found = fitted_actor.read(it.model, tmp_path, other).task
    assert found.observations.spans == it.task.observations.spans != other.observations.spans
    assert list(found.actions.space) == list(acted)


def test_a_batch_of_nested_masks_is_obeyed(tmp_path):
    acted, mask_space, mask, _ = MASKS["nested"]
    it = Exported(tmp_path, space := Dict(action_mask=mask_space), acted, mask)
    seen = [it.env.reset(seed=seed)[0] for seed in range(9)]
    assert repr(it.policy.act_batch(batch(space, seen))) == repr(it.policy.act_batch(seen))


def test_an_older_keras_actor_has_no_action_scale():
    policy = load_policy(ROOT / "tests/fixtures/run_v3_wide_bounds")
    task = plan(pitfalls.WideBounds, action_scale=1).task
    assert fitted_actor.read(policy.actor, ROOT, task).task.actions.scale is None


def test_a_policy_draws_by_default_if_training_found_that_better(train, capsys):
    run_dir = train(pitfalls.AliasedCorridor, eval_sample=True, max_steps=50).run_dir
    policy = load_policy(run_dir)
    for sample, kinds in ((None, 2), (True, 2), (False, 1)):
        assert len({policy.act([0], sample=sample) for _ in range(60)}) == kinds
        assert len(set(policy.act_batch(np.zeros((60, 1)), sample=sample))) == kinds
    assert evaluate(policy)["mean_return"] > -50 and evaluate(policy, sample=False)["mean_return"] == -100
    capsys.readouterr()
    for flags, stuck in (([], False), (["--sample"], False), (["--nosample"], True)):
        assert play.main([f"--run_dir={run_dir}", "--json", *flags]) == 0
        assert (json.loads(capsys.readouterr().out)["mean_return"] == -100) == stuck
    older = load_policy(ROOT / "tests/fixtures/run_v3_wide_bounds")
    assert len(np.unique(older.act_batch(np.zeros((9, 1))), axis=0)) == 1


class Wage(toys.Toy):
    """Pays `wage` and 1 more at every other step, for ever or until step `last`."""

    observation_space, action_space = Discrete(2), Discrete(2)

    def __init__(self, wage=0, last=None):
        self.wage, self.last = wage, last

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.steps, self.cell = 0, int(self.np_random.integers(2))
        return self.cell, {}

    def step(self, action):
        reward, self.cell, self.steps = self.wage + self.cell, 1 - self.cell, self.steps + 1
        return self.cell, float(reward), self.steps == self.last, self.steps == 10, {}


@pytest.mark.parametrize(
    ("wage", "last", "flags", "values"),
    [
        long(0, None, {"reward_shift": 3, "reward_scale": 0.5}, [2 / 3, 4 / 3]),  # V₀ = V₁ / 2, and V₁ = 1 + V₀ / 2.
        (1000, None, {}, [2000 + 2 / 3, 2000 + 4 / 3]),
        long(1000, 1, {}, [1000, 1001]),
        (0, 3, {"reward_shift": 3}, None),
        long(0, 3, {"reward_shift": 3, "algo": "dqn", "warmup_steps": 0}, None),
        long(1000, 3, {}, None),
    ],
)
def test_values_are_true_or_refused(train, wage, last, flags, values):
    small = {"algo": "a3c", "gamma": 0.5, "envs_per_worker": 4, "t_max": 4, "deterministic": True}
    run = train(Wage, env_kwargs={"wage": wage, "last": last}, max_steps=4000 if values else 100, **small | flags)
    policy = load_policy(run.run_dir)
    assert bool(policy.description["reward_offset"]) == bool(wage)
    if values:
        assert [policy.value(0), policy.value(1)] == pytest.approx(values, abs=0.05)
    else:
        with pytest.raises(UsageError, match="no values in the environment's units"):
            policy.value(0)
