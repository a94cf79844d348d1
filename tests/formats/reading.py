"""What an unpacked specimen holds, as JSON. A specimen keeps the reading of its own release.

Defaults are spelt out, so that a changed one shows. Prose that is worded on reading is left out.
"""

from contextlib import closing

from pydantic_core import to_jsonable_python

from pawl import Workspace
from pawl.backends.endpoint.spending import Spending
from pawl.core.digests import digest_bytes
from pawl.online.traffic import TrafficStore
from pawl.pipeline import calibrate
from pawl.pipeline.regression import read_regression
from pawl.project import plans, sets
from pawl.project.config import CONFIG, Config, read_toml
from pawl.project.memory import read_snapshot
from pawl.project.trust import read_private
from pawl.serving.responses import Responses
from tests.formats import own_code
from tests.scripted import Notes, harness_of


def read(root):
    with Workspace(root / "shop") as shop, Workspace(root / "desk") as desk:
        found = {
            "shop": _history(shop) | _served(shop) | _files(shop),
            "desk": _history(desk) | _endpoint(desk),
            "registry": Workspace.published(root / "registry"),
        }
        if (imported := root / "imported.txt").exists():
            found["imported"] = harness_of(shop, imported.read_text())
    for name in own_code.NAMES:
        if (root / name).exists():
            with Workspace(root / name) as work:
                found[name] = _history(work)
    return to_jsonable_python(found)


def _history(work):
    store, log = work._store, work.log()
    pairs = dict.fromkeys([*(row.pair for row in log), work.resolve("live")])
    contract = work.contract()
    return {
        "status": work.status(),
        "log": log,
        "ledger": store._ledger.entries(),
        "head": store.history.head(),
        "plan": plans.unfinished(store),
        "pairs": {pair: _pair(work, pair) for pair in pairs},
        "folder": work._folder.read(),
        "tasks": {name: {t.id: t for t in sets.load_set(store, name)} for name in sets.NAMES},
        "episodes": list(work.episodes()),
        "contract": contract.model_dump(exclude={"history": {"__all__": {"changes"}}}),
    }


def _pair(work, pair):
    shown = work.show(pair)
    adapters = map(work._store.get_adapter, work._pairs.get(pair).adapters.values())
    return {
        "base": shown.base,
        "verdicts": shown.verdicts,
        "harness": harness_of(work, pair),
        "adapters": [[each.config, digest_bytes(each.weights)] for each in adapters],
        "why": work.why(pair).model_dump(exclude={"changes"}),
    }


def _served(work):
    with closing(TrafficStore(work._store.path)) as traffic:
        turns = list(traffic.where("1"))
    with closing(Responses(work._store.path)) as responses:
        kept = [found._asdict() for turn in turns if (found := responses.get(turn.id))]
    return {
        "traffic": work.traffic().model_dump(exclude={"waiting"}),
        "turns": turns,
        "responses": kept,
        "canary": work.canary(),
        "keys": work.keys(),
        "memory": work.memory(),
        "personal": work.personal(),
        "private": read_private(work._store.path),
    }


def _files(work):
    data = read_toml(work.path / CONFIG, Config).data
    return {
        "data": data,
        "regression": read_regression(work.path / "regression.jsonl", data, Notes()),
        "snapshot": read_snapshot(work.path.parent / "snapshot.json"),
    }


def _endpoint(work):
    names = read_toml(work.path / CONFIG, Config).endpoints
    return {
        "spent": {name: Spending(work._store.path, name).spent() for name in names},
        "cases": calibrate.kept_cases(work._store, "default"),
    }
