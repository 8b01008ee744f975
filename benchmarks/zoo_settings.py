"""The settings that rl-baselines3-zoo publishes in hyperparams/, at 22e3ff2. Its MuJoCo rows are for v4."""

from typing import Any

from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

# (algorithm, environment): environments, the step budget, and the model's arguments. `normalize` is VecNormalize.
ZOO: dict[tuple[str, str], tuple[int, int, dict[str, Any]]] = {
    ("A2C", "Pendulum-v1"): (8, 1_000_000, {
        "ent_coef": 0.0, "max_grad_norm": 0.5, "n_steps": 8, "gae_lambda": 0.9, "vf_coef": 0.4, "gamma": 0.9,
        "learning_rate": lambda left: 7e-4 * left, "use_sde": True,
        "policy_kwargs": {"log_std_init": -2, "ortho_init": False}, "normalize": True,
    }),
    ("PPO", "Pendulum-v1"): (4, 100_000, {
        "n_steps": 1024, "gae_lambda": 0.95, "gamma": 0.9, "n_epochs": 10, "ent_coef": 0.0,
        "learning_rate": 1e-3, "clip_range": 0.2, "use_sde": True, "sde_sample_freq": 4,
    }),
    ("PPO", "LunarLander-v3"): (16, 1_000_000, {
        "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01,
    }),
    ("SAC", "Pendulum-v1"): (1, 20_000, {"learning_rate": 1e-3}),
    ("PPO", "BipedalWalker-v3"): (32, 5_000_000, {"gamma": 0.999, "clip_range": 0.18, "normalize": True}),
    ("PPO", "Swimmer-v5"): (4, 1_000_000, {
        "gamma": 0.9999, "n_steps": 1024, "batch_size": 256, "learning_rate": 6e-4, "gae_lambda": 0.98,
        "normalize": True,
    }),
    ("PPO", "Walker2d-v5"): (1, 1_000_000, {
        "batch_size": 32, "n_steps": 512, "learning_rate": 5.05041e-5, "ent_coef": 5.85045e-4, "clip_range": 0.1,
        "n_epochs": 20, "max_grad_norm": 1, "vf_coef": 0.871923, "normalize": True,
    }),
    ("SAC", "BipedalWalker-v3"): (1, 500_000, {
        "learning_rate": 7.3e-4, "buffer_size": 300_000, "gamma": 0.98, "tau": 0.02, "train_freq": 64,
        "gradient_steps": 64, "learning_starts": 10_000, "use_sde": True,
        "policy_kwargs": {"log_std_init": -3, "net_arch": [400, 300]},
    }),
    ("SAC", "Swimmer-v5"): (1, 1_000_000, {"learning_starts": 10_000, "gamma": 0.999}),
    ("SAC", "Walker2d-v5"): (1, 1_000_000, {"learning_starts": 10_000}),
    ("A2C", "PongNoFrameskip-v4"): (16, 10_000_000, {
        "ent_coef": 0.01, "vf_coef": 0.25,
        "policy_kwargs": {"optimizer_class": RMSpropTFLike, "optimizer_kwargs": {"eps": 1e-5}},
    }),
}  # fmt: skip
