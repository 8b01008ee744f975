"""Simulators that wait or hold the GIL: do workers add up?"""

from benchmarks.measuring import header, ours, peer, row

IDEAL = 8 / (0.9 * 0.01 + 0.1 * 0.1)


def main() -> None:
    header("10 ms a step, one in ten 100 ms; 8 workers", "steps/s", f"of the ideal {IDEAL:.0f}", "× SB3")
    theirs = peer("--env=Waiting", "--envs=8", "--seconds=15").summary["steps_per_second"]
    mine = ours("--env=benchmarks.tasks:Waiting", "--max_seconds=20").summary["steps_per_second"]
    for name, rate in (("tf_a3c, default flags", mine), ("SB3 A2C, `SubprocVecEnv`", theirs)):
        row(name, f"{rate:.0f}", f"{rate / IDEAL:.0%}", f"{rate / theirs:.1f}")

    header("5 ms of pure Python a step", "1 worker", "2 workers", "ratio")
    for runtime in ("threads", "processes"):
        flags = (
            "--env=benchmarks.tasks:Burning",
            f"--runtime={runtime}",
            "--max_seconds=6",
            "--eval_episodes=0",
        )
        one, two = (ours(*flags, f"--workers={n}").summary["steps_per_second"] for n in (1, 2))
        row(runtime, f"{one:.0f}", f"{two:.0f}", f"{two / one:.2f}")


if __name__ == "__main__":
    main()
