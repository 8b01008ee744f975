"""Run a trained policy: score it, show it, record it.

python -m tf_a3c.play --run_dir=runs/NAME --render
python -m tf_a3c.play --weights=actor.h5 --episodes=100 --json
"""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Sequence

import numpy as np

from tf_a3c.config import command
from tf_a3c.config.options import Settings, option, options_of
from tf_a3c.config.settings import ENV_OPTIONS
from tf_a3c.config.values import count, switch, text
from tf_a3c.monitoring import playing
from tf_a3c.monitoring.playing import Results
from tf_a3c.monitoring.terminal import readable
from tf_a3c.saving import keras2_weights, saved_policy
from tf_a3c.saving.trained_policy import open_policy


@dataclasses.dataclass(frozen=True)
class PlayFlags(saved_policy.Source):
    episodes: int = option(10, count(1, 10**7), "Episodes to play; 1 with --video.")
    seed: int = option(0, count(0, 2**32 - 1), "Episode i is reset with seed + i.")
    sample: bool | None = option(None, switch, "Draw actions, or act greedily (default: as training found better).")
    render: bool = option(False, switch, "Show the episodes in a window.")
    video: str | None = option(None, text, "Record them to FILE.mp4 or FILE.gif.")
    json: bool = option(False, switch, "Print one JSON object and nothing else.")


# The environment is that of training unless these say otherwise.
_ENV_FLAGS = (
    "env",
    "env_kwargs",
    "wrappers",
    "max_episode_steps",
    "noop_max",
    "sticky_actions",
    "max_episode_frames",
)
OPTIONS = options_of(PlayFlags) | {name: ENV_OPTIONS[name] for name in _ENV_FLAGS} | keras2_weights.OPTIONS


def play(given: Settings) -> tuple[PlayFlags, Results]:
    overrides = {name: given.pop(name) for name in _ENV_FLAGS if name in given}
    conventions = {name: given.pop(name) for name in keras2_weights.OPTIONS if name in given}
    if "video" in given:
        given.setdefault("episodes", 1)
    settings = PlayFlags(**given)
    # Environments print things too, and --json promises one object.
    with contextlib.redirect_stdout(sys.stderr) if settings.json else contextlib.nullcontext():
        policy = open_policy(settings.path, settings.latest, overrides, conventions, settings.trust)
        seeds = range(settings.seed, settings.seed + settings.episodes)
        return settings, playing.play(
            policy, seeds, settings.sample, settings.render, settings.video, not settings.json
        )


def _play_and_report(given: Settings) -> None:
    settings, results = play(given)
    if settings.json:
        print(json.dumps(results))
        return
    spread = float(np.std(results["returns"]))
    print(f"mean return {readable(results['mean_return'])} ± {readable(spread)} over {settings.episodes} episodes")
    if "success_rate" in results:
        print(f"success rate {results['success_rate']:.0%}")
    if results.get("protocol"):
        print("protocol:", ", ".join(f"{name} {value}" for name, value in results["protocol"].items()))
    if settings.video:
        print(f"wrote {settings.video}")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(_play_and_report, __doc__, OPTIONS, arguments)


if __name__ == "__main__":
    sys.exit(main())
