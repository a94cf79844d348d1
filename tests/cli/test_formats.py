from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pawl.cli.verdict_text import as_junit, as_markdown, as_text
from pawl.core.episodes import Episode
from pawl.core.messages import Request, assistant, user
from pawl.core.tasks import Task
from pawl.core.verdicts import Clause, Verdict, overall
from pawl.gate.regression import BrokenAnswer

GAIN = Clause(name="beats-live", verdict="pass", reason="It gains.", rule="gain", against="b" * 64)
IDLE = Clause(name="cost", verdict="pass", reason="No limit is set.", applies=False)


def verdict(*clauses, basis="sealed"):
    return Verdict(
        verdict=overall(clauses),
        pair="a" * 64,
        against="b" * 64,
        clauses=clauses,
        basis=basis,
        tasks=600,
        alpha=0.01,
        budget_left=0.04,
        executor=None,
        contract="c",
        evidence="e",
    )


def guard(name, outcome="pass", reason="Seen."):
    return Clause(name=name, verdict=outcome, reason=reason, rule="no-proven-loss")


def test_what_matters_comes_first_and_the_rest_is_brief():
    slices = [guard(f"slice:{n}") for n in range(77)]
    assert as_text(verdict(GAIN, *slices, guard("slice:refunds", "fail"), IDLE)) == [
        "fail: aaaaaaaaaaaa fails these clauses of the contract: slice:refunds.",
        "  fail  slice:refunds [no proven loss]: Seen.",
        "  pass  beats-live [a proven gain against bbbbbbbbbbbb]: It gains.",
        "  pass  slice:* [no proven loss]: 77 slices hold.",
        "Not applicable: cost.",
        "Measured on 600 sealed tasks. The gate accepted a 1% chance of a pass by luck. Later runs "
        "on these tasks may risk 4% in all.",
    ]
    assert as_text(verdict(GAIN))[0] == "pass: aaaaaaaaaaaa meets the contract. It gains."


def test_a_regression_set_is_labelled_in_every_format():
    given = verdict(GAIN, basis="regression")
    for text in (as_text(given)[-1], as_markdown(given), as_junit(given, inconclusive_blocks=True)):
        assert "600 regression tasks" in text


def test_names_can_be_searched_for_and_links_are_not_made():
    markdown = as_markdown(verdict(guard("damage:altered", "fail", "http://a.b :tada: #12")))
    assert "| damage:altered |" in markdown
    assert not any(live in markdown for live in ("://", ":tada:", "#12"))


def broken(text, before=None):
    def episode(said):
        answer = assistant("").model_copy(update={"content": said})
        return Episode(
            pair="", task="", seed=0, executor="", specialist="", steps=(), answer=answer
        )

    asked = Request(messages=(user("").model_copy(update={"content": text}),))
    return BrokenAnswer(Task(request=asked), episode(before or text), episode(text), 1)


def test_long_answers_are_shown_where_they_part():
    comment = as_markdown(verdict(GAIN), (), [broken("a " * 900 + "new", "a " * 900 + "old")])
    assert " a old | ...a a " in comment
    assert " a new |" in comment


def test_a_comment_fits_a_pull_request():
    clauses = [guard(f"safety:{n}", o, "<" * 5000) for n in range(200) for o in ("fail", "pass")]
    idle = [IDLE.model_copy(update={"name": "<" * 100})] * 100
    assert len(as_markdown(verdict(*clauses, *idle))) < 65_536
    change = ["+" + "`" * 5000] * 1000, [broken("<" * 5000)] * 100
    for each in (verdict(GAIN), verdict(*clauses, *idle)):
        assert len(comment := as_markdown(each, *change)) < 65_536
        assert all(words in comment for words in ("lines do not fit", " of 100\n"))


@pytest.mark.parametrize(("blocks", "counts"), [(True, "2 1 1"), (False, "1 1 2")])
def test_junit(blocks, counts):
    clauses = [guard(outcome, outcome) for outcome in ("fail", "invalid", "inconclusive")]
    root = ElementTree.fromstring(
        as_junit(verdict(GAIN, IDLE, *clauses), inconclusive_blocks=blocks)
    )
    assert [root[0].get(key) for key in ("failures", "errors", "skipped")] == counts.split()
    assert len(root.findall("testsuite/testcase")) == int(root.get("tests")) == 5


PIECES = [
    *"|`\\*_~$\n\r\x1b\x00\ufffe\ud800 a",
    "<b>",
    "[a](b)",
    "@me",
    "#1",
    "&lt;",
    "]]>",
    "`a b`",
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_text_stays_text(text):
    given = verdict(guard(f"slice:{text}", "fail", text))
    assert len("\n".join(as_text(given)).splitlines()) == 3
    assert "\x1b" not in "".join(as_text(given))
    ElementTree.fromstring(as_junit(given, inconclusive_blocks=True).encode())
    markdown = as_markdown(given)
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    inline = [child.type for token in tokens for child in token.children or ()]
    assert [kind for kind in inline if kind not in ("text", "code_inline")] == [
        "strong_open",
        "strong_close",
    ]
    assert markdown.count("|") == 15
    assert "@me" not in markdown


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\n```\n", "</details>"]), max_size=8).map("".join))
def test_a_change_and_its_answers_stay_text(text):
    markdown = as_markdown(verdict(GAIN), [text], [broken(text)])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    kinds = [token.type for token in tokens]
    assert [kinds.count(kind) for kind in ("fence", "td_open", "html_block")] == [1, 7, 0]
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.content for child in inline if child.type != "text"} <= {"<br>"}
    assert not any("@me" in child.content for child in inline)
    assert b"\x1b" not in markdown.encode()
