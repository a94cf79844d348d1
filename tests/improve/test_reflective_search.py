"""Reflection goes in rounds: on a minibatch's failures, and then on what is still wrong."""

import re

import pytest

from pawl.core.episodes import Step
from pawl.core.errors import OutageError
from tests.scripted import KINDS, Script, harness_of, sorting_rows

CHECKER = """
def check(answer, target):
    return {"score": answer == target, "feedback": f"It is a kind of {target}."}
"""
QUICK = {"pasteable": True, "skip": "discover,audit"}


def follows_rules(prompt):
    said = "\n".join(message.content for message in prompt.messages)
    asked = prompt.messages[-1].content.split()[-2:][0]
    return next((k for k, words in KINDS.items() if asked in words and f"Know {k}." in said), "no")


def one_more_rule(prompt):
    """Keeps the old rules, and adds one for the first failure's feedback. It loses placeholders."""
    brief = prompt.messages[0].content
    rules, kind = re.findall(r"Know \w+\.", brief), re.search(r"a kind of (\w+)", brief)[1]
    return f"<prompt>{' '.join(rules)} Know {kind}.</prompt>"


@pytest.fixture
def larger():
    made = Script()
    made.reply = one_more_rule
    return made


@pytest.fixture
def begin(start, script, larger, tmp_path):
    script.reply = follows_rules
    (tmp_path / "check.py").write_text(CHECKER)

    def make(**options):
        workspace = start(
            sorting_rows(160),
            checker=f"{tmp_path / 'check.py'}:check",
            settings='embedder = ""\nreflector = "larger"\ntasks = 24',
            **options,
        )
        workspace._runtime.models.model = {"larger": larger}.get
        return workspace

    return make


def rules(workspace, ref="live"):
    return sorted(re.findall(r"Know (\w+)\.", harness_of(workspace, ref).default.model_dump_json()))


@pytest.mark.slow
def test_each_round_mends_what_the_last_left_wrong(begin, larger, notes):
    (workspace := begin()).improve(**QUICK)
    assert rules(workspace) == sorted(KINDS) and len(larger.asked) == 3
    assert "Reflection: 3 requests" in notes.text


@pytest.mark.slow
def test_what_does_not_help_is_not_built_on_and_ends_the_rounds(begin, larger, notes):
    larger.reply = lambda _: "<prompt>Try harder.</prompt><rules>Try harder still.</rules>"
    (workspace := begin()).improve(**QUICK)
    briefs = [prompt.messages[0].content for prompt in larger.asked]
    assert len(briefs) == notes.text.count("is dropped") == 3 and "harder" not in "".join(briefs)
    assert ["added to" in each for each in briefs] == [False, True, False]
    assert workspace.resolve("live") == workspace.resolve("g0")


@pytest.mark.slow
def test_a_resumed_run_asks_nothing_twice(begin, larger, script):
    def stop():
        if len(larger.asked) == 2:
            raise KeyboardInterrupt

    workspace, script.before_step = begin(), stop
    with pytest.raises(KeyboardInterrupt):
        workspace.improve(tokens="500k", **QUICK)
    script.before_step = lambda: None
    workspace.improve()
    assert rules(workspace) == sorted(KINDS) and len(larger.asked) == 3


@pytest.mark.slow
def test_an_outage_keeps_what_was_found(begin, larger, notes):
    larger.reply = lambda p: OutageError("it is down") if larger.asked[1:] else one_more_rule(p)
    (workspace := begin()).improve(pasteable=True, skip="discover,audit,gate")
    assert len(rules(workspace, "g1")) == 1 and "Reflection ended early: it is down" in notes.text


@pytest.mark.slow
def test_its_requests_are_paid_from_half_of_the_budget(begin, larger):
    larger.reply = lambda prompt: Step(text=one_more_rule(prompt), prompt_tokens=10_000)
    [row] = begin().improve(pasteable=True, skip="discover,audit,gate", tokens=50_000)
    assert len(larger.asked) == 2 and 20_000 < row.tokens < 30_000


@pytest.mark.slow
def test_its_prompt_is_joined_with_the_change_that_beat_it(begin, larger, script):
    def knows(prompt):
        said = prompt.messages[-1].content.split()[0]
        kind = next((kind for kind, words in KINDS.items() if said in words), "no")
        return kind if kind != "fruit" and prompt.messages[4:] else follows_rules(prompt)

    script.reply, larger.reply = knows, lambda _: "<prompt>Know fruit.</prompt>"
    (workspace := begin()).improve(skip="discover,audit,train")
    assert rules(workspace) == ["fruit"] and harness_of(workspace).default.examples.shown == 3
