"""Self-checks: rewards for tasks that have no reference and no checker.

There are three: the majority of several samples, the model's own verdict, and its confidence. One
may reward training only if the contract trusts it and its generation-verification gap is proven
above zero. That gap is the accuracy of the answers that it accepts, less that of all answers.

A gap above zero says that accepted answers beat sampled ones. They need not beat the greedy answers
that the pair serves.
"""

import itertools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple, TypeVar

from pawl.agent.scheduler import ask
from pawl.agent.tool_calls import read_json
from pawl.core.digests import digest
from pawl.core.episodes import Episode
from pawl.core.errors import OutageError
from pawl.core.executors import ALL_SAMPLING, Prompt
from pawl.core.harness import Sampling, Specialist
from pawl.core.messages import Message, user
from pawl.core.model_output import split_thinking
from pawl.core.prompts import prompt_texts
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.improve.records import Attempt
from pawl.rollout.pairs import Pairs
from pawl.rollout.runner import RolloutRunner
from pawl.tasks.checkers.mathematics import boxed, final_result, is_marked, read_number

T = TypeVar("T")

# So few tasks at a time that their prompts are still cached for the next try.
_AT_ONCE = 64

CONFIDENCE = 0.95
FEWEST_TASKS = 20

Groups = Sequence[Sequence[Episode]]
"""For each task, its tries."""

_SAMPLING = Sampling(temperature=0, max_tokens=8)
_GRAMMAR = 'start: "Yes" | "No"'

SIGNALS = ("majority", "verdict", "confidence")
TASKS = 100
TRIES = 4


class Observed(NamedTuple):
    """One answer's true score, and whether a self-check accepted it."""

    unit: str
    """Tries of one task, and tasks of one conversation, are not independent."""
    score: float
    accepted: bool


class Gap(Record):
    """A self-check's generation-verification gap, with its confidence interval."""

    signal: str
    """The self-check: `majority`, `verdict` or `confidence`."""
    tasks: int
    """How many tasks it was measured on."""
    answers: int
    """How many answers were sampled."""
    accepted: int
    """How many of them it accepted."""
    accuracy: float
    """The mean score of all the answers."""
    accepted_accuracy: float | None
    """The mean score of those that it accepted, or None if it accepted none."""
    gap: float
    """The difference between those two."""
    low: float
    """The lower end of a 95% interval for the gap."""
    high: float
    """Its upper end."""

    @property
    def is_proven(self) -> bool:
        return self.low > 0

    def __str__(self) -> str:
        if self.accepted_accuracy is None and self.tasks >= FEWEST_TASKS:
            return f"it accepts none of {self.answers:,} answers"
        if self.tasks < FEWEST_TASKS:
            return (
                f"a gap takes {FEWEST_TASKS} checked tasks to measure, and there are {self.tasks}"
            )
        points = [f"{100 * value:+.1f}" for value in (self.gap, self.low, self.high)]
        return "its gap is {} points ({} to {})".format(*points) + f" on {self.tasks:,} tasks"


class SignalTrust(Record):
    """The result of the stage `trust`."""

    gaps: tuple[Gap, ...] = ()
    signal: str = ""
    """The one that may reward this generation's training. Empty: none may."""


