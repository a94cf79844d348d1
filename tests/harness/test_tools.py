import json
import os
import signal
import socket
import subprocess
import sys
import threading
from typing import Literal

import pytest

from pawl.agent.tools import mcp_toolbox
from pawl.agent.tools.mcp_toolbox import McpToolbox
from pawl.agent.tools.toolbox import FunctionTool, HookDecision, ToolResult
from pawl.agent.tools.variables import Variables
from pawl.core.errors import InputError, OutageError
from pawl.core.harness import Env, Equipment, File, Hook, McpServer
from pawl.core.messages import Call
from pawl.sandbox.supervisor import supervised
from tests.harness.frail import alive, frail

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


@pytest.fixture
def started(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.2)
    made = []

    def start(equipment, **private):
        made.append(McpToolbox(equipment, Variables(equipment.env, tmp_path, tmp_path, private)))
        return made[-1]

    yield start
    for toolbox in made:
        toolbox.close()


def begin(toolbox, name, seconds=30, **arguments):
    return toolbox.start(Call(name=name, arguments=arguments), seconds)


def refund(order: int, /, reason: Literal["late", "broken"] = "late", *, json: bool = False):
    """Refunds an order.

    Args:
        order: Its number.
    """
    if order < 0:
        raise KeyError(order)
    return {"order": order, "reason": reason, "tags": {"a"}}


def test_a_function_is_described_by_its_signature_and_docstring():
    tool = FunctionTool(refund).tool
    assert (tool.name, tool.description) == ("refund", "Refunds an order.")
    assert tool.parameters["required"] == ["order"]
    assert tool.parameters["properties"] == {
        "order": {"description": "Its number.", "type": "integer"},
        "reason": {"default": "late", "enum": ["late", "broken"], "type": "string"},
        "json": {"default": False, "type": "boolean"},
    }


def test_a_functions_faults_are_results_for_the_model():
    call = FunctionTool(refund).call
    assert call({"order": "7"}).value == {"order": 7, "reason": "late", "tags": ["a"]}
    assert call({"order": -1}) == ToolResult("KeyError: -1", error=True)
    wrong = call({"reason": "bored", "extra": 1})
    assert wrong.error
    assert all(name in wrong.text for name in ("order", "reason", "extra"))


def test_a_function_that_json_cannot_call_is_refused_with_its_line():
    def plug(into: socket.socket): ...

    with pytest.raises(InputError, match=r"test_tools.py, line \d+: plug cannot be a tool"):
        FunctionTool(plug)


def test_a_module_runs_in_a_process_of_its_own(started):
    source = (
        "import sqlite3\nfrom os.path import join\nfrom helper import TWO\nprint('loading')\n"
        "db = sqlite3.connect(':memory:')\n"
        "def double(n: int) -> int:\n    print(n)\n"
        "    return db.execute('select ? * ?', (n, TWO)).fetchone()[0]\n"
        "import asyncio\nloops = set()\n"
        "async def word(n: int) -> str:\n    loops.add(asyncio.get_running_loop())\n"
        "    return str(n * len(loops))\n"
        "def _hidden(): ...\n"
    )
    files = (File(path="helper.py", content="TWO = 2"), File(path="tools.py", content=source))
    toolbox = started(Equipment(python=("tools.py",), files=files))
    assert [tool.name for tool in toolbox.tools] == ["double", "word"]
    assert begin(toolbox, "double", n=21).result() == ToolResult("42", value=42)
    for _ in range(2):  # On one event loop.
        assert begin(toolbox, "word", n=7).result() == ToolResult("7", value="7")
    assert begin(toolbox, "double", n="many").result().error


