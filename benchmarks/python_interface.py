"""What docs/python.md promises: a curriculum, fine-tuning after cloning, and what callbacks and batches cost.

python -m benchmarks.python_interface [curriculum] [cloning] [costs]
"""

import re
import statistics
import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tf_a3c
from benchmarks.measuring import header, row, spread
from tf_a3c.models import backend

SEEDS = 100, 101, 102
EPISODES = 30
_EARLY_STEPS = 20_000
_RUNS = tempfile.TemporaryDirectory()


def train(env: object, **flags: Any) -> tf_a3c.Result:
    flags.setdefault("run_dir", tempfile.mkdtemp(dir=_RUNS.name))
    return tf_a3c.train(env, quiet=True, **flags)


def curriculum() -> None:
    """The manual's own lock and callback."""
    page = (Path(__file__).parents[1] / "docs" / "python.md").read_text("utf-8")
    _, lock, callback, *_ = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names: dict[str, Any] = {"tf_a3c": tf_a3c, "__name__": "__main__"}
    exec(lock + callback.partition("\n\n\nlock =")[0], names)

    class Interrupt(tf_a3c.Callback):
        def on_episode(self, run: tf_a3c.Run, episode: tf_a3c.Episode) -> None:
            if run.state["level"] == 2:
                run.stop()

    header("", "success rate", "steps")
    processes = {"runtime": "processes", "workers": 2, "envs_per_worker": 8}
    for label, flags in (("no curriculum", {}), ("threads", {}), ("processes", processes)):
        summaries = []
        for seed in SEEDS:
            common = {"max_steps": 300_000, "entropy_beta": 0.05, "seed": seed, **flags}
            if label == "no curriculum":
                summaries.append(train(names["Lock"], **common).summary)
                continue
            first = train(names["Lock"], callbacks=[names["Curriculum"](), Interrupt()], **common)
            resumed = train(names["Lock"], callbacks=[names["Curriculum"]()], run_dir=first.run_dir, resume=True)
            summaries.append(resumed.summary)
        row(label, spread((it["success_rate"] for it in summaries), 2), spread((it["steps"] for it in summaries), 0))


def teacher(observation: np.ndarray) -> np.ndarray:
    """Pumps energy at half of the motor's strength, and then balances."""
    cos, sin, speed = observation
    if cos > 0.85:
        return np.clip([-10 * sin - 2 * speed], -2, 2)
    return np.clip([speed * (15 * (1 - cos) - speed**2 / 2)], -1, 1)


def _demonstrate(act: Any, seeds: range) -> tuple[np.ndarray, np.ndarray, float]:
    env, seen, taken, total = gym.make("Pendulum-v1"), [], [], 0.0
    for seed in seeds:
        observation, over = env.reset(seed=seed)[0], False
        while not over:
            seen.append(observation)
            taken.append(act(observation))
            observation, reward, _, over, _ = env.step(taken[-1])
            total += float(reward)
    return np.array(seen), np.array(taken), total / len(seeds)


class _Keep(tf_a3c.Callback):
    """The policy at every 2,000 of the first steps."""

    def __init__(self) -> None:
        self.policies: list[tf_a3c.Policy] = []

    def on_evaluation(self, run: tf_a3c.Run, evaluation: tf_a3c.Evaluation) -> None:
        if evaluation.steps <= _EARLY_STEPS + 2000:
            self.policies.append(run.policy())


def cloning() -> None:
    rng = np.random.default_rng(0)
    chance, taught = (_demonstrate(act, range(EPISODES))[2] for act in (lambda _: rng.uniform(-2, 2, 1), teacher))
    seen, taken, _ = _demonstrate(teacher, range(1000, 1100))
    print(f"random {chance:.0f}, teacher {taught:.0f}")
    header("seed", "clone", "least share of its lead", "the same with --actor_warmup=0", "after 150,000 steps")
    for seed in SEEDS:
        policy = tf_a3c.load_policy(train("Pendulum-v1", max_steps=2000, eval_episodes=0, seed=seed).run_dir)
        policy.actor.compile(backend.keras.optimizers.Adam(0.005), "mse")
        policy.actor.fit(seen, taken, batch_size=256, epochs=30, verbose=0)
        clone, shares, results = tf_a3c.evaluate(policy, episodes=EPISODES)["mean_return"], [], []
        for flags in ({"max_steps": 150_000}, {"max_steps": _EARLY_STEPS, "actor_warmup": 0, "anneal_lr": False}):
            often = {"eval_episodes": 1, "eval_share": 0.1, "callbacks": (keep := _Keep())}
            results.append(train("Pendulum-v1", init_from=policy.actor, seed=seed, **often, **flags))
            scores = [tf_a3c.evaluate(kept, episodes=EPISODES)["mean_return"] for kept in keep.policies]
            shares.append(f"{(min(scores) - chance) / (clone - chance):.0%} of {len(scores)} looks")
        last = tf_a3c.evaluate(tf_a3c.load_policy(results[0].run_dir, latest=True), episodes=EPISODES)
        row(seed, f"{clone:.0f}", *shares, f"{last['mean_return']:.0f}")


def costs() -> None:
    """Short runs in alternation, since the machine's own speed moves by more than the difference."""
    ratios = []
    for pair in range(12):
        rates = {}
        for callbacks in ([0, 1], [1, 0])[pair % 2]:
            result = train(
                "Pendulum-v1", workers=8, max_steps=40_000, seed=0, callbacks=[tf_a3c.Callback()] * callbacks
            )
            rates[callbacks] = result.summary["steps_per_second"]
        ratios.append(rates[1] / rates[0])
    policy, seen = tf_a3c.load_policy(result.run_dir), np.random.default_rng(0).normal(size=(1000, 3))
    singly, batched = (
        statistics.median(timeit.repeat(act, number=1, repeat=15))
        for act in (lambda: list(map(policy.act, seen)), lambda: policy.act_batch(seen))
    )
    header("steps/s with an idle callback, over without", "1,000 × `act`, over one `act_batch`")
    row(spread(ratios, 3), f"{singly / batched:.0f}")


if __name__ == "__main__":
    backend.size_thread_pools(1)
    for part in sys.argv[1:] or ("curriculum", "cloning", "costs"):
        {"curriculum": curriculum, "cloning": cloning, "costs": costs}[part]()
