import numpy as np
import pytest

from pawl.gate.evidence import Noise
from pawl.gate.margins import NARROWEST, WIDEST, choose_margin, stopped_loss
from pawl.gate.statistics import compare

RUNS = 200


def gains(chance, units, moves, spread):
    """Draws a harmless edit's gains: whole points, or with `spread` graded ones."""
    sizes = (
        np.clip(chance.normal(0, spread, units), -1, 1) if spread else chance.choice([-1, 1], units)
    )
    return np.where(chance.random(units) < moves, sizes, 0.0)


def passes(found, margin):
    before, after = np.maximum(-found, 0), np.maximum(found, 0)
    return compare(before, after, no_worse_than=margin).verdict == "pass"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("units", "moves", "spread"),
    [(45, 0.1, 0), (210, 0, 0), (210, 0.02, 0), (210, 0.5, 0), (600, 0.1, 0), (210, 0.6, 0.3)],
)
def test_harmless_edits_pass_and_the_named_loss_is_stopped(units, moves, spread):
    chance, passed, stopped = np.random.default_rng(units), 0, 0
    for _ in range(RUNS):
        seen = gains(chance, units, moves, spread)
        seen = seen[seen != 0]
        size = float(np.sqrt(np.mean(seen**2))) if len(seen) else 1
        margin = choose_margin(Noise(units=units, differing=len(seen), size=size), units, 0.05)
        passed += passes(gains(chance, units, moves, spread), margin)
        broken = chance.random(units) < stopped_loss(margin, units, 0.05)
        stopped += not passes(np.where(broken, -1, gains(chance, units, moves, spread)), margin)
    assert passed >= 0.95 * RUNS  # The guards may stop 5% more.
    assert stopped >= 0.9 * RUNS


def test_the_margin_narrows_with_the_tasks_and_stays_within_bounds():
    noise = Noise(units=100, differing=20, size=1)
    margins = [choose_margin(noise, units, 0.05) for units in (3, 45, 210, 600, 5000)]
    assert margins == sorted(set(margins), reverse=True)
    assert (margins[0], margins[-1]) == (WIDEST, NARROWEST)
    assert choose_margin(Noise(units=0, differing=0, size=1), 210, 0.05) == NARROWEST
    assert stopped_loss(0.05, 45, 0.05) == 0
