import json
import random
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from datetime import datetime, time
from itertools import islice
from pathlib import Path

import httpx2
import pytest

from pawl import Workspace
from pawl.agent.turns import TurnRequest
from pawl.core.errors import BusyError, InputError
from pawl.core.messages import Request, user
from pawl.online import monitoring, retraining, worker
from pawl.online.loop import UpdateScheduler, WorkerProcess
from pawl.online.traffic import Feedback, NewTurn
from pawl.project.config import LearnSettings
from pawl.store.events import PlanEvent
from pawl.store.lock import current_writer
from pawl.store.store import Store
from tests import scripted, servers
from tests.online.visiting import approve_all, update, users, visit
from tests.scripted import configure
from tests.serving.stage import bearer, content, until

pytestmark = pytest.mark.slow

ANN, BOB = users("practice", 2)


def requests(chance, topics, count):
    chosen = chance.choices(topics, k=count)
    return [" ".join(f"{topic}{n}" for n in chance.sample(range(8), 3)) for topic in chosen]


def test_drift_is_found_where_it_is_and_not_where_it_is_not():
    for chance in map(random.Random, range(10)):
        earlier = requests(chance, "abcdefgh", 200)
        assert not monitoring.request_drift(earlier, requests(chance, "abcdefgh", 100))
        assert monitoring.request_drift(earlier, requests(chance, "abcdxxyy", 100))
        ratings = [[float(chance.random() < p) for _ in range(100)] for p in (0.8, 0.8, 0.4)]
        assert not monitoring.rating_drift(*ratings[:2]) and not monitoring.rating_drift(
            ratings[2], ratings[0]
        )
        assert monitoring.rating_drift(ratings[0], ratings[2])


def test_one_angry_user_is_no_drift_and_many_are_reported_once(script, start):
    work = start(scripted.sorting_rows(40))
    with closing(work._recorder()) as recorder:

        def rate(names, score):
            turn = recorder.traffic.get(visit(work, "x", "same"))
            rows = [NewTurn(f"{score}{n}{u}", u, u, turn.turn) for n, u in enumerate(names)]
            recorder.traffic.add(rows)
            recorder.rate((row.id, Feedback(score=score)) for row in rows)
            return [found.kind for found in monitoring.detect_drift(work._store, recorder.traffic)]

        assert rate([f"u{n}" for n in range(150)], 1) == rate(["angry"] * 50, 0) == []
        assert rate([f"v{n}" for n in range(40)], 0) == ["scores"]
        assert rate(["w"], 0) == []


def test_a_window_may_span_midnight():
    night, day = LearnSettings(window="22:00-6:00"), LearnSettings(window="09:00-24:00")
    hours = [time(hour) for hour in (5, 6, 12, 22)]
    assert [*map(night.is_in_window, hours)] == [True, False, False, True]
    assert [*map(day.is_in_window, hours)] == [False, False, True, True]
    with pytest.raises(ValueError, match="two local times"):
        LearnSettings(window="night")


def test_only_background_work_lends_the_lock(store):
    with closing(Store.open(store.path)) as other:
        with store.writer("improve"), pytest.raises(BusyError), other.writer("rollback"):
            pass
        with store.writer("training", background=True):
            assert not store.give_way()
            held = []

            def borrow():
                with other.writer("rollback"):
                    held.append(current_writer(store.path))

            (thread := threading.Thread(target=borrow)).start()
            until(store.give_way)
            assert (held, current_writer(store.path)) == (["rollback"], "training")
            thread.join()


def while_training(work, script, act):
    """Runs a slow update as its process does, while another writer acts."""
    control, train = retraining.Preemption(lambda: True, lambda _: None), script.train

    def interrupted(lessons, recipe, **options):
        with Workspace(work.path) as other:
            (thread := threading.Thread(target=act, args=(other,))).start()
            try:
                until(lambda: options["on_progress"](0.5, 1) or not thread.is_alive())
            finally:
                thread.join()
        script.store, script.train = own._store, train
        return train(lessons, recipe, **options)

    script.train = interrupted
    own = Workspace(work.path, progress=control.progress)
    with own, own._store.writer("a slow update", background=True):
        control.store = own._store
        retraining.generation(own._runtime, own._folder, control.enter)


def test_a_fast_update_passes_a_slow_one_which_then_meets_the_new_live_pair(script, start):
    rows = [*scripted.sorting_rows(200), *scripted.parity_rows(200)]
    script.answers, work = dict(rows), start(rows)
    configure(work, "learn", 'skip = ["discover", "attempt", "audit"]')
    scripted.amend(work, '["file", "answer"]', '["file"]')
    released = []

    def correct(other):
        for who, word in ((ANN, "oak"), (BOB, "elm")):
            visit(other, who, word, correction="tree", new=True)
        with other._store.writer("a fast update", background=True):
            released.append(update(other).pair)

    with pytest.raises(retraining.StaleRunError):
        while_training(work, script, correct)
    assert [work.resolve("live")] == released and not work._store.history.looks()
    done = retraining.generation(work._runtime, work._folder)
    assert (done["released"], done["change"], len(script.taught)) == (True, "weights", 1)
    assert work._store.history.releases()[-1].event.from_ == released[0]
    assert retraining.is_undisturbed(work._store) and retraining.conclude(work._runtime) == done
    work.rollback()
    assert not retraining.is_undisturbed(work._store)
    assert work.verify() == []


