"""How well turns are routed.

    python examples/mixture/tasks.py DATA TASKS
    python -m benchmarks.routing DATA TASKS [--split val] [--only four tools clinc described words]

DATA holds clinc150/, snips/ and bfcl/. With `--split val` no test row is routed, and nothing is
saved. BFCL has no such split, so a fixed half of its rows serves for each. `words` is CLINC150
without an embedder, as on the light install. The other parts have the router that Pawl chooses.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks import records
from benchmarks.routing_talk import conversations
from pawl import Workspace
from pawl.agent.routing.router import Router
from pawl.core.harness import Harness, Sampling, Specialist
from pawl.core.messages import Request, Tool, assistant, user
from pawl.core.record import Json
from pawl.core.tasks import Task
from pawl.improve.routing import examples_from
from pawl.project import owners
from pawl.project.sets import load_set
from pawl.project.specialists import with_routing_examples

FOUR = ("chat", "agent", "coding", "genui")
CONVERSATIONS = 1000
# Model-written, from the names of each domain's intents.
DESCRIPTIONS = {
    "banking": "Bank accounts: balances, transfers, bills, transactions, fraud and checks.",
    "credit_cards": "Credit cards: limits, rewards, APR, credit score, lost or declined cards.",
    "kitchen_and_dining": "Cooking and dining: recipes, ingredients, nutrition and restaurants.",
    "home": "Home life: music, shopping lists, to-do lists, reminders, calendar and orders.",
    "auto_and_commute": "Cars and commuting: traffic, directions, gas, tires, oil and rides.",
    "travel": "Travel: flights, hotels, luggage, visas, vaccines, translation and currency.",
    "utility": "Utilities: time, alarms, timers, weather, calls, texts, spelling and sums.",
    "work": "Work: paid time off, meetings, payday, taxes, insurance and retirement plans.",
    "small_talk": "Small talk: greetings, jokes, fun facts and questions about the assistant.",
    "meta": "The assistant's settings: voice, name, language, volume, speed; yes, no and cancel.",
}

Rows = Mapping[str, Sequence[Request]]


def asked(text: str) -> Request:
    return Request(messages=(user(text),))


def accuracy(router: Router, rows: Rows) -> Json:
    """An unsure turn is right only if the default specialist is its own."""
    went = {name: Counter(r.specialist for r in router.routes(own)) for name, own in rows.items()}
    return {
        "turns": sum(map(len, rows.values())),
        "accuracy": sum(went[name][name] for name in rows) / sum(map(len, rows.values())),
        "by_specialist": {name: went[name][name] / len(rows[name]) for name in rows},
    }


def in_conversations(router: Router, rows: Rows, split: str) -> Json:
    """The router is told nothing of who answered before, so that its errors carry on."""
    texts = {n: [r.user_text() for r in own if len(r.messages) == 1] for n, own in rows.items()}
    right, alone = defaultdict(list), []
    for turns in conversations(texts, split, CONVERSATIONS):
        messages = [m for text, _, _ in turns for m in (user(text), assistant("All right."))]
        requests = [Request(messages=tuple(messages[: 2 * n + 1])) for n in range(len(turns))]
        for (text, name, kind), route in zip(turns, router.routes(requests), strict=True):
            right[kind].append(route.specialist == name)
            alone.append(router.route(asked(text)).specialist == name)
    return {
        "turns": len(alone),
        "accuracy": fmean(each for kind in right.values() for each in kind),
        "by_kind": {kind: fmean(each) for kind, each in right.items()},
        "last_turn_alone": fmean(alone),
    }


class Clinc:
    """The default specialist has no examples, so whatever is out of scope should fall to it."""

    def __init__(self, data: Path, split: str) -> None:
        rows = json.loads((data / "clinc150" / "data_full.json").read_text())
        intents = json.loads((data / "clinc150" / "domains.json").read_text())

        def part(name: str, domain: str) -> list[Request]:
            return [asked(text) for text, intent in rows[name] if intent in intents[domain]]

        self.split = split
        self.held = {domain: part(split, domain) for domain in intents}
        outside = rows["oos_test"] if split == "test" else rows["oos_val"] + rows["oos_train"]
        self.outside = [asked(text) for text, _ in outside]
        self.examples = {
            domain: examples_from(Task(request=each) for each in part("train", domain))
            for domain in intents
        }

    def router(self, workspace: Workspace, described: str = "") -> Router:
        """Returns the router that these specialists get when they join a pair."""
        parts = [Specialist(name="default", sampling=Sampling())]
        for name, examples in self.examples.items():
            own = (
                {"description": DESCRIPTIONS[name]} if name == described else {"routing": examples}
            )
            parts.append(Specialist(name=name, sampling=Sampling(), **own))
        runtime, harness = workspace._runtime, Harness(model="", specialists=tuple(parts))
        return Router(with_routing_examples(runtime, harness), runtime.models.embedder, None)

    def measure(self, whole: Router) -> Json:
        began = time.process_time()
        _ = whole.head
        found = {"fit_seconds": time.process_time() - began} | accuracy(whole, self.held)
        found["out_of_scope_recall"] = accuracy(whole, {"default": self.outside})["accuracy"]
        found["conversations"] = in_conversations(whole, self.held, self.split)
        return found

    def one_by_its_description(self, workspace: Workspace) -> Json:
        routers = ((name, self.router(workspace, name)) for name in [*self.held][::3])
        shares = {name: accuracy(router, self.held)["by_specialist"] for name, router in routers}
        return {
            "its_own": fmean(each[name] for name, each in shares.items()),
            "the_others": fmean(s for n, each in shares.items() for o, s in each.items() if o != n),
        }


def by_words(router: Router) -> Router:
    routing = router.harness.router.model_copy(update={"embedder": None})
    return Router(router.harness.model_copy(update={"router": routing}), None, None)


def callers(data: Path, split: str) -> list[Request]:
    """Returns BFCL's simple requests, each with its own tool. No specialist has seen their like."""
    lines = (data / "bfcl" / "BFCL_v4_simple_python.json").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in random.Random(0).sample(lines, len(lines))]
    half = len(rows) // 2
    return [
        Request(
            messages=(user(row["question"][0][-1]["content"]),),
            tools=tuple(Tool(**function) for function in row["function"]),
        )
        for row in (rows[:half] if split == "test" else rows[half:])
    ]


