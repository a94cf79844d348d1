"""The other forms of a scenario: JSON Schema tools, messages, async methods, a range of reward."""

import asyncio
import sqlite3
import sys

import pytest

from pawl import Workspace
from pawl.core.awaiting import awaited
from pawl.core.errors import InputError, OutageError
from pawl.core.messages import assistant
from pawl.core.tasks import Scenario
from pawl.rollout.demonstrations import play_solution, tools_of
from pawl.rollout.episode import score_of, users_code
from pawl.tasks.environments import TaskSampler, load_environment
from tests.rollout.acting import outcomes, play

DESK = """\
import asyncio
from pawl import Scenario

CENTS = {"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}

class Desk(Scenario):
    def __init__(self, seed, difficulty):
        self.paid, self.client = [], None
        self.request = [
            {"role": "system", "content": "Pay what is owed."},
            {"role": "user", "content": "Hello."},
            {"role": "assistant", "content": "What do we owe?"},
            {"role": "user", "content": f"Pay me {seed % 50} cents."},
        ]
        self.tools = [
            {"type": "function", "function": {"name": "pay", "parameters": CENTS}},
            {"name": "total", "description": "What was paid."},
        ]

    async def ask(self, text):
        if self.client is None:
            server = await asyncio.start_server(self.echo, "127.0.0.1", 0)
            self.client = server, *await asyncio.open_connection(*server.sockets[0].getsockname())
        self.client[2].write(f"{text}\\n".encode())
        return (await self.client[1].readline()).decode().strip()

    async def echo(self, reader, writer):
        while line := await reader.readline():
            writer.write(line)
        writer.close()

    async def call_tool(self, name, arguments):
        if name == "pay":
            self.paid.append(int(await self.ask(arguments.pop("cents"))))
        return {"total": 100 // sum(self.paid)}

    async def reply(self, answer):
        return await self.ask("Thanks.") if answer == "Paid." else None

    async def solution(self):
        return [{"name": "pay", "arguments": {"cents": 7}}, "Paid."]

    async def score(self, answer):
        return await self.ask(self.paid) == "[7]"

    async def close(self):
        if self.client:
            self.client[2].write_eof()
            await self.client[1].read()
            self.client[2].close()
            self.client[0].close()
            await self.client[0].wait_closed()
            print("hung up")
"""
REPLIES = ["total", "pay\ncents: many", "pay\ncents: 7", "Paid.", "Bye."]


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def made(old="", new=""):
        (tmp_path / "env.py").write_text(DESK.replace(old, new))
        return load_environment("env.py:Desk", tmp_path)

    return made


def test_an_async_scenario_with_schemas_and_messages_keeps_its_connection(load, capsys):
    world = load()
    judged, prompts = play(REPLIES, world.task(7, 1), world=world)
    assert (judged.score, capsys.readouterr().err) == (1, "hung up\n")
    assert outcomes(judged) == [("total", "error"), ("pay", "invalid"), ("pay", "ok")]
    *_, paid = (event for event in judged.episode.events if event.call)
    assert (paid.call.arguments, paid.text) == ({"cents": 7}, '{"total": 14}')
    system, *said = prompts[0].messages
    assert "Pay what is owed." in system.content and "What was paid." in system.content
    assert [each.content for each in said] == ["Hello.", "What do we owe?", "Pay me 7 cents."]
    assert prompts[-1].messages[-1].content == "Thanks."
    assert play_solution(world, world.task(7, 1)).score == 1


def test_it_also_runs_where_the_caller_has_an_event_loop(load):
    async def notebook():
        return play(REPLIES, world.task(7, 1), world=world)[0].score

    world = load()
    assert asyncio.run(notebook()) == 1


def test_a_coroutine_runs_in_the_callers_thread_and_ends_at_its_time_limit():
    database, steps = sqlite3.connect(":memory:"), []

    async def slow():
        steps.append(database.execute("select 1").fetchone())
        await asyncio.sleep(0.2)
        steps.append("went on")

    with pytest.raises(OutageError, match="ran for over"), users_code("to score", 0.1):
        awaited(slow())
    awaited(asyncio.sleep(0.2))
    database.close()
    assert steps == [(1,)]


