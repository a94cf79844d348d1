"""The harness that weights are trained under."""

from collections import Counter
from collections.abc import Sequence

from pawl.core.episodes import Episode
from pawl.core.executors import Capabilities
from pawl.core.harness import Examples, Specialist
from pawl.core.tasks import Task
from pawl.improve.proposals import changed
from pawl.improve.proposers import free_text_arguments, with_brief_calls, with_quoted_words

# With this many examples for each tool, the weights can hold what a list of tools would say.
_EXAMPLES_FOR_A_TOOL = 8
_EXAMPLES_FOR_OUTLINES = 50


def for_episodes(now: Specialist, episodes: Sequence[Episode], dialect: Capabilities) -> Specialist:
    """Returns the shortest list and spelling of tools under which these episodes can be learnt."""
    if now.constraint.kind != "tools" or not episodes:
        return now
    offered = {tool.name for each in episodes for tool in each.tools}
    called = {call.name for each in episodes for call in each.calls}
    is_fixed = all(each.tools == episodes[0].tools for each in episodes)
    if is_fixed and offered <= called and len(episodes) >= _EXAMPLES_FOR_A_TOOL:
        now = changed(now, listing="none", prompt=now.prompt or "Use your tools.")
    elif dialect.calls is None and now.listing == "schemas":
        now = changed(now, listing="signatures")
    return with_brief_calls(now, (), dialect)


def for_training(now: Specialist, worked: Sequence[Task], dialect: Capabilities) -> Specialist:
    """Returns the shortest harness that training can make up for, since tokens are its cost."""
    lean = changed(now, examples=Examples(), constraint=changed(now.constraint, shortlist=0))
    if now.constraint.kind == "a2ui" and len(worked) >= _EXAMPLES_FOR_OUTLINES:
        lean = changed(lean, listing="none", prompt=now.prompt or "Draw an interface.")
        return with_quoted_words(lean, worked)
    if now.constraint.kind != "tools" or not worked:
        return lean
    calls = Counter(call.name for task in worked for call in task.references[0].calls)
    if now.tools and all(calls[tool.name] >= _EXAMPLES_FOR_A_TOOL for tool in now.tools):
        # Left with no system message, many templates put in a longer one of their own.
        lean = changed(lean, listing="none", prompt=now.prompt or "Use your tools.")
    elif dialect.calls is None:
        lean = changed(lean, listing="signatures")
    return with_brief_calls(lean, worked, dialect)


def for_first_weights(now: Specialist) -> Specialist:
    """Puts values before their keys, where every free text of a call quotes the user.

    No model has met that spelling, so it is only for weights that have learnt no other.
    """
    texts = free_text_arguments(now)
    all_quoted = texts and set(texts) <= set(now.constraint.quoted)
    return changed(now, spelling="spans") if all_quoted and now.spelling == "lines" else now
