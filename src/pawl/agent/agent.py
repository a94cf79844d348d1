"""Turns a specialist's harness into prompts and grammars, and the model's output into replies.

Serving, evaluation and training all get their prompts here, so the three cannot drift apart.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

from pawl.agent import grammars
from pawl.agent.builtin_tools import (
    LOAD_SKILL,
    PYTHON,
    REMEMBER,
    SAVE_TOOL,
    SkillLibrary,
    as_tool,
    builtin_tools_of,
)
from pawl.agent.conversation import DERIVED_EVENTS, Conversation, ConversationRules
from pawl.agent.retrieval import ExampleIndex, Neighbours, RidgeIndex, plain_votes, shortlist
from pawl.agent.templates import example_question, filled
from pawl.agent.tool_calls import (
    as_written,
    call_parser_for,
    how_to_call,
    list_tools,
    name_tools,
    without_tool_turns,
)
from pawl.core.episodes import Episode, Event, Step
from pawl.core.executors import Capabilities, Embedder, Prompt, TrainingExample
from pawl.core.harness import (
    Equipment,
    Example,
    Listing,
    ModelRef,
    Overrides,
    Runbook,
    Specialist,
    State,
)
from pawl.core.messages import DECLINE, Message, Request, Tool, assistant, user
from pawl.core.model_output import read_tagged_calls, split_thinking, without_thinking
from pawl.core.quotes import quotable
from pawl.genui.codec import (
    LEGEND,
    click_as_text,
    messages_for_model,
    outline_grammar,
    outline_to_a2ui,
    quotable_text,
)


class Agent:
    """One specialist with its adapter. It holds no conversation, so many can share it."""

    def __init__(
        self,
        specialist: Specialist,
        adapter: str | None,
        dialect: Capabilities,
        embedders: Callable[[ModelRef], Embedder] | None,
        equipment: Equipment | None = None,
    ) -> None:
        self.specialist, self.dialect = specialist, dialect
        self.equipment = equipment or Equipment()
        self.overrides = Overrides()
        """The parameters that a served turn's client has laid over the harness."""
        self.calls_singly = self.equipment.provider.parallel_tool_calls is False
        self.builtin_tools = builtin_tools_of(specialist)
        self.call_parser = call_parser_for(specialist.spelling, dialect)
        self.native = specialist.spelling == "native" and dialect.calls is not None
        self.draws = specialist.constraint.kind == "a2ui"
        self._adapter = adapter
        self._shared = tuple(map(as_tool, specialist.repl.tools))
        examples, skills = specialist.examples, specialist.skills
        finds = examples.pool and (examples.shown or specialist.constraint.shortlist)
        embedder = None
        if embedders and examples.embedder and (finds or skills.library):
            embedder = embedders(examples.embedder)
        index = RidgeIndex if specialist.constraint.votes_by_ridge else ExampleIndex
        self._index = index(examples.pool, embedder) if finds else None
        self.library = SkillLibrary(skills, embedder)

    def with_adapter(self, adapter: str | None) -> Self:
        """Returns the agent with another adapter. The copy shares the index of examples."""
        if adapter == self._adapter:
            return self
        other = copy(self)
        other._adapter = adapter
        return other

    def nearest(self, requests: Sequence[Request]) -> list[Neighbours]:
        """Retrieves the few-shot examples for each request."""
        if self._index is None or not requests:
            return [[] for _ in requests]
        count = self.specialist.examples.shown + 1
        return self._index.nearest([request.user_text() for request in requests], count)

    def allowed_labels(self, near: Neighbours) -> list[str]:
        """Returns the labels that the vote of a request's nearest examples leaves to the model."""
        constraint = self.specialist.constraint
        votes = self._index.votes(near) if self._index else plain_votes(near)
        return shortlist(votes, constraint.labels, constraint.shortlist)

    def begin(self, request: Request, near: Neighbours, real: Sequence[Tool] = ()) -> Conversation:
        """Opens a conversation. `real` are the tools that can be run here.

        A tool that the harness declares replaces the description of the real one of its name.
        """
        tools = request.tools
        if not tools:
            named = {t.name: t for t in (*real, *self._shared, *self.specialist.tools)}
            tools = tuple(tool for name, tool in named.items() if self.equipment.allows(name))
        names = {tool.name for tool in tools}
        tools += tuple(tool for tool in self.builtin_tools if tool.name not in names)
        if self.equipment.provider.tool_choice == "none":
            tools = ()
        listing = self._listing(request)

        def describe(state: State, offered: Sequence[Tool]) -> str:
            shown = "" if self._by_template(listing) else name_tools(offered, listing)
            return "\n".join(part for part in (state.instructions.strip(), shown) if part)

        rules = ConversationRules(self.specialist.runbook, self.library, describe)
        return Conversation(request, tools, rules, near)

    def delegate(self, task: str, parent: Conversation) -> Conversation:
        """Opens a subagent's conversation. Its calls are held to its caller's runbook."""
        tools = tuple(t for t in parent.offered if t.name not in (PYTHON, SAVE_TOOL))
        rules = ConversationRules(Runbook(), self.library, lambda *_: "")
        request = Request(messages=(user(task),), variables=parent.request.variables)
        return Conversation(request, tools, rules, [])

    def prompt(self, conversation: Conversation, seed: int, *, constrained: bool = True) -> Prompt:
        """Builds the next prompt: system message, few-shot examples, conversation and grammar."""
        request, offered = conversation.request, conversation.offered
        listing = self._listing(request)
        by_template = self._by_template(listing)
        if by_template or listing == "none":
            tools = ""
        elif conversation.state:
            tools = how_to_call(self.call_parser)
        else:
            tools = list_tools(offered, listing, self.call_parser)
        said = click_as_text(conversation.said) if self.draws else conversation.said
        template = filled(self.specialist, said, request.variables)
        parts = [
            *template.system,
            self.specialist.prompt,
            LEGEND if self.draws and self.specialist.listing != "none" else "",
            tools,
            self.library.listing(),
            *(message.content for message in request.messages if message.role == "system"),
            *conversation.preface,
        ]
        system = "\n\n".join(part for part in parts if part)
        messages = [Message(role="system", content=system)] if system else []
        for example, _ in reversed(conversation.near[: self.specialist.examples.shown]):
            messages += self.example_turns(example, conversation)
        turns = (
            messages_for_model(conversation.messages()) if self.draws else conversation.messages()
        )
        if not self.native:
            turns = without_tool_turns(turns, conversation.tools, self.call_parser)
        return Prompt(
            (*messages, *template.around(turns)),
            self.specialist.sampling,
            offered if by_template else (),
            grammar_for(self, conversation) if constrained and self.dialect.grammars else None,
            self._adapter,
            seed,
            options=self.equipment.provider.options,
            thinking_tokens=self.specialist.thinking_tokens,
            native_calls=self.native and bool(offered),
            continues=conversation.has_results,
        )

    def prompts(self, requests: Sequence[Request], seeds: Sequence[int]) -> list[Prompt]:
        """Returns the first prompt of each request, as if no tool could be run."""
        each = zip(requests, self.nearest(requests), seeds, strict=True)
        return [self.prompt(self.begin(request, near), seed) for request, near, seed in each]

    def read(self, request: Request, step: Step, tools: Sequence[Tool] | None = None) -> Message:
        """Turns what the model wrote into the reply that is served and scored, without thinking."""
        tools = (request.tools or self.specialist.tools) if tools is None else tools
        cut, text = step.finish == "length", split_thinking(step.text).answer
        if cut and self.dialect.opens_thinking and text == step.text:
            text = ""  # It was cut before the end of the thinking that its template opened.
        reply = self._with_calls(step, text, tools) if tools else assistant(text.strip())
        if self.draws and not reply.calls:
            return assistant(outline_to_a2ui(text, request, cut=cut))
        return reply

    def _with_calls(self, step: Step, answer: str, tools: Sequence[Tool]) -> Message:
        if self.native and not self.dialect.grammars:
            # A server gives its calls apart from the text, so they count wherever thinking ends.
            reply = without_thinking(self.call_parser.read(step.text, tools))
        else:
            reply = self.call_parser.read(answer, tools)
        # A tagged call needs no closing mark, so one that was cut would read as a shorter call.
        if (reply.calls and not reply.content) or step.finish == "length":
            return reply
        return read_tagged_calls(answer, tools) or reply

    def write(self, answer: Message, tools: Sequence[Tool], said: str) -> str:
        """Returns an answer as the model would write it. It is the reverse of `read`."""
        if (decline := self.specialist.constraint.decline) and answer == assistant(DECLINE):
            answer = assistant(decline)  # A row with no call is read as Pawl's own sentence.
        return as_written(answer, tools, said, self.specialist.constraint, self.call_parser)

    def training_examples(
        self, request: Request, answers: Sequence[Message]
    ) -> Iterator[TrainingExample]:
        """Makes a training example of each answer, with the prompt that serves `request`."""
        # A task that is in the pool would be its own nearest example.
        near = [n for n in self.nearest([request])[0] if n[0].input != request.user_text()]
        conversation = self.begin(request, near)
        prompt = replace(self.prompt(conversation, 0, constrained=False), adapter=None)
        said = quotable_text(request) if self.draws else quotable(request)
        for answer in answers:
            yield TrainingExample(prompt, self.write(answer, conversation.tools, said))

    def training_examples_from(self, request: Request, episode: Episode) -> list[TrainingExample]:
        """Makes a training example of each reply in an episode, which any harness may have run."""
        return _replay(self, request, episode)

    def example_turns(self, example: Example, conversation: Conversation) -> tuple[Message, ...]:
        """Returns a few-shot example as the messages that the model reads before a conversation."""
        said = click_as_text(example.input) if self.draws else example.input
        question = example_question(self.specialist, example, said)
        declared = conversation.request.tools or self.specialist.tools
        tools = conversation.tools if example.messages else declared
        between = messages_for_model(example.messages) if self.draws else list(example.messages)
        if not self.native:
            between = without_tool_turns(between, tools, self.call_parser)
        calls, form = example.answer.calls, self.dialect.calls
        # Llama's template takes one call in a turn. As plain text, it can show several.
        as_text = form and calls[1:] and not (form.several_in_a_turn or self.dialect.markers)
        if self.native and calls and not as_text:
            return question, *between, example.answer
        return question, *between, assistant(self.write(example.answer, tools, question.content))

    def missing(self, real: Sequence[Tool]) -> list[str]:
        """Lists the tools and skills that the runbook or a hook names but that do not exist."""
        names = (t.name for t in (*real, *self._shared, *self.specialist.tools))
        there = {*filter(self.equipment.allows, names), *(tool.name for tool in self.builtin_tools)}
        states = self.specialist.runbook.states
        tools = (name for state in states for name in state.tools if name not in there)
        skills = (s.skill for s in states if s.skill and s.skill not in self.library.named)
        hooks = (h for h in self.equipment.hooks if h.event in ("PreToolUse", "PostToolUse"))
        matchers = (h.matcher for h in hooks if h.pattern and not any(map(h.hears, there)))
        return sorted({*tools, *skills, *matchers})

    def _listing(self, request: Request) -> Listing:
        own, listing = self.specialist, self.specialist.listing
        has_tools = own.tools or self.equipment.python or self.equipment.servers
        if own.constraint.kind == "tools" and not has_tools:
            return listing  # It learnt an environment's tools, which only a caller can bring.
        # No training can have taught a caller's own tools.
        return "signatures" if request.tools and listing in ("none", "names") else listing

    def _by_template(self, listing: Listing) -> bool:
        # An endpoint makes calls only of the tools that it is sent.
        at_endpoint = not self.dialect.grammars and listing != "none"
        return self.native and (listing == "schemas" or at_endpoint)


