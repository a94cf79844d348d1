"""The console beside mixtures, canaries and fast updates."""

import json
from contextlib import closing

import pytest

from pawl.console.context import BackgroundJob
from pawl.core.messages import Call, Request, assistant, user
from pawl.gate.amendments import contract_in_force
from pawl.gate.canary import conclude, running_canary
from pawl.genui.codec import outline_to_a2ui
from pawl.online.traffic import is_from_feedback
from pawl.project import sets
from pawl.report.episode_index import EpisodeFilter
from pawl.report.model_card import model_card
from pawl.report.rendering import templates
from tests.console.browsing import links, words
from tests.online.visiting import taken, update, users, visit
from tests.scripted import amend, parity_rows, sorting_rows, write_csv
from tests.serving.stage import until


def add_sorter(workspace, script, tmp_path):
    script.answers |= dict(rows := list(sorting_rows(200)))
    workspace.add_tasks(write_csv(tmp_path / "sorting.csv", rows), specialist="sorter")


def test_a_mixture_that_was_not_offered_has_a_point_and_its_dev_tasks(parity, script, ui, tmp_path):
    add_sorter(parity, script, tmp_path)
    parity.improve(skip="discover,attempt,audit,search,gate")
    client, g0, g1 = ui(parity), parity.resolve("g0"), parity.resolve("g1")
    zero, one = client.views.overview().points
    contrast = client.views.compare(g0, g1)
    assert (zero.score.on, one.score.on, one.verdict) == ("dev", "dev", "")
    assert one.score.mean == contrast.after == 1 > zero.score.mean
    assert {both.task.owner for both in contrast.groups["mended"]} == {"", "sorter"}
    assert contrast.pinned == contrast.n > 0
    client.post("/pairs/run", data={"before": g0, "after": g1})
    until(lambda: not client.views.compare(g0, g1).unrun)
    # Its pinned turns do not take the place of those that were routed.
    parity.improve(skip="discover,attempt,audit,search,gate")
    assert client.views.compare(g0, g1).pinned == 0


def test_a_pair_that_a_person_released_later_shows_that_verdict(parity, script, ui, tmp_path):
    add_sorter(parity, script, tmp_path)
    parity.improve(skip="discover,attempt,audit,search,gate")
    client, verdict = ui(parity), parity.release("g1", anyway=True)
    result, seen = verdict.clauses[0].comparison, client.views.overview()
    assert [(p.score.mean, p.score.on, p.released) for p in seen.points] == [
        (pytest.approx(mean), "sealed", True) for mean in (result.before, result.after)
    ]
    assert sum(each.n for each in seen.specialists.values()) == result.n
    assert "In the verdict that released g1" in words(client.get("/"))
    card = model_card(parity._store, parity._pairs, verdict.pair)
    assert "| specialist: sorter | pass |" in card and "sealed tasks | released |" in card


def test_two_interfaces_with_the_same_words_are_shown_apart():
    outlines = ["title Sign in\nfield email", "title Sign in\npassword email"]
    drawn = [outline_to_a2ui(text, Request(messages=(user("A form"),))) for text in outlines]
    shown = [templates().filters["outlined"](text).lower() for text in drawn]
    assert drawn != outlines and shown == [text.lower() for text in outlines]


def test_a_task_of_a_specialist_that_is_not_live_yet_can_be_corrected(waiting, script, tmp_path):
    add_sorter(waiting, script, tmp_path)
    task = next(task for task in sets.load_set(waiting._store, "dev") if task.owner)
    assert waiting.correct(task.id, "fruit", also=True) == "dev"


def test_a_canary_is_shown_from_its_approval_to_its_end(start, script, ui):
    script.answers = dict(rows := parity_rows(200))
    workspace = start(rows)
    amend(workspace, "approval = false", "approval = true")
    amend(workspace, "first = false", "first = true")
    workspace.improve()
    client, g0, g1 = ui(workspace), workspace.resolve("g0"), workspace.resolve("g1")
    [asking] = links(client.get("/"), "/approve/")
    assert "Try g1 in a canary beside g0?" in words(client.get(asking))
    verdict = client.post("/approve", data={"pair": g1, "live": g0})
    assert "g1 is in a canary" in words(verdict) and not links(verdict, "/approve/")
    assert "g1 is in a canary beside g0" in words(home := client.get("/"))
    assert not links(home, "/approve/")
    store, votes = workspace._store, [(True, 0), (False, 1)] * 100
    conclude(store, running_canary(store), votes, contract_in_force(store))
    assert "The canary of g1 was rolled back" in words(client.get(verdict.url.path))
    assert "Its ratings are proven worse" in words(home := client.get("/"))
    assert 'class="point refused sealed"' in home.text and not links(home, "/approve/")


def test_a_fast_update_that_waits_for_a_person_is_approved_here(script, start, ui, tmp_path):
    wrong, right = (assistant(calls=(Call(name=n, arguments={}),)) for n in ("clock", "weather"))
    rows = ([user(f"time in zone {n}").to_openai(), wrong.to_openai()] for n in range(500))
    (data := tmp_path / "calls.json").write_text(json.dumps([{"messages": row} for row in rows]))
    workspace = start(data)

    def reply(prompt):
        rains = "rain" in prompt.messages[-1].content and "weather" in prompt.grammar
        call = {"name": "weather" if rains else "clock", "arguments": {}}
        return f"<tool_call>\n{json.dumps(call)}\n</tool_call>"

    script.reply = reply
    for who, text in zip(users("practice", 2), ("will it rain", "any rain today"), strict=True):
        visit(workspace, who, text, wrong, correction=right, new=True)
    client, pair, live = ui(workspace), update(workspace).pair, workspace.resolve("live")
    [asking] = links(client.get("/"), "/approve/")
    assert "tool weather: added" in words(client.get(asking))
    assert "Pass if approved" in words(client.get("/verdicts"))
    client.post("/approve", data={"pair": pair, "live": live})
    assert workspace.resolve("live") == pair and "as a fast update" in words(client.get("/"))


def test_a_correction_does_not_bring_back_what_a_user_took_back(parity):
    turn = visit(parity, *users("practice", 1), "a new one", correction="odd")
    taken(parity)
    [task] = filter(is_from_feedback, sets.load_set(parity._store, "practice"))
    parity.correct(task.id, "even")
    parity.feedback(turn, correction="even", score=0)
    taken(parity)
    found = filter(is_from_feedback, sets.load_set(parity._store, "practice"))
    assert task.fields not in [each.fields for each in found]


def test_a_search_ignores_case_in_any_script(start, script, ui):
    workspace = start([(f"Ärger Привет [{text}]*", label) for text, label in parity_rows(60)])
    workspace.improve(skip="discover,search,train,gate")
    (index := ui(workspace).views.index).refresh(None)
    every = index.listing(EpisodeFilter()).total
    asked = ("äRGER пРИВЕТ [", "]*", "ärger*", "?", "é" * 100_000)
    assert [index.listing(EpisodeFilter(text=text)).total for text in asked] == [
        every,
        every,
        0,
        0,
        0,
    ]
    assert every


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_job_that_crashes_says_so():
    with closing(BackgroundJob()) as jobs:
        jobs.start(lambda progress: {}["gone"])
    assert (jobs.doing, jobs.fault) == ("", "KeyError: 'gone'")
