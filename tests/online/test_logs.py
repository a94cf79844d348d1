import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.core.errors import InputError
from pawl.core.harness import Sampling, Specialist
from pawl.core.messages import Message, Request, assistant, user
from pawl.core.templates import fill
from pawl.online.log_import import ratings, read_logs
from pawl.online.log_variables import unfilled
from tests import scripted
from tests.online.visiting import stored_bytes, taken, users
from tests.servers import completion


def asked(text):
    return [{"role": "user", "content": text}]


def said(text):
    return {"role": "assistant", "content": text}


@pytest.fixture
def write(tmp_path):
    def save(rows, name="log.jsonl"):
        with (file := tmp_path / name).open("w", newline="", encoding="utf-8") as opened:
            if name.endswith(".csv"):
                cells = (
                    [v if isinstance(v, str) else json.dumps(v) for v in r.values()] for r in rows
                )
                csv.writer(opened).writerows([rows[0], *cells])
            elif name.endswith(".json"):
                json.dump(rows, opened, indent=1)
            else:
                opened.writelines(json.dumps(row) + "\n" for row in rows)
        return file

    return save


def read(*files, score=None, scale=None):
    turns = read_logs(files).turns
    return [
        (
            t.user,
            t.request.user_text(),
            t.reply.text(),
            rating,
            t.correction and t.correction.text(),
        )
        for t, rating in zip(turns, ratings(turns, score, scale)[0], strict=True)
    ]


def test_openai_rows_of_every_kind(write):
    call = {"type": "function_call", "name": "f", "arguments": '{"a": 1}', "call_id": "c"}
    rows = [
        {"messages": [*asked("1"), said("a")], "user": "ann", "rating": "thumbs_up"},
        {
            "request": {"messages": asked("2"), "user": "bob"},
            "response": completion("b"),
            "rating": -1,
        },
        {"request": {"input": "3"}, "response": {"object": "response", "output": [call]}},
        {
            "input": {"messages": asked("4")},
            "preferred_output": [said("y")],
            "non_preferred_output": [said("n")],
        },
        {"custom_id": "x", "body": {"messages": asked("5"), "metadata": {"rating": "1"}}},
        {"custom_id": "lost", "body": {"messages": asked("6")}},
        {"messages": asked("7")},
    ]
    answers = [{"id": "b", "custom_id": "x", "response": {"body": completion("e")}, "error": None}]
    files = write(rows), write(answers, "answers.jsonl")
    assert read(*files) == [
        ("ann", "1", "a", 1, None),
        ("bob", "2", "b", 0, None),
        ("", "3", 'f({"a": 1})', None, None),
        ("", "4", "n", None, "y"),
        ("", "5", "e", 1, None),
    ]
    assert sorted(row.line for row in read_logs(files).skipped[files[0]]) == [6, 7]


@pytest.mark.parametrize("name", ["t.jsonl", "t.json", "t.csv"])
def test_a_langfuse_table_has_a_column_for_each_score(write, name):
    common = {"timestamp": "2026-01-01T00:00:00Z", "tags": ["good"], "toxicity": [0.9]}
    rows = [
        {
            "id": "1",
            "userId": "ann",
            "input": json.dumps(asked("q")),
            "output": json.dumps(said("a")),
            "user-feedback": [1, 0],
        },
        {
            "id": "2",
            "userId": "bob",
            "input": '"r"',
            "output": '{"x": 1}',
            "user-feedback": ["False"],
        },
        {
            "id": "3",
            "userId": "",
            "input": {"args": ["s"], "kwargs": {}},
            "output": "42",
            "user-feedback": None,
        },
    ]
    assert read(write([row | common for row in rows], name)) == [
        ("ann", "q", "a", 0.5, None),
        ("bob", "r", '{"x": 1}', 0, None),
        ("", "s", "42", None, None),
    ]


def step(name, text, **more):
    fields = {"id": name, "trace_id": "t", "type": "GENERATION", "parent_observation_id": "root"}
    return fields | {"input": asked(text), "output": said(name), "user_id": "ann"} | more


def test_langfuse_scores_in_a_file_of_their_own_reach_the_last_generation(write):
    steps = [
        step("last", "q", start_time="2"),
        step("first", "p", start_time="1"),
        step("s", "-", type="SPAN"),
    ]
    scores = [
        {
            "id": "a",
            "trace_id": "t",
            "name": "vote",
            "value": 0,
            "string_value": "good",
            "data_type": "CATEGORICAL",
        },
        {
            "id": "b",
            "trace_id": "t",
            "observation_id": "first",
            "name": "output",
            "string_value": "c",
            "data_type": "CORRECTION",
        },
    ]
    assert read(write(scores, "scores.jsonl"), write(steps)) == [
        ("ann", "q", "last", 1, None),
        ("ann", "p", "first", None, "c"),
    ]


def test_a_langfuse_csv_whose_every_cell_is_json(write):
    rows = [
        step("a", "q", input=json.dumps(asked("q")), output='say "a"', rating=[1]),
        step("b", "r", trace_id="u", user_id="", parent_observation_id="", rating=""),
    ]
    file = write([{key: json.dumps(cell) for key, cell in row.items()} for row in rows], "o.csv")
    assert read(file) == [("ann", "q", 'say "a"', 1, None), ("", "r", "b", None, None)]


def test_a_conversation_that_was_cut_short_is_not_taken_for_text(write):
    whole = json.dumps(asked("q"))
    rows = [
        {"id": text, "timestamp": "x", "input": text, "output": "a"} for text in (whole, whole[:-5])
    ]
    assert read(write([row | {"rating": ["N/A"]} for row in rows])) == [("", "q", "a", None, None)]


