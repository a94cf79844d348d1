"""Proposals of prompts, tool exposure and sampling, each for a fault that the attempts showed."""

from collections import Counter
from collections.abc import Iterator

from pawl.core.harness import Specialist
from pawl.improve.search.casebook import Casebook, Proposal, changed

# A fault is worth a proposal when it is behind this share of the failures.
_COMMON = 0.1
_MOST_LABELS = 200
_MOST_TOKENS = 4096
_MOST_STEPS = 64
_WORDY = 3
_CALLS_FOR_A_TOOL = 20


def prompts(book: Casebook) -> Iterator[Proposal]:
    now, failures = book.now, book.failures
    labels = now.constraint.labels
    if 0 < len(labels) <= _MOST_LABELS and not all(label in now.prompt for label in labels):
        listed = f"Answer with one of these, and nothing else: {', '.join(labels)}."
        yield "the labels in the prompt", _saying(now, listed)
    told = [(case.first.episode.answer, case.right) for case in failures if case.right]
    wordy = sum(len(got.content) > _WORDY * len(right.content) > 0 for got, right in told)
    if _is_common(wordy, book):
        yield "a prompt for short answers", _saying(now, "Give the answer alone.")
    talked = sum(bool(right.calls) and not got.calls for got, right in told)
    if _is_common(talked, book):
        yield "a prompt to call a tool", _saying(now, "Answer by calling a tool, not in words.")
    invented = sum(
        got.name == right.name and got.arguments.keys() > right.arguments.keys()
        for answer, reference in told
        for got, right in zip(answer.calls, reference.calls, strict=False)
    )
    if _is_common(invented, book):
        rule = "Leave out every argument that the user has not given."
        yield "a prompt against invented arguments", _saying(now, rule)


def exposure(book: Casebook) -> Iterator[Proposal]:
    now = book.now
    used = Counter(call.name for task in book.worked for call in task.references[0].calls)
    used.update(call.name for _, attempt in book.successes for call in attempt.episode.calls)
    needed = tuple(tool for tool in now.tools if used[tool.name])
    misled = sum(any(not used[c.name] for c in case.first.episode.calls) for case in book.failures)
    seen_enough = used.total() >= _CALLS_FOR_A_TOOL * len(now.tools)
    if needed and needed != now.tools and seen_enough and _is_common(misled, book):
        yield "only the tools that a right answer has used", changed(now, tools=needed)
    has_tools = now.tools or any(case.first.episode.tools for case in book.cases)
    if has_tools and now.listing in ("schemas", "names"):
        yield "tools listed by signature", changed(now, listing="signatures")
    if has_tools and now.listing == "signatures":
        yield "tools listed in full", changed(now, listing="schemas")


def sampling(book: Casebook) -> Iterator[Proposal]:
    now, episodes = book.now, [case.first.episode for case in book.failures]
    if now.sampling.temperature or (now.sampling.temperature is None and not book.dialect.grammars):
        yield "no sampling", changed(now, sampling=changed(now.sampling, temperature=0))
    cut = sum(any(step.finish == "length" for step in episode.steps) for episode in episodes)
    if (room := now.sampling.max_tokens) and room < _MOST_TOKENS and _is_common(cut, book):
        longer = changed(now.sampling, max_tokens=min(2 * room, _MOST_TOKENS))
        yield "room for longer replies", changed(now, sampling=longer)
    stopped = sum(episode.ending == "steps" for episode in episodes)
    if now.limits.steps < _MOST_STEPS and _is_common(stopped, book):
        yield "more steps", changed(now, limits=changed(now.limits, steps=2 * now.limits.steps))


def _is_common(count: int, book: Casebook) -> bool:
    return count >= max(2, _COMMON * len(book.failures))


def _saying(now: Specialist, line: str) -> Specialist:
    if line in now.prompt:
        return now
    return changed(now, prompt=f"{now.prompt.rstrip()}\n{line}".lstrip())
