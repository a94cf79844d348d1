"""The copies that other parts make, and what an erasure must leave alone."""

import importlib
import pkgutil
from contextlib import closing
from typing import Literal, get_args, get_origin

import pytest

from pawl import improve
from pawl.core.harness import Harness
from pawl.core.messages import Request, assistant, user
from pawl.core.record import Record
from pawl.core.tasks import Task
from pawl.core.users import OWNER, owner
from pawl.erasure import redaction, search
from pawl.gate.releases import is_barred
from pawl.improve.routing import examples_from
from pawl.online.traffic import Feedback, NewTurn, RecordedTurn, TrafficStore, tasks_of
from pawl.project import bases, intake
from pawl.project.config import Base
from pawl.serving.keys import Keys
from pawl.serving.responses import Responses, ResponseTurn
from pawl.store.events import CommitEvent
from tests.erasure import parcels
from tests.erasure.parcels import holders
from tests.scripted import harness_of

HER, MARK = "Hildegard", "Zzyzxville"


@pytest.fixture
def work(start, script, tmp_path):
    return start(parcels.write(tmp_path / "rows.jsonl"))


def says(workspace, *texts):
    made = {"references": (assistant("{}"),), "fields": {OWNER: owner(HER)}}
    tasks = [Task(request=Request(messages=(user(text),)), **made) for text in texts]
    intake.add_to_sets(workspace._runtime, tasks, None, "file")
    return tasks


def route_by(workspace, routing):
    live, harness = workspace.resolve("live"), harness_of(workspace)
    harness = harness.with_specialist(harness.default.model_copy(update={"routing": routing}))
    pair = workspace._pairs.put(workspace._pairs.get(live).base, harness, {})
    workspace._store.history.append(CommitEvent(pair=pair, from_=live), refs={"live": pair})


def test_routing_examples_go_though_they_are_cut(work):
    tasks = says(work, f"[Mon 09:41] where is {MARK}", f"{MARK} " + "is so far away " * 400)
    routing = examples_from(tasks)
    assert len({*routing} - {task.request.user_text() for task in tasks}) == 2
    route_by(work, (*routing, "where is Oslo"))
    work.forget(HER)
    assert harness_of(work).default.routing == ("where is Oslo",)
    assert holders(work.path, MARK) == []


def test_a_user_cannot_cut_older_rows_or_the_bases_name_by_saying_them(work):
    route_by(work, ("a souffle recipe", "bake a souffle"))
    bases.record_location(work._store, "0" * 64, place := Base(model="team/Giant", revision="main"))
    says(work, "souffle", "Giant")
    assert (work.forget(HER).tasks, len(harness_of(work).default.routing)) == (2, 2)
    assert bases.recorded_locations(work._store)["0" * 64] == place


def test_no_word_of_pawls_own_in_a_record_is_taken_for_a_users():
    def words_in(kind):
        if get_origin(kind) is Literal:
            return any(isinstance(word, str) for word in get_args(kind))
        return any(map(words_in, get_args(kind)))

    def keys(kind, seen):
        if isinstance(kind, type) and issubclass(kind, Record) and kind not in seen:
            seen.add(kind)
            for key, field in kind.model_fields.items():
                yield from [key] * words_in(field.annotation)
                yield from keys(field.annotation, seen)
        for inner in get_args(kind):
            yield from keys(inner, seen)

    assert set(keys(Harness, set())) <= redaction._FIXED_IN_HARNESSES
    found = pkgutil.walk_packages(improve.__path__, "pawl.improve.")
    names = {each.name for each in found} - {"pawl.improve.settings"}
    kinds = [k for name in names for k in vars(importlib.import_module(name)).values()]
    journalled = [k for k in kinds if getattr(k, "__module__", "") in names]
    own = {key for kind in journalled for key in keys(kind, set())}
    assert {"route", "cause"} <= own <= redaction._FIXED_IN_RECORDS


def serve(workspace, name, said):
    turn = RecordedTurn(
        request=Request(messages=(user(said),)), reply=assistant("{}"), pair="ab4417" * 9
    )
    with closing(TrafficStore(workspace._store.path)) as traffic:
        traffic.add([NewTurn(name, owner(HER), owner(HER), turn)])
        traffic.rate([(name, Feedback(score=1))], has_judge=lambda _: False)
        kept = traffic.get(name)
    with closing(Responses(workspace._store.path)) as responses:
        responses.put(ResponseTurn(name, "", "", owner(HER), 1e12, turn.request.messages))
    return kept


def test_a_text_is_sought_in_what_was_said_and_not_in_roles_or_digests(work, notes):
    serve(work, "one", "where is my parcel")
    serve(work, "two", "I am Stan, in Pakistan")
    says(work, "to Pakistan, for Stan")
    assert work.erase(["Stan", "4417"]).turns == 1
    assert "inside longer words, which go too: Pakistan." in notes.text
    assert (holders(work.path, "Pakistan"), bool(holders(work.path, "my parcel"))) == ([], True)


def test_an_erased_task_takes_the_turn_that_it_was_made_of(work, tmp_path):
    serve(work, "one", "where is my parcel")
    intake.add_to_sets(work._runtime, tasks_of(serve(work, "two", f"is {MARK} far")), None, "file")
    (file := tmp_path / "one.jsonl").write_text(f'{{"input": "is {MARK} far", "target": "{{}}"}}')
    erased = work.erase(data=file)
    assert (erased.tasks, erased.turns, holders(work.path, MARK)) == (1, 1, [])


def test_forgetting_takes_stored_responses_and_the_name_from_keys(work):
    serve(work, "one", f"is {MARK} far")
    keys = Keys(work._store.path)
    hers, his = keys.add("a", ["serve"], HER), keys.add("b", ["serve"], "Bartholomew")
    assert work.forget(HER).keys == 1
    assert (keys.find(hers), keys.find(his).user) == (None, "Bartholomew")
    assert holders(work.path, HER) == holders(work.path, MARK) == []


@pytest.mark.slow
def test_the_successor_of_what_was_turned_back_is_barred_too(post):
    workspace = post("examples")
    turned_back = workspace.resolve("live")
    workspace.rollback()
    assert is_barred(workspace._store, workspace.forget(HER).pairs[turned_back])


@pytest.mark.parametrize(
    ("phrase", "held", "found"),
    [
        ("4417", "pin 4417.", True),
        ("4417", "0" * 30 + "4417" + "f" * 30, False),
        ("4417", "-0.44171", False),
        ("émile zola", "ÉMILE\n ZOLA", True),
        ("émile", '"\\u00c9mile"', True),
    ],
)
def test_the_last_look(tmp_path, phrase, held, found):
    (tmp_path / "file").write_text(held, encoding="utf-8")
    assert list(search.files_with(tmp_path, [phrase])) == ["file"] * found
