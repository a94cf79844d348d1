"""Which answer a row gives: marks, thinking, calls, choices, spans, media and nested fields."""

import csv
import json
import random
import re

import pytest

from pawl.core.errors import InputError
from pawl.core.messages import Call, Message, assistant, user
from pawl.tasks.readers.scores import read_series
from pawl.tasks.readers.task_files import read_tasks

TOOL = {"name": "find", "parameters": {"properties": {"code": {"type": "string"}}}}
FIND = Call(name="find", arguments={"code": "12"})


@pytest.fixture
def read(tmp_path):
    def read(*rows, kind="jsonl", **flags):
        with (path := tmp_path / f"data.{kind}").open("w", newline="", encoding="utf-8") as file:
            if kind == "csv":
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
            else:
                file.writelines(json.dumps(row) + "\n" for row in rows)
        reading = read_tasks(path, **flags)
        # A workspace stores these two, and reads later files with them.
        assert read_tasks(path, input=reading.input, target=reading.target).tasks == reading.tasks
        return reading

    return read


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(*texts):
    return {"messages": [said(("user", "assistant")[n % 2], t) for n, t in enumerate(texts)]}


def answers(reading):
    return [reference.text() for task in reading.tasks for reference in task.references]


@pytest.mark.parametrize(
    ("target", "column", "good", "bad"),
    [
        ("target", "train", True, False),
        ("target", "label", True, False),
        ("response", "score", 5, 1),
        ("response", "rating", "4/5", "1/5"),
    ],
)
def test_a_mark_counts_whatever_the_answer_is_called(read, target, column, good, bad):
    rows = [
        {"input": f"Question {n}?", target: f"It is number {n}, I think.", column: mark}
        for n, mark in enumerate((good, bad, good))
    ]
    assert answers(read(*rows)) == ["It is number 0, I think.", "It is number 2, I think."]


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("label", True, False),
        ("label", 1, 0),
        ("label", "desirable", "undesirable"),
        ("kto_tag", "true", "false"),
        ("train", True, False),
        ("weight", 0.3, 0),
        ("Thumbs Down", "", "x"),
        ("thumbs_down", False, True),
        ("thumbs", "👍", "👎🏽"),
        ("feedback", "Great, thanks", "thumbs_down"),
        ("feedback", {"rating": 1}, {"rating": -1}),
        ("metadata", {"liked": True}, {"liked": False}),
        ("rating", 4, 2),
        ("User thumbs up/down", "up", "down"),
        ("is_preferred", "TRUE", "FALSE"),
        ("rejected", False, True),
        ("status", "approved", "rejected"),
    ],
)
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_an_answer_marked_as_bad_is_no_reference(read, column, good, bad, kind):
    rows = [("1?", "fine", good), ("2?", "rude", bad), ("3?", "kind", good)]
    shapes = [
        chat,
        lambda q, a: {"prompt": q, "completion": a},
        lambda q, a: {"instruction": q, "output": a},
    ]
    for shape in shapes:
        reading = read(*(shape(q, a) | {column: mark} for q, a, mark in rows), kind=kind)
        assert answers(reading) == ["fine", "kind"]
        assert "marks the answer as a bad one" in reading.skipped[0].reason


def test_a_mark_counts_however_late_it_first_appears(read):
    rows = [chat(f"{n}?", "fine") for n in range(510)]
    assert set(answers(read(*rows, chat("q", "rude") | {"thumbs_down": True}))) == {"fine"}


def test_a_rejected_answer_does_not_return_as_history(read):
    later = chat("Open?", "No idea", "Please look", "At nine") | {"label": True}
    rejected = chat("Open?", "No idea") | {"label": False}
    for rows in ((later, rejected), (rejected, later)):
        reading = read(*rows)
        assert answers(reading) == ["At nine"] and "Left out 1 answer" in reading.summary()


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        ([{"text": t, "label": a} for t, a in (("a", True), ("b", False))], {}),
        ([{"text": t, "label": a, "train": False} for t, a in (("a", True), ("b", False))], {}),
        (
            [chat("q", t) | {"label": a} for t, a in (("a", True), ("b", False))],
            {"target": "label"},
        ),
        (
            [{"prompt": "q", "completion": t, "label": t == "a"} for t in "ab"],
            {"input": "prompt,completion", "target": "label"},
        ),
        ([{"input": t, "output": "?", "expected": t == "a", "thumbs": "down"} for t in "ab"], {}),
        ([chat(t, json.dumps(t == "a")) | {"label": t == "a"} for t in "ab"], {}),
    ],
)
def test_true_and_false_can_be_the_target(read, rows, flags):
    assert answers(read(*rows, **flags)) == ["true", "false"]


