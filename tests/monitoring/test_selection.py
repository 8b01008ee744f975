"""The choice between two policies, against worked values."""

import math

import numpy as np
import pytest

from tf_a3c.monitoring.scoring import Scores
from tf_a3c.monitoring.selection import Candidate, better, lead

EVEN = [1.0, -1.0, 1.0, -1.0]


def scores(returns):
    """Each episode takes ten steps."""
    return Scores([float(it) for it in returns], [{}] * len(returns), 10 * len(returns))


class Contest:
    """The favourite always scores 0. The rival scores `gaps` on the usual starts, then `fresh(episodes)`."""

    def __init__(self, gaps, fresh=None, steps=math.inf):
        self.favourite, self.rival = Candidate(None, scores([0] * len(gaps))), Candidate(None, scores(gaps))
        self.fresh, self.played = fresh, []
        self.rival_won = better(self.favourite, self.rival, self.play, min(steps, 1e9)) is self.rival

    def play(self, candidates, episodes):
        self.played.append(episodes)
        return [scores(self.fresh(episodes) if it is self.rival else [0] * episodes) for it in candidates]


def evenly(episodes):
    return np.resize(EVEN, episodes)


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1, 3], 2),  # s = √2, over √2
        ([1, 2, 3], 2 * math.sqrt(3)),  # s = 1, over √3
        ([-1e-12, -3e-12], -2),
        (EVEN, 0),
        ([0, 0], 0),
        ([0.1] * 3, math.inf),  # Rounding is no spread.
        ([-2, -2], -math.inf),
    ],
)
def test_the_lead_is_the_paired_t_statistic(gaps, expected):
    assert lead(gaps) == pytest.approx(expected)


@pytest.mark.parametrize(("gaps", "rival_won"), [([1, 2, 3], True), ([-1, -2, -3], False), ([0, 0, 0], False)])
def test_a_clear_result_or_a_tie_costs_no_episodes(gaps, rival_won):
    contest = Contest(gaps)
    assert (contest.rival_won, contest.played) == (rival_won, [])


@pytest.mark.parametrize(("gaps", "rival_won"), [([1, 3], True), ([-1, 3], False)])
def test_with_no_steps_to_spare_the_rival_must_lead_by_a_standard_error(gaps, rival_won):
    contest = Contest(gaps, steps=39)
    assert (contest.rival_won, contest.played) == (rival_won, [])


def test_an_even_contest_doubles_its_episodes_up_to_a_limit_and_goes_to_the_favourite():
    contest = Contest(EVEN, evenly)
    assert (contest.rival_won, contest.played) == (False, [4, 8, 16, 32, 64, 128])


def test_it_keeps_within_its_steps():
    assert Contest(EVEN, evenly, steps=479).played == [4, 8, 8]  # 80, 160 and 160 steps.


def test_fresh_episodes_undo_a_lucky_start_and_alone_give_the_score():
    contest = Contest([4, 0, 4, 0], lambda episodes: [-3] * episodes)
    assert not contest.rival_won and contest.played == [4, 8, 16]  # At leads of 1.7, −0.5 and −2.8.
    assert contest.rival.mean_return == -3 and Candidate(None, scores([4, 0])).mean_return == 2


@pytest.mark.parametrize(("gap", "least", "most"), [(-0.3, 0, 0.03), (0, 0, 0.25), (0.3, 0.97, 1)])
def test_a_gap_that_ten_episodes_cannot_show_is_found(gap, least, most):
    rng = np.random.default_rng(0)
    contests = [Contest(rng.normal(gap, 1, 10), lambda episodes: rng.normal(gap, 1, episodes)) for _ in range(300)]
    assert least <= np.mean([contest.rival_won for contest in contests]) <= most
