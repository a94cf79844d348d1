"""What an episode did, in a form that can be changed and played on another task.

An argument that was copied from the user's words is kept as its place in them. So `refund(1234)`
after "Refund order 1234" becomes `refund(5678)` after "Cancel order 5678".
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pawl.agent.schemas import arguments_of, is_text, required_of
from pawl.core.episodes import Episode
from pawl.core.messages import Call, Message, Tool, assistant
from pawl.core.tasks import Task

_NUMBER = re.compile(r"(?<![\w-])(?=[\w-]*\d)\w[\w-]*(?:\.\d+)?")
"""A number, or a code with a digit in it."""
_NAME = re.compile(r"(?<=[\w,] )[A-Z][a-z]+\b")


@dataclass(frozen=True)
class Copied:
    """An argument that is a number or a name in one of the user's messages."""

    pattern: re.Pattern[str]
    back: int | None
    """How many messages before the latest. None: the latest that has a match."""
    place: int
    """Among the pattern's matches in that message."""
    original: Any = field(compare=False)

    def value(self, heard: Sequence[str]) -> Any:
        """Returns what stands in its place in these messages, or the original if nothing does."""
        matches = [self.pattern.findall(text) for text in reversed(heard)]
        try:
            found = next(filter(None, matches), []) if self.back is None else matches[self.back]
            return type(self.original)(found[self.place])
        except (IndexError, ValueError):
            return self.original


@dataclass(frozen=True)
class Action:
    """A call. An argument that was not copied from the user is held as JSON."""

    tool: str
    arguments: tuple[tuple[str, Copied | str], ...]

    @property
    def kind(self) -> tuple[object, ...]:
        """What two actions share if they differ only in what they copy from the user."""
        return self.tool, *(each for each in self.arguments if isinstance(each[1], str))

    def call(self, heard: Sequence[str]) -> Call:
        arguments = {
            name: value.value(heard) if isinstance(value, Copied) else json.loads(value)
            for name, value in self.arguments
        }
        return Call(name=self.tool, arguments=arguments)

    def altered(self, argument: str) -> "Action":
        """Returns the action with another number or text as that argument."""
        values = self.call(()).arguments
        if type(value := values.get(argument)) in (int, float, str):
            values[argument] = f"not {value}" if isinstance(value, str) else values[argument] + 1
        else:
            values.pop(argument, None)
        own = dict(self.arguments) | {argument: json.dumps(values.get(argument))}
        return Action(self.tool, tuple(each for each in own.items() if each[0] in values))

    def with_tool(self, tool: Tool) -> "Action | None":
        """Returns the same action by another tool, or None if that needs other arguments.

        One text that it lacks is filled with a name that the user gave.
        """
        required, given = required_of(tool), dict(self.arguments)
        if len(required) == len(given) == 1:
            given = {required[0]: self.arguments[0][1]}
        lacking = [name for name in required if name not in given]
        if len(lacking) == 1 and is_text(arguments_of(tool).get(lacking[0], {})):
            given[lacking[0]] = Copied(_NAME, None, 0, lacking[0])
        taken = tuple(each for each in given.items() if each[0] in arguments_of(tool))
        return Action(tool.name, taken) if given.keys() >= set(required) else None


@dataclass(frozen=True)
class Turn:
    """The calls that follow one message of the user's, and the words that end them."""

    actions: tuple[Action, ...] = ()
    words: str = ""


@dataclass(frozen=True)
class Plan:
    """An agent's side of an episode."""

    turns: tuple[Turn, ...]

    @classmethod
    def of(cls, task: Task, episode: Episode) -> Self:
        """Keeps the calls that reached the environment, and the words that reached the user."""
        heard, tools = [task.request.user_text()], {tool.name for tool in episode.tools}
        turns, actions, words = [], [], ""
        for event in episode.events:
            if event.call and event.call.name in tools and event.outcome in ("ok", "error"):
                actions.append(_action(event.call, heard))
            elif event.message and not event.depth:
                words = event.message.content
            elif event.kind == "user":
                turns.append(Turn(tuple(actions), words))
                heard.append(event.text)
                actions, words = [], ""
        return cls((*turns, Turn(tuple(actions), episode.answer.content)))

    @classmethod
    def saying(cls, words: str) -> Self:
        """Returns the plan that says these words, and calls nothing."""
        return cls((Turn(words=words),))

    @classmethod
    def calling(cls, tool: Tool, request: str) -> Self | None:
        """Returns the plan that gives a tool the first number of the request, if that will do."""
        if len(required := required_of(tool)) != 1 or not (found := _NUMBER.findall(request)):
            return None
        is_whole = found[0].isdecimal() and not is_text(arguments_of(tool).get(required[0], {}))
        copied = Copied(_NUMBER, 0, 0, int(found[0]) if is_whole else found[0])
        return cls((Turn((Action(tool.name, ((required[0], copied),)),)),))

    @property
    def actions(self) -> tuple[Action, ...]:
        return tuple(action for turn in self.turns for action in turn.actions)

    @property
    def words(self) -> str:
        """The last words, which are those that a scenario's `score` is given."""
        return self.turns[-1].words

    def with_words(self, words: str) -> "Plan":
        return Plan((*self.turns[:-1], replace(self.turns[-1], words=words)))

    def with_actions(self, turn: int, actions: tuple[Action, ...]) -> "Plan":
        turns = list(self.turns)
        turns[turn] = replace(turns[turn], actions=actions)
        return Plan(tuple(turns))

    def changed(self, change: Callable[[Action], Action | None]) -> "Plan":
        """Returns the plan with each action replaced by `change(action)`. None drops it."""
        return Plan(
            tuple(Turn(tuple(filter(None, map(change, t.actions))), t.words) for t in self.turns)
        )

    def without(self, tool: str) -> "Plan":
        return self.changed(lambda action: None if action.tool == tool else action)

    def replies(self, heard: Sequence[str]) -> Iterator[Message]:
        """Yields the agent's replies to a user who says these things."""
        for number, turn in enumerate(self.turns):
            so_far = heard[: number + 1] if number < len(heard) else ()
            yield from (assistant(calls=(action.call(so_far),)) for action in turn.actions)
            yield assistant(turn.words)


def user_messages(task: Task, episode: Episode) -> tuple[str, ...]:
    """Returns all that the user said in an episode."""
    return task.request.user_text(), *(e.text for e in episode.events if e.kind == "user")


def wording(text: str) -> str:
    """Returns a message without its numbers and names."""
    return _NAME.sub("#", _NUMBER.sub("#", text))


def _action(call: Call, heard: Sequence[str]) -> Action:
    def held(value: Any) -> Copied | str:
        for back, text in enumerate(reversed(heard) if type(value) in (str, int, float) else ()):
            for pattern in (_NUMBER, _NAME):
                if str(value) in (found := pattern.findall(text)):
                    return Copied(pattern, back, found.index(str(value)), value)
        return json.dumps(value)

    return Action(
        call.name, tuple((name, held(call.arguments[name])) for name in sorted(call.arguments))
    )
