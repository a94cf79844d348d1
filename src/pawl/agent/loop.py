"""The turn loop: the model writes, its tool calls are run, and it writes again until it answers.

The gate, the learner, `pawl chat` and the server all run this one loop, so what was gated is what
is served. Start at `AgentLoop.turn`. `ToolDispatcher`, below it, runs a single tool call.

The loop is a generator (see `scheduler.Work`): it yields each prompt or future that it waits for.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pawl.agent import overrides
from pawl.agent.agent import Agent, may_speak
from pawl.agent.builtin_tools import (
    LOAD_SKILL,
    PYTHON,
    REMEMBER,
    SAVE_TOOL,
    SUBAGENT,
    as_tool,
    skill_text,
)
from pawl.agent.conversation import (
    SUMMARY_TOKENS,
    Conversation,
    calls_until_exit,
    extract_summary,
    not_yet_message,
    summary_request,
)
from pawl.agent.repl import Interpreter, as_call
from pawl.agent.retrieval import MAX_MEMORY, Neighbours, recall
from pawl.agent.scheduler import Work
from pawl.agent.schemas import argument_error
from pawl.agent.streaming import DeltaEmitter, may_show_thinking, settled_text
from pawl.agent.tool_calls import LineCallParser
from pawl.agent.tools import actions
from pawl.agent.tools.toolbox import HookDecision, ToolPolicy, ToolResult, unknown
from pawl.core.digests import digest
from pawl.core.episodes import CallOutcome, Ending, Episode, Event, Finish, Step
from pawl.core.executors import ALL_SAMPLING, Prompt
from pawl.core.harness import HookEvent, Sampling, SavedTool
from pawl.core.messages import Call, Message, Request, Tool, assistant, valid_text
from pawl.core.model_output import before_stop, split_thinking
from pawl.core.users import MemorySnapshot
from pawl.sandbox.results import HostCall

_BLOCKED = "A hook blocked this call."
_MAX_CALLS_FROM_CODE = 1000
"""Tool calls that code in the REPL may make in one turn."""
_MAX_NESTED_TOOLS = 3

_Dispatched = tuple[ToolResult, CallOutcome]


@dataclass(frozen=True)
class EpisodeOptions:
    """What may differ between two episodes of one agent on one request."""

    seed: int = 0
    snapshot: MemorySnapshot = MemorySnapshot()  # noqa: RUF009 (it is frozen)
    sampling: Sampling | None = None
    """Replaces the harness's own sampling."""
    avoid: Sequence[Episode] = ()
    """Earlier rollouts of the same task, which differ only in their last step. This one replays the
    steps before that with no model, and then writes a reply that none of them wrote."""
    watch: Callable[[Event], None] | None = None
    """Called with each event as it happens."""
    pin: str = ""
    """The specialist that must answer. If it is empty, the router chooses."""


class TurnStoppedError(Exception):
    """A limit or the environment ended the turn. `AgentLoop.ending` says which."""


