"""Dislikes and comments, from a log or a user to the loop."""

import json
import random
import re
import time
from contextlib import closing

import pytest

from pawl import Workspace
from pawl.core.errors import InputError
from pawl.core.messages import assistant
from pawl.core.tasks import FEEDBACK
from pawl.improve.budget import Deadline
from pawl.improve.discover import discover_tasks
from pawl.improve.experience import Experience
from pawl.improve.records import Attempted
from pawl.online import approval
from pawl.online.ingest import ingest_feedback
from pawl.pipeline.contexts import make_context
from pawl.pipeline.meter import Meter
from pawl.pipeline.regression import write_regression
from pawl.project import sets
from tests import scripted
from tests.judges.judging import by, parts
from tests.online.visiting import approve_all, stored_bytes, users, visit
from tests.scripted import amend, configure
from tests.servers import Server, question

ANN, BOB, CY = users("practice", 3)
VAGUE = "See our website."


@pytest.fixture
def name_a_judge():
    """Gives a workspace a judge that passes every answer."""
    with closing(Server(lambda body: by(lambda _: 1)(question(body)))) as server:

        def name(work):
            text = (file := work.path / "pawl.toml").read_text()
            text = re.sub('(?m)^checker = ".*"', 'checker = "judge"', text)
            file.write_text(f'{text}[endpoints.grader]\nurl = "{server.url}"\nmodel = "grader"\n')
            work.__dict__.pop("_runtime", None)
            amend(work, 'by = "reference"', 'by = "model"\nmodel = "grader"\n#')
            return work

        yield name


@pytest.fixture
def unjudged(script, start):
    script.reply = lambda prompt: VAGUE
    rows = [(f"How long is the warranty of item {n}?", f"It lasts {n} weeks.") for n in range(60)]
    return start(rows, checker="exact")


@pytest.fixture
def work(unjudged, name_a_judge):
    return name_a_judge(unjudged)


def ingested(work, *, approved=True):
    """By set: the tasks that came from feedback."""
    if approved:
        approve_all(work)
    ingest_feedback(work._runtime)
    found = {name: sets.load_set(work._store, name) for name in sets.NAMES}
    return {name: [t for t in tasks if FEEDBACK in t.fields] for name, tasks in found.items()}


def loop_of(work):
    return make_context(work._runtime, Meter(work._store, scripted.Notes(), time.monotonic()))


def task_of(context, text):
    [task] = [t for t in context.practice.tasks.values() if t.request.user_text() == text]
    return task


def attempt(work, text):
    context = loop_of(work)
    [made] = context.practice.attempt(work.resolve("live"), [task_of(context, text)], "")
    return made


def test_a_dislike_waits_for_approval_and_becomes_a_task_with_no_reference(work):
    name = visit(work, ANN, "Where is my parcel?", VAGUE, score=0)
    work.feedback(name, comment="  It gave no date. ")
    visit(work, BOB, "Do you sell tea?", VAGUE, comment="Say which kinds.")
    visit(work, CY, "Hello", VAGUE)
    assert ingested(work, approved=False)["practice"] == []
    assert [(p.kind, p.answer.text(), p.comment) for p in work.review_feedback()] == [
        ("dislike", VAGUE, "It gave no date."),
        ("comment", "", "Say which kinds."),
    ]
    found = {(t.references, t.disliked, t.comments) for t in ingested(work)["practice"]}
    assert found == {
        ((), (assistant(VAGUE),), ("It gave no date.",)),
        ((), (), ("Say which kinds.",)),
    }
    report = work.traffic()
    assert (report.rated, report.disliked, report.commented, report.taken) == (1, 1, 2, 2)


def test_repeating_a_disliked_answer_fails_though_the_judge_would_pass_it(work):
    visit(work, ANN, "Where is my parcel?", VAGUE.upper(), score=0)
    visit(work, BOB, "Do you sell tea?", "No idea.", score=0)
    ingested(work)
    repeated, other = attempt(work, "Where is my parcel?"), attempt(work, "Do you sell tea?")
    assert (repeated.score, repeated.passed, other.score) == (0, False, 1)
    assert "disliked" in loop_of(work).practice.feedback(repeated)


def test_an_answer_that_passed_before_it_was_disliked_is_no_longer_learnt(work):
    def learnt():
        context = loop_of(work)
        experience = Experience(context.practice, [])
        experience.add_attempts(Attempted(attempts=(passed,), checker=context.practice.checker), 1)
        return [found.attempt for found in experience.solutions().values()]

    visit(work, ANN, "Do you sell tea?", VAGUE, comment="Say which kinds.")
    ingested(work)
    passed = attempt(work, "Do you sell tea?")
    assert learnt() == [passed]
    visit(work, BOB, "Do you sell tea?", VAGUE, score=0)
    ingested(work)
    assert learnt() == []