@dataclass(frozen=True)
class SelfChecks:
    """Measures the self-checks of one specialist, and scores attempts with them."""

    runner: RolloutRunner
    pairs: Pairs
    checked: Callable[[], Sequence[Task]]
    """Tasks with an outside check that the pair was not trained on. None of them leaves here."""
    allowed: Sequence[str]
    """By the contract, in this domain."""

    def gaps(
        self, pair: str, tasks: Sequence[Task], signals: Sequence[str], tries: int, seed: int
    ) -> list[Gap]:
        """Measures each signal's gap on tasks that have a real checker."""
        own = self._specialist(pair)
        judged = sample_groups(
            self.runner.run, own, pair, tasks, tries, seed, "Measuring the self-checks"
        )
        groups, found = [[j.episode for j in group] for group in judged], []
        for signal in signals:
            accepted = self._accept(signal, pair, tasks, groups)
            observed = (
                Observed(task.unit, j.score, taken)
                for task, group, marks in zip(tasks, judged, accepted, strict=True)
                for j, taken in zip(group, marks, strict=True)
                if j.score is not None
            )
            found.append(measure_gap(signal, observed))
        return found

    def trust(self, pair: str, seed: int, room: float = math.inf) -> SignalTrust:
        """Chooses the signal that may reward this pair's training, if any may.

        It is measured anew for each pair, since training on a signal wears its gap down. It takes
        at most half of `room`, the episodes that the budget has left.
        """
        note = self.runner.progress.note
        if not self.allowed:
            note(
                "Tasks with no reference or checker are left out, because the contract trusts no "
                "self-check to score them. "
                "`pawl gap` shows which would help."
            )
            return SignalTrust()
        if (count := int(min(TASKS, room / 2 / TRIES))) < FEWEST_TASKS:
            note(
                "Tasks with no reference or checker are left out, because the budget has no room "
                f"to measure a self-check on {FEWEST_TASKS} tasks."
            )
            return SignalTrust()
        tasks = sorted(self.checked(), key=lambda task: digest([seed, task.id]))[:count]
        gaps = self.gaps(pair, tasks, self.allowed, TRIES, seed)
        best = max(gaps, key=lambda gap: gap.low)
        for gap in gaps:
            if not gap.is_proven:
                note(
                    f"Declined {gap.signal} as a reward: it is not proven to favour right answers "
                    f"({gap})."
                )
            elif gap is best:
                note(f"Using {gap.signal} as a reward: it favours right answers ({gap}).")
        return SignalTrust(gaps=tuple(gaps), signal=best.signal if best.is_proven else "")

    def attempt(self, pair: str, tasks: Sequence[Task], signal: str, seed: int) -> list[Attempt]:
        """Samples each task as often as the gap was measured with, and scores by the signal."""
        doing = "Attempting tasks that nothing checks"
        judged = sample_groups(
            self.runner.run, self._specialist(pair), pair, tasks, TRIES, seed, doing, check=False
        )
        groups = [[j.episode for j in group] for group in judged]
        return [
            Attempt(episode=episode, score=float(taken), passed=taken, signal=signal)
            for group, marks in zip(groups, self._accept(signal, pair, tasks, groups), strict=True)
            for episode, taken in zip(group, marks, strict=True)
        ]

    def _specialist(self, pair: str) -> Specialist:
        return self.pairs.harness(pair).named(self.runner.pin)

    def _accept(
        self, signal: str, pair: str, tasks: Sequence[Task], groups: Groups
    ) -> list[list[bool]]:
        if signal == "majority":
            return majority(groups, by_result=ask_for_numbers(self.checked()))
        if signal == "confidence":
            return confidence(groups)
        specialist = self._specialist(pair)
        adapter = self.pairs.get(pair).adapters.get(specialist.name)
        told = "\n\n".join(prompt_texts(specialist).values())
        return self_verdict(self.runner, told, adapter, tasks, groups)


def sample_groups(
    run: Callable[..., Sequence[T]],
    specialist: Specialist,
    pair: str,
    tasks: Sequence[Task],
    count: int,
    seed: int,
    doing: str,
    *,
    width: int = 1,
    **options: Any,
) -> list[tuple[T, ...]]:
    """Samples each task `count` times independently, at temperature 1, and groups the results.

    `run` is called as `RolloutRunner.run` is, and `width` is that runner's.
    """
    sampling = specialist.sampling.model_copy(update={"temperature": 1.0, "top_p": 1.0})
    seeds = [int(digest(["try", seed, n])[:8], 16) for n in range(count)]
    groups: list[tuple[T, ...]] = []
    for start in range(0, len(tasks), _AT_ONCE * width):
        some = tasks[start : start + _AT_ONCE * width]
        runs = [run(pair, some, doing, seed=s, sampling=sampling, **options) for s in seeds]
        groups += zip(*runs, strict=True)
    return groups


def majority(groups: Groups, *, by_result: bool = False) -> list[list[bool]]:
    """Accepts an answer that at least half of a task's tries give, two at least, with no tie.

    `by_result`: answers agree if they reach the same final result, however they work it out.
    """
    accepted, vote = [], _result if by_result else ballot
    for group in groups:
        ballots = [vote(episode) if is_whole(episode) else None for episode in group]
        top = Counter(filter(None, ballots)).most_common(2)
        votes = [count for _, count in top] + [0, 0]
        won = votes[0] >= max(2, len(group) / 2) and votes[0] > votes[1]
        accepted.append([won and cast == top[0][0] for cast in ballots])
    return accepted


def confidence(groups: Groups) -> list[list[bool]]:
    """Accepts the surer half of all tries, by the mean log-probability of their tokens."""
    sureness = [[_sureness(episode) for episode in group] for group in groups]
    known = [value for group in sureness for value in group if value is not None]
    bar = median(known) if known else 0.0
    return [[value is not None and value > bar for value in group] for group in sureness]


def self_verdict(
    runner: RolloutRunner,
    instructions: str,
    adapter: str | None,
    tasks: Sequence[Task],
    groups: Groups,
) -> list[list[bool]]:
    """Asks the pair's own weights whether each answer is right, and accepts only a yes."""
    executor = runner.executor.identity.digest()
    questions = [
        [_question(instructions, task, episode) if is_whole(episode) else "" for episode in group]
        for task, group in zip(tasks, groups, strict=True)
    ]
    keys = {q: digest(["verdict", executor, adapter, q]) for group in questions for q in group if q}
    new = [question for question, key in keys.items() if runner.cache.get(key) is None]
    prompts = (
        Prompt((user(q),), _SAMPLING, grammar=_GRAMMAR, adapter=adapter, adjustable=ALL_SAMPLING)
        for q in new
    )
    for done, (place, reply) in enumerate(ask(runner.executor, prompts), 1):
        if isinstance(reply, OutageError):
            if reply.is_refusal:
                continue  # With no verdict, this attempt is not accepted.
            raise reply
        said = split_thinking(reply.text).answer
        runner.cache.put(keys[new[place]], b"1" if re.match(r"(?i)\W*yes\b", said) else b"0")
        runner.progress.update("Asking for the model's own verdict", done / len(new))
    return [[bool(q) and runner.cache.get(keys[q]) == b"1" for q in group] for group in questions]