def with_own_tools(router: Router, own: Sequence[Request], rows: Rows) -> Json:
    """A client sends its tools with every turn, so the others' turns get five of them too."""
    chance, tools = random.Random(0), [tool for request in own for tool in request.tools]
    others = {
        name: [r.model_copy(update={"tools": tuple(chance.sample(tools, 5))}) for r in rows[name]]
        for name in rows
        if name != "agent"
    }
    bare = [request.model_copy(update={"tools": ()}) for request in own]
    return {
        "turns": len(own),
        "reach_the_agent": accuracy(router, {"agent": own})["accuracy"],
        "with_the_tools_unread": accuracy(router, {"agent": bare})["accuracy"],
        "others_with_tools": accuracy(router, others),
    }


def four_specialists(folder: Path, data: Path, tasks: Path) -> Workspace:
    first, *others = FOUR
    made = Workspace.init(folder, tasks / "chat.jsonl", specialist=first)
    for name in others:
        tools = data / "snips" / "tools.json" if name == "agent" else None
        made.add_tasks(tasks / f"{name}.jsonl", specialist=name, tools=tools)
    return made


def held_out(workspace: Workspace, tasks: Path, split: str) -> Rows:
    if split == "val":
        found = owners.by_owner(load_set(workspace._store, "dev"), FOUR[0])
    else:
        found = {n: workspace._read(tasks / "test" / f"{n}.jsonl", None, None, n) for n in FOUR}
    return {name: [task.request for task in found[name]] for name in FOUR}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parts = ("four", "tools", "clinc", "described", "words")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    given = parser.parse_args()
    file = records.RESULTS / "routing.json"
    result = json.loads(file.read_text()) if file.exists() and given.split == "test" else {}
    result = {name: result[name] for name in parts if name in result}
    with tempfile.TemporaryDirectory() as folder:
        workspace = four_specialists(Path(folder) / "four", given.data, given.tasks)
        rows, runtime = held_out(workspace, given.tasks, given.split), workspace._runtime
        router = runtime.mixture(workspace.resolve("live")).router
        routers = {"meaning": router, "words": by_words(router)}
        clinc, own = Clinc(given.data, given.split), callers(given.data, given.split)
        measures: dict[str, Callable[[], Json]] = {
            "four": lambda: {
                kind: accuracy(each, rows)
                | {"conversations": in_conversations(each, rows, given.split)}
                for kind, each in routers.items()
            },
            "tools": lambda: {kind: with_own_tools(r, own, rows) for kind, r in routers.items()},
            "clinc": lambda: clinc.measure(clinc.router(workspace)),
            "described": lambda: clinc.one_by_its_description(workspace),
            "words": lambda: clinc.measure(by_words(clinc.router(workspace))),
        }
        for part in (part for part in parts if part in given.only):
            result[part] = measures[part]()
            print(part, json.dumps(result[part], indent=1), flush=True)
            if given.split == "test":
                records.save("routing", result)
        workspace.close()


if __name__ == "__main__":
    main()
