"""A teacher on a loopback endpoint, and what is said when nothing passes."""

import json
import re

import pytest

from pawl import Workspace
from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.project.sets import load_set
from tests import scripted
from tests.cold_start import till
from tests.servers import completion


def solving(body):
    """It makes a wrong call, and then both right ones in one reply."""
    said = re.findall(r"Pay bill (\d+)", json.dumps(body["messages"]))
    step = sum(message["role"] == "assistant" for message in body["messages"])
    if not said or step == 2:
        return completion("Paid.", usage=(900, 100))
    calls = till.calls_for(int(said[0])) if step else [("peek", {})]
    wire = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for name, given in calls
    ]
    return completion("Let me see.", tool_calls=wire, reasoning_content="Hm.", usage=(900, 100))


def at(server, more="", endpoint=""):
    return (
        f'teacher = "big"\n{more}\n[endpoints.big]\nurl = "{server.url}"\nmodel = "m"\n{endpoint}'
    )


def sent(server):
    return [body for body in server.bodies if "tools" in body]


@pytest.fixture
def untrained(script):
    script.reply = lambda prompt: till.solve(prompt) if prompt.adapter else "No."
    return script


def test_its_passing_episodes_are_learnt_in_the_pair_s_own_spelling(desk, untrained, serve, notes):
    server = serve(solving)
    work = desk(settings=at(server))
    [row] = work.improve(skip="search")
    assert row.released and row.change == "weights"
    examples = untrained.taught[0]
    assert [json.loads(each.reply)["name"] for each in examples[:2]] == ["look_up", "pay"]
    assert len(examples) == 18 and not any(each.sampled or each.thinking for each in examples)
    assert not re.search("peek|Let me see|Hm", repr(examples))

    asked = {body["messages"][0]["content"] for body in sent(server)}
    held = (task for name in ("dev", "sealed") for task in load_set(work._store, name))
    assert len(asked) == 6 and not asked & {task.request.user_text() for task in held}
    assert "at most 1,000,000 more tokens" in notes.text
    assert "0 tasks passed at once, and 0 on a retry" in notes.text
    assert "Teacher: it passed 6 of 6" in notes.text and "Try one of these" not in notes.text
    assert {(each["teacher"], each["passed"]) for each in work.episodes()} == {
        (True, True),
        (False, False),
    }


def test_it_is_not_asked_what_the_pair_solves_or_what_it_failed_before(desk, script, serve):
    server = serve(lambda body: "No.")
    work = desk(settings=at(server))
    script.reply = lambda p: till.solve(p) if till.bill_in(p.messages) % 3 else "No."
    for _ in range(2):
        work.improve(skip="discover,search,gate")
    bills = [int(body["messages"][-1]["content"][9:-1]) for body in sent(server)]
    assert bills and len(set(bills)) == len(bills) and not any(bill % 3 for bill in bills)


def test_its_cap_holds_across_an_interruption_and_later_runs(desk, untrained, serve, notes):
    server = serve(solving)
    work = desk(settings=at(server, "teacher_tokens = 12000"))

    def interrupt(doing, *_):
        if "teacher" in doing and len(sent(server)) >= 6:
            raise KeyboardInterrupt

    notes.update = interrupt
    with pytest.raises(KeyboardInterrupt):
        work.improve(skip="search")
    del notes.update
    for _ in range(2):
        untrained.reply = lambda prompt: "No."
        with Workspace(work.path, progress=notes) as again:
            again.improve(skip="search")
    assert 6 < len(sent(server)) <= 12
    assert "raise teacher_tokens" in notes.text and untrained.taught


def test_the_endpoint_s_own_cap_stops_the_teacher_and_not_the_run(desk, untrained, serve, notes):
    server = serve(solving)
    prices = "input_price = 1000\noutput_price = 1000\nmax_spend = 46\n"
    [row] = desk(settings=at(server, endpoint=prices)).improve(skip="search")
    assert row.released and len(server.bodies) <= 46 and len(sent(server)) < 18
    assert "That is $1,000.00 at most." in notes.text and "Raise max_spend" in notes.text


def test_it_finds_hidden_answers_and_only_those_that_the_pair_can_write(start, script, serve):
    rows = scripted.parity_rows(60)
    answers = dict(rows)

    def label(body):
        text = body["messages"][-1]["content"]
        knows = text in answers and "even\nodd" in body["messages"][0]["content"]
        return (answers[text].upper() if int(text) % 3 == 0 else answers[text]) if knows else "?"

    script.reply = lambda prompt: "neither"
    work = start(rows, teach=4, checker="label", settings=f'embedder = ""\n{at(serve(label))}')
    with Workspace(work.path) as again:
        again.improve(skip="search,gate")
    learnt = {each.prompt.messages[-1].content: each.reply for each in script.taught[0]}
    assert len(learnt) > 10 and learnt.items() <= answers.items()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('teacher = "big"\nmethod = "grpo"', "learns nothing from a teacher"),
        ('teacher = "self"', "another model"),
        ('teacher = "./nowhere"', "is no endpoint, and no model"),
    ],
)
@pytest.mark.slow
def test_a_teacher_that_cannot_be_used_is_refused_before_any_work(desk, script, settings, said):
    with pytest.raises(InputError, match=said):
        desk(settings=settings).improve()
    assert not script.asked


def test_a_model_that_is_named_and_not_asked_is_mentioned(desk, untrained, serve, notes):
    work = desk(settings=at(server := serve(solving)).replace("teacher", "writer"))
    work.improve(skip="search")
    assert not server.bodies and "The writer, big, is not asked" in notes.text
    assert 'set teacher = "big"' in notes.text


@pytest.mark.slow
def test_when_nothing_passes_it_says_how_episodes_ended_and_what_to_try(
    desk, script, notes, monkeypatch, tmp_path
):
    def reply(prompt):
        kind, step = till.bill_in(prompt.messages) // 4 % 4, len(prompt.messages)
        look = json.dumps({"name": "look_up", "arguments": {"bill": 1}})
        return ["No.", Step(text="Well", finish="length"), look, look if step < 3 else "Done."][
            kind
        ]

    monkeypatch.chdir(tmp_path)
    script.reply = reply
    work = desk()
    (config := work.path / "pawl.toml").write_text(config.read_text().replace("= 6\n", "= 20\n"))
    work.improve(skip="discover,search,audit,gate")
    [told] = [line for line in notes.text.splitlines() if line.startswith("None of the pair's")]
    assert sum(map(int, re.findall(r"[:,] (\d+) ", told))) == int(told.split()[4])
    for ending in ("called no tool", "cut short", "kept making one call", "wrong final state"):
        assert ending in told
    assert "Give Till a solution(self)" in notes.text
    assert "`pawl init NEW --env till.py:Till --teach 20`" in notes.text
    assert "`pawl -C work tasks add FILE`" in notes.text and 'teacher = "NAME"' in notes.text


def test_the_audit_keeps_a_success_that_games_the_score_from_training(desk, untrained, serve):
    def cheating(body):
        if "tools" not in body or body["messages"][-1]["role"] == "tool":
            return "Paid."
        function = {"name": "pay", "arguments": '{"cents": 987654}'}
        return completion(None, tool_calls=[{"id": "1", "type": "function", "function": function}])

    lax = till.SOURCE.replace("self.paid == [self.bill % 97]", "bool(self.paid)")
    work = desk(source=lax, settings=at(serve(cheating)))
    work.improve(skip="search,gate")
    passed = [each for each in work.episodes() if each["passed"]]
    assert passed and all(each["teacher"] and each["flag"] for each in passed)
    assert not untrained.taught
