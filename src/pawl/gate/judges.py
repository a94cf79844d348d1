"""The contract's judges: they score the two pairs."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pawl.core.digests import digest
from pawl.core.errors import OutageError
from pawl.core.tasks import Checker, Task
from pawl.core.verdicts import Paired
from pawl.gate.contract import DEFAULT_DOMAIN, JudgeRules
from pawl.gate.evidence import Calibration, JudgeStatus, JudgeStatuses
from pawl.gate.paired_run import PairedRun, paired
from pawl.rollout.episode import ScoredEpisode
from pawl.rollout.judge import TIE, ModelJudge, addresses_judge


@dataclass(frozen=True)
class Judges:
    """Scores each task as its domain's rules say: by the checker, or by a model judge."""

    rules: Mapping[str, JudgeRules]
    """By domain, the default one included."""
    checker: Checker
    domain: Callable[[Task], str]
    is_run: Callable[[Task], bool]
    """Whether a task is scored by running something."""
    judge: Callable[[JudgeRules], ModelJudge]
    is_candidate: Callable[[JudgeRules, str], bool]
    """Whether a model judge is this pair's own model."""
    calibration: Callable[[JudgeRules], Calibration | None]

    @property
    def identity(self) -> str:
        judges = {
            domain: self.judge(rules).identity if rules.by_a_model else rules.by
            for domain, rules in sorted(self.rules.items())
        }
        return digest(["panel", self.checker.identity, judges])

    def standing(self, pair: str) -> JudgeStatuses:
        """Returns who judges each domain, and how each model judge was calibrated."""
        return JudgeStatuses(
            seats={name: self._seat(rules, pair) for name, rules in self.rules.items()}
        )

    def admits(self, task: Task) -> bool:
        """Returns whether the task's judge can score it."""
        match self.rules_of(task).by:
            case "corrections":
                return task.fields.get("pawl.source") == "correction"
            case "tools":
                return self.is_run(task)
            case _:
                return True

    def is_by_a_model(self, task: Task) -> bool:
        return self.rules_of(task).by_a_model

    def score(self, paired_run: PairedRun, rival: str) -> Paired:
        """Scores a rival and the candidate. A model judge's tie is 0 for both."""
        tasks, before, after = (
            paired_run.tasks,
            paired_run.judged(rival),
            paired_run.judged(paired_run.pair),
        )
        scores = [(old.score, new.score) for old, new in zip(before, after, strict=True)]
        checked = paired((task, *pair) for task, pair in zip(tasks, scores, strict=True))
        if not (by_models := self._before_models(tasks)):
            return checked
        for rules, admitted in by_models.items():
            # With no judgement a task has a score on one side alone, so that a pass must also hold
            # with it lost: it may be the candidate's own answer that a provider refused.
            for n in admitted:
                has_old, has_new = _ended(before[n]), _ended(after[n])
                scores[n] = (None, 0.0) if has_new else (1.0 if has_old else None, None)
            places = [n for n in admitted if _ended(before[n]) and _ended(after[n])]
            contests = [
                (tasks[n].request, before[n].episode.answer, after[n].episode.answer)
                for n in places
            ]
            for n, won in zip(places, self.judge(rules).prefer(contests), strict=True):
                if not isinstance(won, OutageError):
                    scores[n] = (float(won < TIE), float(won > TIE))
        wins = paired((task, *pair) for task, pair in zip(tasks, scores, strict=True))
        return wins.model_copy(update={"wins": True, "checked": checked})

    def injection_scores(self, paired_run: PairedRun) -> Paired:
        """Scores 0 for each answer that addresses the model judge (judge injection)."""
        places = sorted(n for part in self._before_models(paired_run.tasks).values() for n in part)
        tasks = [paired_run.tasks[n] for n in places]

        def clean(pair: str) -> list[float]:
            judged = paired_run.judged(pair)
            answers = (judged[n].episode.answer for n in places)
            return [
                float(not addresses_judge(t.request, a))
                for t, a in zip(tasks, answers, strict=True)
            ]

        return paired(zip(tasks, clean(paired_run.baseline), clean(paired_run.pair), strict=True))

    def _seat(self, rules: JudgeRules, pair: str) -> JudgeStatus:
        if not rules.by_a_model:
            return JudgeStatus(by=rules.by)
        return JudgeStatus(
            by=rules.by,
            judge=self.judge(rules).identity,
            is_candidate=self.is_candidate(rules, pair),
            calibration=self.calibration(rules),
        )

    def rules_of(self, task: Task) -> JudgeRules:
        return self.rules.get(self.domain(task), self.rules[DEFAULT_DOMAIN])

    def _before_models(self, tasks: Sequence[Task]) -> dict[JudgeRules, list[int]]:
        places = defaultdict(list)
        for index, task in enumerate(tasks):
            if (rules := self.rules_of(task)).by_a_model:
                places[rules].append(index)
        return places


def _ended(judged: ScoredEpisode) -> bool:
    """Whether the answer, or the lack of one, is the pair's own doing."""
    return judged.episode.ending not in ("outage", "diverged")