@pytest.mark.parametrize(("fate", "words"), [("die", "out of luck"), ("hang", "within 0.5 s")])
def test_a_server_that_fails_costs_one_call_and_leaves_no_process(started, tmp_path, fate, words):
    ids = tmp_path / "ids"
    toolbox = started(frail(ids, env=Env(set={"API_TOKEN": "${T}"})), T="hunter2-hunter2")
    first = tmp_path / "first"
    first.write_text(ids.read_text())
    assert len(alive(first, patience=0)) == 4
    before, failing = begin(toolbox, "echo", text="a"), begin(toolbox, fate, 0.5)
    withdrawn, after = begin(toolbox, "die"), begin(toolbox, "echo", text="b")
    assert withdrawn.cancel()
    with pytest.raises(OutageError, match=words) as caught:
        failing.result()
    assert "hunter2" not in str(caught.value)
    assert alive(first) == []
    assert (before.result().text, after.result().text) == ("a", "b")
    toolbox.close()
    assert (len(ids.read_text().split()), alive(ids)) == (8, [])


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_no_process_outlives_a_parent_or_a_group_that_is_killed(tmp_path, kill):
    ids = tmp_path / "ids"
    script = f"trap '' TERM; setsid sleep 120 & echo $PPID $$ $! > {ids}; echo up; sleep 120"
    command = supervised(["sh", "-c", script])
    code = f"import os, subprocess; c = {command!r}; c[4] = str(os.getpid()); subprocess.run(c)"
    apart = {"stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-S", "-c", code], **apart) as parent:
        assert parent.stdout.readline() == b"up\n"
        assert len(alive(ids, patience=0)) == 3
        kill(parent.pid, signal.SIGKILL)
    assert alive(ids) == []


def test_a_process_gets_only_the_variables_that_are_named(started, tmp_path, monkeypatch):
    for name in ("NAMED", "UNNAMED", "BOTH"):
        monkeypatch.setenv(name, "process")
    (tmp_path / ".env").write_text("# note\nexport FILED = 'a b'\r\nBOTH=file\nOTHER=file\n")
    env = Env(files=(".env",), required=("FILED", "BOTH"), optional=("NAMED", "ABSENT"))
    names = ["NAMED", "UNNAMED", "FILED", "BOTH", "OTHER", "ABSENT"]
    for override, both in ((False, "process"), (True, "file")):
        toolbox = started(frail(tmp_path / "i", env=env.model_copy(update={"override": override})))
        seen = [begin(toolbox, "variable", text=name).result().text for name in names]
        assert seen == ["process", "unset", "a b", both, "unset", "unset"]


def test_the_policy_and_twin_names_decide_what_is_listed(started, tmp_path):
    toolbox = started(frail(tmp_path / "ids", "a", "b", allow=("a_echo", "b_wrong")))
    assert [tool.name for tool in toolbox.tools] == ["a_echo", "b_wrong"]
    assert begin(toolbox, "b_wrong", text="no").result() == ToolResult("no", error=True)
    assert "no tool named" in begin(toolbox, "a_die").result().text


def test_every_missing_variable_is_named_before_anything_starts(started, tmp_path):
    equipment = frail(tmp_path / "ids", env=Env(required=("NO_A",), passthrough=("NO_B",)))
    remote = McpServer(name="remote", url_env="NO_C", bearer_token_env="NO_D")
    with pytest.raises(InputError, match=r"(?s)NO_A.*NO_B.*NO_D.*NO_C"):
        started(equipment.model_copy(update={"servers": (*equipment.servers, remote)}))
    assert not (tmp_path / "ids").exists()


def test_all_that_cannot_start_are_named_together(started, tmp_path):
    equipment = frail(tmp_path / "ids")
    broken = {
        "servers": (*equipment.servers, McpServer(name="typo", command="no-such-program")),
        "python": ("bad.py",),
        "files": (File(path="bad.py", content="\nimport no_such_module"), *equipment.files),
    }
    with pytest.raises(InputError, match=r"(?s)bad.py, line 2: ModuleNot.*typo.*no-such-program"):
        started(equipment.model_copy(update=broken))
    assert alive(tmp_path / "ids") == []
    with pytest.raises(InputError, match="ecko is marked safe, but no tool has that name"):
        started(frail(tmp_path / "ids", safe=("ecko",)))


def test_a_server_that_never_answers_is_a_fault(started, monkeypatch):
    monkeypatch.setattr(mcp_toolbox, "START_SECONDS", 0.3)
    with pytest.raises(InputError, match="mute gave no answer"):
        started(Equipment(servers=(McpServer(name="mute", command="sleep", args=("120",)),)))


