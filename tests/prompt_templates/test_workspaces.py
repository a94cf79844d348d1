"""Templates through `init`, `commit`, `import`, `show` and `export`, by what a model is sent."""

import json
from functools import partial

import pytest
import yaml

from pawl.cli.main import main
from pawl.core.errors import InputError
from pawl.core.messages import Request, user
from pawl.core.tasks import Task
from pawl.harness.hcp.storage import write_folder
from pawl.online.ingest import UnusableFeedbackError, validator
from pawl.project.sets import NAMES, load_set
from pawl.tasks.groups import distinct
from tests.prompt_templates.rag import RAG, rows
from tests.scripted import harness_of
from tests.serving.stage import make_live, pair_with

GIVEN = {"tier": "pro", "context": "C."}
FILLED = "Plan: pro\nContext: C.\nQuestion: Q?"
MESSAGES = [
    {"role": "system", "content": "Plan: {{tier}}\nSee https://help.example/plans."},
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "yes"},
    {"role": "user", "content": "{{context}}\n\n{{question}}\n"},
]
FORMS = {
    "prompt.txt": RAG + "\n",
    "prompt.json": json.dumps(MESSAGES, indent=2) + "\n",
    "prompt.yaml": yaml.safe_dump(MESSAGES),
}


def tasks_of(workspace):
    return [task for name in NAMES for task in load_set(workspace._store, name)]


def run(*words):
    try:
        main(list(map(str, words)))
    except SystemExit as end:
        return end.code or 0
    return 0


def test_a_template_that_names_the_input_is_the_one_user_message(make, sent):
    assert sent(make(), **GIVEN) == [("user", FILLED)]


def test_any_other_is_the_system_message(make, sent):
    assert sent(make("Use {{context}}"), **GIVEN) == [("system", "Use C."), ("user", "Q?")]


@pytest.mark.parametrize("name", ["prompt.json", "prompt.yaml"])
def test_a_list_gives_the_roles(make, sent, name):
    assert sent(make(FORMS[name], name=name), **GIVEN) == [
        ("system", "Plan: pro\nSee https://help.example/plans."),
        ("user", "Hi"),
        ("assistant", "yes"),
        ("user", "C.\n\nQ?\n"),
    ]


def test_only_the_latest_turn_of_a_chat_is_put_in_the_template(make, server):
    with make().chat() as chat:
        chat.say("First?", GIVEN)
        chat.say("Q?")
    first, _, last = (each["content"] for each in server.bodies[-1]["messages"])
    assert (first, last) == ("First?", FILLED)


def test_eval_fills_each_row_and_a_cell_stays_text(make, write, server):
    row = {"Customer Tier": "{{answer}} {% raw", "question": "{{ 7*7 }}", "answer": "secret"}
    data = [row | {"question": f"{thing} {row['question']}"} for thing in ("ab", "cd", "ef")]
    workspace = make("{{Customer Tier}}|{{customer_tier}}|{{Question}}", data)
    workspace.eval(write("later.csv", [row]))
    assert [{"role": "user", "content": "{{answer}} {% raw|{{answer}} {% raw|{{ 7*7 }}"}] in [
        body["messages"] for body in server.bodies
    ]


def test_rows_are_told_apart_by_the_named_columns_alone(make):
    copies = [row | {"id": "again"} for row in rows(5)]
    tasks = tasks_of(make(data=rows(30) + copies))
    assert len(tasks) == len(distinct(tasks)) == 30
    assert all(task.request.variables.keys() == GIVEN.keys() for task in tasks)
    assert all(len(task.references) == 1 for task in tasks)


def test_a_named_column_is_no_mark_and_named_choices_are_not_listed_twice(make):
    data = [
        {
            "question": f"Is {n} odd?",
            "status": "failed",
            "A": "yes",
            "B": "no",
            "answer": "BA"[n % 2],
        }
        for n in range(12)
    ]
    tasks = tasks_of(make("{{status}} {{question}} A: {{A}} B: {{B}}", data))
    assert {task.request.user_text() for task in tasks} == {row["question"] for row in data}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("column", "why"), [("teir", "not a column"), ("answer", "is the target")])
