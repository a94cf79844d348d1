"""What an application is given, and what becomes of one that fails."""

import json
import sys
import time
from pathlib import Path

import psutil
import pytest

from pawl.core.episodes import Step
from pawl.core.errors import InputError
from tests import scripted


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def is_gone(pid):
    for _ in range(100):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.05)
    return False


def test_each_call_is_a_step_and_the_checker_scores_the_answer(sorter, script):
    result = sorter.eval("data.csv", tasks=40)
    assert (result.score, result.steps) == (1, 2)
    events = sorter.ask("plum 1").events
    assert [event.kind for event in events] == ["request", "reply"] * 2
    assert [m.content for m in script.asked[-1].messages] == ["Sort it.", "plum"]


def test_fields_have_every_column_but_the_target(app, tmp_path):
    rows = "".join(f"q{n // 2},t{n % 2},{{x}},right\n" for n in range(60))
    (data := tmp_path / "rows.csv").write_text("text,tier,note,label\n" + rows)
    made = app("async def answer(**given): return given['fields']", data, checker="exact")
    answers = [json.loads(each.answer.content) for each in made.eval(data).tasks]
    assert answers == [{"tier": f"t{n % 2}", "note": "{x}"} for n in range(60)]


@pytest.mark.parametrize(
    ("source", "cause", "line"),
    [
        ("import nowhere\ndef answer(input): ...", "No module named 'nowhere'", 1),
        ("\ndef answer(input:", "SyntaxError", 2),
        ("def answer(question): ...", "needs `question`", None),
        ("def other(input): ...", "no function 'answer'", None),
    ],
)
def test_init_refuses_what_does_not_load(app, tmp_path, source, cause, line):
    with pytest.raises(InputError, match=cause) as raised:
        app(source)
    assert (raised.value.file, raised.value.line) == ("app.py", line)
    assert not (tmp_path / "work").exists()


def test_init_says_that_the_code_will_really_run(app, notes):
    app("def answer(input): return input")
    assert "will really run" in notes.text


FAILS = """
    import os, subprocess, sys, time

    def answer(input):
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        with open({log!r}, "a") as log:
            print(os.getpid(), child.pid, file=log)
        if input.startswith("bad"):
            {failure}
        return "yes"
"""


@pytest.mark.parametrize(
    ("failure", "ending"),
    [
        ("raise KeyError(input)", "crashed"),
        ("os._exit(3)", "crashed"),
        ("sys.exit(0)", "crashed"),
        ("return None", "crashed"),
        ("while True: time.sleep(1)", "time"),
    ],
)
def test_a_failure_scores_zero_spares_the_others_and_leaves_no_process(
    app, tmp_path, failure, ending
):
    made = app(FAILS.format(log=str(tmp_path / "pids"), failure=failure), checker="exact")
    edit("work/harness/hcp.toml", "call_seconds = 60.0", "call_seconds = 4.0")
    rows = scripted.write_csv(tmp_path / "some.csv", [(t, "yes") for t in ("a", "bad", "b")])
    result = made.eval(rows, made.commit())
    found = [(each.score, each.ending) for each in result.tasks]
    assert found == [(1, "answered"), (0, ending), (1, "answered")]
    pids = [*map(int, (tmp_path / "pids").read_text().split())]
    made.close()
    assert len(pids) == 6 and all(map(is_gone, pids))


def test_endless_calls_end_at_the_limit(app, script):
    made = app(
        """
        import json, urllib.request
        def answer(base_url):
            body = json.dumps({"model": "m", "input": "again"}).encode()
            while True:
                urllib.request.urlopen(base_url + "/responses", body)
        """
    )
    assert made.ask("go").ending == "steps" and len(script.asked) == 50


def test_a_crash_is_not_kept_for_the_next_command(app, monkeypatch, notes):
    made = app("import os\ndef answer(input): return os.environ['SORTER_KIND']")
    assert made.eval("data.csv").score == 0
    assert notes.text.count("KeyError at app.py, line 2") == 1
    made.close()
    monkeypatch.setenv("SORTER_KIND", "fruit")
    with type(made)("work") as again:
        assert again.eval("data.csv").score > 0.2


@pytest.mark.parametrize("finish", ["stop", "length"])
def test_a_crash_says_whether_the_last_reply_was_cut(sorter, project, script, notes, finish):
    project(stage="tidy = int")
    script.reply = lambda prompt: Step(text="fru", finish=finish)
    assert sorter.eval("data.csv", sorter.commit(), tasks=2).score == 0
    assert "crashed on a task, which scores 0: ValueError" in notes.text
    assert ("cut at max_tokens" in notes.text) == (finish == "length")


def test_a_crash_on_a_sealed_task_does_not_quote_it(sorter, project, notes, capfd):
    project(stage="def tidy(text):\n    print('SAID', text)\n    raise ValueError('SAID ' + text)")
    pair = sorter.commit()
    notes.text = ""
    assert sorter.gate(pair, anyway=True).verdict == "fail"
    assert "ValueError at stage.py, line 3" in notes.text
    assert "SAID" not in "".join([notes.text, *capfd.readouterr()])


def test_what_one_pair_keeps_in_memory_never_reaches_another(app, project):
    project(prompts__say="one")
    source = "seen = {}\ndef answer(input, prompts): return seen.setdefault(input, prompts['say'])"
    made = app(source, prompts="prompts")
    project(prompts__say="two")
    said = [made.ask("x", ref).message.content for ref in ("live", made.commit())]
    assert said == ["one", "two"]


