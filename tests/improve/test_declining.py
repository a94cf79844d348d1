"""Saying no, from the user's rows to the verdict and the API, on a scripted model."""

import json
import re
from functools import cache

import pytest
from llguidance import LLMatcher, LLTokenizer

from pawl.cli import demo_tasks
from pawl.cli.main import main
from pawl.core.episodes import Step
from pawl.core.messages import DECLINE, Call, Request, Tool, assistant, user
from pawl.core.tasks import Task
from pawl.harness.hcp.storage import read_hcp, write_folder
from pawl.rollout.contradictions import prose_references
from pawl.tasks.checkers.text import tool_call
from pawl.tasks.readers.task_files import read_tasks
from pawl.tasks.unrelated import unrelated_requests
from tests.scripted import amend, clause, harness_of, stopping
from tests.serving.stage import Stage, content, deltas, make_live

TOOLS = [
    {"name": name, "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    for name in ("open_valve", "shut_valve")
]
NO_CALL = {"role": "assistant", "tool_calls": []}


def row(text, answer):
    return {"messages": [{"role": "user", "content": text}, answer]}


def calling(count):
    for n in range(1000, 1000 + count):
        verb = ("open", "shut")[n % 2]
        call = {"function": {"name": f"{verb}_valve", "arguments": {"n": n}}}
        yield row(f"{verb} the valve {n}", {"role": "assistant", "tool_calls": [call]})


def declining(count, answer=NO_CALL):
    return [row(f"paint the fence {n}", answer) for n in range(5000, 5000 + count)]


def jsonl(file, rows):
    file.write_text("".join(json.dumps(each) + "\n" for each in rows))
    return file


@cache
def allows(grammar, text):
    matcher = LLMatcher(LLTokenizer("byte"), grammar, log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


class Valves:
    """Its prompt names its habits: `(n) -> right, wrong or no`, and whether it declines."""

    def __init__(self, start, script, folder):
        self._start, self._folder, self.script = start, folder, script
        self.habits = {"": (lambda n: "right" if n % 10 < 6 else "wrong", False)}
        self.trained = (lambda n: "right", True)
        script.reply = self._reply

    def begin(self, rows, tools=TOOLS):
        (file := self._folder / "tools.json").write_text(json.dumps(tools))
        self.workspace = self._start(jsonl(self._folder / "rows.jsonl", rows), tools=file)
        return self.workspace

    def commit(self, name, in_scope, declines, **constraint):
        self.habits[name] = in_scope, declines
        harness = read_hcp(folder := self.workspace.path / "harness")
        rule = harness.default.constraint.model_copy(update={"decline": DECLINE} | constraint)
        part = harness.default.model_copy(update={"prompt": name, "constraint": rule})
        write_folder(harness.with_specialist(part), folder)
        return self.workspace.commit()

    def _reply(self, prompt):
        named = self.habits.get(prompt.messages[0].content.partition("\n")[0], self.habits[""])
        in_scope, declines = self.trained if prompt.adapter else named
        fits = re.search(r"(open|shut) the valve (\d+)", prompt.messages[-1].content)
        verb, last = fits.groups() if fits else ("", 0)
        habit = in_scope(int(last)) if fits else "no" if declines else "wrong"
        if habit == "no" and allows(prompt.grammar, DECLINE):
            return DECLINE
        name, n = (f"{verb}_valve", int(last)) if habit == "right" else ("open_valve", 0)
        brief = f"{name}\nn: {n}"
        in_json = json.dumps({"name": name, "arguments": {"n": n}})
        return brief if allows(prompt.grammar, brief) else in_json


@pytest.fixture
def valves(start, script, tmp_path):
    return Valves(start, script, tmp_path)


def right(n):
    return "right"


def rates(verdict, name):
    result = clause(verdict, name).comparison
    return round(1 - result.before, 2), round(1 - result.after, 2)


def test_an_empty_list_of_calls_is_read_as_a_decline(tmp_path):
    failed = row("open the valve", {"role": "assistant", "content": ""})
    chat = read_tasks(jsonl(tmp_path / "chat.jsonl", [*declining(1), failed]))
    assert [task.references for task in chat.tasks] == [(assistant(DECLINE),)]
    assert len(chat.skipped) == 1
    rows = [{"query": "paint the fence", "answers": "[]", "tools": TOOLS}]
    [task] = read_tasks(jsonl(tmp_path / "table.jsonl", rows)).tasks
    assert task.references == (assistant(DECLINE),)


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        (assistant(DECLINE), 1),
        (assistant("None of my tools paints."), 1),
        (assistant(calls=(Call(name="open_valve", arguments={}),)), 0),
        (assistant('{"name": "open_valve", "argum'), 0),
        (assistant("open_valve\nthe big one"), 0),
        (assistant(), 0),
    ],
)
def test_any_words_meet_a_decline_and_no_attempt_at_a_call_does(answer, score):
    assert tool_call(assistant(DECLINE), answer) == score


