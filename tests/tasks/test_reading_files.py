"""Prompts, tools and scores, and the preview of tasks."""

import json

import pytest

from pawl.cli.tasks import preview
from pawl.core.errors import InputError
from pawl.core.messages import Tool
from pawl.tasks.readers.files import read_text
from pawl.tasks.readers.messages import read_tools
from pawl.tasks.readers.scores import read_scores

SCHEMA = {"type": "object", "properties": {"b": {"default": None}, "a": {}}}
FLAT = {"name": "add", "description": "Adds.", "parameters": SCHEMA}
NAMED = {"name": "add", "description": "Adds."}


@pytest.fixture
def saved(tmp_path):
    def saved(text, name="file", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_prompt_keeps_all_but_its_line_ends(saved, encoding):
    assert read_text(saved(" Café\xa0\r\n\r\nb\r\n", encoding=encoding)) == " Café\xa0\n\nb\n"


@pytest.mark.parametrize(
    "given",
    [
        [{"type": "function", "function": {**FLAT, "strict": False}}],
        [{"type": "function", **FLAT}],
        FLAT,
        {"model": "m", "tools": [FLAT]},
        {"functions": [FLAT]},
        [{**NAMED, "input_schema": SCHEMA}],
        {"jsonrpc": "2.0", "result": {"tools": [{**NAMED, "inputSchema": SCHEMA}]}},
    ],
)
def test_tools_in_every_form(saved, given):
    (tool,) = read_tools(saved(json.dumps(given, indent=1)))
    assert tool.to_bytes() == Tool(**FLAT).to_bytes()


def test_a_strict_tool_stays_strict(saved):
    assert read_tools(saved(json.dumps([FLAT | {"strict": True}])))[0].strict


@pytest.mark.parametrize(
    ("given", "line", "words"),
    [
        ([], None, "no tools"),
        ([NAMED, {"name": "add"}], 6, 'two different tools are named "add"'),
        ([{"description": "?"}], 2, "no name"),
        ([{"name": "a", "parameters": [1]}], 2, "not a JSON Schema"),
        ([{"name": "a", "parameters": {"maximum": float("inf")}}], 2, "infinite"),
    ],
)
def test_unusable_tools(saved, given, line, words):
    with pytest.raises(InputError, match=words) as caught:
        read_tools(saved(json.dumps(given, indent=1)))
    assert caught.value.line == line


@pytest.mark.parametrize(
    "text",
    [
        "id,score\n007,1\n7,0.5\nNA,0\n",
        "Run 4\n\nScore;ID;note\nTRUE;007;\n0,5;7;\nfalse;NA;\n",
        "task_id\tscore\n007\t100%\n7\t50%\nNA\t0%\n",
        '{"id": "007", "score": true}\n{"id": 7, "score": 0.5}\n{"id": "NA", "score": "0"}\n',
    ],
)
def test_scores(saved, text):
    assert read_scores(saved(text)) == {"007": 1.0, "7": 0.5, "NA": 0.0}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("id,score\n", None, "no scores"),
        ("name,mark\na,1\n", None, '"name", "mark"'),
        ("id,score\na,1\na,0\n", 3, "has a score already"),
        ("id,score\na,85\n", 2, "between 0 and 1"),
        ("id,score\na,nan\n", 2, "between 0 and 1"),
        ("id,score\na,good\n", 2, "not a number"),
        ("id,score\na,\n", 2, "score is empty"),
        ("id,score\n,1\n", 2, "id is empty"),
        ("id,score\na,0,5\n", 2, "more cells"),
    ],
)
def test_unusable_scores(saved, text, line, words):
    with pytest.raises(InputError, match=words) as caught:
        read_scores(saved(text))
    assert caught.value.line == line


def test_preview_prints_tasks_and_keeps_notes_apart(saved, capsys):
    preview(saved("text,label,\x9bx\né\u2028\x1b[0m,1,\nb,2,\nb,3,\n"))
    out, err = capsys.readouterr()
    assert [json.loads(line) for line in out.splitlines()] == [
        {"input": "é\u2028\x1b[0m", "target": "1"},
        {"input": "b", "target": "2", "targets": ["2", "3"]},
    ]
    assert "Read 3 rows" in err and "\\u009bx" in err
    assert (out + err).replace("\n", "").isprintable()


def test_preview_shows_conversations_in_openais_form(saved, capsys):
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "Sum?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    preview(saved(json.dumps({"messages": messages, "tools": [FLAT]})))
    shown = {"input": messages[:2], "target": messages[2], "tools": ["add"]}
    assert json.loads(capsys.readouterr().out) == shown