class AgentLoop:
    """Runs one specialist's turns in one conversation."""

    def __init__(
        self,
        agent: Agent,
        request: Request,
        near: Neighbours,
        policy: ToolPolicy,
        options: EpisodeOptions,
        emitter: DeltaEmitter | None = None,
    ) -> None:
        """`near` holds the few-shot examples. `emitter` streams the answer as it is written."""
        self.agent, self.policy, self._options, self._emitter = agent, policy, options, emitter
        self.memories = options.snapshot.memories
        repl, allow = agent.specialist.repl, agent.specialist.allow
        private = [each.tool for each in options.snapshot.tools if repl.enabled]
        real = {tool.name for tool in policy.tools}
        allowed = [tool for tool in policy.tools if allow is None or tool.name in allow]
        self.tools = (*allowed, *(as_tool(s) for s in private if s.name not in real))
        self.main = agent.begin(request, near, self.tools)
        """The conversation with the user. A subagent has one of its own."""
        # Each request has its own random stream, whatever else is in its batch.
        self.seed = derive_seed(request.digest(), options.seed)
        self.is_retry = bool(options.avoid)
        self.steps: list[Step] = []
        self.ending: Ending = "answered"
        self.finish: Finish = "stop"
        """Why the latest answer ends where it does."""
        self.refused = False
        """Whether a hook kept the user's latest message from the model."""
        saved = {s.name: s for s in (*private, *repl.tools) if s.name not in real}
        self._dispatcher = ToolDispatcher(self, saved)
        self._limits = agent.specialist.limits
        self._first_step, self._seconds, self._events_watched = 0, 0.0, 0

    def turn(self, said: str | None = None) -> Work[Message]:
        """Answers the request or, on a later turn, what the user has `said` since."""
        self.ending, self._first_step, self._seconds = "answered", len(self.steps), 0.0
        self._dispatcher.start_turn()
        if note := overrides.words_only_note(self.agent, self.main):
            self.record(Event(kind="noted", text=note), self.main)
        text = self.main.request.user_text() if said is None else said
        decision = yield from self.run_hooks("UserPromptSubmit", text=text)
        self.refused = decision.blocked
        if decision.blocked:
            self.record(Event(kind="blocked", text=decision.text), self.main)
            return self._finalise(assistant(decision.text))
        if said is not None:
            self._refuse_pending_calls()
            self.record(Event(kind="user", text=said), self.main)
        if decision.text:
            self.record(Event(kind="noted", text=decision.text), self.main)
        self._use_memory(text)
        try:
            answer = yield from self._run(self.main)
        except TurnStoppedError:
            self._refuse_pending_calls()
            answer = assistant()
        return self._finalise(answer)

    def _run(self, context: Conversation) -> Work[Message]:
        """Generates replies and runs their calls until one of them can be the answer."""
        while True:
            self.check_done()
            context.valid = self.policy.valid_actions()
            could_speak = may_speak(self.agent, context)
            if context.state and not (could_speak or context.offered):
                text = f"The state {context.state.name} has none of the tools that it waits for."
                self.record(Event(kind="blocked", text=text), context)
                self.stop("exhausted")
            reply = yield from self._generate(context)
            if reply.calls and (client_calls := self._client_calls(reply, context)):
                if (answer := (yield from self._return_calls(reply, client_calls))) is not None:
                    return answer
            elif reply.calls:
                yield from self._run_calls(reply, context)
            else:
                self._record_reply(reply, context)
                if context is not self.main:
                    return reply
                if (objection := (yield from self._objection(reply, could_speak))) is None:
                    return reply
                self.record(Event(kind="blocked", text=objection), context)

    # Calling the model.

    def _generate(self, context: Conversation) -> Work[Message]:
        """Gets the model's next reply, and compacts the context if it is full."""
        self._notify()
        agent = self.agent
        window = agent.specialist.context.tokens or agent.equipment.provider.context_window
        if window and context.size() >= window:
            yield from self._compact(context)
        while True:
            step = yield from self._sample(self._prompt(context))
            if step.finish != "context" or not (yield from self._compact(context)):
                break
        step = step.model_copy(update={"valid": context.valid}) if context.valid else step
        self.steps.append(step)
        if step.finish in ("context", "exhausted"):
            self.stop("context" if step.finish == "context" else "exhausted")
        if self._emitter and context is self.main:
            self._emitter.send_thinking(step.thinking or split_thinking(step.text).thinking)
        reply = agent.read(context.request, step, context.tools).with_extra(step.extra)
        # Only the thinking before a call stays in the context.
        context.set_token_count(step.tokens - (0 if reply.calls else step.thinking_tokens))
        if self._is_truncated and isinstance(agent.call_parser, LineCallParser):
            # Lines have no closing mark, so `amount: 1000` cut short reads as a call with 10.
            return reply.model_copy(update={"calls": reply.calls[:-1]})
        return reply

    def _prompt(self, context: Conversation) -> Prompt:
        prompt = self.agent.prompt(context, 0)
        if self._emitter:
            self._emitter.next_reply(may_show_thinking(self.agent, context, self.policy.hooks))
        if context is not self.main:
            return prompt
        prompt = overrides.apply_to_prompt(prompt, self.agent, context, self._options.seed)
        if self._emitter and self._emitter.is_live:
            only_client_tools = all(self.is_client_tool(tool.name) for tool in context.tools)
            watch = self._emitter.watcher(
                self.agent, context, prompt, self.policy.hooks, only_client_tools
            )
            prompt = replace(prompt, watch=watch, watch_thinking=self._emitter.watch_thinking)
        return prompt

    def _sample(self, prompt: Prompt) -> Work[Step]:
        """Sends one prompt to the executor, within the turn's limits of steps and time."""
        options, taken = self._options, len(self.steps)
        if taken - self._first_step >= self._limits.steps:
            self.stop("steps")
        self.check_time()
        if options.avoid and taken < len(options.avoid[0].steps) - 1:
            return options.avoid[0].steps[taken]
        prompt = replace(
            prompt,
            seed=derive_seed(self.seed, taken) if taken else self.seed,
            sampling=options.sampling or prompt.sampling,
            avoid=tuple(each.steps[-1] for each in options.avoid if len(each.steps) == taken + 1),
            adjustable=prompt.adjustable or ("temperature", "top_p") * bool(options.sampling),
        )
        step: Step = yield from self.wait(prompt)
        return step

    def _compact(self, context: Conversation) -> Work[bool]:
        """Replaces old messages with a summary, and returns whether that made any room."""
        policy = self.agent.specialist.context
        keep = next((n for n in range(policy.keep, -1, -1) if context.compactable(n)), None)
        if policy.compaction == "none" or keep is None:
            return False
        old, text = context.compactable(keep), ""
        if policy.compaction == "summary":
            sampling = Sampling(temperature=0, max_tokens=SUMMARY_TOKENS)
            asked = summary_request(context.summary, old)
            step = yield from self._sample(Prompt(asked, sampling, adjustable=ALL_SAMPLING))
            self.steps.append(step)
            text = split_thinking(step.text).answer.strip()
        text = text or extract_summary(context.summary, old)
        self.record(Event(kind="compacted", text=text, kept=keep), context)
        return True

    @property
    def _is_truncated(self) -> bool:
        """Whether this turn's latest reply was cut short by `max_tokens`."""
        return len(self.steps) > self._first_step and self.steps[-1].finish == "length"

    # A reply with tool calls: they are run here, or returned for the client to run.

    def is_client_tool(self, name: str) -> bool:
        """Whether a call of this tool ends the turn, for the client to run it."""
        if self._dispatcher.is_internal(name) or not self.policy.has_client:
            return False
        allow = self.agent.specialist.allow
        runs_here = self.policy.runs(name) and (allow is None or name in allow)
        return bool(self.main.request.tools) or not runs_here

    def _client_calls(self, reply: Message, context: Conversation) -> tuple[Call, ...]:
        """Picks the calls that end the turn. If no tool runs here, even an invalid one does."""
        if context is not self.main:
            return ()
        calls = tuple(call for call in reply.calls if self.is_client_tool(call.name))
        if context.state or not all(self.is_client_tool(tool.name) for tool in context.tools):
            calls = tuple(call for call in calls if not self._dispatcher.refusal(call, context))
        if context.state:
            calls = calls_until_exit(context.state, calls)
        return calls[:1] if self.agent.calls_singly else calls

    def _return_calls(self, reply: Message, calls: tuple[Call, ...]) -> Work[Message | None]:
        """Makes these calls the answer. If a hook blocks one, tells the model and returns None."""
        reply, state = reply.model_copy(update={"calls": calls}), self.main.state
        if state and (state.replies or not state.may_speak) and reply.content not in state.replies:
            reply = reply.model_copy(update={"content": ""})
        for blocked, call in enumerate(calls):
            if (decision := (yield from self.run_hooks("PreToolUse", call=call))).blocked:
                for n, each in enumerate(self._record_calls(reply, self.main)):
                    why = (decision.text or _BLOCKED) if n == blocked else "not run."
                    self._refuse(each, why, self.main)
                return None
        self._record_reply(reply, self.main)
        return reply

    def _run_calls(self, reply: Message, context: Conversation) -> Work[None]:
        calls = self._record_calls(reply, context)
        most = 1 if self.agent.calls_singly else self._limits.calls
        for call in calls[:most]:
            self.check_time()
            yield from self._dispatcher.dispatch(call, context)
        for call in calls[most:]:
            self._refuse(call, "too many calls in one reply. This one was not run.", context)

    def _record_calls(self, reply: Message, context: Conversation) -> list[Call]:
        """Gives the reply's calls their ids, records it, and returns the calls."""
        # Nine letters and digits: the one form of id that every chat template takes.
        ids = (f"s{len(self.steps):04}c{n:03}" for n in range(len(reply.calls)))
        calls = [c.model_copy(update={"id": i}) for c, i in zip(reply.calls, ids, strict=True)]
        self._record_reply(reply.model_copy(update={"calls": tuple(calls)}), context)
        return [call.model_copy(update={"extra": None}) for call in calls]

    def _refuse(self, call: Call, why: str, context: Conversation) -> None:
        self.record(Event(kind="call", call=call, text=f"Error: {why}", outcome="refused"), context)

    def _refuse_pending_calls(self) -> None:
        """Gives every unanswered call a result. A server rejects a conversation without them."""
        for n, call in enumerate(self.main.unanswered()):
            call = call.model_copy(update={"id": call.id or f"call_{n}", "extra": None})
            self._refuse(call, "not run.", self.main)

    # A reply in words.

    def _objection(self, answer: Message, could_speak: bool) -> Work[str | None]:
        """Says why this text cannot end the turn, if so. An endpoint obeys no grammar."""
        state = self.main.state
        # A call that was cut short is not asked for again: its start may have been streamed.
        if not could_speak and not (self._is_truncated and state is None):
            return not_yet_message(state) if state else "Not yet. First call a tool."
        if state and state.replies and answer.content not in state.replies:
            return f"Answer with exactly one of: {' | '.join(state.replies)}"
        decision = yield from self.run_hooks("Stop", text=answer.content)
        return (decision.text or "Not yet. Carry on.") if decision.blocked else None

    def _finalise(self, answer: Message) -> Message:
        """Drops a half-written call and what follows a stop string, and streams the rest."""
        overrides.check_strict_calls(answer, self.agent, self.main)
        content = answer.content
        self.finish = self.steps[-1].finish if self.steps[self._first_step :] else "stop"
        if self._is_truncated and not answer.calls:
            content = settled_text(content, self.agent.call_parser, self.main.offered)
        if (before := before_stop(content, self.agent.overrides.stop)) != content:
            content, self.finish = before.rstrip(), self.finish if answer.calls else "stop"
        if content != answer.content:
            answer = answer.model_copy(update={"content": content})
        if not (self._emitter and answer.calls):  # A client's calls come back with their results.
            answer = answer.bare()
        return self._emitter.finish(answer) if self._emitter else answer

    # Memory.

    def _use_memory(self, said: str) -> None:
        """Shows the model the memories that fit the user's message, and may remember it."""
        policy = self.agent.specialist.memory
        if not policy.enabled:
            return
        shown = {e.text for e in self.main.events if e.kind in ("recalled", "remembered")}
        for memory in recall(self.memories, said, policy.recalled):
            if memory.text not in shown:
                self.record(Event(kind="recalled", name=memory.id, text=memory.text), self.main)
        if policy.writes == "said":
            self.remember(said)

    def remember(self, fact: str) -> str:
        """Records a fact about the user, and returns what the model is told."""
        if not (fact := " ".join(fact.split())[:MAX_MEMORY]):
            return "There was nothing to remember."
        self.record(Event(kind="remembered", text=fact), self.main)
        return "Remembered."

    # For the session and the dispatcher.

    def add_other_turn(self, messages: Sequence[Message]) -> None:
        """Adds the summary of a turn that another specialist answered."""
        self._refuse_pending_calls()
        for message in messages:
            self.main.add_other_message(message)

    def run_subagent(self, task: str) -> Work[str]:
        self.record(Event(kind="subagent", text=task), self.main)
        return (yield from self._run(self.agent.delegate(task, self.main))).content

    def run_hooks(
        self, event: HookEvent, call: Call | None = None, text: str = ""
    ) -> Work[HookDecision]:
        asked = self.policy.toolbox.hook(event, call=call, text=text) if self.policy.hooks else None
        decision: HookDecision = HookDecision() if asked is None else (yield from self.wait(asked))
        return decision

    def wait(self, wanted: Prompt | Future[Any]) -> Work[Any]:
        """Waits for a reply or a future, and charges the time to this turn."""
        done = yield wanted
        reported = done.value.seconds if isinstance(done.value, Step) else 0
        self._seconds += max(done.seconds, reported)
        return done.value

    def check_time(self) -> None:
        if self._seconds > self._limits.seconds:
            self.stop("time")

    def check_done(self) -> None:
        if self.policy.is_done:
            self.stop("done")

    def stop(self, ending: Ending) -> NoReturn:
        self.ending = ending
        raise TurnStoppedError

    def record(self, event: Event, context: Conversation, thinking: str = "") -> None:
        """Adds an event to a conversation. A subagent's events go into the main one too."""
        context.add(event, thinking)
        if context is not self.main:
            self.main.add(event.model_copy(update={"depth": 1}))
        self._notify()

    def close(self) -> None:
        self._dispatcher.close()

    def _record_reply(self, reply: Message, context: Conversation) -> None:
        event = Event(kind="reply", message=reply, step=len(self.steps) - 1)
        self.record(event, context, self.steps[-1].thinking)

    def _notify(self) -> None:
        if watch := self._options.watch:
            for event in self.main.events[self._events_watched :]:
                self._events_watched += 1
                watch(event)


