"""The built-in proposers, which suggest changes to the harness for the search to try.

They cover few-shot examples, output constraints, the tool-call format, prompts, sampling and
skills. They are code and need no model, so a model of any size gains from them. Those for episodes
of several steps are in `agent_proposers`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pawl.agent.schemas import arguments_of, is_free_text
from pawl.agent.tool_calls import call_parser_for
from pawl.core.executors import Capabilities
from pawl.core.harness import THINKING_TOKENS, Examples, Skill, Specialist
from pawl.core.messages import Message
from pawl.core.quotes import is_quote, quotable
from pawl.core.tasks import Task
from pawl.genui.codec import quotes_by_word
from pawl.improve.prompt_proposers import saying, with_labels
from pawl.improve.proposals import DRAWN, Proposal, ProposalContext, changed, key_words, with_skills
from pawl.tasks import pii

_QUOTED_SHARE = 0.98
_QUOTED_SEEN = 5
_QUOTED_IN_ALL = 100
_LARGER_POOL = 1.2
_VOTES = {"ridge": "a classifier on the nearest examples", "plain": "the nearest examples' vote"}

_MOST_TOKENS = 4096
_MOST_THINKING = 4096
_MOST_STEPS = 64
_WORDY = 3
_CALLS_FOR_A_TOOL = 20

_FEWEST_FAILURES = 2
_MOST_SKILLS = 8
_SHOWN = 2
_KEY_WORDS = 12
_LONGEST = 300


@dataclass(frozen=True)
class _FixedFailure:
    """A task that failed at first, and its right answer."""

    said: str
    answer: Message


def propose_formats(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes few-shot examples, constraints and tool-call formats, the most promising first."""
    now, examples = context.now, context.examples
    if now.examples.pool and len(examples.pool) > _LARGER_POOL * len(now.examples.pool):
        yield "more examples", changed(now, examples=changed(now.examples, pool=examples.pool))
    if _can_vote(context):
        for vote, description in _VOTES.items():
            counted = changed(now, constraint=changed(now.constraint, vote=vote))
            yield description, _voting(counted, examples, 1.0)
        if examples.embedder:
            by_words = changed(examples, embedder=None)
            yield "the vote of examples with the same words", _voting(now, by_words, 1.0)
        yield "3 examples and a shortlist", _showing(_voting(now, examples, 0.3), examples, 3)
    if now.constraint.kind == "tools" and now.listing == "schemas":
        brief = changed(
            with_brief_calls(now, context.worked, context.dialect), listing="signatures"
        )
        if examples.pool:
            yield "brief calls and 3 examples", _showing(brief, examples, 3)
        yield "brief calls", brief
    if now.constraint.kind == "a2ui" and context.worked and not now.constraint.quoted:
        quoting = with_quoted_words(now, context.worked)
        if examples.pool:
            yield "quoted values and 3 examples", _showing(quoting, examples, 3)
            return
        yield "quoted values", quoting
    if examples.pool:
        yield "3 examples", _showing(now, examples, 3)
        yield "1 example", _showing(now, examples, 1)