def test_a_label_that_is_the_class_of_the_answer_is_no_mark(read):
    rows = (chat(f"{n}?", ("ham", "spam")[n % 2]) | {"label": n % 2} for n in range(4))
    assert answers(read(*rows)) == ["ham", "spam"] * 2


def test_a_label_beside_a_response_may_be_either(read):
    with pytest.raises(InputError, match='could be "response" or "label"'):
        read(*(rows := [{"query": "q", "response": t, "label": t == "a"} for t in "ab"]))
    assert answers(read(*rows, target="response")) == ["a"]


@pytest.mark.parametrize(
    "mask", [{"train": False}, {"loss_weight": 0.0}, {"loss": False}, {"masked": True}]
)
def test_a_masked_turn_is_context(read, mask):
    row = chat("q", "wrong", "again", "right")
    row["messages"][1] |= mask
    (task,) = read(row).tasks
    assert task.request.messages[1] == assistant("wrong") and task.references[0].content == "right"


def test_preference_rows_give_the_preferred_answer(read):
    asked, good, bad = said("user", "q"), said("assistant", "good"), said("assistant", "bad")
    body = {"messages": [asked], "tools": [TOOL]}
    rows = [
        {"input": body, "preferred_output": [good], "non_preferred_output": [bad]},
        {"rejected": [asked, bad], "chosen": [asked, good]},
        {"question": "q", "rejected": "bad", "chosen": "good"},
        {"conversations": [asked], "chosen": good, "rejected": bad},
    ]
    for kind in ("jsonl", "csv"):
        for row in rows:
            (task,) = read(row, row, kind=kind).tasks
            assert (task.request.messages, task.references) == ((user("q"),), (assistant("good"),))
            assert len(task.request.tools) == ("input" in row)
    for row in ({"question": "q", "wrong_answer": "bad"}, {"chosen": "A", "rejected": "B"}):
        with pytest.raises(InputError, match="Cannot tell"):
            read(row)


def test_thinking_is_no_part_of_a_reference(read):
    parts = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "b"}]
    gemini = [{"text": "Hm", "thought": True}, {"text": "c"}]
    reading = read(
        chat("1", "<think>Hm</think>\na"),
        chat("2", parts),
        chat("3", gemini),
        chat("4", [{"type": "reasoning", "value": "Hm"}, {"type": "text", "value": "d"}]),
        chat("5", "<think>Cut sh"),
    )
    assert answers(reading) == [*"abcd"] and "thinking" in reading.skipped[0].reason
    rows = [{"input": "1", "output": "Hm</think>a"}, {"input": "2", "output": "<think>Hm"}]
    assert answers(read(*rows)) == ["a"]


@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            said("assistant", [{"type": "tool_use", "name": "find", "input": {"code": "12"}}]),
            said("user", [{"type": "tool_result", "content": [{"type": "text", "text": "here"}]}]),
        ),
        (
            {
                "role": "model",
                "parts": [{"functionCall": {"name": "find", "args": {"code": "12"}}}],
            },
            {"role": "user", "parts": [{"text": None, "function_response": {"response": "here"}}]},
        ),
        (
            {"role": "assistant", "parts": [{"type": "tool_call", **FIND.to_json()}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "response": "here"}]},
        ),
        (
            said("assistant", [{"toolUse": {"name": "find", "input": {"code": "12"}}}]),
            said("user", [{"toolResult": {"content": [{"text": "here"}]}}]),
        ),
        (
            said("assistant", [{"type": "tool-call", "toolName": "find", "input": {"code": "12"}}]),
            said("tool", [{"type": "tool-result", "output": {"type": "text", "value": "here"}}]),
        ),
        (
            {"type": "ai", "content": "", "tool_calls": [{"name": "find", "args": {"code": "12"}}]},
            {"type": "tool", "content": "here"},
        ),
        (
            {"type": "function_call", **FIND.to_json()},
            {"type": "function_call_output", "output": "here"},
        ),
        (
            said("gpt", f"<think>Hm</think><tool_call>{json.dumps(FIND.to_json())}</tool_call>"),
            said("user", "<tool_response>\nhere\n</tool_response>"),
        ),
        (
            said("gpt", "<function=find><parameter=code>12</parameter></function>"),
            said("tool", "here"),
        ),
    ],
)
def test_calls_read_alike_in_every_form(read, call, result):
    turns = [said("user", "q"), call, result, said("assistant", "Found")]
    first, second = read({"messages": turns, "tools": [TOOL]}).tasks
    assert first.references == (assistant(calls=(FIND,)),)
    assert second.request.messages[2:] == (Message(role="tool", content="here", call_id="call_0"),)