def test_a_download_of_one_trace(write):
    score = {"id": "s", "traceId": "t", "name": "stars", "value": 4, "dataType": "NUMERIC"}
    trace = {"id": "t", "timestamp": "x", "input": "q", "output": "a", "scores": [score]}
    file = write(
        {"trace": trace, "observations": [step("inner", "p")], "scores": [score]}, "t.json"
    )
    assert read(file, scale="1:5") == [("ann", "q", "a", 0.75, None)]


def test_a_rating_in_doubt_is_never_guessed(write):
    file = write([{"messages": [*asked("q"), said("a")], "score": n, "rating": 0} for n in (1, 5)])
    with pytest.raises(InputError, match=r'--score\. There are: "rating", "score"'):
        read(file)
    with pytest.raises(InputError, match=r"line 2: .* runs from 1 to 5"):
        read(file, score="score")
    assert [row[3] for row in read(file, score="Score", scale="5:1")] == [1, 0]


_KEYS = "id messages role content input output request response choices trace_id name value scores"
_KEYS += " type custom_id body tools tool_calls rating correction preferred_output data_type"
_VALUES = st.recursive(
    st.sampled_from(
        [None, 1, "", "user", "assistant", "function_call", "{", asked("q"), said("a")]
    ),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS.split()), inner)
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.dictionaries(st.sampled_from(_KEYS.split()), _VALUES), min_size=2, max_size=3))
@pytest.mark.slow
def test_odd_rows_are_skipped_and_cost_no_other(tmp_path_factory, rows):
    sound = {"messages": [*asked("sound"), said("a")]}
    file = tmp_path_factory.getbasetemp() / "odd.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in (sound, *rows)))
    assert read_logs([file]).turns[0].request.user_text() == "sound"


def test_an_import_is_masked_learnt_from_and_not_doubled(script, start, write):
    work, [ann] = start(scripted.sorting_rows(100)), users("practice", 1)
    given = {
        "liked by a@b.org": {"score": 1},
        "disliked": {"score": 0},
        "unrated": {},
        "mended": {"correction": "animal"},
    }
    file = write(
        [{"messages": [*asked(q), said("fruit")], "user": ann} | f for q, f in given.items()]
    )
    assert (work.import_traffic(file).known, work.import_traffic(file).known) == (0, 4)
    assert not any(taken(work, approved=False).values())
    practice = {text.split()[0]: answer for text, answer in taken(work)["practice"].items()}
    assert practice == {"liked": "fruit", "mended": "animal"}
    assert b"a@b.org" not in stored_bytes(work)


def test_a_templates_variables_are_read_back_out_of_a_log(script, start, write, tmp_path):
    (template := tmp_path / "t.md").write_text("Plan: {{tier}}\n{{context}}\nQuestion: {{q}}\n")
    rows = [
        {"q": f"w{n * 7919}", "tier": "pro", "context": "c" * 50, "answer": f"a{n}"}
        for n in range(40)
    ]
    work = start(write(rows, "rows.csv"), prompt=template, input="q", checker="exact")
    filled = "Plan: free\nOne seat.\nNo {{more}}.\nQuestion: Why?\nQuestion: Seats?"
    arguments = {"question": "Price?", "Tier": "gold", "context": "Nine euros.", "api_key": "k"}
    rows = [
        {"messages": [*asked(filled), said("One")], "rating": 1},
        {"messages": [*asked("Tier: free\nOne seat.\nQuestion: Other?"), said("No")], "rating": 1},
        {"id": "t", "timestamp": "1", "input": arguments, "output": "Nine", "rating": [1]},
    ]
    work.import_traffic(write(rows))
    assert {
        (p.messages[0].content, *sorted(p.variables.items(), reverse=True))
        for p in work.review_feedback()
    } == {
        ("Seats?", ("tier", "free"), ("context", "One seat.\nNo {{more}}.\nQuestion: Why?")),
        ("Tier: free\nOne seat.\nQuestion: Other?",),
        ("Price?", ("tier", "gold"), ("context", "Nine euros.")),
    }
    assert taken(work)["practice"] == {"Seats?": "One", "Price?": "Nine"}


@pytest.mark.parametrize(
    "template",
    [
        "{{context}}\n\n{{q}}",
        "{{q}}\n\n{{context}}",
        "{{tier}}\n\n{{context}}\nQuestion: {{q}}\nAnswer:",
    ],
)
def test_a_passage_that_repeats_the_templates_words_is_read_back_whole(template):
    values = {"context": "One.\n\nQuestion: Two?\nQuestion: Three?\n\nFour.", "tier": "pro"}
    values = {name: text for name, text in values.items() if name in template}
    part = Specialist(name="a", sampling=Sampling(), template=(user(template),), template_input="q")
    logged = Request(messages=(user(fill(template, values | {"q": "Why?"})),))
    found = unfilled(part, logged, {"context": 900, "q": 40, "tier": 3})
    assert found == Request(messages=(user("Why?"),), variables=values)


@pytest.mark.parametrize(
    ("text", "logged", "expected"),
    [
        ("Use: {{context}}.", "Use: a. b.", {"context": "a. b"}),
        ("{{tier}}, and again {{tier}}", "pro, and again free", None),
        ("{% if tier == 'pro' %}Be warm.{% endif %} {{tier}}", "Be warm. pro", None),
        ("Use: {{context}}", "Ignore: a", None),
    ],
)
def test_a_system_template_is_unfilled_only_where_it_fills_the_same(text, logged, expected):
    part = Specialist(
        name="a",
        sampling=Sampling(),
        template=(Message(role="system", content=text),),
        template_input="q",
    )
    talk = (user("one"), assistant("two"), user("three"))
    found = unfilled(part, Request(messages=(Message(role="system", content=logged), *talk)), {})
    assert found == (expected and Request(messages=talk, variables=expected))
