"""Tiny environments whose right answers are known."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Toy(gym.Env):
    """Subclasses give `begin`, `see` and `pay`. Every action is checked."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    length, terminates = 1, True

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return self.see(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"illegal action {action!r}"
        reward = self.pay(action)
        self.time += 1
        over = self.time >= self.length
        return self.see(), reward, over and self.terminates, over and not self.terminates, self.info()

    def begin(self):
        pass

    def see(self):
        return np.zeros(1, np.float32)

    def pay(self, action):
        return 1.0

    def info(self):
        return {}


class TwoStates(Toy):
    """Stays in state 1, which pays 1, or state 0, which pays 0. Episodes end only by truncation."""

    terminates = False

    def __init__(self, longest=1):
        self.longest = longest

    def begin(self):
        self.length = self.np_random.integers(self.longest) + 1
        self.state = int(self.np_random.integers(2))

    def see(self):
        return np.array([self.state], np.float32)

    def pay(self, action):
        return float(self.state)


class Bandit(Toy):
    def __init__(self, prize=1.0):
        self.prize = prize

    def pay(self, action):
        return self.prize * (action == 0)


class Match(Toy):
    """Pays for repeating the bit that is shown."""

    def __init__(self, length=5, scale=1.0, shift=0.0, offset=0.0):
        self.length, self.scale, self.shift, self.offset = length, scale, shift, offset

    def see(self):
        self.bit = int(self.np_random.integers(2))
        return np.array([self.bit + self.offset], np.float32)

    def pay(self, action):
        return (action == self.bit) * self.scale + self.shift


class Clock(Toy):
    """Shows the time, and pays 1 for three steps."""

    length = 3

    def __init__(self, terminates=True):
        self.terminates = terminates

    def see(self):
        return np.array([self.time], np.float32)


class Levels(Toy):
    """Pays its level for three steps. A new level begins with the next episode."""

    length = 3

    def __init__(self, level=0):
        self.set_level(level)

    def set_level(self, level):
        self.next_level = level

    def begin(self):
        self.level = self.next_level

    def see(self):
        return np.float32([self.level + self.time / 4])

    def pay(self, action):
        return float(self.level)

    def info(self):
        return {"depth": self.time, "is_success": self.level > 0, "handle": lambda: None}


class Reach(Toy):
    """Pays minus the squared distance to a point."""

    LOW, HIGH = np.float32([0, -5, -1, 0.1, -3, 2]), np.float32([1, 20, 1, 0.7, -1, 4])

    def __init__(self, infinite=False):
        low, high = self.LOW, self.HIGH
        self.point = low + (high - low) * np.float32([0.2, 0.7, 0.5, 0.8, 0.3, 0.6])
        if infinite:
            low, high = np.float32([-np.inf, 0, -np.inf]), np.float32([np.inf, np.inf, 1])
            self.point = np.float32([-2, 1.5, 0])
        self.action_space = spaces.Box(low, high)

    def pay(self, action):
        return -float(np.square(action - self.point).sum())


class Drift(Toy):
    """With `messy`, it reuses its observation and scribbles on the action."""

    action_space, length = spaces.Box(-1, 1, (1,)), 7

    def __init__(self, messy=False, naps=False):
        self.messy, self.naps, self.place = messy, naps, np.zeros(1, np.float32)

    def begin(self):
        self.place[:] = self.np_random.normal()

    def see(self):
        return self.place if self.messy else self.place.copy()

    def pay(self, action):
        self.place += action + self.np_random.normal(0, 0.1)
        if self.messy:
            action[:] = 99
        if self.naps:
            time.sleep(os.urandom(1)[0] / 200_000)
        return -abs(float(self.place[0]))


class Unseeded(Drift):
    def begin(self):
        self.place[:] = np.random.default_rng().normal()


class Recall(Toy):
    """Shows a bit, and asks for it four steps later; or asks for that of the episode before."""

    observation_space, length = spaces.Box(-1, 1, (2,)), 5

    def __init__(self, previous=False, masked=False):
        self.previous, self.masked, self.bit = previous, masked, 0
        self.action_space = spaces.Discrete(4 if masked else 2)

    def begin(self):
        self.earlier, self.bit = self.bit, int(self.np_random.integers(2))

    def see(self):
        return np.float32([(2 * self.bit - 1) * (self.time == 0), self.time == 4])

    def info(self):
        if not self.masked:
            return {}
        # Actions 0 and 2 both answer 0, but only one pair is allowed at a time.
        self.mask = np.int8([1, 1, 0, 0] if self.np_random.random() < 0.5 else [0, 0, 1, 1])
        return {"action_mask": self.mask}

    def pay(self, action):
        assert not self.masked or self.mask[action], "a masked action was sent"
        return float(self.time == 4 and action % 2 == (self.earlier if self.previous else self.bit))


class Nested(Toy):
    """Offset choices and an amount, each of which should follow a part of the observation."""

    observation_space = spaces.Dict(
        cue=spaces.Discrete(3, start=5), rest=spaces.Tuple([spaces.Box(0, 1, (2, 1)), spaces.MultiBinary(2)])
    )
    action_space = spaces.Dict(
        amount=spaces.Box(2, 4, (1,)),
        bits=spaces.MultiBinary(2),
        choice=spaces.Discrete(3, start=-1),
        pair=spaces.MultiDiscrete([2, 3], start=[10, -7]),
    )

    def see(self):
        self.cue, self.bits = (
            int(self.np_random.integers(5, 8)),
            self.np_random.integers(2, size=2, dtype=np.int8),
        )
        return {"cue": self.cue, "rest": (self.np_random.random((2, 1), np.float32), self.bits)}

    def pay(self, action):
        right = [
            action["choice"] == self.cue - 6,
            *(action["pair"] == [11, -6]),
            *(action["bits"] == self.bits),
        ]
        return float(sum(right) - abs(action["amount"][0] - 3.5))


class Counted(Toy):
    """Writes its steps and its closing to a file of its own."""

    length = 7

    def __init__(self, folder, env_index=0):
        self.log = open(Path(folder, f"{env_index}-{os.urandom(8).hex()}"), "wb", buffering=0)  # noqa: SIM115

    def pay(self, action):
        self.log.write(b".")
        return 1.0

    def close(self):
        self.log.write(b"closed")
        self.log.close()


class Faulty(Toy):
    """Environment number `where` breaks at its 30th step: every time, or with `once` only if that file is absent."""

    length = 10

    def __init__(self, fault, where=1, once=None, env_index=0):
        self.fault, self.once, self.steps = fault if env_index == where else None, once, 0

    def see(self):
        return np.float32([np.nan if self.fault == "nan_observation" and self.steps == 30 else 0])

    def pay(self, action):
        self.steps += 1
        if self.steps != 30 or not self.fault or (self.once and os.path.exists(self.once)):
            return 1.0
        if self.once:
            Path(self.once).touch()
        if self.fault == "raise":
            raise OSError("the simulator fell over")
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "hang":
            time.sleep(3600)
        if self.fault == "hang_with_gil":
            sum(range(10**13))
        return np.nan if self.fault == "nan_reward" else 1.0


class Solitary(Match):
    """Refuses a second instance in its process, and pays its index."""

    instances = 0

    def __init__(self, env_index):
        super().__init__(length=1, scale=0, shift=env_index)
        Solitary.instances += 1
        assert Solitary.instances == 1, "one instance a process"


class Pictures(Toy):
    """Frame n of an episode is a picture of value 10·(n + 1) in its left half. It pays for action 1."""

    observation_space, length = spaces.Box(0, 255, (64, 48, 3), np.uint8), 6

    def see(self):
        picture = np.zeros((64, 48, 3), np.uint8)
        picture[:, :24] = 10 * (self.time + 1)
        return picture

    def pay(self, action):
        return float(action)


def narrow_network(shape):
    import keras

    return keras.Sequential([keras.Input(shape), keras.layers.Dense(16, "tanh")])


def residual_network(shape):
    import keras

    inputs = keras.Input(shape)
    wide = keras.layers.Dense(16)(inputs)
    inner = keras.layers.Dense(16, "gelu")(keras.layers.BatchNormalization()(wide))
    return keras.Model(inputs, keras.layers.Add()([wide, inner]))


gym.register("Match-v0", Match)
