"""Says, once each, why a run may not be learning.

Low entropy, actions at their bounds and a critic with nothing left to explain are also what a solved
task looks like. So each is reported only while returns are no better than at the start, or have fallen back.
"""

import collections
import math
import statistics
from collections.abc import Iterator

from tf_a3c.config.settings import Config
from tf_a3c.envs.actions import ActionLayout
from tf_a3c.ledger import News

_EPISODES = 50  # Returns are compared over this many.
_UPDATES = 50  # Statistics are averaged over at least this many.
_PATIENCE = 1000  # Updates that the critic is given, and a quarter of the budget.
_HIGH_STALENESS = 40


class Diagnostics:
    def __init__(self, config: Config, actions: ActionLayout, resumed: bool) -> None:
        self._config, self._actions = config, actions
        self._trained_before = resumed or bool(config.init_from)
        self._first: list[float] = []
        self._recent: collections.deque[float] = collections.deque(maxlen=_EPISODES)
        self._best = -math.inf
        self._window, self._updates = News(), 0
        self._said: set[str] = set()

    def observe(self, news: News, progress: float) -> list[str]:
        returns = [episode[-1] for episode in news.episodes]
        self._first += returns[: _EPISODES - len(self._first)]
        self._recent.extend(returns)
        self._window.add_statistics(news)
        self._updates += news.updates
        if self._window.updates < _UPDATES:
            return []
        means, self._window = self._window.means(), News()
        findings = {name: text for name, text in self._findings(means, progress) if name not in self._said}
        self._said |= set(findings)
        return list(findings.values())

    def _findings(self, means: dict[str, float], progress: float) -> Iterator[tuple[str, str]]:
        config, actions = self._config, self._actions
        if means["staleness"] > _HIGH_STALENESS and config.algo == "a3c" and not config.vtrace:
            yield (
                "staleness",
                (
                    f"high staleness: gradients are {means['staleness']:.0f} updates old when they are applied. "
                    "Add --vtrace, lower the learning rates, or use fewer --workers."
                ),
            )
        if "entropy" not in means or not self._failing():
            return
        # A hundredth of a uniform choice's entropy, and a Gaussian's with σ = 0.02.
        collapsed = 0.01 * sum(map(math.log, actions.choices)) - 2.5 * actions.amounts
        if means["entropy"] < collapsed and not config.noisy:
            yield (
                "entropy",
                (
                    f"entropy collapse: the policy has stopped exploring (entropy {means['entropy']:.3g}) and "
                    "returns are poor. Lower --actor_lr or raise --entropy_beta."
                ),
            )
        if means["saturation"] > 0.95:
            yield (
                "saturation",
                (
                    f"saturated actions: {means['saturation']:.0%} of them sit at a bound and returns are poor. "
                    "Lower --actor_lr, or check the bounds of the action space."
                ),
            )
        if self._updates > _PATIENCE and progress > 0.25 and means["explained_variance"] < 0.02:
            yield (
                "critic",
                (
                    "the critic explains nothing of the returns, which are not improving. Check that observations "
                    "show what rewards depend on; try --lstm, or another --critic_lr."
                ),
            )

    def _failing(self) -> bool:
        if len(self._recent) < _EPISODES:
            return False
        first, recent = statistics.fmean(self._first), statistics.fmean(self._recent)
        self._best = max(self._best, first, recent)
        noise = 3 * math.sqrt((statistics.pvariance(self._first) + statistics.pvariance(self._recent)) / _EPISODES)
        if self._trained_before:  # Its first episodes may already be as good as any.
            return recent < self._best - 2 * noise and recent < first - noise
        return recent - first <= max(noise, 0.25 * (self._best - first))
