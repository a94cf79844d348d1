"""Proposers that write into a prompt's own text what the others would put beside it.

They need no model, and what they propose can be pasted into an application.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from pawl.core.harness import Specialist
from pawl.core.messages import Message
from pawl.core.prompts import placeholders, prompt_texts, variables_of, with_prompt_text
from pawl.core.tasks import Task
from pawl.core.templates import as_literal, fill, find_name, names_in
from pawl.improve.example_pool import can_be_shown
from pawl.improve.proposals import Proposal, ProposalContext, changed, first_that_fit
from pawl.tasks import pii

_MOST_LABELS = 200
_LONGEST_LABEL = 60
# Answers are taken for labels where at most this share of the tasks has one that no other has.
_UNIQUE = 0.05
_FEWEST_WORKED = 10

_HEADING = "Examples of right answers:"
_FEW, _MANY, _MOST = 3, 8, 16
_MOST_CHARACTERS = 6000
_TEMPLATE_SYNTAX = re.compile(r"\{[{%#]")


def propose_fixed_examples(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes few-shot examples that every request is shown, from failed tasks first."""
    now = context.now
    if any(_HEADING in text for text in prompt_texts(now).values()):
        return
    failed = {case.task.id for case in context.failures}
    turns, ranked = Counter[str](), list[tuple[int, str, Task]]()
    for task in sorted(context.worked, key=lambda task: task.id not in failed):
        answer = task.references[0].content.strip()
        if turns[answer] < _MANY and (text := _example(task, now)):
            turns[answer] += 1
            ranked.append((turns[answer], text, task))
    # Answers take turns, so that each is shown before any is shown twice.
    ranked.sort(key=lambda each: each[0])
    if added := _as_turns(now, [task for *_, task in ranked]):
        count, template = len(added) // 2, (*now.template[:-1], *added, now.template[-1])
        yield (
            f"{count} example{'s' * (count > 1)} as earlier turns",
            changed(now, template=template),
        )
        if any(message.role == "assistant" for message in now.template):
            return  # Its examples are turns already.
    examples = [text for _, text, _ in ranked]
    each_answer = len(turns) if _labels(context.worked) else 0
    for count in (each_answer if _MANY < each_answer <= _MOST else _MANY, _FEW):
        if shown := first_that_fit(examples, count, _MOST_CHARACTERS):
            block = "\n\n".join([_HEADING, *shown])
            name = f"{len(shown)} example{'s' * (len(shown) > 1)} in the prompt"
            yield name, _with_cue(saying(now, block, apart="\n\n"))


def propose_known_labels(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to list the known answers, where they are a few labels that no constraint holds."""
    if not context.now.constraint.labels:
        yield from with_labels(context.now, _labels(context.worked))


def with_labels(now: Specialist, labels: Sequence[str]) -> Iterator[Proposal]:
    """Proposes to list the labels, unless the prompt has them all or they are too many."""
    said = "\n".join(prompt_texts(now).values())
    if 0 < len(labels) <= _MOST_LABELS and not all(label in said for label in labels):
        listed = f"Answer with one of these, and nothing else: {', '.join(labels)}."
        yield "the labels in the prompt", saying(now, listed)


def saying(now: Specialist, line: str, apart: str = "\n") -> Specialist:
    """Adds a line at the end of the system message, or else before a template's last question.

    An application's prompts are left as they are, since none of them is known to be either.
    """
    texts = prompt_texts(now)
    if now.prompts or any(line in text for text in texts.values()):
        return now
    roles = [message.role for message in now.template] or ["system"]
    named = list(zip(roles, texts, strict=True))
    if name := next((name for role, name in named if role == "system"), ""):
        return with_prompt_text(now, name, f"{texts[name].rstrip()}{apart}{line}".lstrip())
    name = next((name for role, name in reversed(named) if role == "user"), named[-1][1])
    return with_prompt_text(now, name, added_to(texts[name], line))


def added_to(text: str, lines: str) -> str:
    """Puts lines after a prompt's opening instructions, and before what is first filled in."""
    paragraphs = text.split("\n\n") if text else []
    place = next((n for n, each in enumerate(paragraphs) if placeholders(each)), len(paragraphs))
    before = (each.rstrip("\n") for each in paragraphs[:place])
    return "\n\n".join([*before, lines, *paragraphs[place:]])


def only_adds_turns(now: Specialist, proposal: Specialist) -> bool:
    """Tells whether a proposal only puts fixed messages before a template's last one."""
    old, new = now.template, proposal.template
    added = new[len(old) - 1 : -1]
    if not old or not added or any(names_in(message.content) for message in added):
        return False
    return proposal == changed(now, template=(*old[:-1], *added, old[-1]))


def _as_turns(now: Specialist, tasks: Sequence[Task]) -> list[Message]:
    """Writes a few tasks as questions and replies, which small models follow where text fails.

    There are none unless the template's last message is the user's, and has every placeholder.
    """
    if not now.template or now.template[-1].role != "user":
        return []
    *earlier, last = (message.content for message in now.template)
    if any(names_in(text) for text in earlier):
        return []
    turns, room = list[Message](), _MOST_CHARACTERS
    for task in tasks:
        values = {**task.request.variables, now.template_input: task.request.user_text()}
        asked, answer = as_literal(fill(last, values)), task.references[0].content.strip()
        if asked not in earlier and (size := len(asked) + len(answer)) <= room:
            turns += Message(role="user", content=asked), Message(role="assistant", content=answer)
            room -= size
        if len(turns) == 2 * _FEW:
            break
    return turns


def _with_cue(now: Specialist) -> Specialist:
    """Ends a question that follows examples with their label, which a model would else repeat."""
    name, text = [*prompt_texts(now).items()][-1]
    asks = now.template and now.template[-1].role == "user" and _HEADING in text
    if not asks or text.rstrip().endswith(":"):
        return now
    return with_prompt_text(now, name, f"{text.rstrip()}\nAnswer:")


def _labels(worked: Sequence[Task]) -> list[str]:
    """Returns the answers if they are short and nearly all repeat, and else none."""
    counts = Counter(task.references[0].content.strip() for task in worked)
    unique = sum(count == 1 for count in counts.values())
    are_short = all(0 < len(label) <= _LONGEST_LABEL for label in counts)
    is_closed = len(worked) >= _FEWEST_WORKED and unique <= _UNIQUE * len(worked)
    return sorted(counts) if are_short and is_closed else []


def _example(task: Task, now: Specialist) -> str:
    """Writes a task with the variables that the template reads. Empty: it cannot be shown."""
    answer = task.references[0]
    if answer.calls or not can_be_shown(task):
        return ""
    said, values = task.request.user_text(), task.request.variables
    found = ((name, find_name(name, values)) for name in variables_of(now))
    lines = [f"{name}: {values[column]}" for name, column in found if column]
    if pii.find_pii("\n".join(lines)):
        return ""
    text = "\n".join([*lines, f"Input: {said}", f"Answer: {answer.content.strip()}"])
    return "" if _TEMPLATE_SYNTAX.search(text) else text
