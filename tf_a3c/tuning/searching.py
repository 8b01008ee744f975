"""A search for good settings with Optuna. Its study is a SQLite file, so it survives being killed."""

import contextlib
import functools
import itertools
import sqlite3
import statistics
import threading
from types import ModuleType
from typing import TYPE_CHECKING

from tf_a3c.config import flag_files
from tf_a3c.config.extras import install_command
from tf_a3c.config.options import parse_value
from tf_a3c.config.values import as_text
from tf_a3c.errors import RunError, UsageError, one_line
from tf_a3c.monitoring.terminal import readable
from tf_a3c.saving import atomic
from tf_a3c.tuning import settings
from tf_a3c.tuning.campaign import Campaign, describe

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial, Trial

_LOOKS = 10  # At each run, for pruning: one at each tenth of its budget.
_FIRST_LOOK = 3
_TRIALS_BEFORE_PRUNING = 3


def require_optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise UsageError(f"--search needs Optuna. Install it with: {install_command('sweep')}") from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


class Search:
    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._sweep, self._optuna = campaign, campaign.sweep, require_optuna()
        self._space, self._lock = settings.search_space(campaign.sweep), threading.Lock()
        optuna, path = self._optuna, (campaign.folder / "study.db").absolute()
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _FIRST_LOOK)
        try:
            # As an argument: in a URL, a folder's ? or % would be read as syntax.
            connect = functools.partial(sqlite3.connect, path, check_same_thread=False)
            storage = optuna.storages.RDBStorage("sqlite:///study", {"creator": connect})
            self._study = optuna.create_study(
                storage=storage, study_name="tf_a3c", direction="maximize", pruner=pruner, load_if_exists=True
            )
        except Exception as error:
            raise UsageError(f"cannot open {path} ({one_line(error)}). Choose another --run_dir.") from error
        # Not the same seed again, or a resumed search would repeat its first trials.
        seed = (campaign.seeds[0] * 100_003 + len(self._study.trials)) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)

    def run(self) -> None:
        states, study, campaign = self._optuna.trial.TrialState, self._study, self._campaign
        # Trials that were cut short go on, with their settings and their runs' checkpoints.
        cut_short = [self._optuna.Trial(study, trial._trial_id) for trial in study.get_trials(states=[states.RUNNING])]
        campaign.each(self._try, [*cut_short, *[None] * (self._sweep.trials - len(study.trials))])
        rows = [
            {"trial": t.number, "state": t.state.name.lower(), "score": t.value, "setting": describe(t.params)}
            for t in study.trials
        ]
        campaign.write_table("trials.csv", rows)
        counts = {
            state: len(study.get_trials(states=[state])) for state in (states.COMPLETE, states.PRUNED, states.FAIL)
        }
        if not counts[states.COMPLETE]:
            raise RunError(f"every trial failed. See the log.txt of each run in {campaign.folder}.")
        best = self._keep_best()
        print("\n{} trials finished, {} were pruned and {} failed.".format(*counts.values()))
        print(f"best: trial {best.number}, with {describe(best.params)}")
        print(f"wrote {campaign.folder / 'best.flags'}", flush=True)
        # Its score was picked for being high, so the one to report comes from seeds that had no part in the choice.
        fresh = range(campaign.seeds.stop, campaign.seeds.stop + len(campaign.seeds))
        try:
            words = f"scores {readable(self._score(best.number, self._parsed(best.params), fresh))}"
        except RunError as error:
            words = f"failed: {error}"
        print(f"On new seeds it {words}")

    def _try(self, trial: "Trial | None") -> None:
        with self._lock:
            trial = trial or self._study.ask()
            changes = self._parsed({name: self._suggest(trial, name) for name in self._space})
        states = self._optuna.trial.TrialState
        try:
            value = self._score(trial.number, changes, self._campaign.seeds, trial if self._sweep.prune else None)
            state, words = states.COMPLETE, readable(value)
        except self._optuna.TrialPruned:
            value, state, words = None, states.PRUNED, "pruned"
        except RunError as error:
            value, state, words = None, states.FAIL, f"failed: {error}"
        with self._lock:
            self._study.tell(trial, value, state)
            if state == states.COMPLETE:
                self._keep_best()
            print(f"trial {trial.number}, {describe(changes)}: {words}", flush=True)

    def _suggest(self, trial: "Trial", name: str) -> object:
        """A range that spans a factor of ten is searched by its logarithm."""
        wanted = self._space[name]
        if isinstance(wanted, list):
            return trial.suggest_categorical(name, [as_text(value) for value in wanted])
        low, high = wanted
        log = 0 < 10 * low <= high * (1 + 1e-9)
        if isinstance(low, int):
            return trial.suggest_int(name, low, int(high), log=log)
        return trial.suggest_float(name, low, high, log=log)

    def _score(self, number: int, changes: dict[str, object], seeds: range, prunable: "Trial | None" = None) -> float:
        """A trial's mean over every seed of every combination of --vary."""
        campaign, sweep, scores = self._campaign, self._sweep, list[float]()
        combinations = settings.combinations(sweep)
        for seed, (index, varied) in itertools.product(seeds, enumerate(combinations)):
            folder = campaign.folder / f"trial_{number}" / (str(index) if combinations[1:] else "")
            env, look, score = {**campaign.base, **varied, **changes}["env"], 0, 0.0
            with contextlib.closing(campaign.run({**varied, **changes}, seed, folder)) as run:
                for standing in run:
                    if standing.failure:
                        raise RunError(standing.failure)
                    if not standing.scores:
                        continue
                    score = settings.scaled(sweep, env, float(standing.scores[sweep.score]))
                    if prunable and look < (look := int(standing.spent * _LOOKS)) < _LOOKS:
                        self._report(prunable, statistics.fmean([*scores, score]), len(scores) * _LOOKS + look)
            scores.append(score)
        return statistics.fmean(scores)

    def _report(self, trial: "Trial", value: float, step: int) -> None:
        with self._lock:
            if step not in self._study.trials[trial.number].intermediate_values:  # A resumed trial has some.
                trial.report(value, step)
                if trial.should_prune():
                    raise self._optuna.TrialPruned

    def _keep_best(self) -> "FrozenTrial":
        best = self._study.best_trial
        shared = {name: value for name, value in self._campaign.base.items() if name not in ("seed", "trust")}
        atomic.write_text(self._campaign.folder / "best.flags", flag_files.write(shared | self._parsed(best.params)))
        return best

    def _parsed(self, params: dict[str, object]) -> dict[str, object]:
        return {name: parse_value(name, value, self._sweep.options) for name, value in params.items()}