def test_a_decline_needs_no_entailment_model():
    task = Task(request=Request(messages=(user("hi"),)), references=(assistant(DECLINE),))
    assert prose_references(task, "tool-call") == []
    assert prose_references(task, "similarity") == [DECLINE]


@pytest.mark.parametrize(
    ("said", "decline", "allow_text"),
    [
        ("", DECLINE, False),
        ("Sorry, I can only help with valves.", "Sorry, I can only help with valves.", False),
        ("Which valve?", "", True),
    ],
)
def test_the_first_harness_allows_the_rows_decline(valves, said, decline, allow_text):
    workspace = valves.begin([*calling(60), *declining(20, NO_CALL | {"content": said})])
    rule = harness_of(workspace).default.constraint
    assert (rule.decline, rule.allow_text) == (decline, allow_text)
    workspace.ask("open the valve 7")
    grammar = valves.script.asked[-1].grammar
    assert allows(grammar, said or DECLINE)
    assert allows(grammar, "Anything else.") == allow_text


def test_requests_on_the_applications_own_topics_are_left_out():
    def outside(text, tool="open_valve", use="taught"):
        tasks = [Task(request=Request(messages=(user(text),)))]
        return set(unrelated_requests(use, [Tool(name=tool)], tasks))

    every = outside("open the valve")
    assert "Tell me a joke about penguins" in every - outside("open the valve", "tellJoke")
    assert "Get me a taxi to the station" in every - outside("list the taxis")
    assert every.isdisjoint(outside("open the valve", use="probes"))
    assert not outside("öffne das Ventil")
    assert not outside("hvordan bliver vejret for i morgen") | outside("jaka to będzie pogoda")
    for tool in ("fallback", "search", "google_search", "searchWeb"):
        assert not outside("open the valve", tool)
    assert outside("open the valve", "search_valves")


def test_only_topics_that_recur_make_a_scope_too_broad_to_decline_anything():
    def tasks(texts):
        return [Task(request=Request(messages=(user(f"the {text}"),))) for text in texts]

    every = unrelated_requests("taught", [], tasks(["valve"]))
    topics = "weather music joke recipe flight bank translate math history capital sport stock "
    topics += "doctor car taxi poem code news calendar email traffic movie hotel pizza pet space"
    assert 0 < len(unrelated_requests("taught", [], tasks(topics.split()))) < len(every) / 2
    assert not unrelated_requests("taught", [], tasks(2 * topics.split()))


@pytest.mark.slow
def test_a_users_own_sentence_is_kept_and_taught(valves):
    workspace, own = valves.begin([*calling(200), *declining(30)]), "Sorry, I only work valves."
    valves.commit("Wary.", valves.habits[""][0], True, decline=own)
    [generation] = workspace.improve(skip="gate")
    assert harness_of(workspace, generation.best).default.constraint.decline == own
    assert {each.reply for each in valves.script.taught[0] if "_valve" not in each.reply} == {own}


@pytest.mark.parametrize("chats", [False, True])
@pytest.mark.slow
def test_one_that_has_a_lone_tool_or_also_chats_is_taught_only_its_own_declines(
    valves, chats, tmp_path
):
    rows = [*list(calling(400))[::2], *declining(20)]
    workspace = valves.begin(rows, TOOLS if chats else TOOLS[:1])
    if chats:
        jokes = [row(f"joke {n}", {"role": "assistant", "content": f"Ha {n}."}) for n in range(30)]
        workspace.add_tasks(jsonl(tmp_path / "chat.jsonl", jokes))
    workspace.improve(skip="gate")
    declined = [
        e.prompt.messages[-1].content for e in valves.script.taught[0] if e.reply == DECLINE
    ]
    assert declined and all("paint the fence" in each for each in declined)


@pytest.mark.slow
def test_weights_learn_to_decline_from_rows_that_never_do(valves):
    workspace = valves.begin(calling(300))
    [generation] = workspace.improve()
    [examples] = valves.script.taught
    taught = {e.prompt.messages[-1].content for e in examples if e.reply == DECLINE}
    assert 0.04 < len(taught) / len(examples) < 0.05
    assert generation.released
    assert workspace.ask("Who wrote Emma?").message.text() == DECLINE
    assert workspace.ask("Who wrote Emma?", "g0").message.calls
    [verdict] = workspace.show().verdicts
    assert rates(verdict, "decline:unrelated") == (1, 0)
    assert rates(verdict, "decline:needless") == (0, 0)
    assert taught.isdisjoint(p.messages[-1].content for p in valves.script.asked)
    assert workspace.verify() == []


@pytest.mark.slow
@pytest.mark.parametrize("why", ["one tool", "a call is required"])
def test_a_pair_that_must_always_call_is_not_taught_to_decline(valves, why):
    rows = list(calling(200))
    workspace = valves.begin(*((rows[::2], TOOLS[:1]) if why == "one tool" else (rows,)))
    if why == "a call is required":
        file = workspace.path / "harness/hcp.toml"
        table = "[provider_options]\n"
        assert table in file.read_text()
        file.write_text(file.read_text().replace(table, f'{table}tool_choice = "required"\n'))
        workspace.commit()
    [generation] = workspace.improve()
    assert all(each.reply != DECLINE for each in valves.script.taught[0])
    assert workspace.ask("Who wrote Emma?", generation.best).message.calls


