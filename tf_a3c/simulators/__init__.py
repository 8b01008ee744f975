"""Environments on outside simulators. Each imports its simulator only when it is built."""

import gymnasium as gym


def register() -> None:
    for name, entry_point, steps in (
        ("Ns3Gym-v0", "ns3_gym:Ns3Gym", None),
        ("Ns3Tcp-v0", "ns3_tcp:Ns3Tcp", None),
        ("LearningToRun-v0", "runner:Runner", 1000),
    ):
        if f"tf_a3c/{name}" not in gym.registry:
            gym.register(f"tf_a3c/{name}", f"{__name__}.{entry_point}", max_episode_steps=steps)
