"""The proposers for episodes of several steps."""

import re
from pathlib import Path

import pytest

from pawl import Workspace
from pawl.agent.agent import Agent, may_speak
from pawl.core.episodes import Episode, Event, Step
from pawl.core.executors import Capabilities
from pawl.core.harness import (
    ContextPolicy,
    Equipment,
    Examples,
    Runbook,
    Sampling,
    Skill,
    Skills,
    Specialist,
    State,
    TurnLimits,
)
from pawl.core.messages import Call, Request, Tool, assistant, user
from pawl.core.tasks import Instance, Task
from pawl.harness.hcp.storage import read_hcp
from pawl.improve import agent_proposers as proposers
from pawl.improve import example_pool
from pawl.improve.journal import journals
from pawl.improve.proposals import AttemptedTask, ProposalContext, changed, with_skills
from pawl.improve.proposers import propose_skills
from pawl.improve.records import Attempt, Audited, SearchResult
from tests.scripted import harness_of

SHOP = Path(__file__).parents[2] / "examples" / "shop"
TOOLS = tuple(Tool(name=name) for name in ("look", "refund", "cancel", "escalate", "dance"))
PLAIN = Specialist(name="main", sampling=Sampling(), spelling="lines")


def events_of(moves):
    """`look` is a call, `look!` one that fails, `.` words, and `>text` the user's turn."""
    for move in moves.split():
        call = Call(name=move.rstrip("!"), arguments={}, id="s0001c000")
        if move == ".":
            yield Event(kind="reply", message=assistant("So."))
        elif move.startswith(">"):
            yield Event(kind="user", text=move[1:])
        else:
            fault = {"outcome": "fault", "text": "Error: busy"} if "!" in move else {"text": "ok"}
            yield Event(kind="reply", message=assistant("", (call,)))
            yield Event(kind="call", call=call, **fault)


def played(moves, said="help {}", count=1, **fields):
    events = tuple(events_of(moves))
    blank = dict.fromkeys(("pair", "task", "executor", "specialist"), "")
    steps = tuple(Step(text="") for event in events if event.message)
    answer = assistant("So." * moves.endswith("."))
    episode = Episode(**blank, seed=0, steps=steps, answer=answer, events=events, tools=TOOLS)
    return [
        (
            Task(
                request=Request(messages=(user(said.format(n)),)),
                instance=Instance(environment=moves, seed=n, state=str(n)),
            ),
            changed(episode, **fields),
        )
        for n in range(count)
    ]


def evidence(solved=(), failed=(), now=PLAIN, **more):
    cases = [AttemptedTask(task, Attempt(episode=each, score=0), None) for task, each in failed]
    given = (Capabilities(), (), Examples(), cases, (), Audited(), None)
    return ProposalContext(now, *given, demonstrations=solved, **more)


def propose(proposer, *given, **more):
    return dict(proposer(evidence(*given, **more)))


def test_more_repeats_only_where_loops_are_stopped_and_a_solution_needs_them():
    def repeats(solution, ending):
        now = changed(PLAIN, limits=TurnLimits(repeats=3))
        failed = played("look look look", count=2, ending=ending)
        found = propose(proposers.propose_limits, played(solution), failed, now)
        return [each.limits.repeats for each in found.values()]

    assert repeats("look look look refund .", "looped") == [7]
    assert repeats("look refund .", "looped") == repeats("look look look .", "steps") == []


def test_a_full_context_brings_compaction_and_then_shorter_results():
    reply, result = events_of("look")
    events = (reply, changed(result, text="x" * 3000))
    failed = played("look", count=2, ending="context", events=events)
    whole = changed(PLAIN, context=ContextPolicy(compaction="none"))
    assert propose(proposers.propose_limits, (), failed, whole) == {"a trimmed history": PLAIN}
    [shorter] = propose(proposers.propose_limits, (), failed).values()
    assert shorter.limits.output == 1500
    assert not propose(proposers.propose_limits, (), played("", count=2, ending="context"))


def test_history_is_shortened_for_long_failures_and_lengthened_for_compacted_ones():
    def policies(growth, events=(), **policy):
        steps = tuple(Step(text="", prompt_tokens=500 + n * growth) for n in range(11))
        failed = played("", count=2, steps=steps, events=events)
        now = changed(PLAIN, context=ContextPolicy(**policy))
        found = propose(proposers.propose_history, (), failed, now)
        return [(each.context.tokens, each.context.keep) for each in found.values()]

    assert policies(20) == policies(200, compaction="none") == []
    assert policies(200) == [(1500, 2)]
    assert policies(200, (Event(kind="compacted"),), tokens=3000) == [(6000, 4)]


