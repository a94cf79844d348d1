"""A file of transcripts, as an environment's demonstrations."""

import json

import pytest

from pawl.core.episodes import Step
from pawl.core.errors import InputError
from pawl.project.sets import load_set
from tests.cold_start import till

HIDDEN = '''
class Hidden(Till):
    """Every task has one request. Only a tool tells them apart."""

    def __init__(self, seed, difficulty):
        super().__init__(seed, difficulty)
        self.request, self.tools = "Pay the bill.", [self.which, self.pay]

    def which(self) -> str:
        """Says which bill it is."""
        return str(self.bill)

    def score(self, answer):
        return self.paid == [self.bill]

class Few(Till):
    def __init__(self, seed, difficulty):
        super().__init__(seed % 60, difficulty)
'''


def written(tmp_path, *rows):
    (file := tmp_path / "shown.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return file


def tasks(work, name):
    return load_set(work._store, name)


def bills(work, name):
    return [1000 + task.instance.seed % 9000 for task in tasks(work, name) if task.instance]


@pytest.mark.slow
def test_transcripts_are_practice_alone_and_are_trained_on_whole(desk, script, tmp_path):
    work = desk()
    rows = [till.transcript(bill) for bill in range(100, 104)]
    rows[0]["messages"].insert(0, {"role": "system", "content": "The old prompt."})
    file = written(tmp_path, *rows, rows[1])
    assert work.add_tasks(file) == {"practice": 4, "dev": 0, "sealed": 0}
    assert work.add_tasks(file)["practice"] == 0
    assert work.status().tasks == {"practice": 26, "dev": 6, "sealed": 12}

    script.reply = lambda prompt: till.solve(prompt) if prompt.adapter else "No."
    [row] = work.improve(skip="search")
    assert row.released and work.verify() == []
    assert len(work.why().weights[0].trajectories) == 4
    assert len(script.taught[0]) == 12 and "old prompt" not in repr(script.taught[0])
    assert all("look_up" in each.prompt.messages[0].content for each in script.taught[0])
    assert "Pay bill 100." not in repr(script.asked)


def test_init_takes_them_too_and_gives_each_call_a_step(desk, tmp_path):
    row = till.transcript(100)
    first, result, second, *rest = row["messages"][1:]
    first |= {"content": "One moment.", "tool_calls": first["tool_calls"] + second["tool_calls"]}
    row["messages"][1:] = [first, result, *rest]
    work = desk(data=written(tmp_path, row, till.transcript(100)))
    [shown] = [task for task in tasks(work, "practice") if task.transcript]
    assert [m.role for m in shown.transcript] == ["assistant", "tool"] * 2 + ["assistant"]


def test_one_with_a_held_out_task_s_own_request_is_left_out(desk, tmp_path, notes):
    work = desk()
    [sealed, *_], [dev, *_], [known, *_] = (bills(work, n) for n in ("sealed", "dev", "practice"))
    rows = [till.transcript(sealed, f"pay  bill {sealed}"), *map(till.transcript, (dev, known))]
    assert work.add_tasks(written(tmp_path, *rows))["practice"] == 1
    assert "repeat a dev or sealed task: 2." in notes.text


def test_a_request_that_all_tasks_share_is_no_leak_and_their_state_is(desk, tmp_path):
    def shown(bill, told="{}"):
        row = till.transcript(bill, "Pay the bill.")
        _, look, result, pay, *_ = row["messages"]
        look["tool_calls"][0]["function"] = {"name": "which", "arguments": "{}"}
        pay["tool_calls"][0]["function"]["arguments"] = json.dumps({"cents": bill})
        result["content"] = told.format(bill)
        return row

    work = desk("Hidden", source=till.SOURCE + HIDDEN)
    first, second, *_ = bills(work, "sealed")
    fine = [shown(5), shown(bills(work, "practice")[0])]
    work.add_tasks(written(tmp_path, shown(first), shown(second, "Bill {}"), *fine))
    kept = {task.transcript[1].content for task in tasks(work, "practice") if task.transcript}
    assert kept == {row["messages"][2]["content"] for row in fine}


def test_a_task_that_a_transcript_repeats_is_not_held_out_later(desk, script, tmp_path):
    work = desk("Few", source=till.SOURCE + HIDDEN, draw=20)
    work.add_tasks(written(tmp_path, *map(till.transcript, range(1000, 1040))))
    work.add_tasks(draw=20)
    shown = {task.request for task in tasks(work, "practice") if task.transcript}
    held = {task.request for name in ("dev", "sealed") for task in tasks(work, name)}
    assert len(held) > 9 and not shown & held
    script.reply = till.solve
    asked = {each.input for each in work.eval(tasks=20).tasks}
    assert asked and not asked & {request.user_text() for request in shown}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("look_up", "peek", "no tool 'peek'. Its tools are: look_up, pay"), ("cents", "sum", "'sum'")],
)
def test_a_call_that_the_environment_would_refuse_is_named_with_its_line(
    desk, tmp_path, old, new, said
):
    work, wrong = desk(), json.loads(json.dumps(till.transcript(101)).replace(old, new))
    with pytest.raises(InputError, match=said) as raised:
        work.add_tasks(file := written(tmp_path, till.transcript(100), wrong))
    assert (raised.value.file, raised.value.line) == (str(file), 2)
    assert work.status().tasks["practice"] == 22


