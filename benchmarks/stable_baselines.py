"""One run of Stable-Baselines3 or SBX, with the settings that rl-baselines3-zoo publishes. Prints one JSON line."""

import argparse
import importlib
import json
import time
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from benchmarks.tasks import Waiting

# (algorithm, environment): environments, the zoo's step budget, and the model's arguments.
ZOO: dict[tuple[str, str], tuple[int, int, dict[str, Any]]] = {
    ("A2C", "CartPole-v1"): (8, 500_000, {"ent_coef": 0.0}),
    ("A2C", "Pendulum-v1"): (8, 1_000_000, {
        "ent_coef": 0.0, "max_grad_norm": 0.5, "n_steps": 8, "gae_lambda": 0.9, "vf_coef": 0.4, "gamma": 0.9,
        "learning_rate": lambda left: 7e-4 * left, "use_sde": True,
        "policy_kwargs": {"log_std_init": -2, "ortho_init": False},
    }),
    ("PPO", "Pendulum-v1"): (4, 100_000, {
        "n_steps": 1024, "gae_lambda": 0.95, "gamma": 0.9, "n_epochs": 10, "ent_coef": 0.0,
        "learning_rate": 1e-3, "clip_range": 0.2, "use_sde": True, "sde_sample_freq": 4,
    }),
    ("PPO", "CartPole-v1"): (8, 100_000, {
        "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20, "ent_coef": 0.0,
        "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left,
    }),
    ("DQN", "CartPole-v1"): (1, 50_000, {
        "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000,
        "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128, "exploration_fraction": 0.16,
        "exploration_final_eps": 0.04, "policy_kwargs": {"net_arch": [256, 256]},
    }),
    ("A2C", "LunarLander-v3"): (8, 200_000, {
        "gamma": 0.995, "n_steps": 5, "learning_rate": lambda left: 8.3e-4 * left, "ent_coef": 1e-5,
    }),
    ("PPO", "LunarLander-v3"): (16, 1_000_000, {
        "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01,
    }),
    ("DQN", "LunarLander-v3"): (1, 100_000, {
        "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0,
        "target_update_interval": 250, "train_freq": 4, "gradient_steps": -1, "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1, "policy_kwargs": {"net_arch": [256, 256]},
    }),
    ("SAC", "Pendulum-v1"): (1, 20_000, {"learning_rate": 1e-3}),
    ("A2C", "PongNoFrameskip-v4"): (16, 10_000_000, {
        "ent_coef": 0.01, "vf_coef": 0.25,
        "policy_kwargs": {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}},
    }),
}  # fmt: skip
EVALUATION_STEPS = {"A2C": 10_000, "PPO": 2048, "SAC": 500, "DQN": 2000}


class Watch(BaseCallback):
    """Stops at the target, by tf_a3c's rule of 20 episodes and then 50 fresh ones. Scoring is off the clock."""

    def __init__(self, flags: argparse.Namespace) -> None:
        super().__init__()
        self.flags, self.reached, self.scoring_seconds = flags, False, 0.0
        self._due = EVALUATION_STEPS.get(flags.algo, 0)
        self._compiling: list[tuple[float, float]] = []
        if flags.sbx:  # tf_a3c compiles before its clock starts, so JAX's compiling is off the clock too.
            importlib.import_module("jax").monitoring.register_event_time_span_listener(self._note_compiling)

    def _note_compiling(self, event: str, start: float, end: float, **_: Any) -> None:
        if "/compile/" in event:  # A span ends after those inside it.
            self._compiling = [*(span for span in self._compiling if span[0] < start), (start, end)]

    def seconds(self) -> float:
        compiling = sum(end - start for start, end in self._compiling)
        return time.monotonic() - self._started - self.scoring_seconds - compiling

    def _on_training_start(self) -> None:
        self._started, self._compiling = time.monotonic(), []

    def _on_rollout_start(self) -> None:
        if self.flags.target is not None and self.num_timesteps >= self._due:
            started, self._due = time.monotonic(), self.num_timesteps + EVALUATION_STEPS[self.flags.algo]
            compiled = self._compiling
            first = 10**6 * (self.flags.seed + 1)
            returns, target = self._returns(first, 20), self.flags.target
            near = returns.mean() + returns.std() / 20**0.5 >= target
            self.reached = bool(near and self._returns(first + self.num_timesteps, 50).mean() >= target)
            self.scoring_seconds += time.monotonic() - started
            self._compiling = compiled

    def _on_step(self) -> bool:
        return not self.reached and self.seconds() < self.flags.seconds

    def _returns(self, seed: int, episodes: int) -> np.ndarray:
        envs, normalizer = gym.make_vec(self.flags.env, episodes, "sync"), self.model.get_vec_normalize_env()
        observations: Any = envs.reset(seed=seed)[0]
        totals, playing = np.zeros(episodes), np.ones(episodes, bool)
        while playing.any():
            seen = normalizer.normalize_obs(observations) if normalizer else observations
            observations, rewards, terminated, truncated, _ = envs.step(self.model.predict(seen, deterministic=True)[0])
            totals += rewards * playing
            playing &= ~(terminated | truncated)
        return totals


def make_envs(flags: argparse.Namespace, count: int) -> Any:
    if flags.env == "Waiting":
        return make_vec_env(Waiting, count, flags.seed, vec_env_cls=SubprocVecEnv)
    if "NoFrameskip" in flags.env:
        import ale_py

        gym.register_envs(ale_py)
        return VecFrameStack(make_atari_env(flags.env, count, flags.seed), 4)
    envs = make_vec_env(flags.env, count, flags.seed)
    return VecNormalize(envs, gamma=0.9) if (flags.algo, flags.env) == ("A2C", "Pendulum-v1") else envs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind, default in (
        ("algo", str, "A2C"), ("env", str, "Pendulum-v1"), ("seed", int, 0), ("threads", int, 1),
        ("seconds", float, 60.0), ("target", float, None),
    ):  # fmt: skip
        parser.add_argument(f"--{name}", type=kind, default=default)
    parser.add_argument("--sbx", action="store_true")
    # DQN then has 64×64 and batches of 32 every 4 steps; DDPG has 400×300 and 256.
    parser.add_argument("--defaults", type=int, metavar="ENVIRONMENTS", help="SB3's own settings, not the zoo's.")
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    count, budget, arguments = (flags.defaults, 10**6, {}) if flags.defaults else ZOO[flags.algo, flags.env]
    library = importlib.import_module("sbx") if flags.sbx else sb3
    if flags.sbx:  # Its PPO has no gSDE.
        arguments = {name: value for name, value in arguments.items() if "sde" not in name}
    envs, watch = make_envs(flags, count), Watch(flags)
    policy = "CnnPolicy" if "NoFrameskip" in flags.env else "MlpPolicy"
    model = getattr(library, flags.algo)(policy, envs, seed=flags.seed, device="cpu", **arguments)
    model.learn(budget, callback=watch)
    seconds = watch.seconds()
    envs.close()
    figures = {
        "steps": model.num_timesteps,
        "seconds": seconds,
        "steps_per_second": model.num_timesteps / seconds,
    }
    print(json.dumps({**figures, "reached": watch.reached, "scoring_seconds": watch.scoring_seconds}))


if __name__ == "__main__":
    main()