def measure_gap(signal: str, observed: Iterable[Observed]) -> Gap:
    """Computes the gap of a self-check from answers that a real checker has also scored."""
    units: dict[str, list[Observed]] = defaultdict(list)
    for answer in observed:
        units[answer.unit].append(answer)
    answers = [answer for unit in units.values() for answer in unit]
    accepted = [answer.score for answer in answers if answer.accepted]
    accuracy = sum(answer.score for answer in answers) / max(1, len(answers))
    accepted_accuracy = sum(accepted) / len(accepted) if accepted else None
    gap = 0.0 if accepted_accuracy is None else accepted_accuracy - accuracy
    low, high = -1.0, 1.0
    if accepted and len(units) >= FEWEST_TASKS:
        low, high = _interval(list(units.values()))
    return Gap(
        signal=signal,
        tasks=len(units),
        answers=len(answers),
        accepted=len(accepted),
        accuracy=accuracy,
        accepted_accuracy=accepted_accuracy,
        gap=gap,
        low=min(low, gap),
        high=max(high, gap),
    )


def is_whole(episode: Episode) -> bool:
    """Tells whether an episode ended in an answer that is neither empty nor cut short."""
    return (
        episode.ending == "answered"
        and bool(episode.answer.text().strip())
        and all(step.finish == "stop" for step in episode.steps[-1:])
    )


def ballot(episode: Episode) -> str:
    """Normalises an answer's case, spacing and order of keys and calls, for the vote."""
    calls = sorted(json.dumps([c.name, c.arguments], sort_keys=True) for c in episode.calls)
    words = episode.answer.content
    try:
        words = json.dumps(read_json(words), sort_keys=True)
    except ValueError:
        words = " ".join(words.casefold().split())
    return json.dumps([calls, words])


def _result(episode: Episode) -> str:
    result = final_result(episode.answer.content, numeric=True)
    return f"{found.value.normalize()} {found.scale}" if (found := read_number(result)) else result


def ask_for_numbers(tasks: Sequence[Task]) -> bool:
    """Tells whether every reference is a number, or marks one as its final result."""
    texts = [each.content for task in tasks for each in task.references]
    results = (final_result(t, numeric=False) if is_marked(t) or boxed(t) else t for t in texts)
    return bool(texts) and all(map(read_number, results))


def _interval(units: list[list[Observed]]) -> tuple[float, float]:
    """Returns the gap's confidence interval, by the delta method over whole units.

    Four made-up units, in which acceptance says nothing of the score, keep a few lucky answers from
    passing for certainty, as in Agresti and Caffo's interval.
    """
    from scipy.special import stdtrit

    size = round(sum(map(len, units)) / len(units))
    units = units + [[Observed("", s, a)] * size for s in (0, 1) for a in (False, True)]
    answers = [answer for unit in units for answer in unit]
    accepted = [answer for answer in answers if answer.accepted]
    overall, chosen = (sum(a.score for a in part) / len(part) for part in (answers, accepted))
    pulls = [
        sum(
            a.accepted * (a.score - chosen) / len(accepted) - (a.score - overall) / len(answers)
            for a in unit
        )
        for unit in units
    ]
    error = math.sqrt(sum(pull**2 for pull in pulls) * len(units) / (len(units) - 1))
    reach = float(stdtrit(len(units) - 1, (1 + CONFIDENCE) / 2)) * error
    return max(-1.0, chosen - overall - reach), min(1.0, chosen - overall + reach)


def _sureness(episode: Episode) -> float | None:
    """Returns the mean log-probability, or None if the model chose nothing or none is given."""
    answers = (
        (s.logprobs[s.thinking_tokens :], s.rivals[s.thinking_tokens :]) for s in episode.steps
    )
    tokens = (token for answer in answers for token in itertools.zip_longest(*answer))
    chosen = [logprob for logprob, rival in tokens if logprob or rival]
    return fmean(chosen) if chosen and is_whole(episode) else None


def _question(instructions: str, task: Task, episode: Episode) -> str:
    def turns(messages: Sequence[Message]) -> str:
        return "\n".join(f"{message.role}: {message.text()}" for message in messages)

    parts = [
        instructions and f"An assistant was told:\n{instructions}",
        *(f"The {name}:\n{text}" for name, text in task.request.variables.items()),
        f"The request:\n{turns(task.request.messages)}",
        f"The answer:\n{turns(episode.transcript)}",
        "Is the answer right? Say Yes or No.",
    ]
    return "\n\n".join(part for part in parts if part)
