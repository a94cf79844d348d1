"""Chooses the tasks that the guards read in a look that stops early.

Each slice and each kind of guarded task is a stratum. A small one is read in full. A large one is
read in the look's random order, and further while what was read leaves a loss in doubt.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pawl.core.verdicts import Paired
from pawl.gate.clauses import scores
from pawl.gate.clauses.stopping import FEWEST_READ
from pawl.gate.eval_set import EvalSet
from pawl.gate.evidence import Guard

_SMALL_SLICE = 50
# Of a larger slice this many units are read, and the second number if the pairs tie on them all.
_FEWEST_OF_A_SLICE, _FEWEST_TIED = 20, 30
# In standard errors: about what proves a loss, and how far from that a sample must stay.
_PROVEN, _CLEAR = 2, 2


@dataclass(frozen=True)
class Strata:
    """The places, among a look's tasks, of each part that is guarded by itself."""

    slices: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By the name of the slice's guard."""
    guarded: Sequence[Sequence[int]] = ()
    """The kinds of task that only some guards on behaviour read."""


@dataclass
class _Stratum:
    units: list[str]
    """In the order of reading."""
    wanted: int

    @property
    def read(self) -> list[str]:
        return self.units[: self.wanted]

    @property
    def is_complete(self) -> bool:
        return self.wanted >= len(self.units)


class GuardSample:
    """The units that the guards read so far. It only grows."""

    def __init__(self, eval_set: EvalSet, strata: Strata, tested: int, fewest: int) -> None:
        """The baseline has met `tested` fresh units, and it takes `fewest` to make a slice."""

        def stratum(places: Sequence[int], wanted: int) -> _Stratum:
            return _Stratum(sorted({eval_set.units[place] for place in places}), wanted)

        self._eval_set, least = eval_set, max(_FEWEST_OF_A_SLICE, fewest)
        self._all = stratum(range(len(eval_set.tasks)), FEWEST_READ)
        self._slices = {name: stratum(places, least) for name, places in strata.slices.items()}
        for each in self._slices.values():
            if len(each.units) <= _SMALL_SLICE:
                each.wanted = _SMALL_SLICE
        self._strata = [
            self._all,
            stratum(range(eval_set.fresh), tested),
            *self._slices.values(),
            *(stratum(places, FEWEST_READ) for places in strata.guarded),
        ]

    def tasks(self) -> EvalSet:
        return self._eval_set.only({unit for stratum in self._strata for unit in stratum.read})

    def take_all(self) -> None:
        self._all.wanted = len(self._all.units)

    def widen(self, guards: Iterable[Guard]) -> bool:
        """Takes more tasks if a guard might fail on all of them, and says whether it did."""
        weights, widened, widens_all = self._weights(), False, False
        for guard in guards:
            own = self._slices.get(guard.name)
            if own and not own.is_complete:
                is_unseen = own.wanted < _FEWEST_TIED and not scores.differing(guard.scores)
                if is_unseen or _might_fail(guard.scores, weights):
                    own.wanted += own.wanted // 2
                    widened = True
            elif _might_fail(guard.scores, weights):
                widens_all = True
        if widens_all:
            self._all.wanted = 2 * max(self._all.wanted, len(weights))
        return widened or widens_all

    def _weights(self) -> dict[str, float]:
        """Returns how many units each one that was read stands for."""
        weights: dict[str, float] = defaultdict(lambda: math.inf)
        for stratum in self._strata:
            for unit in (read := stratum.read):
                weights[unit] = min(weights[unit], len(stratum.units) / len(read))
        return dict(weights)


def _might_fail(paired: Paired, weights: Mapping[str, float]) -> bool:
    """Projects a guard's net gain to all the tasks, and says if a proven loss is within its error.

    The projection and its variance are Horvitz and Thompson's. A probe stands for itself.
    """
    gains: dict[str, list[float]] = defaultdict(list)
    for unit, before, after in zip(paired.units, paired.before, paired.after, strict=True):
        if before is not None and after is not None:
            gains[unit].append(after - before)
    found = [(weights.get(unit, 1), math.fsum(own) / len(own)) for unit, own in gains.items()]
    net = math.fsum(weight * gain for weight, gain in found)
    error = math.sqrt(math.fsum(weight * (weight - 1) * gain**2 for weight, gain in found))
    noise = math.sqrt(math.fsum(weight * gain**2 for weight, gain in found))
    return error > 0 and net - _CLEAR * error < -_PROVEN * noise