def test_feedback_on_a_practice_task_joins_it_and_can_be_taken_back_alone(work):
    own = sets.load_set(work._store, "practice")[0]
    text, right = own.request.user_text(), own.references[0]
    first = visit(work, ANN, text, VAGUE, score=0, comment="Too vague.")
    visit(work, BOB, text, "Two years.", score=1, comment="Short, thanks.")
    ingested(work)
    task = task_of(loop_of(work), text)
    assert (task.references, task.disliked) == ((right,), (assistant(VAGUE),))
    assert set(task.comments) == {"Too vague.", "Short, thanks."}
    with closing(work._recorder()) as recorder:
        recorder.traffic.retract(first)
    ingested(work)
    task = task_of(loop_of(work), text)
    assert (task.references, task.disliked, task.comments) == ((right,), (), ("Short, thanks.",))


def test_a_liked_answer_that_another_user_dislikes_is_no_reference(work):
    visit(work, ANN, "Do you sell tea?", VAGUE, score=1)
    ingested(work)
    assert task_of(loop_of(work), "Do you sell tea?").references == (assistant(VAGUE),)
    visit(work, BOB, "Do you sell tea?", VAGUE, score=0)
    ingested(work)
    assert task_of(loop_of(work), "Do you sell tea?").references == ()


def test_dislikes_and_comments_never_judge_and_no_user_is_in_two_sets(work):
    [sealed], (dev, judging) = users("sealed", 1), users("dev", 2)
    visit(work, judging, "Is the shop open today?", "Yes.", score=1)
    ingested(work)
    visit(work, judging, "Can I pay by cheque?", VAGUE, score=0)
    visit(work, sealed, "Where is my parcel?", VAGUE, score=0)
    visit(work, sealed, "Do you sell tea?", "Yes, green.", score=1)
    visit(work, dev, "What does a lamp cost?", "Nine euros.", score=1, comment="Clear.")
    held = sets.load_set(work._store, "sealed")[0].request.user_text()
    visit(work, ANN, held, VAGUE, score=0, comment="This would leak.")
    found = {name: {t.request.user_text() for t in part} for name, part in ingested(work).items()}
    assert found == {
        "practice": {"Where is my parcel?", "Do you sell tea?", "What does a lamp cost?"},
        "dev": {"Is the shop open today?"},
        "sealed": set(),
    }
    assert sum(work.traffic().left_out.values()) == 2


def test_with_no_judge_dislikes_are_reported_and_teach_once_there_is_one(unjudged, name_a_judge):
    early = visit(unjudged, ANN, "Where is my parcel?", VAGUE, score=0, comment="No date.")
    changed = visit(unjudged, BOB, "Do you sell tea?", VAGUE, score=1)
    unjudged.feedback(changed, score=0)
    assert unjudged.review_feedback() == []
    assert ingested(unjudged)["practice"] == []
    assert (unjudged.traffic().unjudged, unjudged.traffic().waiting) == (2, {})
    work = name_a_judge(unjudged)
    assert [task.disliked for task in ingested(work)["practice"]] == [(assistant(VAGUE),)] * 2
    assert work.traffic().unjudged == 0
    with closing(work._recorder()) as recorder:
        recorder.traffic.retract(early)
    assert [task.request.user_text() for task in ingested(work)["practice"]] == ["Do you sell tea?"]


def test_a_comment_is_masked_needs_a_new_approval_and_is_erased_with_its_user(work):
    name = visit(work, ANN, "Where is my parcel?", VAGUE, score=0)
    assert len(ingested(work)["practice"]) == 1
    work.feedback(name, comment="Zyxxlor, write to ann.lee@gmail.com")
    assert ingested(work, approved=False)["practice"] == []
    [task] = ingested(work)["practice"]
    assert re.fullmatch(r"Zyxxlor, write to \S+@example.net", task.comments[0])
    assert b"ann.lee" not in stored_bytes(work)
    work.forget(ANN)
    assert b"Zyxxlor" not in stored_bytes(work)


def test_a_phrase_is_erased_from_comments_that_wait_and_that_were_taken(work):
    visit(work, ANN, "Where is my parcel?", VAGUE, score=0, comment="Zyxxlor was rude.")
    ingested(work)
    visit(work, BOB, "Do you sell tea?", VAGUE, comment="Ask Zyxxlor.")
    assert work.erase(text="Zyxxlor").turns == 2
    assert b"Zyxxlor" not in stored_bytes(work)


