import numpy as np
import pytest

from clpick.tuner import timing


def watches(seconds, slowdowns):
    """Stopwatches on one drifting clock."""
    drift = iter(slowdowns)
    return [lambda calls, own=own: own * next(drift) for own in seconds]


@pytest.mark.parametrize(
    "slowdowns", [np.linspace(4, 1, 80), np.linspace(1, 4, 80), np.random.default_rng(0).uniform(1, 1.2, 80)]
)
def test_equal_finalists_leave_the_incumbent_in_place(slowdowns):
    assert timing.standings(timing.interleave(watches([1e-4] * 3, slowdowns), 1))[0] == 0


@pytest.mark.parametrize("slowdowns", [np.linspace(4, 1, 80), np.linspace(1, 4, 80)])
def test_a_real_gain_wins_on_a_drifting_clock(slowdowns):
    assert timing.standings(timing.interleave(watches([1e-4, 1.3e-4, 0.8e-4], slowdowns), 1)) == [2, 0, 1]


def test_impossible_durations_never_win():
    assert timing.summary([0.0, -1.0, 2.0]) == (2.0, 0.0)
    assert timing.standings([[1.0] * 5, [0.0, -1.0, 0.0, 0.0, 0.0]]) == [0, 1]
    with pytest.raises(ValueError, match="no positive"):
        timing.summary([0.0])


def test_a_tiny_plan_keeps_few_launches_pending_and_a_slow_one_runs_once():
    asked = []
    timing.measure(lambda calls: asked.append(calls) or 1e-8, 3, best=1e-8)
    assert 1 < max(asked) * 3 <= 256
    asked.clear()
    assert timing.measure(lambda calls: asked.append(calls) or 1.0, 1, best=0.01).seconds == 1.0
    assert asked == [1]
