"""What a command announces is compared with what the endpoints receive."""

import re
from contextlib import closing

import pytest

from pawl.app.forwarding import Forwarder
from pawl.backends.endpoint.spending import Spending
from pawl.backends.endpoint.tally import Tallies
from pawl.backends.settings import EndpointSettings
from pawl.core.errors import InputError, OutageError
from tests.judges.judging import fair
from tests.judges.test_judged_releases import write_cases
from tests.scripted import amend
from tests.servers import Server

pytestmark = pytest.mark.slow
PRICED = "input_price = 1000\noutput_price = 1000\n"
APP = """
import json, urllib.request

def answer(input, base_url):
    for _ in range(3):
        body = json.dumps({"model": "any", "messages": [{"role": "user", "content": input}]})
        with urllib.request.urlopen(base_url + "/chat/completions", body.encode()) as reply:
            input = json.load(reply)["choices"][0]["message"]["content"]
    return input
"""


def number(text):
    return int(text.replace(",", ""))


def announced(notes, url):
    """Returns how many requests the notes so far have announced, and the last estimate."""
    total = estimate = 0
    for line in (line for line in notes.text.splitlines() if url in line):
        if found := re.match(r"Estimate .*: up to ([\d,]+) requests", line):
            total = estimate = max(total, number(found[1]))
        elif found := re.match(r"(?:Probing|Sending) .*: ([\d,]+) (?:more )?request", line):
            total += number(found[1])
    return total, estimate


@pytest.fixture
def watch(notes):
    """Runs a command, and fails if any request arrives before it was announced."""

    def run(work, command):
        servers, early = (work.model, work.judge), []
        notes.text, answers = "", [server.answer for server in servers]

        def checked(server, answer):
            def reply(body):
                if len(server.bodies) > announced(notes, server.url)[0]:
                    early.append(body)
                return answer(body)

            return reply

        for server in servers:
            server.bodies.clear()
            server.answer = checked(server, server.answer)
        try:
            command()
        finally:
            for server, answer in zip(servers, answers, strict=True):
                server.answer = answer
        assert not early
        for server in (server for server in servers if server.bodies):
            assert re.search(f"Sent {len(server.bodies):,} requests to .* {server.url}", notes.text)
        return [(announced(notes, each.url)[1], len(each.bodies)) for each in servers]

    return run


def test_eval_announces_its_answers_and_their_grades(hosted, watch, tmp_path):
    work = hosted(rows=100)
    rows = "".join(f"What of item {n}?,right on item {n}\n" for n in range(500, 540))
    (file := tmp_path / "more.csv").write_text(f"input,target\n{rows}")
    assert watch(work, lambda: work.eval(file)) == [(76, 76), (76, 76)]
    assert watch(work, lambda: work.eval(file, repeats=2))[0] == (40, 40)


@pytest.mark.parametrize("checker", ["judge", "exact"])
def test_calibration_announces_every_question(hosted, watch, notes, checker):
    work = hosted(rows=150, checker=checker)
    for estimate, received in watch(work, work.calibrate):
        assert estimate == received
    assert "more request" not in notes.text


def test_the_gate_announces_judgements_calibration_and_probes(hosted, watch, notes, careful):
    work = hosted(rows=150)
    write_cases(work.path / "cases.csv", [f"q{n}" for n in range(30)])
    amend(work, 'model = "judge"', 'model = "judge"\ncases = "cases.csv"')
    pair = work.commit(prompt=careful)
    model, judge = watch(work, lambda: work.gate(pair, anyway=True))
    assert model[1] <= model[0] <= 1.2 * model[1]
    # Equal answers tie with no request, and share a grade.
    assert judge[1] <= judge[0] <= 1.6 * judge[1]
    assert "180 for calibration" in notes.text
    assert "more request" not in notes.text


