"""What the list of episodes and an episode's page say: causes, searches, steps and reasons."""

# ruff: noqa: F811  (fixtures of other modules)

import json
import re

import pytest

from pawl.cli.audit_text import audit_text
from pawl.improve.records import FailureCluster
from pawl.project.sets import load_set
from pawl.report.episode_index import EpisodeFilter
from pawl.report.report import write_report
from tests.app.conftest import app, project, sorter  # noqa: F401
from tests.console.browsing import HOSTILE, links, words
from tests.console.conftest import PARITY
from tests.console.workspaces import attempted, caller, game, templated  # noqa: F401
from tests.judges.conftest import hosted  # noqa: F401
from tests.judges.judging import fair, parts
from tests.judges.test_judged_releases import write_cases
from tests.scripted import amend, sorting_rows


def every(client, **wanted):
    return list(client.views.index.every(EpisodeFilter(**wanted)))


def page_of(client, found):
    return client.get(f"/episodes/{found.row.generation}/{found.row.name}")


def test_a_retry_does_not_get_the_diagnosis_of_the_first_try(caller, ui):
    client = attempted(caller, ui)
    failed = every(client, outcome="failed")
    diagnosed = [each for each in failed if each.row.cause]
    named = [each for each in diagnosed if each.row.what.startswith("calls")]
    assert named
    for each in named:
        assert each.row.what.startswith(f"calls {each.episode.answer.calls[0].name}")
    clusters = caller.audit().found.clusters
    assert len(failed) > len(diagnosed) == sum(len(cluster.tasks) for cluster in clusters) > 0
    retry = next(each for each in failed if each.row.attempt == 2)
    assert "diagnoses only a task's first try" in words(page_of(client, retry))


def test_a_cause_that_no_experiment_tested_is_called_presumed_everywhere(
    start, script, ui, tmp_path
):
    right = dict(rows := list(sorting_rows(200)))
    script.reply = lambda p: right[p.messages[-1].content] if len(p.messages) > 2 else "fruit"
    client = attempted(workspace := start(rows), ui)
    [cluster] = workspace.audit().found.clusters
    said = f"harness ({cluster.evidence['presumed']} presumed)"
    write_report(workspace.path, report := tmp_path / "report.html", examples=True)
    printed = "\n".join(audit_text(workspace.audit(), everything=False))
    assert f"caused by the {said}" in printed and f"x {said}" in printed
    assert said.capitalize() in words(client.get("/")) and said.capitalize() in report.read_text()

    rerun = {p.messages[-1].content for p in script.asked if len(p.messages) > 2}
    found = every(client, cause="harness")
    tested = [each for each in found if each.row.input in rerun]
    presumed = [each for each in found if each.row.input not in rerun]
    assert (len(tested), len(presumed)) == (32, cluster.evidence["presumed"])
    assert all(each.row.is_presumed == (each in presumed) for each in found)
    assert "Evidence: passed with 3 examples" in words(page_of(client, tested[0]))
    assert "No experiment has confirmed" in words(page_of(client, presumed[0]))
    listed = client.get("/episodes", params={"task": presumed[0].row.task})
    assert "Harness (presumed):" in words(listed)


@pytest.mark.parametrize(
    ("evidence", "cause", "each"),
    [
        ({"passed on another try": 2}, "model", "passed on another try"),
        ({"passed on another try": 1, "presumed": 1}, "model (1 presumed)", "presumed"),
        ({"presumed": 2}, "model (presumed)", "presumed"),
    ],
)
def test_an_audit_with_counts_alone_claims_no_test_that_it_cannot_place(evidence, cause, each):
    stored = {"cause": "model", "what": "", "mend": "", "tasks": ["a", "b"], "samples": []}
    cluster = FailureCluster.model_validate(stored | {"evidence": evidence})
    assert (cluster.qualified_cause, cluster.evidence_by_task()) == (cause, {"a": each, "b": each})


def test_a_failure_with_no_score_is_listed_under_its_cause(start, script, ui, tmp_path):
    source = "def check(answer, input):\n    return 1 / (int(input) % 9) > 0\n"
    (file := tmp_path / "c.py").write_text(source)
    client = attempted(workspace := start(PARITY, checker=f"{file}:check"), ui)
    [cluster] = workspace.audit().found.clusters
    [link] = links(client.get("/"), "/episodes?")
    assert cluster.cause == "task"
    assert len(links(client.get(link), "/episodes/")) == len(cluster.tasks)


def test_a_search_takes_words_in_any_order_and_reads_whole_texts(templated, ui):
    client = attempted(templated, ui)
    number = every(client)[0].row.input.split()[3]

    def tasks(text):
        return {each.row.input for each in every(client, text=text)}

    one, all_of_them = {f"When does boat {number} sail?"}, tasks("")
    assert tasks(f'  "BOAT  {number} sail?"  when ') == one != all_of_them
    assert tasks(" sail  boat ") == tasks("midnight ferry") == tasks("  ") == all_of_them
    assert tasks("answer: read: midnight") == tasks('"sail boat"') == set()
    assert tasks("read: midnight") == all_of_them
    assert tasks(" ".join(f"w{n}" for n in range(3000))) == set()


