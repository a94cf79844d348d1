"""A row's other columns, read as the variables of its request."""

import json

from pawl.core.messages import Request, assistant, user
from pawl.core.progress import Silent
from pawl.project.config import Data
from pawl.project.intake import SharedContext, read_file
from pawl.tasks.masking import adds_pii, said_in, substituting


def read(tmp_path, rows, target=None, checker=""):
    file = tmp_path / "rows.jsonl"
    file.write_text("\n".join(map(json.dumps, rows)))
    return read_file(file, None, target, Silent(), like=Data(checker=checker, variables=True)).tasks


def test_one_question_with_two_contexts_is_two_tasks(tmp_path):
    rows = [{"question": "How many?", "context": c, "answer": c[0]} for c in ("3 a", "4 b", "3 a")]
    tasks = read(tmp_path, rows)
    assert [t.request.user_text() for t in tasks] == ["How many?"] * 2
    assert [t.request.variables for t in tasks] == [{"context": "3 a"}, {"context": "4 b"}]
    assert [[r.content for r in t.references] for t in tasks] == [["3"], ["4"]]


def test_an_empty_cell_is_an_empty_variable(tmp_path):
    rows = [{"question": "a", "tier": "pro", "answer": "1"}, {"question": "b", "answer": "2"}]
    assert read(tmp_path, rows)[1].request.variables == {"tier": ""}


def test_nothing_that_holds_or_rates_the_answer_is_a_variable(tmp_path):
    row = {"question": "a", "tier": "pro", "gold": {"text": "1"}, "thumbs": "up", "rejected": "2"}
    assert read(tmp_path, [row], "gold.text")[0].request.variables == {"tier": "pro"}
    code = {"text": "Add.", "code": "def f(): return 1", "test_list": ["assert f() == 1"], "n": 1}
    assert read(tmp_path, [code])[0].request.variables == {"n": "1"}


def test_variables_stay_when_the_shared_system_message_moves_to_the_harness(tmp_path):
    tasks = read(tmp_path, [{"question": "a", "system_prompt": "Be brief.", "n": 1, "answer": "1"}])
    [task] = SharedContext.find(tasks)[0].strip(tasks)
    assert task.request == Request(messages=(user("a"),), variables={"n": "1"})


def test_a_variable_is_masked_with_the_substitute_that_the_reply_gets():
    variables = {"context": "Write to ann@corp.example.", "password": "tulips"}
    request = Request(messages=(user("Whom?"),), variables=variables)
    reply = assistant("ann@corp.example tulips")
    masker = substituting(b"secret", (*said_in(request), reply))
    masked, (address, password) = masker.request(request), masker.message(reply).content.split()
    assert masked.variables == {"context": f"Write to {address}.", "password": password}
    assert address != "ann@corp.example" and password != "tulips"
    assert not adds_pii(reply, request)