def test_rows_that_are_not_whole_and_right_are_skipped_aloud(desk, tmp_path, notes):
    work, (good, masked, unanswered) = desk(), map(till.transcript, range(100, 103))
    masked["messages"][1]["weight"] = 0
    del unanswered["messages"][2]
    file = written(tmp_path, good, masked, unanswered)
    with pytest.raises(InputError, match="holds transcripts"):
        work.add_tasks(file, source="file")
    assert work.add_tasks(file)["practice"] == 1
    assert "(line 2): a reply is empty, masked" in notes.text
    assert '(line 3): a call of "look_up" has no result' in notes.text


@pytest.mark.slow
def test_erasure_reaches_a_tool_s_result_and_the_weights_that_learnt_it(desk, script, tmp_path):
    work, row = desk(), till.transcript(100)
    row["messages"][2]["content"] += ", owed by Zebediah"
    work.add_tasks(file := written(tmp_path, row, till.transcript(101)))
    file.unlink()
    script.reply = lambda prompt: till.solve(prompt) if prompt.adapter else "No."
    work.improve()
    erased = work.erase(["Zebediah"])
    assert (erased.tasks, erased.left, len(erased.trained_on)) == (1, (), 1)
    assert work.status().tasks["practice"] == 23 and work.verify() == []
    assert work.erase(data=written(tmp_path, till.transcript(101))).tasks == 1


@pytest.mark.slow
def test_erasure_names_the_weights_in_which_grpo_imitated_a_transcript(desk, script, tmp_path):
    def reply(prompt):
        text = till.solve(prompt) if prompt.adapter or prompt.seed % 3 else "No."
        return Step(text=text, token_ids=(1,), logprobs=(-1.0,), adapter=prompt.adapter)

    work, script.reply = desk(settings='method = "grpo"'), reply
    work.add_tasks(file := written(tmp_path, till.transcript(100)))
    work.improve(skip="search,gate")
    assert "Pay bill 100." in repr(script.taught)
    assert work.erase(data=file).trained_on


@pytest.mark.slow
def test_grpo_says_that_transcripts_alone_do_not_start_it(desk, script, tmp_path, notes):
    work, script.reply = desk(settings='method = "grpo"'), lambda prompt: "No."
    work.add_tasks(written(tmp_path, till.transcript(100)))
    work.improve(skip="search,gate")
    assert not script.taught and 'Begin with method = "passing"' in notes.text