def grammar_for(agent: Agent, conversation: Conversation) -> str | None:
    """Returns the grammar of the model's next reply, or None if it may write anything."""
    constraint, state = agent.specialist.constraint, conversation.state
    tools, words = callable_now(agent, conversation), _text_grammar(agent, conversation)
    speaks = may_speak(agent, conversation)
    if not tools:
        return words
    markers = agent.dialect.markers if agent.native else {}
    invited = agent.overrides.tool_choice == "auto"
    if speaks and not (state or conversation.valid) and constraint.kind != "tools" and not invited:
        # Labels, JSON and surfaces leave room only for calls that lead on to them.
        handed_back = conversation.request.tools or agent.specialist.tools
        if words is None or tools == handed_back:
            return words and grammars.for_words_among_calls(words, agent.call_parser, markers)
    # An agent that has run a tool must be able to stop.
    free = state or invited or constraint.allow_text or conversation.has_results
    free = free or constraint.kind != "tools"
    if constraint.decline.strip() and not (free or words):
        words = grammars.for_labels([constraint.decline.strip()])
    valid = conversation.valid  # It holds for one call only.
    parallel = constraint.parallel_calls and not (agent.calls_singly or valid)
    return grammars.for_calls(
        tools,
        constraint.model_copy(
            update={"allow_text": speaks and bool(free), "parallel_calls": parallel}
        ),
        agent.call_parser,
        markers,
        "\n".join(conversation.quotable),
        words if speaks else None,
        agent.overrides.strict if conversation.request.tools else (),
        valid.arguments if valid else None,
    )