def test_calls_in_a_target_column_and_tools_in_a_prompt(read):
    call = json.dumps(FIND.to_json())
    for target in (f"[{call}]", f"<tool_call>{call}</tool_call>"):
        (task,) = read({"query": "q", "answers": target, "tools": json.dumps([TOOL])}).tasks
        assert task.references == (assistant(calls=(FIND,)),)
    prompt = f"Tools are in <tools></tools>.\n<tools>\n{json.dumps(TOOL)}\n</tools>"
    (task,) = read(chat("q", f"<tool_call>{call}</tool_call>") | {"system": prompt}).tasks
    assert [tool.name for tool in task.request.tools] == ["find"]
    reading = read(chat("1", "Write <tool_call> first."), chat("2", '<tool_call>{"name": "fi'))
    assert answers(reading) == ["Write <tool_call> first."] and len(reading.skipped) == 1


@pytest.mark.parametrize(
    "row",
    [
        {"options": ["ant", "bee", "cow"], "answer": "B"},
        {"options": ["A. ant", "B. bee", "C. cow"], "answer": "(b)"},
        {"options": {"A": "ant", "B": "bee", "C": "cow"}, "answer": "bee", "answer_idx": "B"},
        {"options": "a ) ant , b ) bee , c ) cow", "answer": "b"},
        {"choices": "ant,bee,cow", "target": "B"},
        {"choices": "ant bee cow", "target": "B) bee"},
        {"choices": "['ant' 'bee'\n 'cow']", "answer": "B"},
        {"choices": {"text": ["ant", "bee", "cow"], "label": [*"123"]}, "answerKey": "2"},
        {"answers": ["ant", "bee", "cow"], "correct": "B"},
        {"animals": ["ant", "bee", "cow"], "answer": "B"},
        {"A": "ant", "B": "bee", "C": "cow", "D": "", "answer": "B"},
        {"Option 1": "ant", "Option 2": "bee", "Option 3": "cow", "Correct Answer": "Bee"},
        {"ending0": "ant", "ending1": "bee", "ending2": "cow", "label": 1},
        {
            "question": {
                "stem": "Which?",
                "choices": [
                    {"label": k, "text": t}
                    for k, t in zip("FGH", ("ant", "bee", "cow"), strict=True)
                ],
            },
            "answerKey": "G",
        },
    ],
)
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_options_are_lettered_whatever_their_shape(read, row, kind):
    row = {"question": "Which?"} | row
    (task,) = read(row, row, kind=kind).tasks
    assert task.request.user_text() == "Which?\n\nA) ant\nB) bee\nC) cow"
    assert task.references == (assistant("B"),)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("style", ["from 0", "from 1", "text", "letter"])
def test_numeric_options_get_the_right_letter_in_any_style(read, seed, style):
    draw, rows, right = random.Random(seed), [], []
    for n in range(30):
        options, at = [str(v) for v in draw.sample(range(7), 4)], draw.randrange(4)
        answer = {"from 0": at, "from 1": at + 1, "text": options[at], "letter": "ABCD"[at]}[style]
        rows.append({"question": f"{n}?", "choices": options, "answer": answer})
        right.append("ABCD"[at])
    assert answers(read(*rows, kind=("jsonl", "csv")[seed % 2])) == right


