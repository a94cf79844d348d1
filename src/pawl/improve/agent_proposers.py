"""The built-in proposers for episodes of several steps.

They cover the history that is kept, the tools on offer, worked episodes, skills and the runbook. An
episode on dev is dear, so each proposes only where the failures show the fault that it would mend.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean, median

from pawl.agent.builtin_tools import LOAD_SKILL, PYTHON, REMEMBER, SAVE_TOOL, builtin_tools_of
from pawl.core.episodes import Episode
from pawl.core.harness import Exit, Runbook, Skill, Skills, State
from pawl.core.messages import answered
from pawl.core.tasks import Task
from pawl.improve import example_pool
from pawl.improve.first_harness import most_repeats
from pawl.improve.proposals import Proposal, ProposalContext, changed, key_words
from pawl.tasks import pii

_BUILT_IN_TOOLS = {LOAD_SKILL, PYTHON, REMEMBER, SAVE_TOOL}
_MOST_REPEATS = 1000

# An episode is long if its prompt grew by so many tokens, over so many steps.
_LONG_GROWTH, _LONG_STEPS = 1024, 8
_SHORTEST_OUTPUT = 400
_CHARACTERS_IN_A_TOKEN = 3

# A tool that none of so many solutions calls is needed by under 15% of tasks, at 95% confidence.
_SOLUTIONS_FOR_A_TOOL = 20
_WORKED_SHOWN = 3

_FEWEST_ASTRAY = 2
# In fewer solutions, a word goes with one way by chance.
_FEWEST_FOR_A_WORD = 5
_MOST_SKILLS = 8
_KEY_WORDS = 12
_MOST_WAYS = 3

_FEWEST_FOR_A_RUNBOOK = 5
# The share of solutions that a runbook drawn from the other solutions may forbid.
_MOST_FORBIDDEN = 0.25
_START, _LATER_TURN, _ANY_TOOL = "start", "later_turn", "any_tool"
_WORDS = ""
_ERROR = "Error: "

_Move = tuple[str, str]
"""A runbook's state, and the tool that was called in it or `_WORDS`."""
_Way = tuple[str, ...]
"""The tools that were called for a request, each in the place of its first call."""


