"""The C export's size on a Cortex-M4, and on this CPU its time for a step and its largest gap from `act`.

python -m benchmarks.c_export [RUN_DIR ...]   # needs cc, gcc-arm-none-eabi and libnewlib-arm-none-eabi
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measuring import header, row
from tf_a3c import export, load_policy
from tf_a3c.envs import spaces
from tf_a3c.exporting import comparison
from tf_a3c.saving import saved_policy

STEPS = 10_000
STRICT = "-std=c99 -Wall -Wextra -Werror -O2"
M4 = "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16"
PROGRAM = """
#include <stdio.h>
#include <time.h>
#include "policy.h"
static float seen[STEPS][POLICY_OBSERVATION_SIZE], actions[STEPS][POLICY_ACTION_SIZE], state[POLICY_STATE_SIZE + 1];
int main(void)
{
    if (!fread(seen, sizeof seen, 1, fopen("seen", "rb")))
        return 1;
    const clock_t started = clock();
    for (int step = 0; step < STEPS; step++)
        policy_act(seen[step], NULL, state, actions[step]);
    printf("%f", 1e6 * (clock() - started) / CLOCKS_PER_SEC / STEPS);
    return !fwrite(actions, sizeof actions, 1, fopen("actions", "wb"));
}
"""


def _run(command: str, folder: Path) -> str:
    return subprocess.check_output(command.split(), cwd=folder, text=True)


def _on_the_m4(folder: Path) -> tuple[str, str]:
    """Flash, linked with what it takes from libm; and the frames of its own functions, summed."""
    _run(f"arm-none-eabi-gcc {STRICT} {M4} -fstack-usage -c policy.c", folder)
    _run(f"arm-none-eabi-gcc {M4} -nostartfiles -Wl,--gc-sections,-e,policy_act policy.o -lm -o policy.elf", folder)
    text, data = _run("arm-none-eabi-size policy.elf", folder).splitlines()[1].split()[:2]
    stack = sum(int(line.split("\t")[1]) for line in (folder / "policy.su").read_text().splitlines())
    return f"{int(text) + int(data):,} B", f"{stack:,} B"


def _on_this_cpu(source: str, folder: Path) -> tuple[str, str, str]:
    """Over one long episode of observations that are spread as training's were."""
    policy, saved, rng = load_policy(source), saved_policy.read(saved_policy.find(source)), np.random.default_rng(0)
    steps = [comparison._likely_observation(saved, rng) for _ in range(STEPS)]
    np.array([np.concatenate(leaves, axis=None) for leaves in steps], np.float32).tofile(folder / "seen")
    (folder / "main.c").write_text(PROGRAM)
    _run(f"cc {STRICT} -DSTEPS={STEPS} main.c policy.c -lm -o main", folder)
    in_c = float(_run("./main", folder))
    seen = [spaces.nest(saved.task.observations.space, iter(leaves)) for leaves in steps]
    started = time.process_time()
    actions = [policy.act(observation, sample=False) for observation in seen]
    in_python = 1e6 * (time.process_time() - started) / STEPS
    expected = [np.asarray(spaces.pick(it, path)) for it in actions for path, _ in saved.task.actions.leaves]
    gap = np.abs(np.fromfile(folder / "actions", np.float32) - np.concatenate(expected, axis=None)).max()
    return f"{in_c:.1f} µs", f"{in_python:.1f} µs", f"{gap:.1e}"


def main() -> None:
    header("Policy", "M4 flash", "M4 stack", "A step in C", "`act`", "Largest gap")
    for source in sys.argv[1:] or ("pretrained/ns3_tcp", "pretrained/runner"):
        with tempfile.TemporaryDirectory() as folder:
            with contextlib.redirect_stdout(io.StringIO()):
                if status := export.main([f"--run_dir={source}", f"--out={folder}/policy.c"]):
                    sys.exit(status)
            row(source, *_on_the_m4(Path(folder)), *_on_this_cpu(source, Path(folder)))


if __name__ == "__main__":
    main()