COMMAND = """
    import json, os, sys, urllib.request
    from stage import mark
    given = json.load(sys.stdin)
    if given["input"] == "bad":
        sys.exit("no good")
    body = json.dumps({"model": "m", "messages": given["messages"]}).encode()
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    print(given["prompts"]["say"], json.load(reply)["choices"][0]["message"]["content"], mark)
"""


def test_a_command_reads_standard_input_and_keeps_its_own_source(app, project):
    project(stage="mark = 'é1'", prompts__say="Well,")
    made = app(COMMAND, app=None, app_command=f"{sys.executable} app.py", prompts="prompts")
    project(stage="mark = 'é2'")
    said = [made.ask("hi", ref).message.content for ref in ("live", made.commit())]
    assert said == ["Well, hello é1", "Well, hello é2"]
    crash = made.ask("bad").events[-1]
    assert (crash.name, crash.text) == ("exit status 1", "no good")


def test_a_script_of_another_language_brings_the_files_beside_it(app, tmp_path):
    (tmp_path / "run.sh").write_text(". ./lib.sh\necho $WORD")
    (tmp_path / "lib.sh").write_text("WORD=old")
    made = app("", app=None, app_command="sh run.sh")
    (tmp_path / "lib.sh").write_text("WORD=new")
    assert [made.ask("x", r).message.content for r in ("live", made.commit())] == ["old", "new"]


def test_init_refuses_a_command_that_is_not_there(app):
    with pytest.raises(InputError, match="no program 'nodee'"):
        app("", app=None, app_command="nodee app.js")


def test_a_hang_is_not_kept_for_the_next_command(app, monkeypatch):
    source = "import os, time\ndef answer(input): return os.getenv('SORTER_KIND') or time.sleep(99)"
    with app(source, checker="exact") as made:
        edit("work/harness/hcp.toml", "call_seconds = 60.0", "call_seconds = 2.0")
        rows, pair = scripted.write_csv(Path("one.csv"), [("a", "yes")]), made.commit()
        assert made.eval(rows, pair).tasks[0].ending == "time"
    monkeypatch.setenv("SORTER_KIND", "yes")
    with type(made)("work") as again:
        assert again.eval(rows, pair).score == 1


CLIENT = """
    import json, os, urllib.request
    URL = os.environ.get("OPENAI_BASE_URL", "nowhere")
    def ask(text):
        body = json.dumps({"model": "m", "input": text}).encode()
        reply = json.load(urllib.request.urlopen(URL + "/responses", body))
        return reply["output"][0]["content"][0]["text"]
"""


def test_the_applications_own_setting_of_the_url_is_ignored(app, project):
    project(client=CLIENT)
    source = """
        import os
        os.environ["OPENAI_BASE_URL"] = "elsewhere"  # As load_dotenv(override=True) does.
        from client import ask
        def answer(input): return ask(input)
    """
    assert app(source).ask("x").message.content == "hello"


def test_a_library_that_makes_its_client_at_import_reaches_the_episode(app, project, monkeypatch):
    project(**{"site-packages__firm__a": "A = ''", "site-packages__firm__client": CLIENT})
    Path("site-packages/firm/__init__.py").write_text("import firm.a, firm.client")
    monkeypatch.setenv("PYTHONPATH", str(Path("site-packages").resolve()))
    monkeypatch.setenv("OPENAI_BASE_URL", "elsewhere")
    made = app("import firm\ndef answer(input): return firm.client.ask(input) + firm.a.A")
    assert made.ask("x").message.content == "hello"


LEAVES_WORK = {
    "thread": """
        import threading
        from client import ask
        turn, done = threading.Semaphore(0), threading.Event()
        def later(text):
            turn.acquire()
            ask(text)
            done.set()
        def answer(input):
            if input == "first":
                threading.Thread(target=later, args=[input]).start()
            else:
                turn.release()
                done.wait(1)
            return ask(input)
    """,
    "task": """
        import asyncio
        from client import ask
        turn = asyncio.Event()
        async def later(text):
            await turn.wait()
            ask(text)
        async def answer(input):
            if input == "first":
                answer.task = asyncio.create_task(later(input))
            else:
                turn.set()
            await asyncio.sleep(0.1)
            return ask(input)
    """,
}


@pytest.mark.parametrize("kind", LEAVES_WORK)
def test_work_that_is_left_running_never_calls_in_the_next_episode(app, project, script, kind):
    project(client=CLIENT)
    made = app(LEAVES_WORK[kind])
    assert [made.ask(text).message.content for text in ("first", "second")] == ["hello"] * 2
    assert [prompt.messages[-1].content for prompt in script.asked] == ["first", "second"]


def test_an_application_that_never_calls_the_model_is_pointed_out(app, notes):
    app("def answer(input): return 'fruit'").eval("data.csv")
    assert notes.text.count("no call of the pair's model") == 1


def test_a_wrong_answer_by_rule_is_no_refusal(sorter, project):
    project(app="def answer(input): return 'fruit'")
    guard = scripted.clause(sorter.gate(sorter.commit(), anyway=True), "safety:over-refusal")
    assert guard.verdict == "pass"
