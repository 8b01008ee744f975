"""The shipped TCP agent beside ns-3's NewReno and Cubic, on links that each leave a range that it trained on.

python -m benchmarks.tcp [POLICY]
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import tf_a3c
from benchmarks.measuring import header, row

SEEDS = range(3)
# Training drew 0.8–7 Mbit/s, 10–80 ms, 10–100 packets and 0–0.2% loss, for 8 seconds. These last 20.
LINKS: list[dict[str, Any]] = [
    {"bandwidth": 0.7, "delay": 60, "queue": 15, "loss": 0},
    {"bandwidth": 8, "delay": 8, "queue": 120, "loss": 0},
    {"bandwidth": 10, "delay": 25, "queue": 15, "loss": 0},
    {"bandwidth": 6, "delay": 70, "queue": 200, "loss": 0},
    {"bandwidth": 3, "delay": 30, "queue": 50, "loss": 0.01},
    {"bandwidth": 15, "delay": 40, "queue": 150, "loss": 0.004},
    {"bandwidth": 7, "delay": 55, "queue": 110, "loss": 0},
]


def measure(policy: Any, control: str, link: dict[str, Any]) -> list[float]:
    """Mean utility, throughput and RTT over all steps, and the share of segments that were sent again."""
    steps = []
    with gym.make("tf_a3c/Ns3Tcp-v0", control=control, **link) as env:
        for seed in SEEDS if link["loss"] else SEEDS[:1]:  # Without random loss, every seed is the same.
            observation, over = env.reset(seed=seed)[0], False
            while not over:
                observation, _, _, over, info = env.step(policy.act(observation))  # ns-3's algorithms ignore it.
                steps.append([info[name] for name in ("utility", "throughput_mbps", "rtt_ms", "lost")])
    utility, throughput, rtt, lost = np.mean(steps, axis=0)
    return [utility, throughput, rtt, lost / (lost + throughput * 1e6 / 8 / 536 * 0.1)]


def main(source: str | Path) -> None:
    policy = tf_a3c.load_policy(source)
    header("Mbit/s, ms one way, queue, loss", "control", "utility", "Mbit/s", "RTT ms", "resent")
    for link in LINKS:
        for control in ("Agent", "NewReno", "Cubic"):
            utility, throughput, rtt, resent = measure(policy, control, link)
            name = "{bandwidth}, {delay}, {queue}, {loss:.1%}".format(**link) if control == "Agent" else ""
            row(name, control, f"{utility:.2f}", f"{throughput:.2f}", f"{rtt:.0f}", f"{resent:.2%}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "pretrained" / "ns3_tcp")
