"""Teaches a pair that must call a tool to decline a request that no tool fits.

Weights that have only seen calls make one for any request. So a few of the training examples are
unrelated requests, answered by the constraint's `decline`.
"""

import random
from collections.abc import Sequence

from pawl.agent.agent import Agent
from pawl.core.executors import TrainingExample
from pawl.core.harness import Specialist
from pawl.core.messages import DECLINE, Request, assistant, user
from pawl.core.tasks import Task
from pawl.improve.context import LoopContext
from pawl.improve.proposals import changed
from pawl.tasks.unrelated import unrelated_requests

_SHARE = 0.05


def with_decline(ctx: LoopContext, pair: str, now: Specialist) -> Specialist:
    """Lets the specialist decline, if its constraint demands a call and it can be taught when."""
    rule, choice = now.constraint, ctx.pairs.harness(pair).equipment.provider.tool_choice
    if not rule.decline and choice in (None, "auto") and _unrelated(ctx, now):
        return changed(now, constraint=changed(rule, decline=DECLINE))
    return now


def with_declines(
    ctx: LoopContext, agent: Agent, examples: list[TrainingExample]
) -> list[TrainingExample]:
    """Adds a few unrelated requests to the examples, if the agent's constraint has a `decline`."""
    decline, wanted = agent.specialist.constraint.decline, int(_SHARE * len(examples))
    if not (decline and wanted):
        return examples
    texts = _unrelated(ctx, agent.specialist)
    # Each generation has other examples, and so draws other requests.
    chance = random.Random("".join(each.reply for each in examples))
    chance.shuffle(texts)
    drawn = (texts * wanted)[:wanted]
    requests = (Request(messages=(user(text),)) for text in drawn)
    added = (agent.training_examples(request, [assistant(decline)]) for request in requests)
    return [*examples, *(example for each in added for example in each)]


def _unrelated(ctx: LoopContext, now: Specialist) -> list[str]:
    """Returns the requests to decline, for a specialist that must choose among several tools.

    A lone tool is more often a form for the answer than a choice, and one that may answer in words
    has a scope that its tools do not show.
    """
    tasks, rule = list(ctx.practice.given.values()), now.constraint
    must_choose = rule.kind == "tools" and not rule.allow_text and now.tools[1:]
    if ctx.practice.is_app or not must_choose or not _are_plain(tasks):
        return []
    return unrelated_requests("taught", now.tools, tasks)


def _are_plain(tasks: Sequence[Task]) -> bool:
    """Tells whether a request is the user's words alone, so that a bare text can stand for one."""
    return not any(t.instance or t.request.tools or t.request.variables for t in tasks)
