"""Atari on the real emulator, with real games and two tiny ROMs of our own."""

import gymnasium as gym
import numpy as np
import pytest

from tests.experience.test_collector import SNAPSHOT, Constant
from tests.helpers import collector_for, plan, random_snapshot
from tf_a3c import play, plot
from tf_a3c.core.gradients import CompiledGradient
from tf_a3c.envs.atari_vector import NativeAtari
from tf_a3c.envs.vector import LocalVectorEnv
from tf_a3c.models import backend
from tf_a3c.runtimes import hosting
from tf_a3c.saving import exports, resuming

FIRE = 1
TINY = {"network": "small", "frame_size": 24, "workers": 1, "envs_per_worker": 1}


def rom(setup, on_fire):
    """A 6502 program. It runs `on_fire` in each frame that the button is down, then draws the count n at $80.

    Odd frames light the top half and even ones the bottom, as brightly as (n + 1) // 4.
    """
    start = bytes.fromhex("78 D8 A2 00 8A 95 00 E8 D0 FB" + setup)  # Clear memory.
    action = bytes.fromhex(on_fire)
    frame = bytes.fromhex(
        "A9 02 85 00 85 02 85 02 85 02 A9 00 85 00"  # Vertical sync.
        f"24 0C 30 {len(action):02X} {on_fire}"  # Skip `on_fire` if the button is up.
        "A6 80 E8 8A 4A 29 0E 85 81"  # The brightness.
        "A5 80 4A A9 00 90 02 A5 81 85 09 A2 82 85 02 CA D0 FB"  # The top half.
        "45 81 85 09 A2 81 85 02 CA D0 FB"  # The bottom half.
        f"4C {len(start):02X} F0"
    )
    return (start + frame).ljust(4092, b"\xea") + bytes.fromhex("00 F0 00 F0")


# The emulator reads scores and lives where the game of the file's name keeps them.
ROMS = {
    # n starts at 14; a frame adds 1 to n, and n to the score.
    "pong": rom("A9 0E 85 80", "E6 80 A5 8E 18 65 80 85 8E"),
    # Three lives; every eighth frame scores 10 and takes one.
    "space_invaders": rom("A9 03 85 C9", "E6 80 A5 80 29 07 D0 09 A5 E8 18 69 10 85 E8 C6 C9"),
}


@pytest.fixture
def own_roms(tmp_path, monkeypatch):
    for name, data in ROMS.items():
        (tmp_path / f"{name}.bin").write_bytes(data)
    monkeypatch.setattr("ale_py.roms.get_rom_path", lambda name: tmp_path / f"{name}.bin")


def test_a_game_that_pays_its_frame_number(own_roms):
    env = plan("PongNoFrameskip-v4", noop_max=0, deterministic=True).make_env()
    for _ in range(2):  # A reset leaves nothing of the game before.
        first, _ = env.reset()
        stacks, rewards = zip(*(env.step(FIRE)[:2] for _ in range(3)))
        assert rewards == (15 + 16 + 17 + 18, 82, 98)
        assert (first == first[0]).all() and first.max() > 0
        top, bottom = stacks[-1][:, 10, 42].astype(int), stacks[-1][:, 70, 42].astype(int)
        assert (np.diff(bottom) > 0).all()  # Oldest first.
        assert (top[1:] == bottom[1:]).all()  # The maximum of an odd frame and an even one.
        np.testing.assert_array_equal(stacks[0][:3], first[1:])


def test_without_max_pooling_half_of_that_game_is_dark(own_roms):
    env = plan("PongNoFrameskip-v4", noop_max=0, max_pool=False, deterministic=True).make_env()
    env.reset()
    frame = env.step(FIRE)[0][-1]
    assert frame[10, 42] == 0 < frame[70, 42]


def test_lives_and_clipping_shape_learning_but_not_the_score(own_roms):
    the_plan = plan("SpaceInvadersNoFrameskip-v4", noop_max=0, t_max=6, envs_per_worker=1)
    rollout, report = collector_for(the_plan, Constant(FIRE)).collect(SNAPSHOT)
    assert rollout.rewards.ravel().tolist() == rollout.terminated.ravel().tolist() == [0, 1] * 3
    assert rollout.starts.ravel().tolist() == [1, 0, 0, 0, 0, 0]
    assert [episode[:2] for episode in report.episodes] == [(6, 30)]
    assert rollout.observations.dtype == np.uint8


