"""Several seeds of each setting, summarised."""

import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_a3c.config.values import as_text
from tf_a3c.envs import infos
from tf_a3c.errors import RunError, UsageError
from tf_a3c.monitoring import aggregates, plots
from tf_a3c.monitoring.terminal import readable
from tf_a3c.saving import run_folder
from tf_a3c.tuning import settings
from tf_a3c.tuning.campaign import Campaign, describe


class _Row(NamedTuple):
    """Of results.csv."""

    setting: str
    seeds: int
    failed: int
    iqm: float | None
    low: float | None
    high: float | None


def compare(campaign: Campaign) -> None:
    combinations = settings.combinations(campaign.sweep)
    labels = [describe(changes, exact=True) for changes in combinations]
    folders = [_folder(campaign.folder, number, changes) for number, changes in enumerate(combinations)]

    def score(task: tuple[int, int]) -> float | None:
        seed, number = task
        *_, outcome = campaign.run(combinations[number], seed, folders[number])
        found = None if outcome.failure or not outcome.scores else float(outcome.scores[campaign.sweep.score])
        words = f"failed: {outcome.failure}" if found is None else readable(found)
        print(f"{labels[number]}, seed {seed}: {words}\n", end="", flush=True)
        return found

    # Seed by seed, so that a sweep that is cut short has some of every setting.
    tasks = list(itertools.product(campaign.seeds, range(len(labels))))
    scores = dict(zip(tasks, campaign.each(score, tasks)))
    rows, figures, groups = [], [], {}
    for number, (label, folder) in enumerate(zip(labels, folders)):
        finished = {seed: scores[seed, number] for seed in campaign.seeds if scores[seed, number] is not None}
        rows.append(_summarise(label, np.array(list(finished.values())), len(campaign.seeds)))
        figures.append(infos.means([run_folder.last_figures(folder / f"seed_{seed}") for seed in finished]))
        if curves := list(_readable_curves(folder / f"seed_{seed}" for seed in finished)):
            groups[label] = curves
    results, bands = campaign.folder / "results.csv", campaign.folder / "bands.png"
    blank = dict.fromkeys(name for more in figures for name in more)
    campaign.write_table(results.name, [row._asdict() | blank | more for row, more in zip(rows, figures)])
    if all(row.iqm is None for row in rows):
        raise RunError(f"every run failed. See the log.txt of each in {campaign.folder}, then add --resume.")
    _print(rows, figures)
    try:
        plots.draw(groups, "steps", as_text(campaign.base.get("env", "")), bands)
        print(f"wrote {results} and {bands}")
    except OSError as error:  # As on Windows, while a viewer has it open.
        print(f"wrote {results}")
        print(f"warning: cannot write {bands}: {error.strerror}. Add --resume to draw it again.", file=sys.stderr)


def _folder(parent: Path, number: int, changes: dict[str, object]) -> Path:
    """A stored sweep may have named it by rounded values."""
    labels = describe(changes), describe(changes, exact=True)
    rounded, exact = (parent / f"{number}_{re.sub(r'[^A-Za-z0-9.=-]+', '_', label)[:100]}" for label in labels)
    return rounded if rounded.exists() else exact


def _readable_curves(run_dirs: Iterable[Path]) -> Iterator[plots.Curves]:
    for run_dir in run_dirs:
        try:
            yield plots.Curves.read(run_dir)
        except UsageError as error:
            print(f"warning: {error} Until then bands.png leaves that run out.", file=sys.stderr)


def _summarise(label: str, scores: np.ndarray, seeds: int) -> _Row:
    iqm = float(aggregates.interquartile_mean(scores)) if len(scores) else None
    low, high = aggregates.bootstrap_interval(scores).tolist() if len(scores) > 1 else (None, None)
    return _Row(label, seeds, seeds - len(scores), iqm, low, high)


def _print(rows: list[_Row], figures: list[dict[str, float]]) -> None:
    width = max(len("setting"), *(len(row.setting) for row in rows))
    print(f"\n{'setting':<{width}}  {'IQM':>9}  {'95% interval':>22}  failed")
    for (setting, seeds, failed, iqm, low, high), more in zip(rows, figures):
        middle = "-" if iqm is None else readable(iqm)
        interval = "-" if low is None or high is None else f"{readable(low)} to {readable(high)}"
        rest = "".join(f"  {name} {readable(value)}" for name, value in more.items())
        print(f"{setting:<{width}}  {middle:>9}  {interval:>22}  {failed} of {seeds}{rest}")
