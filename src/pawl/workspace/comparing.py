"""The gate's test on two files of scores, with no workspace."""

from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.verdicts import Comparison
from pawl.gate.statistics import compare
from pawl.tasks.reading.scores import read_scores

_NAMED = 10


def compare_files(before: Path, after: Path, alpha: float) -> Comparison:
    old, new = read_scores(before), read_scores(after)
    for file, has, other in ((after, new, old), (before, old, new)):
        if missing := [name for name in other if name not in has]:
            more = f" and {len(missing) - _NAMED:,} more" if len(missing) > _NAMED else ""
            raise InputError(
                f"these ids of the other file are missing: {', '.join(missing[:_NAMED])}{more}",
                file=file,
                mend="The test is paired: score the same tasks on both sides.",
            )
    return compare(list(old.values()), [new[name] for name in old], alpha)