def test_training_and_gating_are_signalled_before_they_begin_and_not_by_progress(script, start):
    rows = scripted.parity_rows(200)
    script.answers, work = dict(rows), start(rows)
    configure(work, "learn", 'skip = ["discover", "attempt", "audit", "search"]')
    told = []

    def tell(fields):
        told.append((fields["event"], len(script.taught), len(work._store.history.looks())))

    control = retraining.Preemption(lambda: True, tell)
    control.progress.update("Gating", 0)
    assert not told
    with work._store.writer("a slow update"):
        assert retraining.generation(work._runtime, work._folder, control.enter)["released"]
    assert told == [("slow_update_training", 0, 0), ("slow_update_gating", 1, 0)]


def test_forgetting_stops_a_slow_update_at_once(script, start):
    work = start(scripted.sorting_rows(60))
    configure(work, "learn", 'skip = ["discover", "attempt", "audit", "search"]')
    visit(work, ANN, "zelkova", score=1)
    approve_all(work)
    with pytest.raises(retraining.StaleRunError):
        while_training(work, script, lambda other: other.forget(ANN))
    assert not script.taught


def copycat(body):
    """Gives the answer of the last example that it is shown."""
    shown = [m["content"] for m in body["messages"] if m["role"] == "assistant"]
    return shown[-1] if shown else "fruit"


@pytest.fixture
def served(tmp_path):
    with closing(servers.Server(copycat)) as endpoint:
        data = scripted.write_csv(tmp_path / "data.csv", scripted.sorting_rows(120))
        with Workspace.init(tmp_path / "work", data, endpoint=endpoint.url, model="m") as work:
            configure(work, "improve", 'embedder = ""')
            yield work


@pytest.mark.skipif(sys.platform != "linux", reason="It finds processes in /proc.")
def test_a_server_learns_at_both_speeds_and_its_learners_end_with_it(served):
    skip = 'skip = ["discover", "attempt", "audit"]'
    configure(served, "learn", f"idle = 0\nslow_after = 2\nfast_every = 0\n{skip}")
    key = bearer(served.add_key("backend", trust_users=True))
    command = [
        sys.executable,
        "-m",
        "pawl",
        "-C",
        served.path,
        "serve",
        "--port",
        "0",
        "--learn",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            with httpx2.Client(base_url=url, trust_env=False, timeout=60, headers=key) as http:

                def ask(text, who):
                    body = {"model": "pawl", "messages": [{"role": "user", "content": text}]}
                    return http.post("/v1/chat/completions", json=body | {"user": who})

                for who, word in ((ANN, "oak"), (BOB, "elm")):
                    http.post(
                        "/v1/feedback",
                        json={"id": ask(word, who).json()["id"], "correction": "tree", "new": True},
                    )
                approve_all(served)
                seen = [*islice(filter(is_an_end, map(json.loads, server.stderr)), 2)]
                assert [line["event"] for line in seen] == ["fast_update", "slow_update"], seen
                assert content(ask("oak", "cy")) == "tree"
            learners = children(server.pid)
        finally:
            server.kill()
    assert learners
    until(lambda: not any(map(is_running, learners)))
    assert served.verify() == []


def test_with_ratings_alone_a_generation_keeps_its_window_gives_way_and_starts_a_canary(tmp_path):
    answering = threading.Event()

    def reply(body):
        assert servers.question(body) != "hold on" or answering.wait(60)
        return copycat(body)

    (data := tmp_path / "inputs.txt").write_text("".join(f"tell of {n}\n" for n in range(100)))
    with ExitStack() as stack:
        url = stack.enter_context(closing(servers.Server(reply))).url
        stack.callback(answering.set)
        made = Workspace.init(tmp_path / "work", data, endpoint=url, model="m", checker="none")
        work, hour = stack.enter_context(made), datetime.now().hour
        with pytest.raises(InputError, match="no liked or corrected turn has reached dev"):
            work.improve()
        scripted.amend(work, 'admits = "proven"', 'admits = "safe"')
        configure(work, "improve", 'embedder = ""')
        window = f"{(hour + 11) % 24}:00-{(hour + 12) % 24}:00"
        configure(work, "learn", f'fast = false\nidle = 0\nslow_after = 2\nwindow = "{window}"')
        for n, who in enumerate((*users("practice", 12), *users("dev", 12))):
            visit(work, who, f"grows {n * 7919}", correction="a tree")
        approve_all(work)
        service = stack.enter_context(work._service())
        traffic = stack.enter_context(closing(work._recorder())).traffic
        learners = stack.enter_context(closing(UpdateScheduler(service, traffic)))

        learners.tick(canary=False)
        assert not learners.events
        learners._settings = learners._settings.model_copy(update={"window": ""})
        learners.tick(canary=False)
        turn = service.submit(TurnRequest(Request(messages=(user("hold on"),))))
        until(lambda: current_writer(work._store.path) == "a slow update")
        with work._store.writer("a person"):  # It is lent only where the generation stands still.
            assert learners.state["slow"] == "paused"
        with work._store.writer("a person"):
            assert not work._store.history.entries(PlanEvent)
        answering.set()
        turn.result()
        until(lambda: learners.events.keys() - {"slow_update_began", "slow_update_gating"})
        assert learners.events["slow_update"] == 1, learners.events
        canary = work.canary()
        assert (canary.state, canary.pair) == ("open", work.resolve("g1"))
        assert work.resolve("live") == work.resolve("g0") and work.verify() == []


def test_a_learner_that_cannot_start_is_reported(tmp_path, monkeypatch):
    heard = []
    monkeypatch.setattr(worker, "__name__", "no_such_module")
    with closing(WorkerProcess("fast", tmp_path, heard.append)) as learner:
        until(lambda: not learner.is_alive)
    assert [line["event"] for line in heard] == ["fast_update_failed"]


def is_an_end(line):
    tried = line.get("result") in ("released", "refused")
    return tried or line["event"] == "slow_update" or line["level"] == "error"


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [child for file in tasks for child in file.read_text().split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
