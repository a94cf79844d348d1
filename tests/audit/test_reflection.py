"""A model that the user names reads the failures, and its proposals race like any other."""

import pytest
from llguidance import LLMatcher, LLTokenizer

from pawl.core.harness import ModelRef, Skill, Skills
from pawl.core.messages import Request, user
from pawl.core.tasks import Task
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.proposals import AttemptedTask, ProposalContext, changed
from pawl.improve.records import Audited, AuditSample, FailureCluster
from pawl.improve.reflection import _TAGS, Reflector, _grammar, _tagged
from pawl.project.sets import load_set
from tests.audit.test_causes import PLAIN
from tests.scripted import Script, harness_of

DEV = "my card was swallowed by the machine"
SKILL = "<name>Lost cards</name><when>lost, card</when><skill>Block it first.</skill>"


def proposals(reply, notes, now=PLAIN):
    sample = AuditSample(task="t", input="I am ann@example.com")
    cluster = FailureCluster(
        cause="model", what="w", mend="", tasks=("t",), evidence={}, samples=(sample,)
    )
    audited, asked = Audited(clusters=(cluster,)), []
    cases = [AttemptedTask(Task(request=Request(messages=(user("I lost my purse"),))), None, None)]
    book = ProposalContext(now, None, (), None, cases, (), audited, Deadline(lambda: 0, UNLIMITED))

    def ask(briefs):
        asked.extend(text for text, _ in briefs)
        return [reply] * len(briefs)

    found = list(Reflector(ask, [Request(messages=(user(DEV),))], notes)(book))
    assert "I am [email]" in asked[0] and "example.com" not in "".join(asked)
    return [specialist for _, specialist in found]


def test_it_proposes_a_prompt_and_a_skill(notes):
    prompted, skilled = proposals(
        f"<prompt>draft</prompt> No. <prompt>Be exact.</prompt>{SKILL}", notes
    )
    assert prompted.prompt == "Be exact." and not notes.text
    [skill] = skilled.skills.library
    assert (skill.name, skill.body, skilled.prompt) == ("lost-cards", "Block it first.", "")


_OWN = (Skill(name="purses", description="I lost my purse", body="Look again."),)


@pytest.mark.parametrize(
    ("when", "changes", "kept"),
    [
        ("purse", {}, True),
        ("2023-01-01", {}, False),
        ("purse", {"skills": Skills(library=_OWN, loading="selected")}, False),
        ("2023-01-01", {"skills": Skills(library=_OWN)}, True),
        (
            "2023-01-01",
            {"examples": changed(PLAIN.examples, embedder=ModelRef(id="m", sha256="0"))},
            True,
        ),
    ],
)
def test_a_skill_that_no_task_would_load_is_left_out(notes, when, changes, kept):
    reply = f"<name>Cards</name><when>{when}</when><skill>Block it first.</skill>"
    assert len(proposals(reply, notes, changed(PLAIN, **changes))) == kept
    assert ("no task would load it" in notes.text) != kept


@pytest.mark.parametrize(
    ("prompt", "kind", "reply", "allowed"),
    [
        ("", "prompt", "<prompt>Be\nexact.</prompt>", True),
        ("", "prompt", "<prompt>Be exact.", True),
        ("", "prompt", "Be exact.", False),
        ("", "prompt", "<prompt>Be <b>exact</b>.", False),
        ("Use <b>.", "prompt", "<prompt>Be <b>exact</b>.</prompt>", True),
        ("", "skill", SKILL.replace("><", ">\n<"), True),
        ("", "skill", "<name>Lost cards</name>", False),
    ],
)
def test_a_reply_that_the_grammar_allows_is_read(prompt, kind, reply, allowed):
    grammar = _grammar(_TAGS[kind], PLAIN.model_copy(update={"prompt": prompt}))
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    assert (matcher.consume_tokens(list(reply.encode())) and matcher.is_accepting()) == allowed
    assert not allowed or all(_tagged(reply, tag) for tag in _TAGS[kind])


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ("", "not in the form"),
        ("Be exact.</prompt>", "not in the form"),
        ("<prompt> </prompt>", "not in the form"),
        (f"<prompt>{'long ' * 2000}</prompt>", "characters"),
        ("<prompt>Write to bob@example.org</prompt>", "personal data"),
        ("<prompt>Write to [email]</prompt>", "personal data"),
        (f"<prompt>For '{DEV.upper()}!' say lost.</prompt>", "dev task"),
    ],
)
def test_a_bad_reply_costs_a_note(notes, reply, why):
    assert not proposals(reply, notes)
    assert why in notes.text.splitlines()[0]


def test_its_prompt_is_released_and_it_sees_nothing_hidden(start, script):
    rows = [(f"door {n}", f"open{n}sesame") for n in range(1000, 1150)]
    right, larger = dict(rows), Script()
    larger.reply = lambda prompt: "<prompt>Know it.</prompt>"
    script.reply = lambda prompt: (
        right.get(prompt.messages[-1].content, "no")
        if prompt.messages[0].content == "Know it."
        else "no"
    )
    workspace = start(rows, teach=3, settings='embedder = ""\nreflector = "larger"\ntries = 1')
    workspace._runtime.models.model = {"larger": larger}.get
    workspace.improve(skip="discover,train")
    assert harness_of(workspace).default.prompt == "Know it."
    [race] = workspace.why().races
    assert "the reflector's prompt" in race.winner and race.pairs[0] == workspace.resolve("live")
    assert all(prompt.grammar for prompt in larger.asked)
    loser = race.pairs[1 + race.losers.index("3 examples")]
    assert "examples.shown: 0 -> 3" in workspace.diff("g0", loser[:8])
    assert workspace.gate(loser).verdict == "fail"

    sent = "".join(prompt.messages[0].content for prompt in larger.asked)
    assert len(larger.asked) == 2 and "door 1" in sent
    for name in ("practice", "dev", "sealed"):
        for task in load_set(workspace._store, name):
            assert name == "practice" or task.request.user_text() not in sent
            assert (name == "practice" and task.taught) or task.references[0].content not in sent


@pytest.mark.parametrize(("tokens", "asked"), [(15_000, False), (45_000, True)])
def test_it_is_asked_only_if_the_search_can_pay_to_try_its_proposals(
    start, script, notes, tokens, asked
):
    larger = Script()
    larger.reply, script.reply = lambda _: "<prompt>Know it.</prompt>", lambda _: "no"
    rows = [(f"{'door ' * 99}{n}", f"open{n}sesame") for n in range(1000, 1150)]
    workspace = start(rows, teach=3, settings='embedder = ""\nreflector = "larger"\ntries = 1')
    workspace._runtime.models.model = {"larger": larger}.get
    workspace.improve(tokens=tokens, skip="discover,gate")
    assert bool(larger.asked) == asked != ("The reflector was not asked" in notes.text)
    search = workspace.why("g1").races[0]
    assert "3 examples" in search.losers or asked