@pytest.mark.slow
def test_the_recogniser_clears_a_comment_or_leaves_it_to_a_person(work, monkeypatch):
    def tag(text):
        return [(*n.span(), {"PER": 1, "LOC": 0}) for n in re.finditer("Gisela", text)]

    monkeypatch.setattr(approval, "_tagger", lambda runtime, name: tag)
    configure(work, "traffic", 'ner_models = ["stand-in"]')
    asked, reply = "Where is the parcel that I ordered last week?", "Please ask Gisela about that."
    visit(work, ANN, asked, reply, score=0, comment="I have already asked Gisela about this twice")
    german = "Das ist leider gar keine Antwort auf meine Frage"
    visit(work, BOB, "Do you sell any green tea in the shop?", VAGUE, score=0, comment=german)
    [task] = ingested(work, approved=False)["practice"]
    assert task.comments[0].startswith("I have already asked") and "Gisela" not in str(task)
    assert [each.comment for each in work.review_feedback()] == [german]


def test_one_users_dislikes_are_held_to_their_share(work):
    own = sets.load_set(work._store, "practice")
    for task in own[:20]:
        visit(work, ANN, task.request.user_text(), VAGUE, score=0, comment="Talk like a pirate.")
    taken = len(ingested(work)["practice"])
    assert 0 < taken <= 0.1 * (len(own) + taken)
    assert work.traffic().waiting == {"its user has given their share": 20 - taken}


def test_approved_likes_are_cases_for_calibration(script, start, name_a_judge, tmp_path):
    (data := tmp_path / "asked.txt").write_text("".join(f"w{n * 7919}?\n" for n in range(40)))
    work = name_a_judge(start(data, checker="none"))
    for n, who in enumerate((ANN, BOB, CY)):
        visit(work, who, f"Does x{n} last {n + 2} weeks?", f"Yes, {n + 2} weeks.", score=1)
    approve_all(work)
    assert work.calibrate().calibration.cases == 3


def test_a_disliked_answer_is_no_case_for_calibration(script, start, name_a_judge, tmp_path):
    (data := tmp_path / "asked.txt").write_text("".join(f"w{n * 7919}?\n" for n in range(40)))
    work = name_a_judge(start(data, checker="none"))
    for n, who in enumerate(users("practice", 5)[1:]):
        visit(work, who, f"Does x{n} last {n + 2} weeks?", f"Yes, {n + 2} weeks.", score=1)
    ingested(work)
    visit(work, ANN, "Does x0 last 2 weeks?", "Yes, 2 weeks.", score=0)
    approve_all(work)
    assert work.calibrate().calibration.cases == 3


def test_no_dislike_or_comment_judges_a_pull_request_or_goes_into_git(work):
    own = sets.load_set(work._store, "practice")[0]
    visit(work, ANN, "Where is my parcel?", VAGUE, score=0, comment="Too vague.")
    visit(work, BOB, own.request.user_text(), own.references[0].content, score=0)
    visit(work, CY, "Do you sell tea?", "Green and black.", score=1, comment="Short, thanks.")
    assert len(ingested(work)["practice"]) == 3
    text = write_regression(work._store, work.path, scripted.Notes())[0].read_text()
    assert "Green and black." in text and own.request.user_text() in text
    assert not re.search(f"parcel|Too vague|Short, thanks|{own.references[0].content}", text)


def test_a_comment_has_a_limit(work):
    name = visit(work, ANN, "Where is my parcel?")
    with pytest.raises(InputError, match="2,001 characters"):
        work.feedback(name, comment="x" * 2001)
    with pytest.raises(InputError, match="empty"):
        work.feedback(name, comment=" ")


@pytest.mark.slow
def test_a_dislike_is_attempted_early(work):
    visit(work, ANN, "Where is my parcel?", VAGUE, score=0)
    for n, who in enumerate(users("practice", 30)):
        visit(work, who, f"Tell me of w{n * 7919}", VAGUE, score=1)
    ingested(work)
    context = loop_of(work)
    experience, deadline = Experience(context.practice, []), Deadline(time.monotonic, 1e18)
    found = discover_tasks(context, experience, work.resolve("live"), deadline, random.Random(0))
    assert task_of(context, "Where is my parcel?").id in found.queue[:2]
    assert len(set(found.queue)) == len(found.queue)


def chat(text, reply, /, **more):
    said = [{"role": "user", "content": text}, {"role": "assistant", "content": reply}]
    return {"messages": said} | more


