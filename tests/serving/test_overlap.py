"""One turn's tool or code holds up no other."""

from concurrent.futures import ThreadPoolExecutor

from pawl.agent.turns import TurnRequest
from pawl.core.harness import Equipment, File, Repl, TurnLimits
from pawl.core.messages import Request, user
from pawl.sandbox.session import SandboxSession
from tests.serving.stage import content, make_live, pair_with

MODULE = '''
import threading

AT_ONCE = 4
_all = threading.Barrier(3)


def meet() -> str:
    """Returns only when three calls are in it together."""
    _all.wait(20)
    return "met"


def hang() -> str:
    """Never returns."""
    threading.Event().wait()
'''


def caller(prompt):
    said = prompt.messages[-1].content
    return said.removeprefix("Tool result:") if "Tool result" in said else said


def test_calls_to_one_server_overlap_and_a_hung_one_fails_alone(work, serve, typist):
    files = (File(path="tools.py", content=MODULE),)
    equipment = Equipment(python=("tools.py",), files=files)
    make_live(work, pair_with(work, equipment=equipment, limits=TurnLimits(call_seconds=4)))
    work.trust()
    typist.reply, stage = caller, serve(work)
    calls = [f'{{"name": "{name}", "arguments": {{}}}}' for name in ("hang", *["meet"] * 3)]
    with ThreadPoolExecutor(4) as pool:
        hung, *others = pool.map(stage.chat, calls)
    assert (hung.status_code, [content(each) for each in others]) == (503, ["met"] * 3)


def test_code_in_the_sandbox_runs_beside_other_turns(work, typist, monkeypatch):
    def run(self, code, functions=(), original=SandboxSession.run):
        other = service.submit(TurnRequest(Request(messages=(user("meanwhile"),))))
        return original(self, repr(other.result(20).message.content), functions)

    make_live(work, pair_with(work, repl=Repl(enabled=True)))
    monkeypatch.setattr(SandboxSession, "run", run)
    typist.reply, code = caller, '{"name": "python", "arguments": {"code": "1"}}'
    with work._service() as service:
        finished = service.submit(TurnRequest(Request(messages=(user(code),)))).result()
    assert finished.message.content == "meanwhile"