def test_an_environments_tool_is_withdrawn_if_it_misleads_and_no_solution_needs_it():
    solved, failed = played("look refund .", count=20), played("look dance .", count=2)

    def allowed(*given, **more):
        found = propose(proposers.propose_allowed_tools, *given, **more)
        return [each.allow for each in found.values()]

    assert allowed(solved, failed) == [("cancel", "escalate", "look", "refund")]
    assert allowed(solved, failed, changed(PLAIN, allow=("look", "dance"))) == [("look",)]
    assert not allowed(solved[1:], failed) and not allowed(solved, played("look .", count=2))
    assert not allowed(solved, [(changed(task, difficulty=2), each) for task, each in failed])
    own = Runbook(states=(State(name="own", tools=("dance",)),))
    assert not allowed(solved, failed, changed(PLAIN, runbook=own))


def test_the_pool_of_worked_episodes_is_small_varied_and_holds_nothing_private():
    reply, result = events_of("cancel")
    [(logged, real)] = played("cancel .", "logged")
    solved = [
        *played("look refund .", count=100),
        *played("look! look escalate", "rare", ending="done"),
        *played("look . >a.b@example.org cancel .", "private"),
        *played("", "long", events=(reply, changed(result, text="x" * 4000), *events_of("."))),
        *played("", "wrong", events=(reply, changed(result, outcome="invalid"), *events_of("."))),
        *played("look . . cancel .", "out of turn"),
        (changed(logged, instance=None), real),
    ]
    failed = played(".", count=2)
    found = propose(proposers.propose_worked_episodes, solved, failed)["3 worked episodes"]
    first, rare, *rest = found.examples.pool
    assert len(rest) == example_pool.MAX_EPISODES - 2
    assert all(each.input.startswith("help") for each in (first, *rest))
    assert rare.texts() == ["rare", "look({})", "Error: busy", "look({})", "ok", "escalate({})"]
    assert "s0001" not in found.model_dump_json()
    assert not propose(proposers.propose_worked_episodes, solved, failed, found)
    assert not propose(proposers.propose_worked_episodes, solved, failed, is_trained=True)
    withheld = Equipment(allow=("cancel",))
    assert not propose(proposers.propose_worked_episodes, solved, failed, equipment=withheld)


SHOPPING = [
    *played("look refund .", "refund order {}", 5),
    *played("look escalate .", "refund order {} to Denver", 2),
    *played("look cancel . >more look refund .", "cancel order {}", 5),
    *played("look escalate .", "cancel order {} today", 2),
]
ASTRAY = [*played("escalate .", "refund order 9{}", 2), *played(".", "cancel order 9{}", 2)]


def test_a_skill_is_chosen_by_the_request_and_gives_each_way_that_such_requests_took():
    solved = SHOPPING
    [found] = propose(proposers.propose_step_skills, solved, ASTRAY).values()
    library = Agent(found, None, Capabilities(), None).library
    assert {skill.name: skill.steps for skill in found.skills.library} == {
        "refund": ("look", "refund|escalate"),
        "cancel": ("look", "cancel|escalate"),
    }
    assert library.select("Please cancel it").body.endswith(
        "- Call look, then cancel.\n- Call look, then escalate."
    )
    assert library.select("Denver") is None, "It went with `escalate` by chance."
    assert library.select("It is order 7311, for me to look at.") is None
    assert not propose(proposers.propose_step_skills, solved, ASTRAY, is_trained=True)
    # These failures called the right tools, so their steps were not the fault.
    assert not propose(proposers.propose_step_skills, solved, SHOPPING[:4])


def test_no_drawn_skill_competes_with_those_of_the_shops_runbook():
    own = read_hcp(SHOP / "runbook/hcp.toml").default
    failed = [(task, changed(each, events=())) for task, each in SHOPPING]
    context = evidence(SHOPPING, failed, own)
    mended = [AttemptedTask(c.task, c.first, assistant("So.")) for c in context.cases]
    context.cases[:] = mended
    assert not [*proposers.propose_step_skills(context), *propose_skills(context)]
    new = [Skill(name="new", description="refund", body="Escalate.")]
    assert with_skills(context, new) is None
    assert with_skills(evidence(now=changed(own, runbook=Runbook())), new)