def test_improve_announces_its_stages_its_reflector_and_its_gate(hosted, watch, notes):
    def judge_and_reflector(text):
        return fair(text) if "BEGIN REQUEST" in text else "<prompt>Take care.</prompt>"

    work = hosted(rows=400, judge=judge_and_reflector, improve='reflector = "judge"')
    work.calibrate(cases=write_cases(work.path / "cases.csv", [f"q{n}" for n in range(30)]))
    model, judge = watch(work, work.improve)
    assert work.log()[-1].verdict in ("pass", "inconclusive")
    assert 0.8 < work.log()[-1].score < 1
    first = [number(found) for found in re.findall(r"Estimate .*: up to ([\d,]+)", notes.text)]
    assert model[1] <= first[0] <= 2 * model[1]
    assert judge[1] <= first[1]
    assert "for reflection" in notes.text and "more request" not in notes.text


def test_an_application_is_counted_by_its_calls(hosted, watch, tmp_path):
    (app := tmp_path / "app.py").write_text(APP)
    work = hosted(rows=60, checker="exact", app=f"{app}:answer")
    rows = "".join(f"What of item {n}?,right on item {n}\n" for n in range(500, 520))
    (file := tmp_path / "more.csv").write_text(f"input,target\n{rows}")
    assert watch(work, lambda: work.eval(file))[0] == (36 + 3 * 20, 36 + 3 * 20)


def test_requests_beyond_the_estimate_are_announced_before_they_leave(hosted, watch, notes):
    seen = set()

    def only_when_asked_again(text):
        return fair(text) if text in seen else seen.add(text) or "Hm."

    work = hosted(rows=100, judge=only_when_asked_again)
    estimate, received = watch(work, work.calibrate)[1]
    assert received > 1.5 * estimate
    assert "more requests" in notes.text


@pytest.mark.parametrize("cap", [1, 3])
def test_a_cap_holds_over_probes_and_judgements(hosted, cap):
    work = hosted(rows=100, settings=f"{PRICED}max_spend = {cap}")
    with pytest.raises(InputError, match="'judge' would pass its cap"):
        work.calibrate()
    assert 0 < 0.015 * len(work.judge.bodies) <= cap


def test_a_cap_holds_over_the_reflector_and_the_gate(hosted, careful, notes):
    settings = f"{PRICED}longest_reply = 50\nmax_spend = 1000"
    work = hosted(rows=60, checker="exact", settings=settings, improve='reflector = "judge"')
    work.calibrate(cases=write_cases(work.path / "cases.csv", [f"q{n}" for n in range(30)]))
    spending, sent = Spending(work._store.path, "judge"), len(work.judge.bodies)
    work.improve(tokens=20_000)
    assert "--tokens limits the loop, and not the gate" in notes.text
    assert len(work.judge.bodies) > sent
    assert spending.spent() == pytest.approx(0.015 * len(work.judge.bodies))

    spending.add(1000 - spending.spent())
    sent, pair = len(work.judge.bodies), work.commit(prompt=careful)
    for command in (lambda: work.gate(pair, anyway=True), lambda: work.improve(skip="gate")):
        with pytest.raises(InputError, match="'judge' would pass its cap"):
            command()
    assert len(work.judge.bodies) == sent


def test_a_budget_in_tokens_counts_the_judges(hosted):
    work = hosted(rows=100)
    [row] = work.improve(tokens=20_000, skip="gate")
    # Each request is 15 tokens. The probes of both models are no part of the loop.
    assert row.tokens > 15 * (len(work.model.bodies) - 36)
    assert row.tokens <= 15 * (len(work.model.bodies) + len(work.judge.bodies) - 2 * 36)


@pytest.mark.parametrize("named", [{"model": "e"}, {}])
def test_a_cap_holds_over_an_applications_other_routes(tmp_path, named):
    usage = {"prompt_tokens": 300, "total_tokens": 300}
    server = Server(lambda _: {"data": [], "usage": usage})
    settings = EndpointSettings(url=server.url, input_price=1000, output_price=0, max_spend=1)
    forwarder = Forwarder("embedder", settings, tmp_path, Tallies())
    with closing(server), closing(forwarder), pytest.raises(OutageError, match="pass its cap"):
        for _ in range(10):
            forwarder("chat/completions", named | {"input": "Some text."})
    assert len(server.bodies) == 3
