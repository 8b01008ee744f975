"""--algo=auto beside Stable-Baselines3 and SBX: the score after a number of seconds, and after a number of steps.

python -m benchmarks.scoreboard [--peers=PYTHON] [--seeds=300,301,302] [--results=FILE] [--read] [WORD ...]

Only the runs whose task or contender has every WORD in its name are made. Results are kept in --results, and a run
that is there is only read, so the tables can be filled in several sittings.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import header, peer, row, score, spread, trained
from tf_a3c.config.cores import usable_cores

TASKS = ("Walker2d-v5", "BipedalWalker-v3", "Swimmer-v5", "LunarLander-v3")
SHORT, LONG, STEPS = 60, 300, 100_000
MARKS = (f"{SHORT} seconds", f"{LONG} seconds", f"{STEPS} steps")
EPISODES = 20
OURS = {f"tf_a3c {MARKS[0]}": f"--max_seconds={SHORT}", f"tf_a3c {MARKS[2]}": f"--max_steps={STEPS}"}
Scores = dict[str, float]  # By mark.


def contenders(task: str) -> Iterator[str]:
    yield from OURS
    for settings in ("defaults", "zoo"):
        for algo in ("PPO",) if task == "LunarLander-v3" else ("PPO", "SAC"):  # SAC needs continuous actions.
            yield from (f"{library} {algo} {settings}" for library in ("SBX", "SB3"))


def run_ours(task: str, contender: str, seed: int) -> Scores:
    with trained("--algo=auto", f"--env={task}", f"--seed={seed}", OURS[contender]) as (outcome, run_dir):
        mark = contender.partition(" ")[2]
        return {mark: score(run_dir, EPISODES, "--latest"), f"steps at {mark}": outcome.summary["steps"]}


def run_peer(task: str, contender: str, seed: int, asked: argparse.Namespace) -> Scores:
    library, algo, settings = contender.split()
    cores, allowance = usable_cores(), asked.allowance or 1
    seconds = {f"{mark} seconds": round(mark * allowance) for mark in (SHORT, LONG) if mark <= asked.longest}
    flags = [f"--algo={algo}", f"--env={task}", f"--seed={seed}", f"--threads={cores if algo == 'SAC' else 1}"]
    flags += ["--sbx"] * (library == "SBX") + ["--zoo"] * (settings == "zoo") + ["--cpu_clock"] * bool(asked.allowance)
    flags += [f"--seconds={max(seconds.values())}", f"--score_steps={STEPS}", "--score_seconds"]
    marks = peer(*flags, *map(str, seconds.values()), python=asked.peers).summary["marks"]
    found: Scores = {}
    for mark, theirs in ({mark: f"{value} seconds" for mark, value in seconds.items()} | {MARKS[2]: MARKS[2]}).items():
        if theirs in marks:
            found |= {mark: marks[theirs]["score"], f"steps at {mark}": marks[theirs]["steps"]}
    return found


def read(path: Path) -> dict[tuple[str, str, int], Scores]:
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {(line["task"], line["contender"], line["seed"]): line["scores"] for line in lines}


def show(results: dict[tuple[str, str, int], Scores]) -> None:
    for mark in MARKS:
        header(f"After {mark}", *TASKS)
        for contender in contenders(TASKS[0]):
            cells = [
                [it[mark] for key, it in sorted(results.items()) if key[:2] == (task, contender) and mark in it]
                for task in TASKS
            ]
            if any(cells):
                row("tf_a3c" if contender in OURS else contender, *(spread(it, 0) if it else "" for it in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="a Python that has sbx-rl and gymnasium[box2d,mujoco]")
    parser.add_argument("--seeds", default="300,301,302")
    parser.add_argument("--results", type=Path, default=Path("runs/scoreboard.jsonl"))
    parser.add_argument("--longest", type=int, default=LONG, choices=(SHORT, LONG), help="seconds for a peer")
    parser.add_argument("--allowance", type=float, help="on a busy machine, a peer's seconds of CPU for each second")
    parser.add_argument("--read", action="store_true", help="train nothing")
    parser.add_argument("words", nargs="*")
    asked = parser.parse_args()
    asked.results.parent.mkdir(parents=True, exist_ok=True)
    seeds = () if asked.read else map(int, asked.seeds.split(","))
    runs = [(task, it, seed) for seed in seeds for task in TASKS for it in contenders(task)]
    for task, contender, seed in runs:
        if (task, contender, seed) in read(asked.results) or any(it not in f"{task} {contender}" for it in asked.words):
            continue
        scores = run_ours(task, contender, seed) if contender in OURS else run_peer(task, contender, seed, asked)
        with asked.results.open("a") as file:
            print(json.dumps({"task": task, "contender": contender, "seed": seed, "scores": scores}), file=file)
    show(read(asked.results))


if __name__ == "__main__":
    main()