def test_init_and_commit_refuse_a_placeholder_at_its_line(make, write, capsys, name, column, why):
    text = FORMS[name].replace("{{context}}", f"{{{{{column}}}}}")
    line = text[: text.index(f"{{{{{column}}}}}")].count("\n") + 1
    workspace, file = make(), write(f"bad-{name}", text)
    new = workspace.path.parent / "new"
    init = ("init", new, "--data", new.parent / "rows.csv", "--endpoint", "http://127.0.0.1:1/v1")
    for words in ((*init, "--model", "m"), ("-C", workspace.path, "commit")):
        assert run(*words, "--prompt", file) == 2
        said = capsys.readouterr().err
        assert f"{file}, line {line}: " in said and why in said and "{% raw %}" in said
    assert not new.exists()


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("p.txt", "\n\nAnswer {question}", r"line 3.*\n.*Write \{\{question\}\}"),
        ("p.txt", "\n\n{{question}} {% if tier %}", "line 3"),
        ("p.yaml", "- role: user\n  content: {{question}}", "line 2.*\n.*quotes"),
        ("p.json", '{"messages": [{"role": "user", "content": "a"}]}', "not a list"),
        ("p.json", '[{"role": "tool", "content": "a"}]', "message 1"),
        ("p.json", json.dumps([MESSAGES[3], MESSAGES[2]]), "the assistant's"),
    ],
)
def test_what_would_be_sent_wrongly_is_refused(make, name, text, why):
    with pytest.raises(InputError, match=why):
        make(text, name=name)


def test_literal_braces(make, sent):
    text = 'Say {"a": {"b": 1}} or {% raw %}{{tier}}{% endraw %}.'
    assert sent(make(text))[0] == ("system", 'Say {"a": {"b": 1}} or {{tier}}.')


@pytest.mark.parametrize("text", ["{{context}}\n{question}", "Plan:\n{Tier}", "{{tier}}\n{tier}"])
def test_single_braces_are_refused_however_a_prompt_comes(make, write, text):
    refused = partial(pytest.raises, InputError, match="line 2: .* sent with its braces")
    with refused():
        make(text)
    with refused():
        make("{{context}}").commit(prompt=write("new.txt", text.replace("{{tier}}", "Plan")))
    workspace = make()
    (workspace.path / "harness" / "template.md").write_text(text)
    with refused():
        workspace.commit()


def test_a_template_that_is_edited_to_have_no_placeholder_keeps_its_text(make, sent):
    workspace = make()
    (file := workspace.path / "harness" / "template.md").write_text("Be brief.\n")
    assert sent(workspace, ref=workspace.commit()) == [("system", "Be brief."), ("user", "Q?")]
    assert file.read_text() == "Be brief.\n"


def test_single_braces_that_are_meant(make, sent):
    text = '{{tier}} {% raw %}{question}{% endraw %} {other} {"a": {{tier}}}'
    assert sent(make(text), tier="x")[0] == ("system", 'x {question} {other} {"a": x}')


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", '{"role": "travel agent", "content": "trips for {{tier}} users"}'),
        ("p.yaml", "role: user researcher\ncontent: trips for {{tier}} users"),
    ],
)
def test_a_prompt_with_a_role_of_its_own_is_no_list_of_messages(make, sent, name, text):
    assert sent(make(text, name=name), tier="x")[0] == ("system", text.replace("{{tier}}", "x"))


def test_init_says_how_to_keep_a_column_for_a_later_template(make, notes):
    make()
    assert "--var" not in notes.text
    make("Plan: {{tier}}")
    assert '"id", "context".\nA later template can name one only if' in notes.text


def test_a_later_file_must_have_the_columns(make, write):
    workspace = make()
    later = write("later.csv", [{"question": "Q?", "Tier": "pro", "answer": "1"}])
    for command in (workspace.eval, workspace.add_tasks):
        with pytest.raises(InputError, match=r"later\.csv: .context. is needed for a template"):
            command(later)


def test_a_column_that_the_tasks_were_read_without_is_refused_until_init_names_it(
    make, write, sent
):
    new = write("new.txt", RAG)
    with pytest.raises(InputError, match=r"`pawl init` again.*--var tier"):
        make("Be brief.").commit(prompt=new)
    ready = make("Be brief.", variables=["tier", "context"])
    assert sent(ready, ref=ready.commit(prompt=new), **GIVEN) == [("user", FILLED)]


def test_a_column_that_is_only_written_into_the_settings_is_never_scored_empty(make, write):
    workspace = make("{{context}} {{question}}", rows(60))
    file = workspace.path / "pawl.toml"
    file.write_text(file.read_text().replace('["context"]', '["context", "tier"]'))
    workspace.__dict__.pop("_runtime", None)
    with pytest.raises(InputError, match="needs tier"):
        workspace.gate(workspace.commit(prompt=write("new.txt", RAG)))


