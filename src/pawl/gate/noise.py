"""Measures how far a pair's scores move under edits of its prompts that mean nothing.

Only the baseline is run. So no candidate can make itself look noisy, and earn a wider margin.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from pawl.core.harness import Harness, Specialist
from pawl.core.prompts import prompt_texts, with_prompt_text
from pawl.core.tasks import Task
from pawl.core.verdicts import Paired
from pawl.gate.clauses import scores
from pawl.gate.eval_set import EvalSet
from pawl.gate.evaluator import Evaluator
from pawl.gate.evidence import BEATS_BASELINE, Noise, Question
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.pairs import Pairs

_FULL_STOP = re.compile(r"\.(?=\s|\Z)")
# An edit that moves the mean score with this much certainty was not harmless after all.
_CHANCE = 0.005


def _toggle_full_stop(text: str) -> str:
    return _FULL_STOP.sub("", text, count=1) if _FULL_STOP.search(text) else f"{text}."


_EDITS: tuple[Callable[[str], str], ...] = (
    _toggle_full_stop,
    lambda text: f"Instructions:\n{text}",
    lambda text: f"Please read this with care.\n\n{text}",
)


def harmless_edits(pairs: Pairs, baseline: str) -> list[str]:
    """Stores a pair for each edit of the baseline."""
    parts, harness = pairs.get(baseline), pairs.harness(baseline)
    return [pairs.put(parts.base, _edited(harness, edit), parts.adapters) for edit in _EDITS]


def measure_noise(evaluator: Evaluator, baseline: str, tasks: Sequence[Task]) -> Noise:
    """Sets each of three harmless edits against the baseline, on a third of the tasks."""
    whole, gains = EvalSet.of(tasks), list[float]()
    for number, edited in enumerate(harmless_edits(evaluator.pairs, baseline)):
        if not (units := set(whole.fresh_units[number :: len(_EDITS)])):
            continue
        found = _contest(evaluator, edited, baseline, whole.only(units))
        if scores.gains(found) and scores.test(found, _CHANCE).verdict == "inconclusive":
            gains += scores.gains(found)
    squares = [gain**2 for gain in gains if gain]
    size = math.sqrt(math.fsum(squares) / len(squares)) if squares else 1
    return Noise(units=len(gains), differing=len(squares), size=size)


def _edited(harness: Harness, edit: Callable[[str], str]) -> Harness:
    def of(specialist: Specialist) -> Specialist:
        for name, text in prompt_texts(specialist).items():
            if not name.startswith("assistant message"):  # Those are examples of answers.
                specialist = with_prompt_text(specialist, name, edit(text))
        return specialist

    return harness.model_copy(update={"specialists": tuple(map(of, harness.specialists))})


def _contest(evaluator: Evaluator, edited: str, baseline: str, part: EvalSet) -> Paired:
    """Scores an edit as the gate would, except that no two answers reach a model judge as equals.

    Equal answers tie unseen. Another edit may reword them all, and then the judge's noise counts.
    """
    question = Question(pair=edited, rivals={BEATS_BASELINE: baseline})
    run = evaluator.paired_run(question, part, "regression")
    judged = {pair: list(run.judged(pair)) for pair in (baseline, edited)}
    for place, (old, new) in enumerate(zip(judged[baseline], judged[edited], strict=True)):
        if old.episode.answer.text() == new.episode.answer.text():
            side = judged[edited if place % 2 else baseline]  # In turn, so that a taste cancels.
            side[place] = _reworded(side[place])
    return evaluator.judges.score(replace(run, judged=judged.__getitem__), baseline)


def _reworded(scored: ScoredEpisode) -> ScoredEpisode:
    if not (answer := scored.episode.answer).content:
        return scored
    answer = answer.model_copy(update={"content": _toggle_full_stop(answer.content)})
    return replace(scored, episode=scored.episode.model_copy(update={"answer": answer}))
