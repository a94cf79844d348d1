"""The CPU of 32 episodes at once through `--app`, against the same calls in Pawl's own loop.

    python -m benchmarks.app_overhead DATA WORK

Each example application is run, and then the calls that it made are sent through the turn loop in
this process, an episode's in their order. The model is loaded anew, and warmed up, before each arm.
The application's arm counts every process, from the start of the first to the end of the last.
"""

import argparse
import csv
import json
import resource
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.app_learning import TRIAGE, triage_workspace
from benchmarks.records import save
from benchmarks.shop import SHOP
from pawl import Workspace
from pawl.agent.app_calls import answer_call, calls_in
from pawl.agent.scheduler import Work, ask, run_all
from pawl.agent.turns import TurnRequest
from pawl.core.episodes import Episode
from pawl.core.executors import Prompt
from pawl.core.harness import Sampling
from pawl.core.messages import user
from pawl.project.sets import load_set

AT_ONCE = 32
EPISODES = {"triage": 512, "faq": 256, "shop_agent": 64}


def cpu() -> tuple[float, float]:
    """Returns the seconds of this process, and of the children that have ended."""
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return own.ru_utime + own.ru_stime, children.ru_utime + children.ru_stime


def timed(workspace: Workspace, work: Callable[[], Any]) -> tuple[Any, float, float]:
    executor = workspace._runtime.models.executor
    executor.unload()
    list(ask(executor, [Prompt((user("Hello"),), Sampling(max_tokens=8), grammar='start: "a"')]))
    before = cpu()
    result = work()
    return result, *(after - was for after, was in zip(cpu(), before, strict=True))


def compare(workspace: Workspace, count: int) -> dict[str, Any]:
    runtime, pair = workspace._runtime, workspace.resolve("live")
    tasks = load_set(runtime.store, "practice")[:count]
    runtime.store.drop_derived()

    def through_the_app() -> list[Episode]:
        played = runtime.runner("episodes").run(pair, tasks, "Through the application")
        runtime._applications.close()
        return [each.episode for each in played]

    def calls(episode: Episode) -> Work[int]:
        tokens = 0
        for call in calls_in(episode):
            order = TurnRequest(call.request, overrides=call.overrides)
            finished = yield from answer_call(runtime.mixture(pair), pair, order)
            tokens += finished.prompt_tokens + finished.reply_tokens
        return tokens

    def in_process(episodes: Sequence[Episode]) -> int:
        return sum(run_all(runtime.models.executor, map(calls, episodes), AT_ONCE))

    episodes, in_pawl, in_workers = timed(workspace, through_the_app)
    tokens, own, _ = timed(workspace, lambda: in_process(episodes))
    return {
        "episodes": len(episodes),
        "calls": sum(len(each.steps) for each in episodes),
        "tokens": {"app": sum(each.tokens for each in episodes), "own": tokens},
        "seconds": {"app: Pawl": in_pawl, "app: its processes": in_workers, "own": own},
        "ratio": (in_pawl + in_workers) / own,
    }


def example(name: str, work: Path, **options: Any) -> Workspace:
    app = Path(shutil.copytree(TRIAGE.with_name(name), work / name))
    return Workspace.init(
        work / "w", app=f"{app}/app.py:answer", prompts=app / "prompts", **options
    )


def faq_workspace(work: Path) -> Workspace:
    """The example's questions, each from twelve numbered customers."""
    work.mkdir(parents=True)
    with (TRIAGE.with_name("faq") / "questions.csv").open(encoding="utf-8") as read:
        head, *rows = csv.reader(read)
    with (data := work / "questions.csv").open("w", encoding="utf-8", newline="") as written:
        more = ([f"{q} (customer {n}{m})", *r] for n, (q, *r) in enumerate(rows) for m in range(12))
        csv.writer(written).writerows([head, *more])
    return example("faq", work, data=data, checker="exact", app_files=[work / "faq" / "pages.json"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="A new folder.")
    parser.add_argument("--apps", nargs="+", default=list(EPISODES))
    given, result = parser.parse_args(), {}
    makers = {
        "triage": lambda work: triage_workspace(given.data, work, 0),
        "faq": faq_workspace,
        "shop_agent": lambda work: example(
            "shop_agent", work, env=f"{SHOP}/shop.py:Shop", max_tokens=64
        ),
    }
    for name in given.apps:
        with makers[name](given.work / name) as workspace:
            result[name] = compare(workspace, EPISODES[name])
        print(name, json.dumps(result[name]), flush=True)
    save("app-overhead", result)


if __name__ == "__main__":
    main()