def propose_sampling(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes greedy decoding, or more tokens or steps where failures ran out of them."""
    now, episodes = context.now, [case.first.episode for case in context.failures]
    by_default = now.sampling.temperature is None and not context.dialect.grammars
    if (now.sampling.temperature or by_default) and context.dialect.takes_temperature:
        yield "no sampling", changed(now, sampling=changed(now.sampling, temperature=0))
    cut = sum(any(step.finish == "length" for step in episode.steps) for episode in episodes)
    if (room := now.sampling.max_tokens) and room < _MOST_TOKENS and context.is_common(cut):
        longer = changed(now.sampling, max_tokens=min(2 * room, _MOST_TOKENS))
        yield "room for longer replies", changed(now, sampling=longer)
    stopped = sum(episode.ending == "steps" for episode in episodes)
    if now.limits.steps < _MOST_STEPS and context.is_common(stopped):
        yield "more steps", changed(now, limits=changed(now.limits, steps=2 * now.limits.steps))


def propose_thinking(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes thinking where the model can think, and more of it where failures ran out of it."""
    now, kind = context.now, context.dialect.thinking
    if kind == "none" or not context.failures:
        return
    limit = now.thinking_tokens
    if limit is None and kind == "always":
        limit = THINKING_TOKENS
    if not limit:
        yield "thinking", changed(now, thinking_tokens=THINKING_TOKENS)
        return
    episodes = (case.first.episode for case in context.failures)
    cut = sum(any(step.thinking_tokens > limit for step in e.steps) for e in episodes)
    if limit < _MOST_THINKING and context.is_common(cut):
        yield "longer thinking", changed(now, thinking_tokens=min(4 * limit, _MOST_THINKING))
    yield "no thinking", changed(now, thinking_tokens=0)


def propose_skills(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes a skill for each kind of task that goes wrong, showing how one went right."""
    kinds = defaultdict(list)
    for fixed in _fixed_failures(context):
        tools = tuple(dict.fromkeys(call.name for call in fixed.answer.calls))
        if tools or context.now.constraint.kind == "labels":
            kinds[tools or (fixed.answer.content.strip(),)].append(fixed)
    everywhere = Counter(
        w for case in context.cases for w in key_words(case.task.request.user_text())
    )
    common = sorted(kinds.items(), key=lambda each: -len(each[1]))[:_MOST_SKILLS]
    drawn = [
        _skill(context, *kind, everywhere) for kind in common if len(kind[1]) >= _FEWEST_FAILURES
    ]
    taken = {skill.name for skill in context.now.skills.library}
    new = {skill.name: skill for skill in drawn if skill.name not in taken}
    if new and (skilled := with_skills(context, list(new.values()))):
        yield "skills drawn from failures", skilled


def propose_prompts(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes one more line of prompt for each common kind of failure."""
    now, failures = context.now, context.failures
    yield from with_labels(now, now.constraint.labels)
    told = [(case.first.episode.answer, case.right) for case in failures if case.right]
    wordy = sum(len(got.content) > _WORDY * len(right.content) > 0 for got, right in told)
    if context.is_common(wordy):
        yield "a prompt for short answers", saying(now, "Give the answer alone.")
    talked = sum(bool(right.calls) and not got.calls for got, right in told)
    if context.is_common(talked):
        yield "a prompt to call a tool", saying(now, "Answer by calling a tool, not in words.")
    invented = sum(
        got.name == right.name and got.arguments.keys() > right.arguments.keys()
        for answer, reference in told
        for got, right in zip(answer.calls, reference.calls, strict=False)
    )
    if context.is_common(invented):
        rule = "Leave out every argument that the user has not given."
        yield "a prompt against invented arguments", saying(now, rule)


def propose_tool_listing(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to drop tools that no right answer uses, or to list the tools another way."""
    now = context.now
    used = Counter(call.name for task in context.worked for call in task.references[0].calls)
    used.update(call.name for _, attempt in context.successes for call in attempt.episode.calls)
    needed = tuple(tool for tool in now.tools if used[tool.name])
    misled = sum(
        any(not used[c.name] for c in case.first.episode.calls) for case in context.failures
    )
    seen_enough = used.total() >= _CALLS_FOR_A_TOOL * len(now.tools)
    if needed and needed != now.tools and seen_enough and context.is_common(misled):
        yield "only the tools that a right answer has used", changed(now, tools=needed)
    has_tools = now.tools or any(case.first.episode.tools for case in context.cases)
    if now.spelling == "native" and context.dialect.calls and not context.dialect.grammars:
        return  # An endpoint is sent its tools whole.
    if has_tools and now.listing in ("schemas", "names"):
        yield "tools listed by signature", changed(now, listing="signatures")
    if has_tools and now.listing == "signatures":
        yield "tools listed in full", changed(now, listing="schemas")


def for_trained_weights(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to put back what `for_training` took out or forced."""
    lean = context.now
    if _can_vote(context):
        for share in (0.2, 0.5, 0.03):
            yield f"a shortlist at {share:g}", _voting(lean, context.examples, share)
    if lean.constraint.quoted:
        yield "free arguments", changed(lean, constraint=changed(lean.constraint, quoted=()))
    if context.examples.pool:
        yield "1 example", _showing(lean, context.examples, 1)


def with_brief_calls(now: Specialist, worked: Sequence[Task], dialect: Capabilities) -> Specialist:
    """Spells calls briefly where the model has no format of its own, and quotes arguments."""
    spelling = "lines" if dialect.calls is None and now.spelling != "spans" else now.spelling
    quoted = _quoted_arguments(now, worked) if worked else now.constraint.quoted
    return changed(now, spelling=spelling, constraint=changed(now.constraint, quoted=quoted))


def _quoted_arguments(now: Specialist, worked: Sequence[Task]) -> tuple[str, ...]:
    """Lists the arguments whose values nearly always repeat the user's words.

    Where all the arguments do, those that were seldom seen are listed too.
    """
    seen = defaultdict(list)
    for task in worked:
        said = quotable(task.request)
        for call in task.references[0].calls:
            for key, value in call.arguments.items():
                seen[f"{call.name}.{key}"].append(is_quote(value, said))
    texts = free_text_arguments(now)
    quoted = {name for name, quotes in seen.items() if _nearly_all(quotes, _QUOTED_SEEN)}
    if _nearly_all([quote for name in texts for quote in seen[name]], _QUOTED_IN_ALL):
        quoted |= {name for name in texts if seen[name].count(False) <= 1}
    return tuple(sorted(quoted))


def free_text_arguments(now: Specialist) -> list[str]:
    """Lists the arguments that take any string, each as `TOOL.KEY`."""
    return [
        f"{tool.name}.{key}"
        for tool in now.tools
        for key, schema in arguments_of(tool).items()
        if is_free_text(schema)
    ]


def with_quoted_words(now: Specialist, worked: Sequence[Task]) -> Specialist:
    """Makes the UI components whose texts nearly always repeat the user's words quote them."""
    seen = quotes_by_word(worked)
    quoted = tuple(word for word, quotes in seen.items() if _nearly_all(quotes, _QUOTED_SEEN))
    return changed(now, constraint=changed(now.constraint, quoted=quoted))


def _nearly_all(quotes: Sequence[bool], fewest: int) -> bool:
    return len(quotes) >= fewest and sum(quotes) >= _QUOTED_SHARE * len(quotes)


def _can_vote(context: ProposalContext) -> bool:
    return (
        context.now.constraint.kind == "labels"
        and bool(context.examples.pool)
        and context.dialect.grammars
    )


def _voting(now: Specialist, examples: Examples, share: float) -> Specialist:
    return changed(now, examples=examples, constraint=changed(now.constraint, shortlist=share))


def _showing(now: Specialist, examples: Examples, count: int) -> Specialist:
    return changed(now, examples=changed(examples, shown=count))


def _fixed_failures(context: ProposalContext) -> Iterator[_FixedFailure]:
    """Yields those that one reply would have solved, and that had no skill of the user's."""
    in_steps = {task.id for task, episode in context.solutions if len(episode.steps) > 1}
    for case in context.failures:
        said, loaded = case.task.request.user_text(), case.first.episode.loaded
        if case.task.id in in_steps or not all(name.startswith(DRAWN) for name in loaded):
            continue
        if case.task.request.variables:  # The answer may rest on those, which a skill would lack.
            continue
        if case.right and len(said) <= _LONGEST and not pii.find_pii(said + case.right.text()):
            yield _FixedFailure(said, case.right)


def _skill(
    context: ProposalContext,
    kind: tuple[str, ...],
    cases: Sequence[_FixedFailure],
    everywhere: Counter[str],
) -> Skill:
    here = Counter(word for case in cases for word in key_words(case.said))
    telling = sorted(here, key=lambda word: (-(here[word] ** 2) / everywhere[word], word))
    speller, lines = call_parser_for(context.now.spelling, context.dialect), []
    for case in cases[:_SHOWN]:
        calls = case.answer.calls
        answer = speller.write(calls, context.now.tools) if calls else case.answer.content.strip()
        lines.append(f'The answer to "{case.said}" is:\n{answer}')
    name = "-".join(re.findall("[a-z0-9]+", " ".join(kind).lower()))[:56].strip("-")
    return Skill(
        name=f"{DRAWN}{name}".strip("-"),
        description=f"For requests with words like: {', '.join(telling[:_KEY_WORDS])}.",
        body="\n\n".join(lines),
    )
