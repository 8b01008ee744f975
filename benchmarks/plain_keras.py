"""A3C as it is usually ported to Keras: a model call for each step, and set_weights for each update.

It has the textbooks' settings, and is here only for its rate. Prints one JSON line.
"""

import argparse
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

WORKERS, T_MAX, GAMMA = 8, 4, 0.95


def networks(env: Any) -> list[Any]:
    """The actor gives logits, or a mean and a σ before their activations."""

    def model(outputs: int) -> Any:
        hidden = [keras.layers.Dense(units, "relu") for units in (64, 32, 16)]
        return keras.Sequential([keras.Input(env.observation_space.shape), *hidden, keras.layers.Dense(outputs)])

    return [model(int(getattr(env.action_space, "n", 2))), model(1)]


def act(space: Any, outputs: np.ndarray, rng: np.random.Generator) -> Any:
    if isinstance(space, gym.spaces.Discrete):
        return int(np.argmax(outputs + rng.gumbel(size=len(outputs))))
    return np.clip(rng.normal(space.high * np.tanh(outputs[0]), np.logaddexp(outputs[1], 0)), space.low, space.high)


def log_probs(space: Any, outputs: Any, actions: np.ndarray) -> Any:
    if isinstance(space, gym.spaces.Discrete):
        return tf.gather(tf.nn.log_softmax(outputs), actions, batch_dims=1)
    means, stds = space.high * tf.tanh(outputs[:, 0]), tf.nn.softplus(outputs[:, 1]) + 0.01
    return -0.5 * tf.square((np.float32(actions[:, 0]) - means) / stds) - tf.math.log(stds)


def work(env: Any, local: list[Any], shared: list[Any], optimizers: list[Any], seed: int, stop: threading.Event) -> int:
    (actor, critic), rng, steps = local, np.random.default_rng(seed), 0
    state = env.reset(seed=seed)[0]
    while not stop.is_set():
        for mine, theirs in zip(local, shared):
            mine.set_weights(theirs.get_weights())
        rollout, terminated, truncated = list[Any](), False, False
        while len(rollout) < T_MAX and not (terminated or truncated):
            action = act(env.action_space, actor(state[None]).numpy()[0], rng)
            next_state, reward, terminated, truncated, _ = env.step(action)
            rollout.append((state, action, reward))
            state = next_state
        states, actions, rewards = map(np.array, zip(*rollout))
        future, targets = 0.0 if terminated else float(critic(state[None])[0, 0]), np.zeros(len(rollout), np.float32)
        for t in reversed(range(len(rollout))):
            targets[t] = future = rewards[t] + GAMMA * future
        with tf.GradientTape(persistent=True) as tape:
            advantages = targets - critic(states)[:, 0]
            chosen = log_probs(env.action_space, actor(states), actions)
            losses = -tf.reduce_sum(chosen * tf.stop_gradient(advantages)), tf.reduce_mean(tf.square(advantages))
        for loss, mine, theirs, optimizer in zip(losses, local, shared, optimizers):
            gradients = tf.clip_by_global_norm(tape.gradient(loss, mine.trainable_variables), 20)[0]
            optimizer.apply_gradients(zip(gradients, theirs.trainable_variables))
        steps += len(rollout)
        if terminated or truncated:
            state = env.reset()[0]
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind, default in (("env", str, "Pendulum-v1"), ("seed", int, 0), ("seconds", float, 3.0)):
        parser.add_argument(f"--{name}", type=kind, default=default)
    flags = parser.parse_args()
    keras.utils.set_random_seed(flags.seed)
    envs = [gym.make(flags.env) for _ in range(WORKERS)]
    shared, copies = networks(envs[0]), [networks(env) for env in envs]
    optimizers, stop = [keras.optimizers.Adam(1e-4), keras.optimizers.Adam(1e-3)], threading.Event()
    for optimizer, model in zip(optimizers, shared):
        optimizer.build(model.trainable_variables)
    started = time.monotonic()
    with ThreadPoolExecutor(WORKERS) as pool:
        seeds = range(flags.seed * WORKERS, (flags.seed + 1) * WORKERS)
        futures = [
            pool.submit(work, env, local, shared, optimizers, seed, stop)
            for env, local, seed in zip(envs, copies, seeds)
        ]
        time.sleep(flags.seconds)
        stop.set()
    print(json.dumps({"steps_per_second": sum(future.result() for future in futures) / (time.monotonic() - started)}))


if __name__ == "__main__":
    main()