def test_each_menu_counts_what_choosing_it_would_list(waiting, ui):
    (index := ui(waiting).views.index).refresh(None)
    for given in ({"outcome": "failed"}, {"text": "11"}, {"cause": "model", "text": "3"}):
        counts = index.listing(EpisodeFilter(**given)).counts
        assert counts != index.listing(EpisodeFilter()).counts
        for menu, values in index.listing(EpisodeFilter()).counts.items():
            for value in filter(None, values):
                listed = list(index.every(EpisodeFilter(**given | {menu: value})))
                assert counts[menu][value] == len(listed), (given, menu, value)


def test_an_episode_shows_each_step_with_its_thinking_and_reward(game, ui):
    client = attempted(game, ui)
    said = words(page_of(client, every(client)[0]))
    assert re.findall(r"Step \d|I have walked \d|Reward \S+ , \S+", said) == [
        *("Step 1", "I have walked 0", "Reward −1 , −1"),
        *("Step 2", "I have walked 1", "Reward −1 , −2"),
        *("Step 3", "I have walked 2", "Reward +4.5 , +2.5"),
    ]
    assert "3 steps, with rewards that add up to +2.5" in said and "gave it 0.75" in said
    assert len(every(client, text="paces left")) == len(every(client))
    exported = next(iter(game.episodes()))["events"]
    assert [event["reward"] for event in exported if "call" in event] == [-1, -1, 4.5]


def test_an_episode_shows_each_call_of_an_application_once(sorter, ui):
    client = attempted(sorter, ui)
    said = words(page_of(client, found := every(client)[0]))
    word, kind = found.row.input.split()[0], found.row.answer
    assert "The application made 2 calls of the model" in said
    pattern = (
        f"Call 1 .*Pick a word.* Reply {word} .*Call 2 .*Sort it.* Reply {kind} .*Answer {kind}"
    )
    assert re.search(pattern, said)


def test_a_judge_s_reasons_are_shown_by_criterion_and_never_for_a_sealed_task(hosted, ui):
    def reasoning(text):
        if "ANSWER" not in (shown := parts(text)):
            return fair(text)
        grade = {"reason": f"As to {shown['REQUEST']}. {HOSTILE}", "score": int(fair(text))}
        return json.dumps({"1": grade, "2": grade | {"reason": "It is short."}})

    work = hosted(rows=100, judge=reasoning)
    amend(work, 'rubric = "Be correct."', r'rubric = "- Is true\n- Is brief"')
    work.calibrate(cases=write_cases(work.path / "cases.csv", [f"q{n}" for n in range(30)]))
    client = attempted(work, ui)
    page = page_of(client, found := every(client, outcome="failed")[0])
    reasons = f"0/4 Is true As to {found.row.input}. {HOSTILE} 0/4 Is brief It is short."
    assert reasons in words(page) and "<script>" not in page.text
    dev = next(iter(client.views.answered("dev", work.resolve("live"))))
    assert "/4 Is brief It is short." in words(client.get(f"/tasks/dev/{dev}?before=g0&after=g0"))

    (prompt := work.path / "careful.txt").write_text("Take care.")
    work.gate(work.commit(prompt=prompt), anyway=True)
    [opened] = work.open_sealed(1, reason="to read it")
    shown = words(client.get(f"/tasks/sealed/{opened.id}"))
    assert "Answer" in shown and "Is brief" not in shown


def test_feedback_is_shown_except_where_the_reference_is_hidden(start, script, ui, tmp_path):
    source = "def check(answer, target):\n    return answer == target, f'Say {target}.'\n"
    (file := tmp_path / "c.py").write_text(source)
    script.reply = lambda prompt: "even"
    client = attempted(start(PARITY, checker=f"{file}:check", teach=10), ui)
    by_taught = {each.task.taught: each for each in every(client)}
    taught = by_taught[True]
    assert f"Feedback Say {taught.task.references[0].content}." in words(page_of(client, taught))
    assert "Feedback" not in words(page_of(client, by_taught[False]))


def test_undoing_a_correction_leaves_the_set_as_it_was(start, script, ui):
    client = attempted(workspace := start(PARITY, teach=10), ui)
    before = load_set(workspace._store, "practice")
    found = next(each for each in every(client) if not each.task.taught)
    given = found.task.references[0].content
    other = {"even": "odd", "odd": "even"}[given]
    workspace.correct(found.row.task, other)
    workspace.correct(found.row.task, given, also=True)
    (workspace.path / ".pawl" / "cache" / "index.v2.db").unlink()
    client.views.index.refresh(None)
    said = words(page_of(client, found))
    assert f"Originally {given} Undo" in said and "a reference that has changed since" in said

    workspace.improve(skip="discover,search,train,gate")
    client.views.index.refresh(None)
    later = every(client, task=found.row.task, generation="2")[0]
    assert "has changed since" not in words(page_of(client, later))

    form = {"task": found.row.task, "back": "/"}
    assert "A correction undone" in words(client.post("/correct/undo", data=form))
    assert (load_set(workspace._store, "practice"), workspace.verify()) == (before, [])
    assert "has changed since" in words(page_of(client, later))
    assert not re.search("Originally|has changed since", words(page_of(client, found)))
    assert "no correction to undo" in words(client.post("/correct/undo", data=form))
