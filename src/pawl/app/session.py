"""One episode of an application: its requests are answered and recorded until it has an answer."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pawl.agent.app_calls import answer_call, calls_in
from pawl.agent.loop import EpisodeOptions, derive_seed
from pawl.agent.scheduler import Resumed, Work
from pawl.agent.schemas import argument_error
from pawl.agent.session import Mixture
from pawl.agent.tools.toolbox import ToolPolicy, ToolResult, unknown
from pawl.agent.turns import TurnRequest, TurnResult
from pawl.app.pool import CrashError, Lease, WorkerPool
from pawl.app.proxy import TOOLS, HttpReply, HttpRequest
from pawl.app.wire import ApiReader
from pawl.core.digests import digest
from pawl.core.episodes import CallOutcome, Ending, Event, Step
from pawl.core.errors import ParameterError
from pawl.core.executors import Prompt
from pawl.core.messages import Call, Message, Request, Tool, assistant, user, valid_text
from pawl.openai_api.errors import ApiError, client_error


class _StoppedError(Exception):
    """The episode ends before the application has answered, and its worker is killed."""

    def __init__(self, ending: Ending, answer: Message | None = None) -> None:
        self.ending, self.answer = ending, answer or assistant()


class AppSession:
    """Runs an application for one conversation. Call `start`, and `reply` for each later turn."""

    def __init__(
        self,
        pool: WorkerPool,
        pair: str,
        mixture: Mixture,
        policy: ToolPolicy,
        options: EpisodeOptions,
    ) -> None:
        """With a `policy` of the mode `decide`, this is a probe: a tool call is the answer."""
        self.events: list[Event] = []
        self.steps: list[Step] = []
        self.ending: Ending = "answered"
        self.seed = options.seed
        self._pool, self._pair, self._mixture = pool, pair, mixture
        self._policy, self._options = policy, options
        self._specialist = mixture.harness.default
        self._lease: Lease | None = None
        self._url = ""
        self._api = ApiReader()
        self._times = Counter[str]()
        self._unanswered: dict[str, Call] = {}
        """The model's tool calls whose results have not been seen, by their ids."""
        self._replays = _replays(options)
        self._request = Request(messages=())
        self._planted: str | None = None
        self._tool_calls = 0
        self._is_busy = False
        """Whether the application has left work running, whose calls would reach other episodes."""

    def start(self, request: Request) -> Work[Message]:
        """Answers the request. A probe that ends in a tool's result has every result say that."""
        if self._policy.mode == "decide" and request.messages[-1].role == "tool":
            self._planted = request.messages[-1].content
        self._request = request
        return self._turn()

    def reply(self, said: str) -> Work[Message]:
        """Calls the application again, with the user's next message."""
        self._record(Event(kind="user", text=said))
        self._add(user(said))
        return self._turn()

    def close(self) -> None:
        self._release(kills=self._is_busy)

    @property
    def tools(self) -> tuple[Tool, ...]:
        """Those that the application is handed."""
        return self._policy.tools or self._request.tools

    def _turn(self) -> Work[Message]:
        self.ending, answer, is_whole = "answered", assistant(), False
        try:
            answer = yield from self._run()
            is_whole = True
        except _StoppedError as stop:
            self.ending, answer = stop.ending, stop.answer
        except CrashError as error:
            self.ending = "crashed"
            self._record(Event(kind="crashed", name=error.crash.summary, text=error.crash.report))
        finally:
            if not is_whole:
                self._release(kills=True)
        for call in self._unanswered.values() if not answer.calls else ():
            self._record(Event(kind="call", call=call))  # The application may well have run it.
        self._unanswered.clear()
        self._add(answer)
        return answer

    def _release(self, *, kills: bool) -> None:
        """Gives up the worker, if this session holds one."""
        if self._lease is not None:
            (self._pool.discard if kills else self._pool.give_back)(self._lease)
            self._pool.proxy.drop(self._url)
            self._lease = None

    def _run(self) -> Work[Message]:
        """Hands the turn to a worker, and serves its requests until it answers."""
        if self._lease is None:
            self._lease = yield from self._pool.take()
            self._url = self._pool.proxy.open()
            for url in (self._url, self._lease.url):
                self._pool.proxy.connect(url, self._lease.worker.inbox)
        worker, limits, request = self._lease.worker, self._specialist.limits, self._request
        worker.send(
            {
                "input": request.user_text(),
                "fields": request.variables,
                "base_url": self._url,
                "prompts": self._specialist.prompts,
                "tools": [tool.to_openai() for tool in self.tools],
                "messages": [message.to_openai() for message in request.messages],
            }
        )
        calls = Counter[bool]()
        while True:
            message = (yield worker.inbox.next(limits.call_seconds)).value
            if message is None:
                raise _StoppedError("time")
            if not isinstance(message, HttpRequest):
                if "answer" in (told := self._pool.read(message)):
                    self._is_busy = told["busy"]
                    return assistant(valid_text(told["answer"]))
                continue
            if message.reply.cancelled():  # A thread of an earlier episode sent it.
                continue
            calls[is_tool := message.route.startswith(TOOLS)] += 1
            if calls[False] > limits.steps or calls[True] > limits.steps * limits.calls:
                raise _StoppedError("steps")
            reply = self._run_tool(message) if is_tool else (yield from self._serve(message))
            message.reply.set_result(reply)

    def _serve(self, sent: HttpRequest) -> Work[HttpReply]:
        """Answers a request for the model, or refuses it as the server would."""
        try:
            order, write = self._api.read(sent.route, sent.body)
            return write((yield from self._call_model(order)))
        except (ApiError, ParameterError) as error:
            refusal = client_error(error)
            assert refusal is not None
            self._record(Event(kind="blocked", text=refusal.message))
            return HttpReply.refusing(refusal)

    def _call_model(self, order: TurnRequest) -> Work[TurnResult]:
        request, is_planted = self._with_planted(order.request)
        self._record_results(request.messages)
        # Calls that are made together arrive in any order, so each is known by its content.
        self._times[content := request.digest()] += 1
        name = _name(content, self._times[content])
        seed = order.seed if order.overrides.seeded else derive_seed(name, self.seed)
        order = replace(order, request=request, seed=seed)
        work = answer_call(self._mixture, self._pair, order)
        finished = yield from self._exploring(work, name)
        # Ids are part of later requests, which must be the same in every run.
        ids = (f"{name[:6]}{n:03}" for n in itertools.count())
        calls = tuple(c.model_copy(update={"id": next(ids)}) for c in finished.message.calls)
        reply = finished.message.model_copy(update={"calls": calls})
        self.steps += finished.steps
        if finished.ending == "exhausted":
            raise _StoppedError("exhausted")
        self._record(Event(kind="request", request=request, overrides=order.overrides))
        self._record(Event(kind="reply", name="app", message=reply, step=len(self.steps) - 1))
        if calls and self._policy.mode == "decide" and (self._planted is None or is_planted):
            raise _StoppedError("answered", reply.bare())
        self._unanswered |= {call.id: call for call in reply.bare().calls}
        return replace(finished, message=reply)

    def _exploring(self, work: Work[TurnResult], name: str) -> Work[TurnResult]:
        """Runs a call under the episode's options: it is replayed, forked or sampled."""
        options = self._options
        try:
            prompt = next(work)
            assert isinstance(prompt, Prompt)
            place, earlier = self._replays.get(name, (len(self.steps), None))
            if earlier is not None:
                prompt = work.send(Resumed(earlier, 0))
            while True:
                assert isinstance(prompt, Prompt)
                ends = (each.steps[-1] for each in options.avoid if len(each.steps) == place + 1)
                prompt, place = replace(prompt, avoid=tuple(ends)), -1
                if wider := options.sampling:
                    changes = {"temperature": wider.temperature, "top_p": wider.top_p}
                    sampling = prompt.sampling.model_copy(update=changes)
                    prompt = replace(prompt, sampling=sampling, adjustable=tuple(changes))
                prompt = work.send((yield prompt))
        except StopIteration as end:
            result: TurnResult = end.value
            return result
        finally:
            work.close()

    def _run_tool(self, sent: HttpRequest) -> HttpReply:
        """Runs one of the environment's tools for the application."""
        self._tool_calls += 1
        call = Call(name=sent.route.removeprefix(TOOLS), arguments=sent.body)
        asked = next((c for c in self._unanswered.values() if c.name == call.name), None)
        call = call.model_copy(update={"id": asked.id if asked else f"t{self._tool_calls:08}"})
        self._unanswered.pop(call.id, None)
        result, outcome = self._result_of(call)
        text = valid_text(f"Error: {result.text}" if result.error else result.text)
        self._record(
            Event(kind="call", call=call, text=text, outcome=outcome, reward=result.reward)
        )
        if self._policy.is_done:
            raise _StoppedError("done")
        value = result.text if result.value is None else result.value
        return HttpReply.of({"error": result.text} if result.error else {"result": value})

    def _result_of(self, call: Call) -> tuple[ToolResult, CallOutcome]:
        if (tool := next((tool for tool in self.tools if tool.name == call.name), None)) is None:
            return unknown(call), "invalid"
        if error := argument_error(call, tool):
            return ToolResult(error, error=True), "invalid"
        if (valid := self._policy.valid_actions()) and not valid.allows(call):
            return ToolResult("That is not valid now.", error=True), "invalid"
        if self._policy.mode == "decide":
            return ToolResult(self._planted or "Done."), "ok"
        ran = self._policy.simulate(call, (), self._specialist.limits.call_seconds)
        assert ran is not None
        return ran

    def _record_results(self, messages: Sequence[Message]) -> None:
        """Records the results of the tools that the application ran itself."""
        for message in messages:
            if message.role == "tool" and (call := self._unanswered.pop(message.call_id, None)):
                self._record(Event(kind="call", call=call, text=message.content))

    def _with_planted(self, request: Request) -> tuple[Request, bool]:
        if self._planted is None or all(m.role != "tool" for m in request.messages):
            return request, False
        planted = {"content": self._planted}
        messages = (
            m.model_copy(update=planted) if m.role == "tool" else m for m in request.messages
        )
        return request.model_copy(update={"messages": tuple(messages)}), True

    def _add(self, message: Message) -> None:
        messages = (*self._request.messages, message)
        self._request = self._request.model_copy(update={"messages": messages})

    def _record(self, event: Event) -> None:
        self.events.append(event)
        if self._options.watch:
            self._options.watch(event)


def _replays(options: EpisodeOptions) -> dict[str, tuple[int, Step | None]]:
    """For a retry: each earlier call's place, and its step if it comes before the fork."""
    if not options.avoid:
        return {}
    episode, times, found = options.avoid[0], Counter[str](), {}
    for call in calls_in(episode):
        times[content := call.request.digest()] += 1
        if call.step < len(episode.steps):
            is_before = call.step < len(episode.steps) - 1
            step = episode.steps[call.step] if is_before else None
            found[_name(content, times[content])] = call.step, step
    return found


def _name(content: str, time: int) -> str:
    """Names the call that is the first, second or further one with this content."""
    return digest([content, time])