@pytest.mark.parametrize(
    ("name", "sticky"), [("ALE/Pong-v5", 0.25), ("Pong-v0", 0.25), ("Pong-v4", 0), ("PongNoFrameskip-v4", 0)]
)
def test_a_step_is_four_frames_whatever_the_id(name, sticky):
    the_plan = plan(name)
    env = the_plan.make_env()
    start = env.reset(seed=0)[1]["frame"]
    assert [env.step(0)[-1]["frame"] for _ in range(100)][-1] - start == 400
    assert the_plan.settings["sticky_actions"] == sticky


def test_games_start_after_no_ops_and_end_at_the_frame_cap():
    env = plan("PongNoFrameskip-v4", max_episode_frames=100).make_env()
    starts = {env.reset(seed=0 if i == 0 else None)[1]["frame"] for i in range(20)}
    assert len(starts) > 5 and max(starts) <= 31
    while not (result := env.step(0))[3]:
        assert result[-1]["frame"] <= 131
    assert not result[2]


def lives_of_an_idler(steps, **flags):
    env = plan("BreakoutNoFrameskip-v4", **flags).make_env()
    lives = [env.reset(seed=0)[1]["lives"]]
    while lives[-1] and len(lives) < steps:
        lives.append(env.step(0)[-1]["lives"])
    return set(lives)


@pytest.mark.parametrize("cut", [True, False])
def test_every_ball_is_served_for_a_player_that_never_fires_if_asked(cut):
    assert lives_of_an_idler(600, terminal_on_life_loss=cut) == {5}
    assert lives_of_an_idler(600, terminal_on_life_loss=cut, press_fire=True) == {5, 4, 3, 2, 1, 0}


def test_fire_is_pressed_for_one_step_of_one_game(own_roms):
    games = plan("PongNoFrameskip-v4", noop_max=0, press_fire=True).make_env.emulators(2)
    games.reset(0, 0), games.reset(1, 1)
    rewards = [games.step(np.zeros(2, np.int64))[1].tolist() for _ in range(2)]
    assert rewards == [[15 + 16 + 17 + 18] * 2, [0, 0]]
    games.reset(1, None)
    assert games.step(np.zeros(2, np.int64))[1].tolist() == [0, 66]


def test_a_run_that_does_not_name_press_fire_is_of_the_task_without_it():
    off, on = (plan("BreakoutNoFrameskip-v4", press_fire=asked).settings for asked in (False, True))
    unnamed = {name: value for name, value in off.items() if name != "press_fire"}
    assert resuming.scoring(unnamed) == resuming.scoring(off) != resuming.scoring(on)


def test_a_game_without_fire_keeps_its_actions():
    envs = [plan("FreewayNoFrameskip-v4", press_fire=asked).make_env() for asked in (False, True)]
    for env in envs:
        env.reset(seed=0)
    np.testing.assert_array_equal(*(env.step(0)[0] for env in envs))


@pytest.mark.parametrize("grayscale", [True, False])
def test_frames_agree_with_gymnasiums_preprocessing(grayscale):
    pytest.importorskip("cv2", reason="Gymnasium's AtariPreprocessing needs OpenCV")
    ours = plan("BreakoutNoFrameskip-v4", noop_max=0, grayscale=grayscale).make_env()
    theirs = gym.wrappers.AtariPreprocessing(gym.make("BreakoutNoFrameskip-v4"), noop_max=0, grayscale_obs=grayscale)
    ours.reset(seed=0), theirs.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=100):
        (stack, reward, *_), (frame, their_reward, *_) = ours.step(action), theirs.step(action)
        assert reward == their_reward and np.abs(stack[-1].astype(int) - frame).max() <= 2