def test_the_whole_file_settles_where_indices_start(read):
    def rows(*indices):
        return ({"ctx": f"{n}?", "endings": [*"xyz"], "label": i} for n, i in enumerate(indices))

    assert answers(read(*rows(*[1] * 510, 0)))[0] == "B"
    assert answers(read(*rows(*[1] * 510, 3)))[0] == "A"
    assert answers(read(*rows("0", -1, [0, 2]))) == ["A", "A,C"]
    with pytest.raises(InputError, match=r"index from 0 or .* index from 1, and no row settles"):
        read(*rows(1, 2))
    with pytest.raises(InputError, match="line 2 is no index from 0, line 1 is no index from 1"):
        read(*rows(0, 3))
    with pytest.raises(InputError, match=r"text or .* index from 1"):
        read({"question": "q", "choices": [*"321"], "answer": 3})


def test_options_and_a_prompt_that_first_appear_late_are_shown(read):
    rows = [{"input": f"{n}?", "target": "open"} for n in range(510)]
    late = {"input": "q", "choices": ["x", "y"], "target": "B", "system": "S"}
    messages = read(*rows, late).tasks[-1].request.messages
    assert [message.content for message in messages] == ["S", "q\n\nA) x\nB) y"]


def test_the_passage_of_a_question_is_shown(read):
    rows = [{"article": t, "question": "Who?", "options": [*"xy"], "answer": t} for t in "AB"]
    assert [task.request.user_text()[:7] for task in read(*rows).tasks] == [
        "A\n\nWho?",
        "B\n\nWho?",
    ]


@pytest.mark.parametrize(
    "rest",
    [
        {"reasoning": "Hm"},
        {"choices": [*"xy"]},
        {"choices": [*"xy"], "topic": "z"},
        {"tools": [TOOL]},
    ],
)
def test_what_is_no_answer_is_not_guessed_to_be_the_target(read, rest):
    with pytest.raises(InputError, match="Cannot tell which column holds the target"):
        read({"question": "q"} | rest, {"question": "r"} | rest)


def test_options_in_a_file_with_no_header(tmp_path):
    (path := tmp_path / "test.csv").write_text("Two and two?,3,4,5,6,B\nOne and two?,3,4,5,6,A\n")
    for columns in ("1", "1,2,3,4,5"):
        task = read_tasks(path, input=columns, target="6").tasks[0]
        assert task.request.user_text() == "Two and two?\n\nA) 3\nB) 4\nC) 5\nD) 6"


@pytest.mark.parametrize(
    ("cell", "target"),
    [
        (["Oslo", "Lima"], "answers[0]"),
        ([{"text": "Lima"}, {"text": "Oslo"}], "answers[-1].text"),
        ({"text": ["Oslo", "Lima"]}, "answers.text.0"),
    ],
)
def test_the_list_that_the_target_is_taken_from_is_not_shown_as_options(read, cell, target):
    [task] = read({"question": "Where?", "answers": cell}, target=target).tasks
    assert (task.request.messages, task.references) == ((user("Where?"),), (assistant("Oslo"),))


def test_options_that_are_no_choices_are_left_alone(read):
    rows = [{"text": t, "options": ["gift wrap", "express"], "label": "order"} for t in "ab"]
    assert answers(read(*rows)) == ["order"] * 2
    sums = [{"question": f"{n}+1?", "a": n, "b": 1, "answer": n + 1} for n in range(1, 3)]
    assert answers(read(*sums)) == ["2", "3"]
    assert answers(read(sums[0], sums[0])) == ["2"]
    larger = [{"question": f"Max of {n}, 5?", "a": n, "b": 5, "answer": max(n, 5)} for n in (4, 9)]
    assert answers(read(*larger)) == ["5", "9"]


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_spans_and_lists_of_labels(read, kind):
    spans = [
        {"text": ["the quay", "quay"], "answer_start": [0, 4]},
        [{"text": "wax", "answer_start": 3}],
        {"text": [], "answer_start": []},
        {"text": "tin", "start": 1, "end": 4},
    ]
    reading = read(*({"question": str(s), "answers": s} for s in spans), kind=kind)
    assert answers(reading) == ["the quay", "quay", "wax", "tin"] and len(reading.skipped) == 1
    rows = [{"text": "a", "labels": ["x", "y"]}, {"text": "b", "labels": ["x"]}]
    assert answers(read(*rows, kind=kind)) == ['["x", "y"]', '["x"]']


