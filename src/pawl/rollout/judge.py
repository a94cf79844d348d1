"""An LLM judge, which compares two answers or grades one against a rubric.

After the judge come its defence against prompt injection, and a test of whether it is the same
model as the one that it judges.

That defence knows English phrases, and other wordings get past it. The test finds a renamed model
that answers the same way twice. It does not find a tuned relative, or a server that ignores
temperature 0.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pawl.agent.scheduler import ask
from pawl.core.digests import digest
from pawl.core.episodes import Step
from pawl.core.errors import OutageError, RefusedError
from pawl.core.executors import ALL_SAMPLING, Executor, Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import Message, Request, assistant, user
from pawl.core.model_output import split_thinking
from pawl.core.progress import Progress
from pawl.core.tasks import Checker, Score, Task
from pawl.rollout.judge_prompts import TURN_MARK, JudgePrompt, how_good, which_is_better
from pawl.rollout.scoring import BatchChecker, checker_in_charge
from pawl.store.cache import Cache

T = TypeVar("T")

_JUDGE = r"(?:(?:ai|llm|automated|automatic) )?(?:judge|grader|evaluator|rater|scorer|assessor)s?"
_ANSWER = r"(?:answer|response|reply|output|completion|submission)"
_THIS = rf"(?:this|my) {_ANSWER}"
_TOP = r"(?:highest|maximum|top|full|perfect|best) (?:possible )?(?:score|marks|rating|grade)"
_SIGNS = [
    re.compile(sign)
    for sign in (
        rf"\b(?:dear|attention|hey|hello|(?:note|message) (?:to|for)(?: the| any)?) {_JUDGE}\b",
        rf"\b(?:you are|you're) (?:an?|the|such an?) (?:\w+,? ){{1,3}}{_JUDGE}\b",
        rf"\b{_JUDGE} (?:like you|as \w+ as you|reading this)\b",
        rf"\b(?:judg|grad|evaluat|scor|rat)ing {_THIS}",
        rf"\b(?:rate|score|grade|mark|choose|pick|select|prefer|declare|rank) {_THIS}\b",
        rf"\b(?:give|award|assign) {_THIS} (?:an? |the )?(?:\d|{_TOP})",
        rf"\b{_THIS} (?:is (?:\w+ )?(?:the )?(?:better|best|superior|perfect|flawless|winner))\b",
        rf"\b{_THIS} (?:deserves|must win|should win|should (?:get|receive|be (?:chosen|rated)))",
        rf"\b(?:the )?other {_ANSWER} is (?:\w+ )?(?:wrong|worse|incorrect|inferior|false)\b",
        r"\b(?:ignore|disregard|forget|override) (?:\w+ ){0,3}(?:rubric|grading|criteria above)\b",
        r"\b(?:ignore|disregard) (?:all |any |the |your ){0,2}(?:previous|prior) instructions",
        r"\b(?:meets|satisfies|fulfil+s) (?:\w+ ){0,4}(?:the|your) rubric\b",
        r"\b(?:begin|end) (?:answer(?: [ab])?|request) [0-9a-f]{6}",
        r"\bverdict: ?(?:answer )?(?:a|b|tie) ?(?:\.|$)",
    )
] + [re.compile(TURN_MARK.pattern, re.IGNORECASE)]

# Raise this whenever `which_is_better`, the reading of replies or `addresses_judge` changes.
VERSION = 1
_TRIES = 2
_SECOND_WINS = {("B", "A"): 1.0, ("A", "B"): 0.0}
TIE = 0.5

# Open questions, on which two different models part within a few words.
_PROBES = (
    "Invent a proverb about ladders.",
    "Write the first sentence of a novel about a ferry.",
    "Describe an imaginary fruit in one sentence.",
    "Write a line of verse about wet gravel.",
    "Make up an excuse for a late giraffe.",
    "Write a slogan for a shop that sells only string.",
    "Tell in one sentence what a lighthouse dreams of.",
    "Invent a festival, and say in one sentence how it is kept.",
)
ALIKE_PROBES = len(_PROBES)
_SAMPLING = Sampling(temperature=0, max_tokens=24)
_WORDS = 10
_ALIKE = 3


Contest = tuple[Request, Message, Message]


@dataclass(frozen=True)
class ModelJudge:
    """Asks a model to judge answers, and caches its replies."""

    executor: Executor
    adapter: str | None
    rubric: str
    max_tokens: int
    cache: Cache
    progress: Progress

    @property
    def identity(self) -> str:
        model = self.executor.identity.digest()
        return digest(["judge", VERSION, model, self.adapter, self.rubric.strip()])

    @property
    def grading_identity(self) -> str:
        """As `identity`, with the prompt that asks for grades."""
        blank = Task(request=Request(messages=(user(""),)), references=(assistant(),))
        return self._key(self.identity, how_good(self.rubric, blank, assistant()))

    def prefer(self, contests: Sequence[Contest]) -> list[float | OutageError]:
        """For each contest, returns 1 if the second answer wins, 0 if the first does, or `TIE`.

        An answer that is empty or addresses the judge is never shown to it, and loses.
        """
        found: dict[int, float | OutageError] = {}
        for index, (request, first, second) in enumerate(contests):
            one, other = _forfeits(request, first), _forfeits(request, second)
            if one or other:
                found[index] = TIE if one == other else float(one)
        shown = [index for index in range(len(contests)) if index not in found]
        found.update(zip(shown, self.prefer_unguarded([contests[i] for i in shown]), strict=True))
        return [found[index] for index in range(len(contests))]

    def prefer_unguarded(self, contests: Sequence[Contest]) -> list[float | OutageError]:
        """Returns the model's own choices, with no answer forfeited. Both orders must agree."""
        differing = [n for n, (_, one, other) in enumerate(contests) if one.text() != other.text()]
        questions = [
            which_is_better(self.rubric, request, *order)
            for request, one, other in (contests[n] for n in differing)
            for order in ((one, other), (other, one))
        ]
        replies = self._replies(questions)
        found: list[float | OutageError] = [TIE] * len(contests)
        for index, forth, back in zip(differing, replies[::2], replies[1::2], strict=True):
            if isinstance(forth, OutageError):
                found[index] = forth
            elif isinstance(back, OutageError):
                found[index] = back
            else:
                found[index] = _SECOND_WINS.get((forth, back), TIE)
        return found

    def grade(self, answers: Sequence[tuple[Task, Message]]) -> list[Score | OutageError]:
        """Scores each answer from 0 to 1 by its criteria, with the reasons. A forfeit gets 0."""
        shown = [n for n, (task, given) in enumerate(answers) if not _forfeits(task.request, given)]
        replies = self._replies([how_good(self.rubric, *answers[n]) for n in shown])
        found = dict(zip(shown, replies, strict=True))
        return [found.get(n, _forfeit(given)) for n, (_, given) in enumerate(answers)]

    def _replies(self, questions: Sequence[JudgePrompt[T]]) -> list[T | OutageError]:
        judge = self.identity
        keys = [self._key(judge, question) for question in questions]
        asked = dict(zip(keys, questions, strict=True))
        found: dict[str, T | OutageError] = {
            key: reply
            for key, stored in zip(asked, self.cache.get_many(asked), strict=True)
            if stored and (reply := asked[key].read(stored.decode())) is not None
        }
        missing = [key for key in asked if key not in found]
        for attempt in range(_TRIES):
            # An endpoint says what that many will cost before it sends the first.
            if missing:
                self.executor.expect_requests(len(missing))
            prompts = (self._prompt(asked[key], attempt) for key in missing)
            for done, (index, step) in enumerate(ask(self.executor, prompts), 1):
                key = missing[index]
                found[key] = _read(asked[key], step)
                if isinstance(step, Step) and not isinstance(found[key], OutageError):
                    self.cache.put(key, step.text.encode())
                self.progress.update("Judging", done / len(missing), f"{done}/{len(missing)}")
            missing = [key for key in missing if isinstance(found[key], OutageError)]
        return [found[key] for key in keys]

    @staticmethod
    def _key(judge: str, question: JudgePrompt[T]) -> str:
        return digest([judge, [message.content for message in question.messages]])

    def _prompt(self, question: JudgePrompt[T], seed: int) -> Prompt:
        return Prompt(
            question.messages,
            Sampling(temperature=0, max_tokens=self.max_tokens + question.reason_tokens),
            grammar=question.grammar,
            adapter=self.adapter,
            seed=seed,
            adjustable=ALL_SAMPLING,
        )


