"""Gathers what one user has to teach, and builds the training examples for their adapter."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pawl.agent.agent import Agent
from pawl.agent.scheduler import Work, run_all
from pawl.core.episodes import Step
from pawl.core.executors import Executor, Prompt, TrainingExample
from pawl.core.harness import Specialist
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.core.users import Memory, PersonalAdapter
from pawl.personal.questions import REHEARSED, Fact, QuestionGenerator
from pawl.project import owners
from pawl.project.runtime import Runtime

TAUGHT, HELD_BACK = 64, 2
"""Questions for each fact."""
_REPEATS = 8
_OPENING, _ANSWER = 14, 64
"""Tokens of a reply to rehearse. Whether one stays general is decided in its first words, but the
specialist's own tasks are scored on all of it."""
_FEWEST_OWN = 48
_DRAWS = 500


@dataclass(frozen=True)
class UserData:
    """Holds the memories and corrections that one specialist can learn for one user."""

    part: Specialist
    memories: tuple[Memory, ...]
    """None, where the specialist cannot answer in words."""
    corrections: tuple[Task, ...]

    def count_unlearnt(self, done: PersonalAdapter) -> int:
        """Returns how many of these that adapter has not learnt."""
        told = {memory.id for memory in self.memories} - {memory.id for memory in done.memories}
        learnt = {task.id: task.references for task in done.corrections}
        return len(told) + sum(learnt.get(t.id) != t.references for t in self.corrections)


def user_data(
    runtime: Runtime,
    user: str,
    previous: PersonalAdapter | None,
    recorded: Sequence[Task],
    specialist: str = "",
    given: Sequence[Task] = (),
) -> UserData:
    """Gathers a user's memories, their `recorded` corrections, and those `given` in a file.

    With no `specialist`, it is the one that their `previous` adapter replaces, or else the first.
    """
    store = runtime.store
    harness = runtime.pairs.harness(store.history.live())
    if not specialist and previous and previous.footing.specialist in harness.names:
        specialist = previous.footing.specialist
    part, first = harness.named(specialist), owners.first(store, runtime.pairs)
    own_feedback = owners.by_owner(recorded, first)[part.name]
    kept = previous.corrections if previous and previous.footing.specialist == part.name else ()
    corrections = {task.id: task for task in (*kept, *own_feedback, *given) if task.references}
    memories = runtime.memories.get(user).memories if part.constraint.kind == "none" else ()
    return UserData(part, memories, tuple(corrections.values()))


def split_questions(
    generator: QuestionGenerator, fact: Fact, seed: int
) -> tuple[list[str], list[str]]:
    """Returns a fact's questions for training, and others that are held out for the gate."""
    taught = list(itertools.islice(generator.questions(fact, f"{seed} {fact.said}"), TAUGHT))
    # A far word may teach something, but a question that has only that has no right answer.
    stream = generator.questions(fact, f"gate {seed} {fact.said}", nearest=3)
    others = dict.fromkeys(q for q in itertools.islice(stream, _DRAWS) if q not in taught)
    return taught, list(others)[:HELD_BACK]


def general_questions(generator: QuestionGenerator, facts: int, seed: int) -> list[str]:
    """Returns unrelated questions. With too few, every question is answered with a fact."""
    return [*REHEARSED, *itertools.islice(generator.others(str(seed)), facts * TAUGHT // 3)]


def own_task_count(facts: int) -> int:
    """Returns how many examples rehearse the specialist's own tasks."""
    return max(_FEWEST_OWN, facts * TAUGHT // 10)


def user_request(text: str) -> Request:
    return Request(messages=(user(text),))


def fact_examples(agent: Agent, asked: Mapping[Fact, Sequence[str]]) -> Iterator[TrainingExample]:
    for fact, texts in asked.items():
        for text in texts:
            yield from agent.training_examples(user_request(text), [assistant(fact.answer)])


def correction_examples(agent: Agent, corrections: Sequence[Task]) -> Iterator[TrainingExample]:
    for task in corrections:
        yield from list(agent.training_examples(task.request, task.references[:1])) * _REPEATS


def rehearsal_examples(
    agent: Agent, executor: Executor, general: Sequence[str], own: Sequence[Task], facts: int
) -> list[TrainingExample]:
    """Makes examples of the specialist's own replies, so that training does not change them.

    Its `own` tasks are repeated where they are too few for so many facts.
    """
    kept = _replies(agent, executor, [task.request for task in own], _ANSWER)
    repeats = min(_REPEATS, round(own_task_count(facts) / max(1, len(own))))
    return _replies(agent, executor, [*map(user_request, general)], _OPENING) + kept * repeats


def _replies(
    agent: Agent, executor: Executor, requests: Sequence[Request], tokens: int
) -> list[TrainingExample]:
    def answered(place: int, prompt: Prompt) -> Work[tuple[int, TrainingExample]]:
        most = min(tokens, prompt.sampling.max_tokens or tokens)
        short = {"temperature": 0, "max_tokens": most}
        brief = replace(prompt, sampling=prompt.sampling.model_copy(update=short))
        step: Step = (yield brief).value
        return place, TrainingExample(replace(prompt, grammar=None, adapter=None), step.text, step)

    works = itertools.starmap(answered, enumerate(agent.prompts(requests, [0] * len(requests))))
    done = (
        example for _, example in sorted(run_all(executor, works, 64), key=lambda each: each[0])
    )
    # Without its token ids, a reply that was cut short would teach the model to stop there.
    return [n for n in done if n.sampled and (n.sampled.token_ids or n.sampled.finish == "stop")]