class ToolDispatcher:
    """Runs one tool call, made by the model or by its code in the REPL, and records the result."""

    def __init__(self, loop: AgentLoop, saved: dict[str, SavedTool]) -> None:
        self._loop, self._saved = loop, saved
        self._specialist = loop.agent.specialist
        self._builtin = {tool.name for tool in loop.agent.builtin_tools if tool in loop.main.tools}
        self._interpreter: Interpreter | None = None
        self._calls_from_code = self._subagents = self._nested = 0
        self._results = Counter[str]()

    def start_turn(self) -> None:
        self._calls_from_code = self._subagents = 0
        self._results.clear()

    def is_internal(self, name: str) -> bool:
        """Whether the harness itself runs this tool: it is a built-in or a saved function."""
        return name in self._builtin or (name in self._saved and not self._loop.main.request.tools)

    def dispatch(
        self, call: Call, context: Conversation, *, from_code: bool = False
    ) -> Work[ToolResult]:
        """Validates a call, runs it between its hooks, and records what the model is told."""
        loop = self._loop
        refusal = self.refusal(call, context)
        result, outcome = refusal or (yield from self._run_with_hooks(call, context))
        text = valid_text(f"Error: {result.text}" if result.error else result.text)
        shown, variable = self._shorten(call, result, text, context, from_code)
        event = Event(
            kind="call",
            call=call,
            text=shown,
            outcome=outcome,
            from_code=from_code,
            reward=result.reward,
        )
        if shown != text and loop.main.state:
            event = event.model_copy(update={"whole": text})
        loop.record(event, context)
        if variable:
            loop.record(Event(kind="variable", name=variable), context)
        if outcome == "unrecorded":
            loop.stop("diverged")
        loop.check_done()
        if (most := self._specialist.limits.repeats) and outcome != "fault" and not from_code:
            self._results[same := digest([call.name, call.arguments, text])] += 1
            # A retry is cut sooner: the next one can fork inside its circle.
            if self._results[same] >= (max(2, (most + 1) // 2) if loop.is_retry else most):
                loop.stop("looped")
        return result

    def refusal(self, call: Call, context: Conversation) -> _Dispatched | None:
        """Says why a call may not be run, if so. A subagent is held to the main runbook."""
        main = self._loop.main
        if (tool := next((t for t in context.tools if t.name == call.name), None)) is None:
            return unknown(call), "invalid"
        if main.state and tool not in main.offered:
            allowed = ", ".join(each.name for each in main.offered) or "none"
            return _error(f"{call.name} is not allowed now. Allowed: {allowed}."), "refused"
        # A reply's first call was chosen among `context.valid`. Any other may meet a new state.
        is_first = bool(context.events) and context.events[-1].kind == "reply"
        valid = context.valid if is_first else self._loop.policy.valid_actions()
        if valid and not valid.allows(call):
            listed = actions.describe(valid, context.offered)
            return _error(f"That is not valid now. Valid:\n{listed}"), "invalid"
        error = argument_error(call, tool)
        return (_error(error), "invalid") if error else None

    def close(self) -> None:
        if self._interpreter is not None:
            self._interpreter.close()

    def _run_with_hooks(self, call: Call, context: Conversation) -> Work[_Dispatched]:
        before = yield from self._loop.run_hooks("PreToolUse", call=call)
        if before.blocked:
            return _error(before.text or _BLOCKED), "refused"
        result, outcome = yield from self._run(call, context)
        if outcome == "unrecorded":
            return result, outcome
        after = yield from self._loop.run_hooks("PostToolUse", call=call, text=result.text)
        for text in filter(None, (before.text, after.text)):
            self._loop.record(Event(kind="noted", text=text), context)
        return result, outcome

    def _run(self, call: Call, context: Conversation) -> Work[_Dispatched]:
        loop, seconds = self._loop, self._specialist.limits.call_seconds
        if call.name in self._builtin:
            result = yield from self._run_builtin(call, context)
        elif self.is_internal(call.name):
            result = yield from self._run_saved(call, context)
        elif loop.is_client_tool(call.name) and loop.policy.mode != "decide":
            return _error(f"{call.name} can only be called directly, as a tool."), "refused"
        elif simulated := loop.policy.simulate(call, loop.agent.equipment.safe, seconds):
            return simulated
        else:
            result = yield from loop.wait(loop.policy.toolbox.start(call, seconds))
        return result, "error" if result.error else "ok"

    def _run_builtin(self, call: Call, context: Conversation) -> Work[ToolResult]:
        given = call.arguments
        if call.name == PYTHON:
            names = _function_names(context) + [SUBAGENT] * bool(self._specialist.repl.subagents)
            return (yield from self._repl().run(given["code"], names, self._host(context)))
        if call.name == REMEMBER:
            return ToolResult(self._loop.remember(given["fact"]))
        if call.name == SAVE_TOOL:
            return self._save_tool(given["name"])
        skill = self._loop.agent.library.named.get(given["name"])
        if skill is None or not skill.is_for_the_model:
            return _error("There is no such skill.")
        if "file" not in given:
            return ToolResult(skill_text(skill))
        if given["file"] in skill.files:
            return ToolResult(skill.files[given["file"]])
        return _error(f"{skill.name} has no such file.")

    def _save_tool(self, name: str) -> ToolResult:
        if name not in self._saved and any(tool.name == name for tool in self._loop.main.tools):
            return _error(f"A tool is already named {name}.")
        if isinstance(saved := self._repl().save(name), str):
            return _error(saved)
        self._loop.record(Event(kind="saved", name=name, text=saved.source), self._loop.main)
        return ToolResult(f"Saved {name}.")

    def _run_saved(self, call: Call, context: Conversation) -> Work[ToolResult]:
        """Runs a saved function in a fresh interpreter, as it will run for every later caller."""
        if self._nested >= _MAX_NESTED_TOOLS:
            return _error("Saved tools are nested too deeply.")
        fresh = self._new_interpreter()
        self._nested += 1
        try:
            functions, host = _function_names(context), self._host(context)
            return (yield from fresh.call(self._saved[call.name], call, functions, host))
        finally:
            self._nested -= 1
            fresh.close()

    def _host(self, context: Conversation) -> Callable[[HostCall], Work[ToolResult]]:
        """Returns the handler for the functions that code in the REPL calls."""

        def host(made: HostCall) -> Work[ToolResult]:
            self._calls_from_code += 1
            if self._calls_from_code > _MAX_CALLS_FROM_CODE:
                self._loop.stop("steps")
            self._loop.check_time()
            if made.name == SUBAGENT:
                return (yield from self._run_subagent(made))
            named = {_function_name(tool): tool.name for tool in context.tools}
            call = as_call(HostCall(named[made.name], made.args, made.kwargs), context.tools)
            if isinstance(call, str):
                return _error(call)
            return (yield from self.dispatch(call, context, from_code=True))

        return host

    def _run_subagent(self, made: HostCall) -> Work[ToolResult]:
        self._subagents += 1
        if self._subagents > self._specialist.repl.subagents:
            return _error("No more subagents may be called.")
        task = "\n\n".join(map(str, (*made.args, *made.kwargs.values())))
        answer = yield from self._loop.run_subagent(valid_text(task))
        return ToolResult(answer, value=answer)

    def _repl(self) -> Interpreter:
        if self._interpreter is None:
            self._interpreter = self._new_interpreter()
        return self._interpreter

    def _new_interpreter(self) -> Interpreter:
        loop = self._loop
        wait = loop.wait if loop.policy.mode == "serve" else None
        return Interpreter(self._specialist.limits.call_seconds, loop.seed, wait)

    def _shorten(
        self, call: Call, result: ToolResult, text: str, context: Conversation, from_code: bool
    ) -> tuple[str, str | None]:
        """Returns what the model reads of a result, and the REPL variable that holds all of it."""
        repl, most, variable = self._specialist.repl, self._specialist.limits.output, None
        if call.name == LOAD_SKILL and "file" not in call.arguments:
            return text, None
        has_repl = not from_code and any(tool.name == PYTHON for tool in context.tools)
        if repl.enabled and has_repl and len(text) > repl.inline and not result.error:
            whole = ToolResult(text, value=text) if call.name == PYTHON else result
            if variable := self._repl().keep(whole):
                most = min(most, repl.inline)
        return shortened(text, most, variable), variable


def shortened(text: str, most: int, variable: str | None = None) -> str:
    """Returns as much of a result as the model is shown."""
    rest = f"all are in the variable {variable}" if variable else "the rest is cut"
    return text if len(text) <= most else f"{text[:most]}\n[{len(text):,} characters; {rest}]"


def derive_seed(name: object, seed: int) -> int:
    return int(digest([name, seed])[:15], 16)


def _function_names(context: Conversation) -> list[str]:
    return [name for name in map(_function_name, context.tools) if name not in (PYTHON, SAVE_TOOL)]


def _function_name(tool: Tool) -> str:
    """Returns the tool's name as a Python identifier."""
    return re.sub(r"\W|^(?=\d)", "_", tool.name)


def _error(text: str) -> ToolResult:
    return ToolResult(text, error=True)
