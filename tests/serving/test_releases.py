import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil

from pawl.core.errors import InputError
from pawl.core.harness import Equipment, File
from pawl.core.pairs import Adapter
from pawl.project.models import Models
from pawl.project.runtime import Runtime
from pawl.project.trust import grant
from tests.rollout.acting import Real
from tests.serving.stage import Typist, content, deltas, make_live, pair_with, until

PID = '''
import os


def pid() -> int:
    """Names this process."""
    return os.getpid()
'''


def note(text: str) -> str:
    """Takes a note."""
    return "Noted."


def serving(stage):
    return stage.http.get("/health").json()["pair"]


def test_twenty_moves_under_32_clients_fail_nothing_and_mix_no_pairs(
    work, serve, typist, monkeypatch
):
    """Each turn has two steps, and its answer names the prompt and the adapter of both."""
    marks, ended, done = {}, [], threading.Event()

    def mark(prompt):
        return f"{prompt.messages[0].content.split()[0]}:{prompt.adapter[:6]}"

    def reply(prompt):
        if "Tool result" not in prompt.messages[-1].content:
            return json.dumps({"name": "note", "arguments": {"text": mark(prompt)}})
        return f"{prompt.messages[-2].content.split(chr(34))[-2]} {mark(prompt)}"

    def release(n):
        adapter = work._store.put_adapter(Adapter({"n": n}, b""))
        pair = pair_with(work, prompt=f"p{n}", adapters={"default": adapter})
        marks[pair] = f"p{n}:{adapter[:6]}"
        return make_live(work, pair)

    def keep_asking(streams):
        while not done.is_set():
            before, asked = serving(stage), stage.chat(stream=streams)
            said = (
                "".join(d.get("content", "") for d in deltas(asked)) if streams else content(asked)
            )
            pair = asked.headers["x-pawl-pair"]
            assert said.split() == [marks[pair]] * 2
            ended.append((pair, before != work.resolve("live")))

    monkeypatch.setattr(Runtime, "toolbox", lambda self, pair: Real(note))
    typist.reply = reply
    release(0)
    stage = serve(work)
    with ThreadPoolExecutor(32) as pool:
        clients = [pool.submit(keep_asking, n % 2 == 0) for n in range(32)]
        try:
            for n in range(1, 21):
                typist.going.clear()  # So that the move comes in the middle of turns.
                until(lambda: typist.writing)
                pair = release(n) if n % 2 else work.rollback()
                typist.going.set()
                # After a rollback, a turn from before the last release may be the latest to end.
                until(lambda pair=pair: serving(stage) == pair)
                until(
                    lambda pair=pair: (
                        (ended and ended[-1][0] == pair) or any(c.done() for c in clients)
                    )
                )
        finally:
            done.set()
            typist.going.set()
    for client in clients:
        client.result()
    assert {pair for pair, _ in ended} == set(marks) and sum(moved for _, moved in ended) >= 20
    assert stage.metric("pawl_switches_total") == 20


def test_a_pair_takes_no_traffic_until_it_is_warm(work, stage, monkeypatch):
    old, began, ready, load = (
        work.resolve("live"),
        threading.Event(),
        threading.Event(),
        Runtime.toolbox,
    )

    def slowly(self, pair):
        began.set()
        ready.wait()
        return load(self, pair)

    monkeypatch.setattr(Runtime, "toolbox", slowly)
    new = make_live(work, pair_with(work, prompt="New."))
    began.wait()
    during = stage.chat().headers["x-pawl-pair"]
    ready.set()
    assert during == old
    until(lambda: stage.chat().headers["x-pawl-pair"] == new)


def test_a_pair_that_fails_to_load_leaves_the_old_one_and_is_loud(work, stage, typist, caplog):
    def broken(prompt):
        raise InputError("the adapter does not fit")

    old, typist.warm = work.resolve("live"), broken
    new = make_live(work, pair_with(work, prompt="New."))
    until(lambda: stage.metric("pawl_live_fault"))
    health = {"status": "stale", "pair": old, "live": new, "fault": "the adapter does not fit"}
    assert stage.http.get("/health").json() == health
    assert stage.chat().headers["x-pawl-pair"] == old
    assert "live_failed_to_load" in caplog.text
    work.rollback()
    until(lambda: stage.http.get("/health").json() == {"status": "ok", "pair": old})


def test_a_pair_that_was_gated_in_another_dtype_is_served_loudly(work, serve, typist, caplog):
    def warnings(dtype):
        typist.identity = Typist.identity.model_copy(update={"dtype": dtype})
        caplog.clear()
        assert serve(work).chat().status_code == 200
        return [r.fields for r in caplog.records if r.msg == "dtype_differs_from_gate"]

    assert not warnings("int8")  # It has not been gated yet.
    work.baseline()
    assert not warnings("int8")
    [fields] = warnings("bfloat16")
    assert (fields["gated"], fields["served"]) == ("int8", "bfloat16")


def test_the_tools_of_an_old_release_end_with_its_last_turn(work, serve, typist):
    def release(n, prompt="Be brief."):
        files = (File(path="tools.py", content=f"{PID}# {n}"),)
        equipment = Equipment(python=("tools.py",), files=files)
        pair = pair_with(work, equipment=equipment, prompt=prompt)
        grant(work._store, work._pairs.harness(pair))
        return make_live(work, pair)

    def follow(pair):
        until(lambda: serving(stage) == pair)

    def reply(prompt):
        return prompt.messages[-1].content.removeprefix("Tool result:")

    release(1)
    typist.reply, stage, call = reply, serve(work), '{"name": "pid", "arguments": {}}'
    first = int(content(stage.chat(call)))
    follow(release(1, "The same tools."))
    assert int(content(stage.chat(call))) == first
    with ThreadPoolExecutor(1) as pool:
        typist.reply = lambda prompt: reply(prompt) + " " * 10**6
        asked = len(typist.asked)
        slow = pool.submit(stage.chat, call)
        until(lambda: len(typist.asked) > asked)
        typist.reply, [(ticket, writing)] = reply, typist.writing.items()
        follow(release(2))
        second = int(content(stage.chat(call)))
        typist.writing[ticket] = (*writing[:2], iter(""))
        assert int(content(slow.result())) == first != second
    until(lambda: not psutil.pid_exists(first))
    follow(work.rollback())
    assert int(content(stage.chat(call))) not in (first, second)


def test_a_base_that_no_pair_uses_is_let_go(work, typist, monkeypatch):
    old, new = work.resolve("live"), pair_with(work, prompt="New.")
    monkeypatch.setattr(Models, "executor_for", lambda self, pair: self._engines.get(pair, typist))
    with work._service() as service:
        service.runtime.models._engines[new] = Typist()
        gone = weakref.ref(service.runtime.models._engines[new])
        make_live(work, new)
        until(lambda: service.live == new)
        make_live(work, old)
        until(lambda: service.live == old and not service.runtime.models._engines)
        until(lambda: (gc.collect(), gone())[1] is None)