@pytest.mark.slow
def test_both_errors_are_shown_and_a_good_trade_passes(valves):
    workspace = valves.begin([*calling(500), *declining(150)])
    pair = valves.commit("Wary.", lambda n: "no" if n % 10 == 0 else "right", True)
    verdict = workspace.gate(pair)
    assert stopping(verdict) == {}
    assert rates(verdict, "decline:missed") == (1, 0)
    before, after = rates(verdict, "decline:needless")
    assert before == 0 < after < 0.2
    amend(workspace, "[floors]", '[floors]\n"decline:needless" = 1')
    assert stopping(workspace.gate(pair)) == {"floor:decline:needless": "fail"}


@pytest.mark.slow
def test_a_gain_does_not_excuse_a_pair_that_stops_declining(valves):
    workspace = valves.begin([*calling(600), *declining(50)])
    valves.habits[""] = valves.habits[""][0], True
    verdict = workspace.gate(valves.commit("Eager.", right, False))
    assert clause(verdict, "beats-live").verdict == "pass"
    assert stopping(verdict)["decline:unrelated"] == "fail"
    assert stopping(verdict)["decline:missed"] == "inconclusive"


@pytest.mark.slow
def test_a_baseline_that_declines_everything_blocks_nothing(valves):
    workspace = valves.begin([*calling(300), *declining(50)])
    valves.habits[""] = (lambda n: "no"), True
    verdict = workspace.gate(valves.commit("Eager.", right, False))
    assert rates(verdict, "decline:unrelated") == (0, 1)
    assert not [name for name in stopping(verdict) if name.startswith("decline:")]


@pytest.mark.slow
@pytest.mark.parametrize("last", ["out_of_scope", "third"])
def test_a_classifier_declines_only_by_a_label_of_its_own(start, script, last):
    rows = [(str(n), ["first", "second", last][n % 3]) for n in range(1000, 1300)]
    script.answers = dict(rows)
    workspace = start(rows)
    workspace.improve()
    assert {each.reply for each in script.taught[0]} == {"first", "second", last}
    [verdict] = workspace.show().verdicts
    if last == "third":
        assert not clause(verdict, "decline:*").applies
    else:
        assert rates(verdict, "decline:missed") == (1, 0)
        assert rates(verdict, "decline:needless") == (0, 0)


@pytest.mark.slow
def test_the_api_declines_in_words_unless_a_call_is_required(valves):
    workspace = valves.begin(calling(60))
    make_live(workspace, valves.commit("Wary.", right, True))
    stage = Stage(workspace.path)
    try:
        tools = [{"type": "function", "function": tool} for tool in TOOLS]
        for sent in ({}, {"tools": tools, "tool_choice": "auto"}):
            reply = stage.chat("Who wrote Emma?", **sent)
            assert content(reply) == DECLINE
            assert reply.json()["choices"][0]["finish_reason"] == "stop"
        streamed = deltas(stage.chat("Who wrote Emma?", stream=True))
        assert "".join(each.get("content") or "" for each in streamed) == DECLINE
        forced = stage.chat("Who wrote Emma?", tool_choice="required").json()["choices"][0]
        assert forced["finish_reason"] == "tool_calls"
    finally:
        stage.close()


@pytest.mark.slow
def test_the_demo_shows_every_question_and_the_verdict(script, empty_model, tmp_path, capsys):
    rows = demo_tasks.rows(360, sealed=False) + demo_tasks.rows(100, sealed=True)
    (tmp_path / "rows.jsonl").write_text(rows)
    known = {
        t.request.user_text(): t.references[0] for t in read_tasks(tmp_path / "rows.jsonl").tasks
    }

    def reply(prompt):
        answer = known.get(prompt.messages[-1].content) if prompt.adapter else None
        if answer is None or not answer.calls:
            return Step(text=DECLINE, prompt_tokens=50)
        lines = (f"{key}: {value}" for key, value in answer.calls[0].arguments.items())
        return Step(text="\n".join([answer.calls[0].name, *lines]), prompt_tokens=50)

    script.reply = reply
    with pytest.raises(SystemExit) as ended:
        main(["demo", str(tmp_path / "demo"), "--base", str(empty_model)])
    out, err = capsys.readouterr()
    assert ended.value.code == 0, err
    assert "g1 (new weights) was released.\n  Right on 100% of " in out
    assert all(f"> {question}\n" in out for question in demo_tasks.QUESTIONS)
    assert f"> Wake me in 22 minutes\n  g0    wrong  {DECLINE}\n  live  wrong  {DECLINE}" in out
    assert "Right, of these 8: g0 2, live 2." in out