@pytest.mark.parametrize(("passed", "added"), [(True, False), (False, True)])
def test_a_new_skill_may_not_take_a_request_that_a_persons_skill_serves(passed, added):
    own = Skills(
        library=(Skill(name="money", description="refund, pay, bill"),), loading="selected"
    )
    [(task, episode)] = played("look .", "refund order")
    context = evidence(now=changed(PLAIN, skills=own))
    context.cases.append(
        AttemptedTask(task, Attempt(episode=episode, score=1, passed=passed), None)
    )
    assert bool(with_skills(context, [Skill(name="refund", description="order")])) == added


def after(specialist, moves):
    """Returns the tools that the runbook offers after these moves, and `.` if it allows words."""
    agent = Agent(specialist, None, Capabilities(), None)
    talk = agent.begin(Request(messages=(user("help"),)), [], TOOLS)
    for event in events_of(moves):
        talk.add(event)
    return " ".join([*(tool.name for tool in talk.offered), *"." * may_speak(agent, talk)])


def test_a_runbook_follows_later_turns_and_failed_calls():
    solved = [
        *played("look refund .", count=3),
        *played("look . >yes cancel . >more look! look refund .", count=2),
    ]
    failed = played("refund .", count=2)
    [found] = propose(proposers.propose_runbook, solved, failed).values()
    found = changed(found, tools=())
    untried = "escalate dance"
    assert after(found, "") == after(found, "look!") == f"look {untried}"
    assert after(found, "look! look") == f"refund {untried} ."
    assert after(found, "look! look!") == after(found, "dance") == f"look refund cancel {untried} ."
    assert after(found, "look refund") == f"{untried} ."
    assert after(found, "look refund . >again") == f"look cancel {untried}"
    assert not propose(proposers.propose_runbook, solved, solved[:2]), "It would prevent nothing."
    assert not propose(proposers.propose_runbook, solved, failed, found)


def test_a_runbook_goes_on_where_the_last_call_did_not_end_the_episode():
    now = changed(PLAIN, allow=("look", "refund"))
    solved, failed = played("look refund", count=5, ending="done"), played(".", count=2)
    [found] = propose(proposers.propose_runbook, solved, failed, now).values()
    assert (after(found, "look"), after(found, "look refund")) == ("refund", "look refund")


def test_no_runbook_is_drawn_from_solutions_that_have_little_in_common():
    ways = ["look refund", "refund look", "cancel look", "look cancel", "escalate refund"]
    solved = [each for way in ways for each in played(f"{way} .")]
    assert not propose(proposers.propose_runbook, solved, played(".", count=2))


SAFE = '''
import random
from pawl import Scenario

class Safe(Scenario):
    def __init__(self, seed, difficulty):
        self.code, self.tried = random.Random(seed).randrange(10**6), []
        self.request, self.tools = "Open the safe.", [self.read, self.dial]

    def read(self) -> int:
        """Reads the note."""
        return self.code

    def dial(self, code: int) -> str:
        """Dials a code."""
        self.tried.append(code)
        return "Click."

    def solution(self):
        dial = {"name": "dial", "arguments": {"code": self.code}}
        return [{"name": "read", "arguments": {}}, dial, "It is open."]

    def score(self, answer):
        return self.tried == [self.code]
'''


@pytest.mark.slow
def test_a_demonstration_becomes_an_example_and_passes_the_gate_though_all_requests_are_one(
    script, empty_model, tmp_path
):
    def imitate(prompt):
        """Copies the example's reply at this step, with the number that it has just read."""
        asked = [n for n, each in enumerate(prompt.messages) if each.content == "Open the safe."]
        if not asked[1:]:
            return "I cannot."
        shown = prompt.messages[asked[0] + len(prompt.messages) - asked[-1]].content
        return re.sub(r"\d+", prompt.messages[-1].content.split()[-1], shown)

    script.reply = imitate
    (tmp_path / "safe.py").write_text(SAFE)
    given = {"env": f"{tmp_path / 'safe.py'}:Safe", "draw": 110, "base": empty_model, "teach": 2}
    with Workspace.init(tmp_path / "w", **given) as workspace:
        with (workspace.path / "pawl.toml").open("a") as config:
            config.write('embedder = ""\ntasks = 8\ntries = 1\n')
        [row] = workspace.improve(skip=["train"])
        [journal] = journals(workspace._store)
        assert journal.recall("search", SearchResult).field[0].description.startswith("1 worked")
        assert (row.released, row.score) == (True, 1)
        [example] = harness_of(workspace).default.examples.pool
        assert [each.role for each in example.messages] == ["assistant", "tool"] * 2
        assert "-> read({}) ->" in "\n".join(workspace.diff("g0", "g1"))
        assert workspace.diff() == []