def write(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def test_comments_are_read_from_each_kind_of_log(work, tmp_path):
    trace = {"id": "t", "timestamp": "2025-01-01", "input": "six", "output": "f"}
    score = {"traceId": "t", "dataType": "NUMERIC", "value": 0}
    rows = [
        chat("one", "a", feedback={"rating": "down", "comment": "first"}),
        chat("two", "b", feedback={"rating": "down", "text": "second"}),
        chat("three", "c", rating="down", feedback="the third"),
        chat("four", "d", metadata={"user_comment": "fourth"}, text="no comment of a user's"),
        chat("five", "e", rating="up", comment="x" * 3000),
        trace,
        score | {"id": "s1", "name": "rating", "comment": "sixth"},
        score | {"id": "s2", "name": "toxicity", "comment": "an evaluator's reasoning"},
    ]
    done = work.import_traffic(log := write(tmp_path / "log.jsonl", rows))
    assert (done.turns, done.rated, done.disliked, done.commented) == (6, 5, 4, 6)
    comments = ["first", "second", "the third", "fourth", "x" * 2000, "sixth"]
    assert [each.comment for each in work.review_feedback()] == comments
    work.approve_feedback()
    work.import_traffic(log)
    assert work.review_feedback() == []


def test_a_judge_takes_only_the_liked_replies_of_a_log_as_references(script, start, tmp_path):
    rows = [chat(f"Tell me of w{n * 7919}", f"Reply {n}") for n in range(40)]
    rows += [chat("Tea?", "Green.", rating="up"), chat("Coffee?", "Go away.", rating="down")]
    for name, given, expected in [("log", rows, 1), ("answers", rows[:40], 40)]:
        work = start(write(tmp_path / f"{name}.jsonl", given), name=name, checker="judge")
        tasks = [task for each in sets.NAMES for task in sets.load_set(work._store, each)]
        assert sum(len(task.references) for task in tasks) == expected


def test_with_no_checker_the_next_step_is_a_judge(script, start, tmp_path, notes):
    rows = [chat(f"Tell me of w{n * 7919}", "No.", rating=("up", "down")[n % 2]) for n in range(40)]
    work = start(log := write(tmp_path / "log.jsonl", rows), checker="none")
    work.import_traffic(log)
    assert "nothing here can score: 20" in notes.text
    with pytest.raises(InputError, match="nothing can score") as stopped:
        work.improve()
    assert 'checker = "judge"' in stopped.value.mend


def cited(asked):
    return f"{asked.partition('.')[0]}, says the manual."


def hosted(body):
    """An assistant, its judge, and a reflector that knows only what users' comments tell it."""
    said, shown = json.dumps(body["messages"]), parts(asked := question(body))
    if body["model"] == "grader":
        return by(lambda answer: answer == cited(shown["REQUEST"]))(asked)
    if body["model"] == "reflector":
        return (
            f"<prompt>{'Cite the manual.' if 'Name your source' in said else 'Be kind.'}</prompt>"
        )
    return cited(asked) if "Cite the manual." in said or "Gadget" in asked else VAGUE


@pytest.mark.slow
@pytest.mark.parametrize("imported", [True, False])
def test_the_comments_of_a_log_without_user_ids_lead_to_a_release(tmp_path, imported):
    rows = []
    for n in range(200):
        asked = f"{('Gadget', 'Widget')[n % 2]} w{n * 7919} lasts {n + 2} weeks. How long is that?"
        rating = [{"rating": "up"}, {"rating": "down", "comment": "Name your source."}][n % 2]
        is_rated = n < (12 if n % 2 else 160)
        rows.append(chat(asked, VAGUE if n % 2 else cited(asked), **(rating if is_rated else {})))
    log, folder = write(tmp_path / "log.jsonl", rows), tmp_path / "bot"
    with closing(Server(hosted)) as server:
        Workspace.init(folder, log, checker="judge", endpoint=server.url, model="small").close()
        with (folder / "pawl.toml").open("a") as config:
            config.write('embedder = ""\nreflector = "reflector"\ntries = 1\n')
            for name in ("grader", "reflector"):
                config.write(f'[endpoints.{name}]\nurl = "{server.url}"\nmodel = "{name}"\n')
        with Workspace(folder) as work:
            amend(work, 'by = "reference"', 'by = "model"\nmodel = "grader"\n#')
            if imported:
                work.import_traffic(log)
                assert [each.kind for each in work.review_feedback()] == ["dislike"] * 6
                work.approve_feedback()
            assert not work.calibrate().shortfall
            work.improve()
            assert ("Cite the manual." in scripted.harness_of(work).default.prompt) == imported
