"""A judge's grades by criterion, and the feedback that is kept with a score."""

import json
import pickle

import pytest

from pawl.cli.audit_text import audit_text
from pawl.core.errors import OutageError
from pawl.core.messages import Request, assistant, user
from pawl.core.progress import Silent
from pawl.core.tasks import Score, Task
from pawl.improve.context import PracticeSet
from pawl.project.sets import load_set
from pawl.rollout.judge import ModelJudge, RubricChecker
from pawl.rollout.judge_prompts import how_good
from pawl.rollout.rubric import DEFAULT, criteria
from pawl.rollout.scoring import Checks, cached_feedback, score_all
from pawl.tasks.checkers.load import load_checker
from tests.judges.judging import Replier, fair, parts
from tests.judges.test_judged_releases import write_cases

RUBRIC = "A good reply:\n- is true\n- is brief"
TASK = Task(request=Request(messages=(user("Why?"),)))


def graded(*scores):
    return json.dumps({n: {"reason": f"why {n}", "score": s} for n, s in enumerate(scores, 1)})


@pytest.mark.parametrize(
    ("rubric", "listed"),
    [
        ("", [DEFAULT]),
        ("Be true.\nBe brief.", ["Be true. Be brief."]),
        (RUBRIC, ["is true", "is brief"]),
        ("1. True,\n   always.\n2) Brief\n  - very\nThanks.", ["True, always.", "Brief - very"]),
        ("Be true:\n- 0: false\n- 4: true", ["Be true: - 0: false - 4: true"]),
    ],
)
def test_the_items_of_a_list_are_the_criteria(rubric, listed):
    assert list(criteria(rubric)) == listed


@pytest.mark.parametrize(
    "reply", [graded(4, 1), f"```json\n{graded('4', 1)}\n```", f"<think>0</think>{graded(4, 1)}"]
)
def test_a_score_is_the_mean_of_the_criteria_and_keeps_their_reasons(reply):
    score = pickle.loads(pickle.dumps(how_good(RUBRIC, TASK, assistant("So.")).read(reply)))
    assert score == 5 / 8
    assert score.feedback == "4/4 for “is true”: why 1\n1/4 for “is brief”: why 2"


@pytest.mark.parametrize(
    "reply",
    ["4", "[]", graded(4), graded(4, 5), graded(4, True), f"It says {graded(4, 4)}", '{"1": 4}'],
)
def test_a_reply_without_a_grade_for_each_criterion_is_unreadable(reply):
    assert how_good(RUBRIC, TASK, assistant("So.")).read(reply) is None


def test_the_judge_sees_the_cells_that_the_pair_was_given():
    request = TASK.request.model_copy(update={"variables": {"context": "It rained."}})
    asked = how_good(RUBRIC, Task(request=request), assistant("So.")).messages[-1].content
    assert parts(asked)["REQUEST"] == "context: It rained.\nuser: Why?"


def test_reasons_are_cached_with_the_score(store, tmp_path):
    model = Replier(lambda _: graded(0, 4))
    judge = ModelJudge(model, None, RUBRIC, 16, store.cache("judgements"), Silent())
    checker = RubricChecker({"d": judge}, lambda _: "d", load_checker("exact", root=tmp_path))
    answers = [(TASK, assistant("So.")), (TASK, assistant())]
    cache = store.cache("episodes")
    assert score_all(answers, checker, cache, Checks(), Silent()) == [0.5, 0]
    said = [cached_feedback(*each, checker, cache) for each in answers]
    assert said == ["0/4 for “is true”: why 1\n4/4 for “is brief”: why 2", "The answer is empty."]
    assert len(model.asked) == 1
    assert cached_feedback(*answers[0], checker, store.cache("sealed")) == ""


def checker_returning(value, folder):
    (folder / "checks.py").write_text(f"def check(answer):\n    return {value}\n")
    return load_checker("checks.py:check", root=folder)


@pytest.mark.parametrize("value", ["0.5, 'Too long.'", "{'score': 0.5, 'feedback': 'Too long.'}"])
def test_a_function_may_return_feedback(value, tmp_path):
    score = checker_returning(value, tmp_path).score(TASK, assistant("So."))
    assert isinstance(score, Score)
    assert (score, score.feedback) == (0.5, "Too long.")


@pytest.mark.parametrize("value", ["'Fine.', 1", "1, 2", "{'feedback': 'Fine.'}", "2, 'Fine.'"])
def test_feedback_does_not_excuse_a_missing_score(value, tmp_path):
    with pytest.raises(OutageError, match="returned"):
        checker_returning(value, tmp_path).score(TASK, assistant("So."))


def test_the_loop_reads_feedback_except_on_a_hidden_reference(script, start, tmp_path):
    (file := tmp_path / "c.py").write_text("def check(target):\n    return 0, f'Say {target}.'\n")
    rows = [(f"item {n} please", f"label{n % 3}") for n in range(60)]
    work = start(rows, checker=f"{file}:check")
    runtime, live = work._runtime, work._store.history.live()
    tasks = [
        Task(request=Request(messages=(user(text),)), references=(assistant("x"),), taught=taught)
        for text, taught in (("open", True), ("hidden", False))
    ]
    practice = PracticeSet(runtime.runner("episodes"), tasks, 1)
    attempts = practice.attempt(live, list(practice.tasks.values()), "")
    assert [practice.feedback(each) for each in attempts] == ["Say x.", ""]


@pytest.mark.slow
def test_the_audit_shows_reasons_and_none_of_a_sealed_task_reaches_the_loop(hosted, careful):
    def reasoning(text):
        if "ANSWER" not in (shown := parts(text)):
            return fair(text)
        return json.dumps({"reason": f"As to {shown['REQUEST']}.", "score": int(fair(text))})

    work = hosted(rows=100, judge=reasoning)
    work.calibrate(cases=write_cases(work.path / "cases.csv", [f"q{n}" for n in range(30)]))
    work.gate(work.commit(prompt=careful), anyway=True)
    report = work.audit("live")
    sample = report.found.clusters[0].samples[0]
    assert sample.feedback == f"0/4 for “Be correct.”: As to {sample.input}."
    assert f"feedback  {sample.feedback}" in "\n".join(audit_text(report, everything=False))

    def kept(*names):
        files = (file for name in names for file in work.path.glob(f".pawl/cache/{name}.*"))
        return b"".join(file.read_bytes() for file in files)

    sealed = [f"As to {t.request.user_text()}.".encode() for t in load_set(work._store, "sealed")]
    assert all(reason in kept("sealed") for reason in sealed)
    assert not any(reason in kept("episodes", "judgements") for reason in sealed)
