"""The time of one `act` of a loaded Atari policy, and of its first, which includes loading.

python -m benchmarks.acting
ONEDNN_MAX_CPU_ISA=AVX2 OPENBLAS_CORETYPE=Haswell python -m benchmarks.acting   # as on a CPU without AVX-512
"""

import time

import numpy as np

from tf_a3c import load_policy
from tf_a3c.envs import spaces

CALLS, BATCH = 300, 64


def main() -> None:
    for name in ("pong", "breakout"):
        started = time.perf_counter()
        policy = load_policy(f"pretrained/{name}")
        loading = time.perf_counter() - started
        shape = spaces.from_json(policy.description["observation_space"]).shape or ()
        frames = np.random.default_rng(0).integers(256, size=(BATCH, *shape), dtype=np.uint8)
        figures = []
        for label, act, seen in (("act", policy.act, frames[0]), (f"act_batch of {BATCH}", policy.act_batch, frames)):
            seconds = []
            for _ in range(CALLS):
                started = time.perf_counter()
                act(seen)
                seconds.append(time.perf_counter() - started)
            figures.append(f"{label} {1e3 * np.median(seconds):.2f} ms (mean {1e3 * np.mean(seconds):.2f})")
        print(f"{name} {shape}: loading {loading:.2f} s, {', '.join(figures)}")


if __name__ == "__main__":
    main()