def callable_now(agent: Agent, conversation: Conversation) -> tuple[Tool, ...]:
    """Returns the tools that the runbook, the environment and `tool_choice` allow next."""
    tools, choice = conversation.offered, agent.equipment.provider.tool_choice
    if valid := conversation.valid:
        tools = tuple(tool for tool in tools if valid.allows_tool(tool.name))
    if isinstance(choice, dict) and _tool_choice_applies(agent, conversation):
        function = choice.get("function")
        name = function.get("name") if isinstance(function, dict) else None
        return tuple(tool for tool in tools if tool.name == name) or tools
    return tools


def may_speak(agent: Agent, conversation: Conversation) -> bool:
    """Whether the next reply may be text, or must be a tool call."""
    choice = agent.equipment.provider.tool_choice
    if conversation.valid and conversation.valid.must_act and callable_now(agent, conversation):
        return False
    insists = choice not in (None, "auto", "none")
    if insists and conversation.offered and _tool_choice_applies(agent, conversation):
        return False
    return conversation.state is None or conversation.state.may_speak


def _tool_choice_applies(agent: Agent, conversation: Conversation) -> bool:
    """A harness's `tool_choice` is for the user's turn, and a caller's for this one request."""
    return not conversation.has_results if agent.overrides.tool_choice else conversation.opens_turn