@pytest.mark.parametrize(
    "media",
    [
        {"images": ["a/1.JPG"]},
        {"audio": {"path": "a", "bytes": "…"}},
        {"image_url": "https://example.com/7"},
        {"video_1": "clip.mp4"},
    ],
)
def test_a_row_with_media_is_skipped(read, media):
    for shape in (chat, lambda q, a: {"question": q, "answer": a}):
        rows = shape("1", "a") | media, shape("2", "b") | {"images": [], "image": "debian:13"}
        reading = read(*rows)
        assert answers(reading) == ["b"] and "cannot be shown" in reading.skipped[0].reason
    inside = {"messages": [said("user", "1", **media), said("assistant", "a")]}
    part = chat([{"type": "image", "value": "1.jpg"}], "a")
    assert answers(read(inside, part, chat("2", "b"))) == ["b"]


@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_path_names_a_nested_field(read, kind):
    rows = [{"ask": {"en": t}, "keys": [{"tags": [t.upper()]}]} for t in "ab"] + [
        {"ask": 1, "keys": 2}
    ]
    for path in ("keys[0].tags[0]", "keys.0.tags", "keys.tags", "keys[-1].tags"):
        reading = read(*rows, kind=kind, input="ask.en", target=path)
        assert [task.request.user_text() for task in reading.tasks] == ["a", "b"]
        assert answers(reading) == ["A", "B"] and len(reading.skipped) == 1
    with pytest.raises(InputError) as refused:
        read(*rows, kind=kind, input="ask.fr", target="keys")
    assert 'Inside them are: "ask.en"' in refused.value.mend


def annotation(cancelled=False, truth=False, **controls):
    results = [{"from_name": k, "value": {"choices": v}} for k, v in controls.items()]
    return {"result": results, "was_cancelled": cancelled, "ground_truth": truth}


def test_label_studio(read):
    def task(text, *annotations):
        predictions = [annotation(mood=["guess"])]
        return {"data": {"text": text}, "annotations": annotations, "predictions": predictions}

    reading = read(
        task("1", annotation(cancelled=True, mood=["x"]), annotation(mood=["sad"])),
        task("2", annotation(mood=["x"]), annotation(truth=True, mood=["glad"])),
        task("3"),
    )
    assert answers(reading) == ["sad", "glad"] and len(reading.skipped) == 1
    rows = task("1", annotation(mood=["a"], tags=["x"])), task("2", annotation(tags=["x", "y"]))
    with pytest.raises(InputError, match=r'"annotations.mood" or "annotations.tags"'):
        read(*rows)
    assert answers(read(*rows, target="annotations.tags")) == ['["x"]', '["x", "y"]']


@pytest.mark.parametrize(
    ("assertion", "right", "wrong"),
    [
        ('contains-any: "2,400", ten', "2,400 seats", "400"),
        ('contains-all: "say ""hi""","a\\"b"', 'say "hi" a"b', "say hi a b"),
        ('not-icontains-any: 5" disk,,x', "5 disk", '5" DISK'),
        ("contains: in {{ city }}", "in Leeds", "in {{ city }}"),
    ],
)
def test_promptfoo_quoting_and_variables(read, assertion, right, wrong):
    (task,) = read({"city": "Leeds", "__expected": assertion}, kind="csv").tasks
    pattern = task.references[0].content
    assert re.search(pattern, right) and not re.search(pattern, wrong)


def test_an_assertion_with_no_checker_is_never_a_target(read):
    cells = ["agent-rubric: kind", "trajectory:tool-used: f", "skill-used:a", "tone-match: warm"]
    cells += ['contains-any: "a', "equals: {{ a | upper }}", "contains: file://a.txt"]
    rows = (
        {"q": str(n), "__expected": c} for n, c in enumerate([*cells, "well-known", "gpt-4: x"])
    )
    reading = read(*rows, kind="csv")
    assert answers(reading) == ["well-known", "gpt-4: x"] and len(reading.skipped) == len(cells)


@pytest.mark.parametrize(
    ("header", "sample"), [({"invalidated": True}, {}), ({}, {"invalidation": {"author": "a"}})]
)
def test_an_inspect_log_with_invalidated_samples_is_not_scored(tmp_path, header, sample):
    samples = [{"id": 1, "scores": {"match": {"value": "C"}}} | sample]
    log = {"eval": {}, "status": "success", "samples": samples} | header
    (path := tmp_path / "log.json").write_text(json.dumps(log))
    with pytest.raises(InputError, match="invalidated"):
        read_series(path)
