"""A model that the user names reads the failures, and its proposals race like any other."""

import pytest
from llguidance import LLMatcher, LLTokenizer

from pawl.core.episodes import Event, Step
from pawl.core.harness import ModelRef, Skill, Skills
from pawl.core.messages import Call, Message, Request, assistant, user
from pawl.core.tasks import Task
from pawl.improve.budget import UNLIMITED, Deadline
from pawl.improve.proposals import AttemptedTask, ProposalContext, changed
from pawl.improve.records import Audited
from pawl.improve.reflection import Reflector
from pawl.improve.reflection_brief import TAGS, Failure, brief, shown, tagged
from pawl.project.sets import load_set
from tests.audit.test_causes import PLAIN
from tests.improve.test_search import attempt
from tests.scripted import Script, harness_of

DEV = "my card was swallowed by the machine"
SKILL = "<name>Lost cards</name><when>lost, card</when><skill>Block it first.</skill>"
SYSTEM = "system prompt"


def failure(said, feedback="", variables=None, **parts):
    task = Task(request=Request(messages=(user(said),), variables=variables or {}), **parts)
    return Failure(AttemptedTask(task, attempt(assistant("No idea.")), None), feedback)


def reflector(reply, notes, asked, longest=UNLIMITED, rubric=""):
    def ask(brief):
        asked.append(brief.text)
        return Step(text=reply) if len(brief.text) <= longest else Step(text="", finish="context")

    return Reflector(ask, [Request(messages=(user(DEV),))], notes, rubric)


def proposals(reply, notes, now=PLAIN):
    failures, asked = [failure("I lost my purse.\nann@example.com")], []
    cases, never = [failures[0].case], Deadline(lambda: 0, UNLIMITED)
    context = ProposalContext(now, None, (), None, cases, (), Audited(), never)
    model = reflector(reply, notes, asked)
    found = [model.prompt(now, SYSTEM, failures), model.skill(context, failures)]
    assert r"purse.\n[email]" in asked[0] and "example.com" not in "".join(asked)
    return [specialist for _, specialist in filter(None, found)]


def test_it_reads_the_whole_case_and_no_personal_data(notes):
    question = f"{'Some context. ' * 300}Which plan has backups?"
    case = failure(
        question,
        "Too vague. Ask ann@example.com.",
        {"tier": "gold", "mail": "bob@example.com"},
        comments=("Name the plan! eve@example.com",),
        fields={"note": "for the checker alone"},
    )
    asked = []
    reflector("", notes, asked, rubric="Be specific.").prompt(PLAIN, SYSTEM, [case])
    for part in (question, "No idea.", "Too vague.", "gold", "Name the plan!", "Be specific."):
        assert part in asked[0]
    assert "example.com" not in asked[0] and "checker alone" not in asked[0]


def test_it_reads_earlier_turns_and_each_step():
    call = Call(name="look_up", arguments={"parcel": 7})
    events = (
        Event(kind="reply", message=assistant(calls=(call,))),
        Event(kind="call", call=call, text="shelf 9"),
    )
    first = attempt(assistant())
    first = changed(first, episode=changed(first.episode, events=events, ending="looped"))
    task = Task(request=Request(messages=(user("Parcel 7."), assistant("Yes?"), user("Where?"))))
    text = shown(Failure(AttemptedTask(task, first, assistant("On 9."))), PLAIN, SYSTEM)
    for part in ("Parcel 7.", "Where?", "look_up(", "shelf 9", "repeating", "On 9."):
        assert part in text


@pytest.mark.parametrize(("size", "longest", "count"), [(9000, UNLIMITED, 2), (2000, 4000, 1)])
def test_fewer_cases_are_shown_and_none_is_cut(notes, size, longest, count):
    failures, asked = [failure(f"<{n}{'x' * size}{n}>") for n in range(6)], []
    model = reflector("<prompt>Be exact.", notes, asked, longest)
    assert model.prompt(PLAIN, SYSTEM, failures) and model.requests == len(asked)
    assert asked[-1].count('"input"') == asked[-1].count("x" * size) == count
    asked.clear()
    assert model.prompt(PLAIN, SYSTEM, failures) and len(asked) == 1


def test_a_case_that_no_context_takes_costs_a_note(notes):
    model = reflector("<prompt>Be exact.", notes, [], longest=2000)
    assert model.prompt(PLAIN, SYSTEM, [failure("x" * 30_000)]) is None
    assert "not even one case fits" in notes.text


def test_it_rewrites_one_message_of_a_template_and_reads_the_others(notes):
    template = (Message(role="system", content="Help.\n\nPlan: {{tier}}"), user("Q: {{question}}"))
    now, asked = changed(PLAIN, template=template), []
    model = reflector("<rules>Be exact.", notes, asked)
    _, added = model.prompt(now, "system message 1", [failure("Why?")], adds=True)
    assert [m.content for m in added.template] == [
        "Help.\n\nBe exact.\n\nPlan: {{tier}}",
        "Q: {{question}}",
    ]
    assert "Q: {{question}}" in asked[0]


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
        ("", "rewrite", "<prompt>Be\nexact.</prompt>", True),
        ("", "rewrite", "<prompt>Be exact.", True),
        ("", "rewrite", "Be exact.", False),
        ("", "rewrite", "<prompt>Be <b>exact</b>.", False),
        ("Use <b>.", "rewrite", "<prompt>Be <b>exact</b>.</prompt>", True),
        ("", "addition", "<rules>- Be exact.</rules>", True),
        ("", "skill", SKILL.replace("><", ">\n<"), True),
        ("", "skill", "<name>Lost cards</name>", False),
    ],
)
def test_a_reply_that_the_grammar_allows_is_read(prompt, kind, reply, allowed):
    grammar = brief(kind, changed(PLAIN, prompt=prompt), SYSTEM, "", []).grammar
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    assert (matcher.consume_tokens(list(reply.encode())) and matcher.is_accepting()) == allowed
    assert not allowed or all(tagged(reply, tag) for tag in TAGS[kind])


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
    assert "door 1" in sent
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