def test_a_rendered_game_is_the_game_being_played():
    env = plan("ALE/Pong-v5", grayscale=False, frame_size=160).make_env(0, "rgb_array")
    env.reset(seed=3)
    for action in np.random.default_rng(0).integers(6, size=60):
        stack = env.step(action)[0]
    paddles = [np.flatnonzero(p[len(p) // 6 + 2 : -len(p) // 12, 141, 1] > 150) for p in (stack[-1], env.render())]
    assert env.render().shape == (210, 160, 3)
    assert paddles[0].mean() / 160 == pytest.approx(paddles[1].mean() / 210, abs=0.02)


def test_a_policy_that_never_fires_is_cut_and_counted(train, tmp_path, capsys):
    the_plan = plan("BreakoutNoFrameskip-v4", eval_stuck_steps=50, **TINY)
    networks = the_plan.algorithm.networks(the_plan.config, the_plan.task)
    snapshot = random_snapshot(networks, scale=0)
    networks.layout.split(snapshot.weights)["actor"][-1][0] = 100  # The bias of "do nothing".
    exports.write(tmp_path / "idle", networks, snapshot, the_plan.settings, None)
    assert play.main([f"--run_dir={tmp_path}/idle", "--episodes=2"]) == 0
    assert "2 of 2 episodes were cut" in capsys.readouterr().err

    flags = {"init_from": tmp_path / "idle", "max_steps": 20, "eval_episodes": 3, **TINY}
    stuck = train("BreakoutNoFrameskip-v4", eval_stuck_steps=50, **flags)
    capped = train("BreakoutNoFrameskip-v4", eval_stuck_steps=0, eval_max_steps=50, sticky_actions=0.25, **flags)
    for result in (stuck, capped):
        assert "3 of 3 episodes were cut" in (result.run_dir / "log.txt").read_text()

    # These two also differ in their protocol.
    assert [result.summary["protocol"]["sticky_actions"] for result in (stuck, capped)] == [0, 0.25]
    assert plot.main([str(stuck.run_dir), str(capped.run_dir), f"--out={tmp_path}/both.png"]) == 0
    assert "not comparable: sticky_actions" in capsys.readouterr().err


@pytest.mark.parametrize(("network", "weights"), [("nips", 677_943), ("nature", 1_687_719)])
def test_the_papers_networks_have_the_papers_sizes(network, weights):
    the_plan = plan("ALE/Pong-v5", network=network)
    assert the_plan.algorithm.networks(the_plan.config, the_plan.task).layout.size == weights


def test_games_in_one_native_batch_are_the_games_alone():
    the_plan, rng = plan("ALE/Breakout-v5", max_episode_frames=800), np.random.default_rng(0)
    parts = the_plan.config, the_plan.make_env, the_plan.task, False, range(3)
    together, alone = hosting.open_envs(*parts, in_step=True), hosting.open_envs(*parts)
    assert (type(together), type(alone)) == (NativeAtari, LocalVectorEnv)
    for which in range(3):
        np.testing.assert_equal(together.reset(which, which), alone.reset(which, which))
    seen = np.zeros(3, int)
    for _ in range(700):
        actions = rng.integers(4, size=(3, 1)).astype(np.float32)
        steps = together.step(actions)
        np.testing.assert_equal(steps, alone.step(actions)._replace(last_infos={}))  # The native one has none.
        seen += np.sum([steps.terminated, steps.truncated, steps.life_lost], axis=1)
        for which in np.flatnonzero(np.logical_or(steps.terminated, steps.truncated)).tolist():
            np.testing.assert_equal(together.reset(which, None), alone.reset(which, None))
    assert seen.all()


def test_a_wrapped_game_is_not_batched_natively():
    assert plan("ALE/Pong-v5", max_episode_steps=9).make_env.emulators(2) is None
    assert plan("ALE/Pong-v5", wrappers="gymnasium.wrappers:RecordEpisodeStatistics").make_env.emulators(2) is None


@pytest.mark.skipif(not backend.has_fast_bfloat16(), reason="this CPU has no bfloat16")
@pytest.mark.parametrize("network", ["nature", "slim"])
def test_bfloat16_changes_a_gradient_only_by_rounding(network):
    gradients = []
    for bfloat16 in (False, True):
        the_plan = plan("PongNoFrameskip-v4", network=network, envs_per_worker=4, bfloat16=bfloat16)
        networks = the_plan.algorithm.networks(the_plan.config, the_plan.task)
        rollout, _ = collector_for(the_plan, Constant(FIRE)).collect(SNAPSHOT)
        rewards = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
        rollout = rollout._replace(rewards=rewards, outputs=np.zeros((8, 4, 6), np.float32))
        snapshot = random_snapshot(networks)._replace(weights=networks.get_weights())
        flat = CompiledGradient(the_plan.algorithm, networks)(snapshot, rollout).flat
        gradients.append(networks.layout.split(flat)["trunk"])
    for exact, rounded in zip(*gradients):
        assert 0 < np.linalg.norm(rounded - exact) < 0.15 * np.linalg.norm(exact)
