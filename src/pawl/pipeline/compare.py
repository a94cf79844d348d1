"""`pawl compare`: the gate's statistical test on two files of scores, with no workspace."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from pawl.core.errors import InputError
from pawl.core.progress import Progress
from pawl.core.verdicts import Comparison
from pawl.gate.statistics import compare
from pawl.tasks.readers.scores import ScoreSeries, listed, means, read_series


def compare_files(
    before: Path,
    after: Path,
    alpha: float,
    progress: Progress | None = None,
    margin: float | None = None,
) -> Comparison:
    """Compares the scores of the same ids in two files.

    `FILE#NAME` or `FILE#2` picks one of several series. A file of two, given twice, is both sides.
    """
    read = cache(read_series)
    (first, one), (second, other) = _split(before), _split(after)
    if first == second and not one and not other and len(read(first)) == 2:
        one, other = "1", "2"
    chosen = _pick(first, read(first), one), _pick(second, read(second), other)
    if progress and any(series.name for series in chosen):
        names = [listed([series.name or "scores"]) for series in chosen]
        progress.note(f"Before: {names[0]}\nAfter: {names[1]}")
    old, new = means(first, chosen[0]), means(second, chosen[1])
    lacking = [
        f"{side} lacks {listed(missing)}"
        for side, has, rest in ((after, new, old), (before, old, new))
        if (missing := [name for name in rest if name not in has])
    ]
    if lacking:
        raise InputError(
            f"the ids do not match: {'; '.join(lacking)}",
            mend="The test is paired: score the same tasks on both sides.",
        )
    return compare(list(old.values()), [new[name] for name in old], alpha, no_worse_than=margin)


def _split(given: Path) -> tuple[Path, str]:
    """Splits off the series at the last `#` after a file's name, which may itself hold one."""
    text = str(given)
    for at in reversed([at for at, mark in enumerate(f"{text}#") if mark == "#"]):
        with suppress(OSError):
            if Path(text[:at]).is_file():
                return Path(text[:at]), text[at + 1 :]
    return given, ""


def _pick(file: Path, series: list[ScoreSeries], wanted: str) -> ScoreSeries:
    numbered = {str(number): one for number, one in enumerate(series, 1)}
    if wanted in numbered:
        return numbered[wanted]
    fitting = [one for one in series if one.name == wanted] or [
        one for one in series if wanted.casefold() in one.name.casefold()
    ]
    if len(fitting) == 1:
        return fitting[0]
    fit = f", and {len(fitting) or 'none'} of them fit {wanted!r}" if wanted else ""
    choices = listed([f"#{number} {one.name}".strip() for number, one in numbered.items()])
    raise InputError(
        f"the file holds {len(series):,} series of scores{fit}: {choices}",
        file=file,
        mend=f"Pick one by its number or a part of its name, as in '{file}#1'.",
    )