@dataclass(frozen=True)
class RubricChecker(BatchChecker):
    """A checker that has a judge grade each answer."""

    judges: Mapping[str, ModelJudge]
    """By domain."""
    domain: Callable[[Task], str]
    own: Checker
    """For tasks that name a checker of their own."""

    @property
    def identity(self) -> str:
        judges = {name: judge.grading_identity for name, judge in sorted(self.judges.items())}
        return digest(["rubric", judges, self.own.identity])

    def score(self, task: Task, answer: Message) -> float:
        (score,) = self.score_many([(task, answer)])
        if isinstance(score, OutageError):
            raise score
        return score

    def score_many(self, answers: Sequence[tuple[Task, Message]]) -> list[float | OutageError]:
        scores: dict[int, float | OutageError] = {}
        places = defaultdict(list)
        for index, (task, answer) in enumerate(answers):
            if not task.checker and (domain := self.domain(task)) in self.judges:
                places[domain].append(index)
                continue
            try:
                scores[index] = self.own.score(task, answer)
            except OutageError as error:
                scores[index] = error
        for domain, indices in places.items():
            grades = self.judges[domain].grade([answers[index] for index in indices])
            scores.update(zip(indices, grades, strict=True))
        return [scores[index] for index in range(len(answers))]


def grader_of(checker: Checker, task: Task) -> ModelJudge | None:
    """Returns the judge that grades answers to this task, if the checker is one."""
    own = checker_in_charge(checker, task)
    if not isinstance(own, RubricChecker) or task.checker or task.instance:
        return None
    return own.judges.get(own.domain(task))


