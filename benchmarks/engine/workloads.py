"""The work that every side is given, as token ids. Each round has work of its own."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pawl.agent.agent import Agent
from pawl.core.messages import Message, user
from pawl.core.tasks import Task
from pawl.engine.chat import ChatTokenizer
from pawl.improve.first_harness import first_specialist
from pawl.tasks.readers.messages import read_tools
from pawl.tasks.readers.task_files import read_tasks

ROUNDS = 4
BATCH = 16
"""Rows for each optimiser step, on every side."""

Row = tuple[list[int], list[int]]


@dataclass(frozen=True)
class Setup:
    base: Path
    adapters: list[Path]
    scratch: Path
    threads: int
    peer_dtype: str
    on_gpu: bool = False


@dataclass(frozen=True)
class Generate:
    """Every side writes exactly `new_tokens` for each sample, so that all do the same work."""

    prompts: list[list[int]]
    new_tokens: int
    samples: int = 1
    temperature: float = 0.0


@dataclass(frozen=True)
class Train:
    rows: list[Row]
    """Prompts with their completions."""


Work = Generate | Train


def attempts(data: Path, chat: ChatTokenizer) -> list[Work]:
    """24 new tokens is the mean length of a call."""
    tasks = read_tasks(data / "snips" / "train.jsonl").tasks[: 32 * ROUNDS]
    tools = read_tools(data / "snips" / "tools.json")
    rounds: list[Work] = []
    for n in range(ROUNDS):
        # The prompt differs from round to round, so that no side begins with a warm cache.
        first = first_specialist("a", tasks, "tool-call", prompt=f"{n}.", tools=tools, schema=None)
        requests = [task.request for task in tasks[n::ROUNDS]]
        prompts = Agent(first, None, chat.dialect, None).prompts(requests, [0] * len(requests))
        ids = [chat.prompt_ids(prompt.messages, ()) for prompt in prompts]
        rounds.append(Generate(ids, 24, samples=4, temperature=1.0))
    return rounds


def unrelated(count: int, length: int, new_tokens: int) -> list[Work]:
    chance = random.Random(f"{count} {length}")
    return [
        Generate([_noise(chance, length) for _ in range(count)], new_tokens) for _ in range(ROUNDS)
    ]


def banking(data: Path, chat: ChatTokenizer, count: int, prefix: int = 0) -> list[Work]:
    """`count` rows, shared out over the rounds. `prefix`: the tokens of a system prompt."""
    tasks = read_tasks(data / "banking77" / "train.csv").tasks
    labels = " ".join(sorted({task.references[0].content for task in tasks}))
    text = chat.text(chat.reply_ids(labels)[:prefix])
    system = [Message(role="system", content=text)] if prefix else []
    rows = labelled_rows(tasks, count, chat, system)
    return [Train(rows[n::ROUNDS]) for n in range(ROUNDS)]


def labelled_rows(
    tasks: Sequence[Task], count: int, chat: ChatTokenizer, system: Sequence[Message]
) -> list[Row]:
    """Draws `count` tasks, and gives each one's prompt with its label as the completion."""
    return [
        (
            chat.prompt_ids([*system, user(task.request.user_text())], ()),
            [*chat.reply_ids(task.references[0].content), chat.end_of_turn],
        )
        for task in random.Random(0).sample(tasks, count)
    ]


def _noise(chance: random.Random, length: int) -> list[int]:
    return [chance.randrange(1000, 20000) for _ in range(length)]
