"""Proposers for an application's named prompts. They need no model.

The application's code decides what the model is sent, so the search can change only these texts.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pawl.agent.app_calls import AppCall, calls_in, passes_on_last_reply
from pawl.core.episodes import Episode
from pawl.core.harness import Specialist
from pawl.core.messages import assistant
from pawl.core.prompts import placeholders, with_prompt_text
from pawl.core.tasks import Task
from pawl.improve.example_pool import can_be_shown
from pawl.improve.prompt_proposers import added_to
from pawl.improve.proposals import Proposal, ProposalContext, changed
from pawl.tasks.words import ngrams, words

# A prompt went into a call that has this share of its own runs of words.
_RUN, _FOUND = 3, 0.8
_HEADING = "Examples of right replies:"
_COUNTS, _LONGEST = (8, 3), 600
_WORDY = 3


def calls_of(name: str, specialist: Specialist, episode: Episode) -> list[AppCall]:
    """Lists the calls that a named prompt went into, however its placeholders were filled.

    `specialist` is the one that played the episode, or has prompts that were added to since.
    """
    text = specialist.prompts[name].partition(_HEADING)[0] or specialist.prompts[name]
    fixed = re.split("|".join(map(re.escape, placeholders(text))) or "\0", text)
    parts = [said for part in fixed if (said := words(part))]
    runs = {run for part in parts for run in ngrams(part, min(_RUN, len(part)))}

    def has_it(call: AppCall) -> bool:
        sent = words("\n".join(message.content for message in call.request.messages))
        found = {run for length in range(1, _RUN + 1) for run in ngrams(sent, length)}
        return len(runs & found) >= _FOUND * len(runs) > 0

    return list(filter(has_it, calls_in(episode)))


def propose_worked_calls(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to show each prompt what it should have drawn on other tasks, as DSPy bootstraps."""
    now = context.now
    for count in _COUNTS:
        each_one: dict[str, Specialist] = {}
        together = now
        for name in (name for name, text in now.prompts.items() if _HEADING not in text):
            if shown := _in_turns(list(_worked_calls(name, context)))[:count]:
                block = "\n\n".join([_HEADING, *shown])
                each_one[name], together = _adding(now, name, block), _adding(together, name, block)
        if len(each_one) > 1:
            yield f"up to {count} examples in each prompt", together
        for name, specialist in each_one.items():
            yield f"up to {count} examples in the prompt {name}", specialist


def propose_last_prompt(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to ask for the answer alone, where the last reply is the answer and is too long."""
    wordy = Counter(
        name
        for case in context.failures
        if case.right and passes_on_last_reply(episode := case.first.episode)
        if len(episode.answer.content) > _WORDY * len(case.right.content) > 0
        for name in context.now.prompts
        if calls_in(episode)[-1] in calls_of(name, context.now, episode)
    )
    for name, count in wordy.items():
        if (
            context.is_common(count)
            and (line := "Give the answer alone.") not in context.now.prompts[name]
        ):
            yield f"short answers from the prompt {name}", _adding(context.now, name, line)


def with_prompts_of(searched: Sequence[Specialist], context: ProposalContext) -> Iterator[Proposal]:
    """Proposes the prompts that the search found, for weights that were trained without them."""
    for each in searched:
        yield "the searched prompts", changed(context.now, prompts=each.prompts)


def _worked_calls(name: str, context: ProposalContext) -> Iterator[tuple[Task, str]]:
    """Yields tasks with the reply that this prompt drew in a pass, or that a reference gives."""
    solved = {task.id for task, _ in context.successes}
    for task, attempt in context.successes:
        for call in calls_of(name, context.now, attempt.episode)[:1]:
            yield task, "" if call.reply.calls else call.reply.content
    for case in (case for case in context.failures if case.task.id not in solved):
        episode = case.first.episode
        is_last = calls_in(episode)[-1:] == calls_of(name, context.now, episode)[-1:]
        if case.right and is_last and passes_on_last_reply(episode):
            yield case.task, case.right.content


def _in_turns(worked: Sequence[tuple[Task, str]]) -> list[str]:
    """Writes the examples that may be shown. Each reply comes once before any comes twice."""
    times, ranked = Counter[str](), []
    for task, reply in worked:
        text = f"Input: {task.request.user_text()}\nReply: {reply.strip()}"
        shown = task.model_copy(update={"references": (assistant(reply),)})
        if reply.strip() and len(text) <= _LONGEST and can_be_shown(shown):
            times[reply] += 1
            ranked.append((times[reply], text))
    return [text for _, text in sorted(ranked, key=lambda each: each[0])]


def _adding(now: Specialist, name: str, addition: str) -> Specialist:
    """Adds a paragraph to a prompt, before the first that the application fills in."""
    return with_prompt_text(now, name, added_to(now.prompts[name], addition))