def test_a_server_over_http_gets_its_token_and_may_be_down_for_a_while(started):
    import uvicorn
    from mcp.server import MCPServer
    from starlette.responses import Response

    served, down = MCPServer("sums", log_level="CRITICAL"), []

    @served.tool()
    def add(a: int, b: int) -> int:
        return a + b

    inner = served.streamable_http_app()

    async def app(scope, receive, send):
        known = scope["type"] != "http" or (b"authorization", b"Bearer right") in scope["headers"]
        answer = Response(status_code=503 if down else 401) if down or not known else inner
        await answer(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as port:
        url = f"http://127.0.0.1:{port.getsockname()[1]}/mcp"
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([port],), daemon=True)
        thread.start()
        equipment = Equipment(servers=(McpServer(name="sums", url_env="U", bearer_token_env="T"),))
        with pytest.raises(InputError, match="HTTP 401"):
            started(equipment, U=url, T="wrong")
        toolbox = started(equipment, U=url, T="right")
        assert begin(toolbox, "add", a=1, b=2).result() == ToolResult("3", value=3)
        down.append(True)
        with pytest.raises(OutageError, match="HTTP 503"):
            begin(toolbox, "add", a=1, b=2).result()
        down.clear()
        assert begin(toolbox, "add", a=2, b=2).result().value == 4
        toolbox.close()
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("command", "ruling"),
    [
        ("echo chatter", HookDecision()),
        ("echo 'Not that.' >&2; exit 2", HookDecision(True, "Not that.")),
        ("exit 2", HookDecision(True, "Blocked by the hook h.")),
        ("""echo '{"decision": "block", "reason": "No."}'""", HookDecision(True, "No.")),
        (
            """echo '{"hookSpecificOutput": {"additionalContext": "Mind."}}'""",
            HookDecision(text="Mind."),
        ),
    ],
)
def test_a_hook_rules_by_its_exit_code_or_its_output(started, command, ruling):
    hook = Hook(event="PreToolUse", name="h", command=command, matcher="pay|refund")
    toolbox = started(Equipment(hooks=(hook,)))
    assert toolbox.hook("PreToolUse", call=Call(name="pay", arguments={})).result() == ruling
    assert toolbox.hook("PreToolUse", call=Call(name="payments", arguments={})) is None
    assert toolbox.hook("Stop", text="Done.") is None


def test_a_hook_reads_the_event_as_data_and_one_that_fails_is_an_outage(started, tmp_path):
    hooks = (
        Hook(event="UserPromptSubmit", name="broken", command="echo oops >&2; exit 1"),
        Hook(event="PostToolUse", name="log", command='cat > "$PAWL_WORKSPACE/told"'),
        Hook(event="Stop", name="slow", command=f"echo $$ > {tmp_path}/ids; sleep 120", timeout=1),
    )
    toolbox = started(Equipment(hooks=hooks))
    call = Call(name="pay", arguments={"to": "$(exit 2)'"})
    assert toolbox.hook("PostToolUse", call=call, text="paid").result() == HookDecision()
    assert json.loads((tmp_path / "told").read_text()) == {
        "hook_event_name": "PostToolUse",
        "tool_name": "pay",
        "tool_input": call.arguments,
        "tool_response": "paid",
    }
    with pytest.raises(OutageError, match=r"code 1\. oops"):
        toolbox.hook("UserPromptSubmit", text="hi").result()
    with pytest.raises(OutageError, match="within 1 s"):
        toolbox.hook("Stop").result()
    assert alive(tmp_path / "ids") == []


def test_an_env_file_may_have_comments_after_its_values(tmp_path, monkeypatch):
    for name in "ABCDE":
        monkeypatch.delenv(name, raising=False)
    lines = ["A=one # note", 'B="two # 2"  # note', "C=x#y", "D= # none", "E='it\"s'"]
    (file := tmp_path / ".env").write_text("\n".join(lines))
    variables = Variables(Env(files=(".env",)), tmp_path, tmp_path, {})
    assert [variables.value(name) for name in "ABCDE"] == ["one", "two # 2", "x#y", "", 'it"s']
    file.write_text('A=1\nKEY="first line\nsecond==\n"')
    with pytest.raises(InputError, match=r"line 2: .*quote"):
        Variables(Env(files=(".env",)), tmp_path, tmp_path, {})