def propose_limits(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to lift what stops episodes: the limit on repeats, or a full context."""
    now, limits = context.now, context.now.limits
    endings = Counter(case.first.episode.ending for case in context.failures)
    if limits.repeats and context.is_common(endings["looped"]):
        most = max((most_repeats(episode) for _, episode in context.solutions), default=1)
        if most > 1 and (room := min(2 * most + 1, _MOST_REPEATS)) > limits.repeats:
            yield "more repeats of a call", changed(now, limits=changed(limits, repeats=room))
    full = [c.first.episode for c in context.failures if c.first.episode.ending == "context"]
    longest = [max(results) for each in full if (results := _result_lengths(each))]
    if not context.is_common(len(longest)):
        return
    if now.context.compaction == "none":
        yield "a trimmed history", changed(now, context=changed(now.context, compaction="trim"))
    elif (output := int(median(longest)) // 2) >= _SHORTEST_OUTPUT:
        yield "shorter results of tools", changed(now, limits=changed(limits, output=output))


def propose_history(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes more history where failures lost some, and less where they were long."""
    now, policy = context.now, context.now.context
    if policy.compaction == "none":
        return
    failed = [case.first.episode for case in context.failures]
    compacted = sum(any(event.kind == "compacted" for event in each.events) for each in failed)
    if context.is_common(compacted):
        longer = changed(policy, tokens=2 * policy.tokens, keep=max(1, 2 * policy.keep))
        yield "a longer history", changed(now, context=longer)
        if policy.tokens:
            return
    growths = [_growth(each) for each in failed if len(each.steps) >= _LONG_STEPS]
    if context.is_common(len(long := [each for each in growths if each >= _LONG_GROWTH])):
        # With no room beyond its opening prompt, an episode would be compacted at every step.
        opening = max(each.steps[0].prompt_tokens for each in failed if each.steps)
        tokens = opening + int(median(long)) // 2
        if not policy.tokens or tokens < policy.tokens:
            yield "a shorter history", changed(now, context=changed(policy, tokens=tokens))


def propose_allowed_tools(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to withdraw the tools that really run, that mislead, and that no solution calls."""
    now, solutions = context.now, context.solutions
    # What only a harder task needs is in no solution of an easier one.
    unsolved = {case.task.difficulty for case in context.cases}
    unsolved -= {task.difficulty for task, _ in solutions}
    if unsolved or len(solutions) < _SOLUTIONS_FOR_A_TOOL:
        return
    needed = {call.name for _, episode in solutions for call in episode.calls}
    needed |= {name for state in now.runbook.states for name in state.tools}
    real = _real_tools(context)
    called = ({call.name for call in case.first.episode.calls} for case in context.failures)
    misled = [names for each in called if (names := each.intersection(real) - needed)]
    if context.is_common(len(misled)):
        withdrawn = set[str]().union(*misled)
        kept = tuple(name for name in now.allow or real if name not in withdrawn)
        yield "fewer tools", changed(now, allow=kept)


def propose_worked_episodes(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes to show the whole solutions that are nearest to the request."""
    now, own = context.now, context.now.examples
    if context.is_trained or (context.cases and not context.is_common(len(context.failures))):
        return
    # The gate can tell an example from a leak only if its task is in practice.
    given = [(task, each) for task, each in _usable(context) if task.id not in context.synthetic]
    pool = example_pool.with_episodes(own.pool, given)
    if len(pool) == len(own.pool):
        return
    size = fmean(example_pool.size(each) for each in pool if each.messages)
    if own.shown:
        name, shown = "more worked episodes", own.shown
    elif _WORKED_SHOWN * size <= example_pool.MAX_CHARACTERS and len(pool) >= _WORKED_SHOWN:
        name, shown = f"{_WORKED_SHOWN} worked episodes", _WORKED_SHOWN
    else:
        name, shown = "1 worked episode", 1
    policy = now.context
    if policy.tokens and not own.shown:  # They are part of the context, and are never compacted.
        policy = changed(policy, tokens=policy.tokens + int(shown * size / _CHARACTERS_IN_A_TOKEN))
    yield name, changed(now, examples=changed(own, pool=pool, shown=shown), context=policy)


def propose_step_skills(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes a skill for each kind of request whose failures call the wrong tools.

    Only the request chooses a skill, so a kind is told by its words. Where such requests were
    solved in several ways the tools' results decided, and the skill gives each way. A harness with
    skills or a runbook has its steps already, and a second account would be read in their place.
    """
    now = context.now
    if context.is_trained or now.skills.library or now.runbook.states:
        return
    if len(_real_tools(context)) <= 1:
        return
    solved = [(_request_words(task), _way(episode)) for task, episode in _usable(context)]
    failed = [(_request_words(case.task), _way(case.first.episode)) for case in context.failures]
    skills: dict[str, Skill] = {}
    for words in _kinds(solved):
        ways = Counter(way for said, way in solved if said.intersection(words))
        astray = sum(way not in ways for said, way in failed if said.intersection(words))
        if astray >= _FEWEST_ASTRAY and len(ways) <= _MOST_WAYS:
            skill = _step_skill(words, [way for way, _ in ways.most_common()])
            skills.setdefault(skill.name, skill)
    if library := tuple(skills.values())[:_MOST_SKILLS]:
        drawn = Skills(library=library, loading="selected")
        yield "skills drawn from successes", changed(now, skills=drawn)


def propose_runbook(context: ProposalContext) -> Iterator[Proposal]:
    """Proposes a runbook that allows, after each tool, what the known solutions did next.

    A runbook that a person wrote holds their policy, and is never replaced.
    """
    solutions = [] if context.now.runbook.states else _usable(context)
    if sum(bool(_way(episode)) for _, episode in solutions) < _FEWEST_FOR_A_RUNBOOK:
        return
    walks = [set(_moves(task, episode)) for task, episode in solutions]
    seen = Counter(move for walk in walks for move in walk)
    if sum(any(seen[move] == 1 for move in walk) for walk in walks) > _MOST_FORBIDDEN * len(walks):
        return
    ends = {_after(e.calls[-1].name) for _, e in solutions if e.ending == "done" and e.calls}
    runbook = _runbook(context, set(seen), ends)
    states = {state.name: state for state in runbook.states}
    failed = (_moves(case.task, case.first.episode) for case in context.failures)
    prevented = sum(any(_forbids(states, move) for move in moves) for moves in failed)
    if not context.cases or context.is_common(prevented):
        yield "a runbook drawn from successes", changed(context.now, runbook=runbook)


def _result_lengths(episode: Episode) -> list[int]:
    return [len(message.content) for message in episode.transcript if message.role == "tool"]


def _growth(episode: Episode) -> int:
    return max(step.prompt_tokens for step in episode.steps) - episode.steps[0].prompt_tokens


def _real_tools(context: ProposalContext) -> list[str]:
    """Names the tools that really run, and that the harness offers."""
    episodes = [*(c.first.episode for c in context.cases), *(e for _, e in context.solutions)]
    names, allow = sorted({tool.name for e in episodes for tool in e.tools}), context.now.allow
    return [n for n in names if context.equipment.allows(n) and (allow is None or n in allow)]


def _offered(context: ProposalContext) -> set[str]:
    """Names every tool that the model may call, apart from the built-in ones."""
    declared = [tool.name for tool in context.now.tools]
    declared += [saved.name for saved in context.now.repl.tools]
    return {*_real_tools(context), *filter(context.equipment.allows, declared)}


def _usable(context: ProposalContext) -> list[tuple[Task, Episode]]:
    """Returns the solutions that this harness has the tools for."""
    tools = _offered(context) | {tool.name for tool in builtin_tools_of(context.now)}
    return [
        (task, episode)
        for task, episode in context.solutions
        if all(event.call.name in tools for event in episode.events if event.call and event.worked)
    ]


# Skills.


def _request_words(task: Task) -> set[str]:
    said = task.request.user_text()
    return set() if pii.find_pii(said) else set(key_words(said))


def _way(episode: Episode) -> _Way:
    """Returns the way of the episode's first request. The user's later ones have their own."""
    names: dict[str, None] = {}
    for event in episode.events:
        if event.kind == "user" and names:
            break
        if event.call and event.worked and event.call.name not in _BUILT_IN_TOOLS:
            names[event.call.name] = None
    return tuple(names)


def _kinds(solved: Sequence[tuple[set[str], _Way]]) -> Iterator[list[str]]:
    """Yields, for each way, the words that are mostly in its requests. The commonest is first."""
    everywhere = Counter(word for said, way in solved if way for word in said)
    for way, _ in Counter(way for _, way in solved if way).most_common():
        here = Counter(word for said, taken in solved if taken == way for word in said)
        telling = (w for w, n in here.items() if n >= _FEWEST_FOR_A_WORD and 2 * n > everywhere[w])
        if words := sorted(telling, key=lambda word: (-here[word], word))[:_KEY_WORDS]:
            yield words


def _step_skill(words: Sequence[str], ways: Sequence[_Way]) -> Skill:
    """Makes a skill. It is selected by its name and description, so they have no other words."""
    lines = [f"Call {', then '.join(way)}." if way else "Call no tool." for way in ways]
    if ways[1:]:
        lines = ["Do one of these, as the case calls for:", *(f"- {line}" for line in lines)]
    name = "-".join(re.findall("[a-z0-9]+", " ".join(words[:3])))[:56].strip("-")
    places = zip(*filter(None, ways), strict=False)
    return Skill(
        name=name or f"skill-{words[0].encode().hex()[:16]}",
        description=", ".join(words),
        body="\n".join(lines),
        steps=tuple("|".join(dict.fromkeys(tools)) for tools in places),
    )


# The runbook.


def _after(tool: str) -> str:
    return f"after_{tool}"


def _moves(task: Task, episode: Episode) -> Iterator[_Move]:
    """Walks the request's earlier turns and then the episode, as a drawn runbook would."""
    state = _START
    for kind, name in _actions(task, episode):
        if kind == "user":
            state = state if state == _START else _LATER_TURN
        elif name not in _BUILT_IN_TOOLS:
            yield state, name
            state = _after(name) if kind == "worked" else state


def _actions(task: Task, episode: Episode) -> Iterator[tuple[str, str]]:
    """Yields `user`, `words`, `worked` or `failed`, the last two with the tool's name."""
    waiting = []
    for message in task.request.messages:
        if message.role == "user":
            yield "user", _WORDS
        elif message.role == "assistant" and not (waiting := list(message.calls)):
            yield "words", _WORDS
        elif message.role == "tool" and (call := answered(waiting, message)):
            yield "worked", call.name
    for event in episode.events:
        if event.call and event.outcome not in ("invalid", "refused"):
            # A transcript records only the text of a result.
            failed = event.text.startswith(_ERROR) if task.transcript else not event.worked
            yield "failed" if failed else "worked", event.call.name
        elif event.kind == "user":
            yield "user", _WORDS
        elif event.message and not (event.message.calls or event.depth):
            yield "words", _WORDS
    yield from (("worked", call.name) for call in episode.answer.calls)
    if not (episode.events or episode.answer.calls):
        yield "words", _WORDS


def _runbook(context: ProposalContext, moves: set[_Move], ends: set[str]) -> Runbook:
    """Draws the states. In those of `ends`, the environment ended a solution."""
    nexts: defaultdict[str, set[str]] = defaultdict(set)
    for state, name in moves:
        nexts[state].add(name)
    used = {name for _, name in moves} - {_WORDS}
    # No solution says when these are right, and the loop could never try one that was forbidden.
    untried = _offered(context) - used
    for state in ends:  # The same call need not end the next episode.
        nexts[state] |= used
    if _LATER_TURN in nexts:  # The user may begin on something new at any turn.
        nexts[_LATER_TURN] |= nexts[_START]
    next_turn = Exit(to=_LATER_TURN if _LATER_TURN in nexts else _START, said=".")
    builtin = tuple(tool.name for tool in builtin_tools_of(context.now))

    def drawn(name: str, actions: set[str]) -> Iterator[State]:
        tools, speaks = sorted(actions - {_WORDS} | untried), _WORDS in actions
        exits = [Exit(to=_after(t) if _after(t) in nexts else _ANY_TOOL, called=t) for t in tools]
        state = State(name=name, tools=(*tools, *builtin), speaks=speaks)
        if speaks:
            # The request itself would take this exit from the first state.
            stays = name in (_START, next_turn.to)
            yield changed(state, exits=(*exits, *[next_turn] * (not stays)))
            return
        # After one failure the agent must try again. After two it may tell the user.
        retry = f"retry_{name}"
        yield changed(state, exits=(*exits, Exit(to=retry, result=f"^{_ERROR}")))
        yield changed(state, name=retry, exits=(*exits, Exit(to=_ANY_TOOL, result=f"^{_ERROR}")))

    names = sorted(nexts, key=lambda name: (name != _START, name))
    states = [state for name in names for state in drawn(name, nexts[name])]
    if any(way.to == _ANY_TOOL for state in states for way in state.exits):
        states += drawn(_ANY_TOOL, {*used, _WORDS})
    return Runbook(states=tuple(states))


def _forbids(states: dict[str, State], move: _Move) -> bool:
    name, action = move
    if (state := states.get(name)) is None:
        return False
    return not state.may_speak if action == _WORDS else action not in state.tools