def test_a_model_that_plays_the_user_hears_the_conversation_so_far(load):
    world = load("class Desk(Scenario):", "class Desk(Scenario):\n    persona = 'Be owed.'")
    _, prompts = play(["No.", "DONE"], world.task(7, 1), world=world)
    assert [(m.role, m.content) for m in prompts[1].messages[2:]] == [
        ("assistant", "Hello."),
        ("user", "What do we owe?"),
        ("assistant", "Pay me 7 cents."),
        ("user", "No."),
    ]


def test_messages_tell_tasks_apart_and_an_edit_to_any_is_refused(load):
    tasks = TaskSampler(load(), 0).draw("practice", 20)
    assert len(tasks) == 20
    with pytest.raises(InputError, match="another request"):
        load("Pay what is owed.", "Pay nothing.").open(tasks[0])


@pytest.mark.parametrize(
    ("old", "new", "cause", "line"),
    [
        ("def call_tool", "def run", "no call_tool", None),
        ('"name": "total"', '"name": "pay"', "two tools named 'pay'", None),
        ('"name": "total"', '"title": "total"', "gives the tool {'title'", 7),
        (": CENTS", ": CENTS['properties']", "not the JSON Schema of an object", 7),
        ('["cents"]}', '"cents"}', "pay parameters that are not a valid JSON Schema", 7),
        ('"user", "content": f', '"assistant", "content": f', "does not end with words", None),
        ('"system"', '"boss"', "unknown role", None),
        ("self.paid, ", "self.reward_range = (1, 1); self.paid, ", "reward_range", None),
        ("self.paid, ", "self.reward_range = (0, 1e999); self.paid, ", "not a finite", None),
        (
            "self.paid, ",
            "self.valid_actions = [{'name': 'pay'}]; self.paid, ",
            "not a method",
            None,
        ),
        ("if self.client:", "if self.client[0]:", "close raised TypeError", 47),
    ],
)
def test_a_faulty_scenario_is_named_with_its_place(load, old, new, cause, line):
    world = load(old, new)
    with pytest.raises(InputError, match=cause) as raised:
        tools_of(world, world.task(0, 1))
    assert raised.value.file.endswith("env.py") and raised.value.line == line


class Ranged(Scenario):
    def __init__(self, reward, reward_range):
        self.reward, self.reward_range = reward, reward_range

    def score(self, answer):
        return self.reward


@pytest.mark.parametrize(
    ("reward", "stated", "score"),
    [(-1, (-1, 3), 0), (0, (-1, 3), 0.25), (3, (-1, 3), 1), (0.1 + 0.2, (0, 0.3), 1)],
)
def test_a_reward_is_scaled_from_its_range(reward, stated, score):
    assert score_of(Ranged(reward, stated), assistant()) == score


@pytest.mark.parametrize("reward", [3.01, -2, False, float("nan"), "1", None, 10**400])
def test_a_reward_outside_its_range_is_an_error(reward):
    with pytest.raises(InputError, match=r"(?s)forms.py, line \d+: Ranged.score gave.*-1 to 3"):
        score_of(Ranged(reward, (-1, 3)), assistant())


def test_lists_that_are_called_done_and_actions_neither_end_nor_limit_an_episode(load):
    world = load("= [], None", "= [], None; self.done = self.actions = self.paid")
    judged, _ = play(REPLIES, world.task(7, 1), world=world)
    assert (judged.score, judged.episode.ending) == (1, "answered")


@pytest.mark.slow
def test_a_chat_has_the_scenarios_system_message(load, script, empty_model, tmp_path):
    load()
    script.reply = lambda prompt: str("Pay what is owed." in prompt.messages[0].content)
    given = {"env": f"{tmp_path / 'env.py'}:Desk", "base": empty_model, "draw": 6}
    with Workspace.init(tmp_path / "w", **given) as workspace, workspace.chat() as chat:
        assert chat.say("Hello.").message.content == "True"
