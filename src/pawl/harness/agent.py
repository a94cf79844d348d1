"""A specialist at work. Serving, evaluation and training all get their prompts here."""

from collections.abc import Callable, Iterator, Sequence

from pawl.core.episodes import Step
from pawl.core.executors import Dialect, Embedder, Lesson, Prompt
from pawl.core.harness import Example, Model, Specialist
from pawl.core.messages import Call, Message, Request, Tool, assistant, user
from pawl.harness import grammars
from pawl.harness.listing import list_tools
from pawl.harness.neighbours import VOTERS, Index, Neighbours, shortlist
from pawl.harness.quotes import quotable
from pawl.harness.schemas import in_schema_order, standard
from pawl.harness.spelling import read_json, spell_json, speller_for


class Agent:
    def __init__(
        self,
        specialist: Specialist,
        adapter: str | None,
        dialect: Dialect,
        embedders: Callable[[Model], Embedder] | None,
    ) -> None:
        self.specialist = specialist
        self._adapter = adapter
        self._dialect = dialect
        self._speller = speller_for(specialist.spelling, dialect)
        self._native = specialist.spelling == "native" and dialect.calls is not None
        examples = specialist.examples
        self._index = None
        if examples.pool and (examples.shown or specialist.constraint.shortlist):
            model = examples.embedder
            self._index = Index(examples.pool, embedders(model) if embedders and model else None)

    def prompts(self, requests: Sequence[Request], seeds: Sequence[int]) -> list[Prompt]:
        prompts = []
        for request, seed, near in zip(requests, seeds, self._nearest(requests), strict=True):
            messages, tools = self._conversation(request, near)
            grammar = self._grammar(request, near)
            sampling = self.specialist.sampling
            prompts.append(Prompt(messages, sampling, tools, grammar, self._adapter, seed))
        return prompts

    def read(self, request: Request, step: Step) -> Message:
        tools = self._tools(request)
        return self._speller.read(step.text, tools) if tools else assistant(step.text.strip())

    def lessons(self, request: Request, answers: Sequence[Message]) -> Iterator[Lesson]:
        """The prompt that `request` is served with, and each answer as the model writes it."""
        # A task that is in the pool would be its own nearest example.
        near = [n for n in self._nearest([request])[0] if n[0].input != request.user_text()]
        messages, tools = self._conversation(request, near)
        for answer in answers:
            prompt = Prompt(messages, self.specialist.sampling, tools)
            yield Lesson(prompt, self._write(answer, request))

    def example_turns(self, example: Example, tools: tuple[Tool, ...]) -> tuple[Message, Message]:
        question = user(example.input)
        if self._native and example.answer.calls:
            return question, example.answer
        asked = Request(messages=(question,), tools=tools)
        return question, assistant(self._write(example.answer, asked))

    def _tools(self, request: Request) -> tuple[Tool, ...]:
        return request.tools or self.specialist.tools

    def _nearest(self, requests: Sequence[Request]) -> list[Neighbours]:
        if self._index is None:
            return [[] for _ in requests]
        count = max(VOTERS, self.specialist.examples.shown + 1)
        return self._index.nearest([request.user_text() for request in requests], count)

    def _conversation(
        self, request: Request, near: Neighbours
    ) -> tuple[tuple[Message, ...], tuple[Tool, ...]]:
        """The messages, and the tools that the chat template is to list."""
        tools, listing = self._tools(request), self.specialist.listing
        if request.tools and listing in ("none", "names"):
            listing = "signatures"  # No training can have taught a caller's own tools.
        by_template = self._native and listing == "schemas"
        parts = [
            self.specialist.prompt,
            "" if by_template else list_tools(tools, listing, self._speller),
            *(message.content for message in request.messages if message.role == "system"),
        ]
        system = "\n\n".join(part for part in parts if part)
        messages = [Message(role="system", content=system)] if system else []
        for example, _ in reversed(near[: self.specialist.examples.shown]):
            messages += self.example_turns(example, request.tools)
        messages += [self._history(m, tools) for m in request.messages if m.role != "system"]
        return tuple(messages), tools if by_template else ()

    def _history(self, message: Message, tools: Sequence[Tool]) -> Message:
        if self._native:
            return message
        if message.role == "tool":
            return user(f"Tool result:\n{message.content}")
        return assistant(self._speller.write(message.calls, tools)) if message.calls else message

    def _grammar(self, request: Request, near: Neighbours) -> str | None:
        constraint, tools = self.specialist.constraint, self._tools(request)
        if constraint.kind == "labels" and constraint.labels:
            return grammars.for_labels(shortlist(near, constraint.labels, constraint.shortlist))
        if constraint.kind == "json":
            return grammars.for_json(constraint.json_schema)
        if constraint.kind == "tools" and tools:
            markers = self._dialect.markers if self._native else {}
            return grammars.for_calls(tools, constraint, self._speller, markers, quotable(request))
        return None

    def _write(self, answer: Message, request: Request) -> str:
        if answer.calls:
            tools = self._tools(request)
            calls = [_in_reading_order(call, tools, quotable(request)) for call in answer.calls]
            return self._speller.write(calls, tools)
        if self.specialist.constraint.kind == "json":
            try:
                value = read_json(answer.content)
            except ValueError:
                return answer.content
            return spell_json(
                in_schema_order(value, standard(self.specialist.constraint.json_schema))
            )
        return answer.content.strip()


def _in_reading_order(call: Call, tools: Sequence[Tool], said: str) -> Call:
    """Arguments in the order that the user said them: one order to learn, and the easiest."""
    schema = next((standard(tool.parameters) for tool in tools if tool.name == call.name), None)
    arguments = in_schema_order(call.arguments, schema)

    def place(key: str) -> int:
        value = str(arguments[key])
        # As a whole word first: "a" stands inside many.
        found = f" {said} ".find(f" {value} ")
        found = found if found >= 0 else said.find(value)
        return found if found >= 0 else len(said)

    return Call(name=call.name, arguments={k: arguments[k] for k in sorted(arguments, key=place)})