@pytest.mark.parametrize("name", FORMS)
def test_it_comes_back_in_the_form_that_it_came_in(make, capsys, tmp_path, name):
    workspace = make(FORMS[name], name=name)
    live = workspace.resolve("live")
    assert run("-C", workspace.path, "show", "--prompt") == 0
    shown = capsys.readouterr().out
    assert yaml.safe_load(shown) == MESSAGES if name.endswith("yaml") else shown == FORMS[name]
    workspace.export("live", tmp_path / "out")
    [exported] = (tmp_path / "out").glob("template.*")
    assert exported.read_text() == (workspace.path / "harness" / exported.name).read_text() == shown
    assert workspace.commit() == workspace.commit(prompt=exported) == live
    assert workspace.import_hcp(tmp_path / "out" / "hcp.toml") == live
    assert {file.name for file in (workspace.path / "harness").iterdir()} == {
        "hcp.toml",
        exported.name,
    }


def test_editing_the_template(make, sent):
    workspace = make()
    file = workspace.path / "harness" / "template.md"
    file.write_text(f"Be brief.\n{RAG}\n")
    assert "  +Be brief." in workspace.diff("live", None)
    assert sent(workspace, ref=workspace.commit(), **GIVEN) == [("user", f"Be brief.\n{FILLED}")]
    file.write_text(f"{RAG}\n{{{{answer}}}}\n")
    with pytest.raises(InputError, match=r"template\.md, line 4: .* is the target"):
        workspace.commit()


def test_a_placeholder_written_into_a_plain_prompt_makes_it_a_template(make, sent):
    workspace = make("Be brief.", input="question", variables=["tier"])
    file = workspace.path / "harness" / "prompt.md"
    file.write_text("Be brief.\n{{context}}\n")
    with pytest.raises(InputError, match=r"prompt\.md, line 2"):
        workspace.commit()
    file.write_text("{{tier}}: {{question}}\n")
    pair = workspace.commit()
    assert sent(workspace, ref=pair, tier="pro") == [("user", "pro: Q?")]
    assert not file.exists() and not workspace.status().edited and workspace.commit() == pair


def test_an_imported_prompt_is_filled_or_refused(make, write, sent):
    workspace = make()
    file = write("other.toml", f"version = 1\n[resources]\nsystem_prompt = {json.dumps(RAG + '!')}")
    assert sent(workspace, ref=workspace.import_hcp(file), **GIVEN) == [("user", f"{FILLED}!")]
    file.write_text(file.read_text().replace("tier", "teir"))
    with pytest.raises(InputError, match=r"other\.toml, line 3"):
        workspace.import_hcp(file)


def test_a_prompt_that_was_stored_with_braces_is_sent_as_it_always_was(make, sent):
    workspace = make("Be brief.")
    make_live(workspace, old := pair_with(workspace, prompt=RAG))
    write_folder(harness_of(workspace), workspace.path / "harness")
    workspace._folder.follow_live()
    assert workspace.commit() == old
    assert sent(workspace, **GIVEN) == [("system", RAG), ("user", "Q?")]


def test_ask_takes_variables_and_names_those_that_are_missing(make, server, capsys):
    ask = ("-C", make().path, "ask", "Q?", "--var", "tier=pro")
    assert run(*ask) == 2 and "--var context=TEXT" in capsys.readouterr().err
    assert run(*ask, "--var", "context=a=b") == 0
    assert "Context: a=b\n" in server.bodies[-1]["messages"][0]["content"]


def test_a_second_specialist_has_its_own_template_and_columns(make, write, server):
    workspace = make("Be brief.")
    theirs = [row | {"question": f"Second: {row['question']}"} for row in rows(12)]
    workspace.add_tasks(write("two.csv", theirs), specialist="two", prompt=write("two.txt", RAG))
    assert (workspace.path / "harness/specialists/two/template.md").read_text() == f"{RAG}\n"
    workspace.ask("Q?", specialist="two", variables=GIVEN)
    assert server.bodies[-1]["messages"] == [{"role": "user", "content": FILLED}]
    mixed = [row | {"pawl.specialist": "two"} for row in rows(20)[12:]]
    with pytest.raises(InputError, match="--specialist two"):
        workspace.add_tasks(write("mixed.csv", mixed))


def test_feedback_that_lacks_a_reserved_variable_makes_no_task(make):
    check = validator(make("{{context}} {{question}}", variables=["tier"])._runtime)
    request = Request(messages=(user("Q?"),), variables={"context": "c"})
    with pytest.raises(UnusableFeedbackError, match="lacks the variable tier"):
        check.validate(Task(request=request))