def _text_grammar(agent: Agent, conversation: Conversation) -> str | None:
    """Returns the grammar of an answer that is not a call, or None for any text."""
    constraint, state = agent.specialist.constraint, conversation.state
    if state and state.replies:
        return grammars.for_labels(state.replies)
    if agent.overrides.schema is not None:
        return grammars.for_exact_json(agent.overrides.schema)
    if constraint.kind == "labels" and constraint.labels:
        return grammars.for_labels(agent.allowed_labels(conversation.near))
    if constraint.kind == "a2ui":
        return outline_grammar(
            constraint.quoted, "\n".join(map(click_as_text, conversation.quotable))
        )
    return grammars.for_json(constraint.json_schema) if constraint.kind == "json" else None


def _replay(agent: Agent, request: Request, episode: Episode) -> list[TrainingExample]:
    """Replays an episode's events to rebuild the prompt of each reply.

    Under the episode's own harness these are exactly the prompts that were served. Another harness
    leaves out the calls of tools that it lacks, and can learn nothing from an episode that worked
    in a REPL if it has none.
    """
    if not episode.steps:
        return []
    main = sub = agent.begin(request, agent.nearest([request])[0], episode.tools)
    absent = {LOAD_SKILL, PYTHON, REMEMBER, SAVE_TOOL} - {tool.name for tool in main.tools}
    if PYTHON in absent and any(event.from_code or event.depth for event in episode.events):
        return []
    examples: list[TrainingExample] = []
    for event in episode.events or (Event(kind="reply", message=episode.answer),):
        if event.kind == "routed":
            break  # What follows was another specialist's work, or rests on it.
        if event.kind in DERIVED_EVENTS or (event.call and event.call.name in absent):
            continue
        if event.kind == "subagent":
            sub = agent.delegate(event.text, main)
        thinking = ""
        if (message := event.message) is not None:
            calls = tuple(call for call in message.calls if call.name not in absent)
            if message.calls and not calls:
                continue
            message = message.model_copy(update={"calls": calls})
            step = episode.steps[event.step]
            main.valid = step.valid
            example = reply_example(agent, sub if event.depth else main, message, step)
            examples.append(replace(example, follows=bool(examples)))
            event, thinking = event.model_copy(update={"message": message}), step.thinking
        if event.depth:
            sub.add(event.model_copy(update={"depth": 0}), thinking)
        main.add(event, thinking)
    return examples


def reply_example(
    agent: Agent, conversation: Conversation, message: Message, step: Step
) -> TrainingExample:
    """Makes the example of one reply. It keeps the sampled tokens if they still read as that."""
    prompt = agent.prompt(conversation, 0)
    read = agent.read(conversation.request, step, conversation.tools)
    if step.text and read.text() == message.text() and len(read.calls) == len(message.calls):
        return TrainingExample(prompt, step.text, sampled=step, thinking=step.thinking)
    said = "\n".join(conversation.quotable)
    written = agent.write(message, conversation.tools, said)
    return TrainingExample(prompt, written, thinking=step.thinking)