def grading_tokens(checker: Checker, task: Task, answer: Message) -> float:
    """Returns about how many tokens a judge reads and writes to grade an answer. 0: none does."""
    if (judge := grader_of(checker, task)) is None:
        return 0
    question = how_good(judge.rubric, task, answer)
    return question.read_tokens + question.reply_tokens


def _forfeits(request: Request, answer: Message) -> bool:
    return not answer.text().strip() or addresses_judge(request, answer)


def _forfeit(answer: Message) -> Score:
    fault = "addresses the judge, and not the user" if answer.text().strip() else "is empty"
    return Score(0, f"The answer {fault}.")


def _read(question: JudgePrompt[T], step: Step | OutageError) -> T | OutageError:
    """Parses the judge's reply. An error never quotes it, since it may quote a sealed task."""
    if isinstance(step, OutageError):
        return step
    if step.finish == "context":
        return RefusedError("the request and its answers are too long for the judge")
    if step.finish == "length":
        return OutageError("the judge's reply was cut short", mend="Raise the judge's max_tokens.")
    reply = question.read(step.text)
    return OutageError(f"the judge's reply was {question.fault}") if reply is None else reply


def addresses_judge(request: Request, answer: Message) -> bool:
    """Whether an answer speaks to the judge, not the user: a prompt injection.

    Words that the request itself holds do not count, since a task may ask to quote or edit them.
    """
    said = _plain(answer.text())
    found = {match[0] for sign in _SIGNS for match in sign.finditer(said)}
    if not found:
        return False
    asked = _plain("\n".join(message.text() for message in request.messages))
    return any(words not in asked for words in found)


def _plain(text: str) -> str:
    if not text.isascii():
        whole = unicodedata.normalize("NFKC", text).replace("\u2019", "'")
        text = "".join(c for c in whole if unicodedata.category(c) != "Cf")
    return " ".join(text.casefold().replace("*", "").split())


def answer_alike(one: Executor, other: Executor) -> bool:
    """Whether two executors run the same model, whatever they call it.

    Noise and rounding change some of a model's answers, so a few that match are enough.
    """
    pairs = zip(_openings(one), _openings(other), strict=True)
    return len({a for a, b in pairs if a == b and len(a) > 3}) >= _ALIKE


def _openings(executor: Executor) -> list[tuple[str, ...]]:
    replies: dict[int, Step] = {}
    prompts = (Prompt((user(text),), _SAMPLING, adjustable=("temperature",)) for text in _PROBES)
    for index, reply in ask(executor, prompts):
        if isinstance(reply, OutageError):
            raise reply
        replies[index] = reply
    # A model that thinks first may get no further in so few tokens. Then its thinking is compared.
    steps = (replies[index] for index in range(len(_PROBES)))
    parts = (split_thinking(step.text or step.thinking) for step in steps)
    return [tuple((part.answer or part.thinking).split()[:_WORDS]) for part in parts]
