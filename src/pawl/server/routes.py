"""Defines the API's routes: turns, feedback, models, health and metrics."""

import asyncio
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from pawl.agent.turns import TurnRequest, TurnResult
from pawl.core.errors import InputError
from pawl.core.messages import Message
from pawl.core.record import Json
from pawl.core.users import check_user, owner
from pawl.online import canaries
from pawl.online.loop import OnlineLoop
from pawl.online.monitoring import traffic_report
from pawl.online.recorder import UnknownTurnError, checked_feedback, feedback_of
from pawl.online.traffic import Feedback, RecordedTurn, ToolOutcome
from pawl.openai_api.chat import ChatMessage, ChatRequest, ChatWriter
from pawl.openai_api.errors import ApiError, invalid
from pawl.openai_api.parameters import MODEL, unknown_model
from pawl.openai_api.responses import PREFIX, ResponsesRequest, ResponseWriter
from pawl.server.guard import Caller, requires
from pawl.server.streaming import TurnResponse
from pawl.serving.responses import Conversations, StoredConversation
from pawl.workspace import Workspace

router = APIRouter()
Served = Annotated[Caller, Depends(requires("serve"))]


@dataclass(frozen=True)
class AppCall:
    """Says where a call of the user's application belongs."""

    pair: str
    episode: str = ""
    """Empty: it was made outside any."""
    recorded: bool = True
    owner: str = ""
    """The digest of the episode's user."""

    def placed(self, order: TurnRequest) -> TurnRequest:
        recorded = order.recorded and self.recorded
        return replace(order, pair=self.pair, episode=self.episode, recorded=recorded)


def _outside_episodes(request: Request) -> AppCall | None:
    """Such a call has the live prompts, so it must not meet a canary's weights."""
    loaded = request.app.state.service.watcher.loaded
    return AppCall(loaded.pair) if loaded.is_app else None


@router.post("/v1/chat/completions")
async def complete(body: ChatRequest, caller: Served, request: Request) -> Response:
    """Answers one turn through OpenAI's Chat Completions API, whole or as a stream.

    `usage` counts every step of the turn, with the harness's own prompt. A turn that runs out of
    tokens, steps or time finishes as `length`, and one that a provider declines or a runbook leaves
    without an answer as `content_filter`. The model's thinking is in `reasoning_content`. Calls
    that the harness runs itself are never sent to the caller.

    A stream is sent in one piece at the end if the answer must be checked first: by a `Stop` hook,
    by a `PreToolUse` hook or a runbook where there are tools, or as an A2UI interface. Once a
    stream has begun, a fault arrives as an `error` chunk.
    """
    return await answer_chat(body, caller, _outside_episodes(request))


@router.post("/v1/responses")
async def respond(body: ResponsesRequest, caller: Served, request: Request) -> Response:
    """Answers one turn through OpenAI's Responses API, and stores it so that it can be continued.

    It behaves as Chat Completions does, but returns no thinking. A fault in a stream arrives as a
    `response.failed` event. A stored response is masked on disk, lasts for `keep_days`, and cannot
    be fetched again.
    """
    call = _outside_episodes(request)
    return await answer_response(body, caller, call, request.app.state.conversations)


async def answer_chat(body: ChatRequest, caller: Caller, call: AppCall | None) -> Response:
    sent = body.for_application() if call else body
    # Checking schemas takes long enough to hold up the streams of others.
    is_slow = body.tools or body.response_format
    order = await run_in_threadpool(sent.read, caller) if is_slow else sent.read(caller)
    order = call.placed(order) if call else order
    return TurnResponse(order, ChatWriter(body, order), stream=bool(body.stream))


async def answer_response(
    body: ResponsesRequest, caller: Caller, call: AppCall | None, conversations: Conversations
) -> Response:
    user = caller.resolve_user(body.user or body.safety_identifier)
    whose = (call and call.owner) or (owner(user) if user else "")
    sent = body.for_application() if call else body
    order, said = await run_in_threadpool(
        _read_response_request, sent, caller, whose, conversations
    )
    order = call.placed(order) if call else order

    async def keep(finished: TurnResult) -> None:
        if order.recorded:
            previous = (body.previous_response_id or "").removeprefix(PREFIX)
            await run_in_threadpool(conversations.keep, finished, previous, said, whose)

    return TurnResponse(order, ResponseWriter(body, order, keep), stream=bool(body.stream))


@router.delete("/v1/responses/{response_id}")
def delete(response_id: str, caller: Served, request: Request) -> Json:
    """Deletes one of the caller's stored responses, with its recorded turn, its feedback and any
    task that was made from it."""
    conversations: Conversations = request.app.state.conversations
    turn = conversations.last_turn(name := response_id.removeprefix(PREFIX))
    if turn is None or not caller.owns(turn.key, turn.owner):
        raise ApiError(404, "No response of yours is kept under this id.", "response_id")
    request.app.state.learning.recorder.traffic.retract(name)
    conversations.delete(name)
    return {"id": response_id, "object": "response", "deleted": True}


def _read_response_request(
    body: ResponsesRequest, caller: Caller, whose: str, conversations: Conversations
) -> tuple[TurnRequest, tuple[Message, ...]]:
    """Returns the request with its earlier turns, and the messages that are new."""

    def theirs(found: StoredConversation | None) -> tuple[Message, ...] | None:
        """Treats another caller's conversation like one that does not exist."""
        if found is None or found.owner != whose:
            return None
        return found.messages if caller.owns(found.key, found.owner) else None

    def answer(id: str) -> Message | None:
        return messages[-1] if (messages := theirs(conversations.last_turn(id))) else None

    said, previous = body.new_messages(answer), body.previous_response_id
    earlier = theirs(conversations.get(previous.removeprefix(PREFIX))) if previous else ()
    if earlier is None:
        message = (
            "No conversation of yours ends in this response. It needs the same `user` as before, "
            "and every turn of it must have been stored, and be neither deleted nor too old."
        )
        raise ApiError(400, message, "previous_response_id", "previous_response_not_found")
    return body.read(caller, (*earlier, *said)), said


class FeedbackRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = Field(max_length=200)
    """The `id` of a reply from either API, or of an episode."""
    score: Annotated[float, Field(ge=0, le=1, strict=True)] | None = None
    """The user's rating. From 0.75 up it is a like, which makes the reply a reference."""
    correction: str | ChatMessage | None = None
    """The reply that was wanted, as text or as an assistant's message with `tool_calls`. It counts
    as a rating of 0. One with an unknown label or tool, or that breaks a schema, gets 400."""
    outcome: ToolOutcome | None = None
    """Whether the tool call in the reply worked. It counts as a rating of 1 or 0, but does not make
    the reply a reference."""
    comment: str | None = None
    """What the user said about the reply."""
    answer: str | None = None
    """For an episode, what the application finally answered. Send it unless that is the model's
    last reply unchanged."""
    new: Annotated[bool, Field(strict=True)] = False
    """`true` lets the correction bring a label or a tool that the pair does not have yet."""


@router.post("/v1/feedback")
def feedback(
    body: FeedbackRequest,
    caller: Annotated[Caller, Depends(requires("feedback"))],
    request: Request,
) -> Json:
    """Records feedback on a response or an episode. It is on disk before it is acknowledged.

    Each field keeps the latest value that was sent for that id. An id that is unknown or expired,
    or that this key may not rate, gets 404.
    """
    learning: OnlineLoop = request.app.state.learning
    recorder, wanted = learning.recorder, body.correction
    correction = wanted.read("correction") if isinstance(wanted, ChatMessage) else wanted
    given = feedback_of(body.score, correction, body.outcome, body.comment, body.answer)
    try:
        stored = recorder.find(body.id)
        if not caller.may_rate(stored.key, stored.owner):
            raise recorder.unknown(body.id)
        recorder.give(stored, _checked(learning, given, stored.turn, new=body.new))
    except UnknownTurnError as error:
        message = f"There is no such response or episode. {error.mend}"
        unknown = ApiError(404, message, "id", "response_not_found")
        raise request.app.state.storage.explain_missing(body.id) or unknown from None
    learning.count("feedback")
    return {"object": "feedback", "id": body.id}


def _checked(learning: OnlineLoop, given: Feedback, turn: RecordedTurn, *, new: bool) -> Feedback:
    try:
        return checked_feedback(learning.check, given, turn, new=new)
    except InputError as error:
        raise invalid("correction", f"{error.cause}. {error.mend}") from None


@router.get("/v1/learning", dependencies=[Depends(requires("admin"))])
def learning(request: Request) -> Json:
    """Reports on `traffic` and the latest `canary`, as `pawl traffic show` and `pawl canary show`
    do, and gives the state of `--learn` in `updates`."""
    found: OnlineLoop = request.app.state.learning
    last = canaries.reports(found.recorder.store)[-1:]
    return {
        "object": "learning",
        "updates": found.scheduler.state if found.scheduler else {"fast": "off", "slow": "off"},
        "traffic": traffic_report(found.recorder).model_dump(),
        "canary": last[0].model_dump() if last else None,
    }


@router.delete("/v1/users/{user:path}", dependencies=[Depends(requires("admin"))])
def forget(user: str, request: Request) -> Json:
    """Deletes all that is kept of a user, as `pawl forget` does."""
    check_user(user)
    with Workspace(request.app.state.learning.runtime.root) as workspace:
        return {"object": "user", "deleted": True, "erased": workspace.forget(user).model_dump()}


@router.get("/v1/models")
async def models(caller: Served, request: Request) -> Json:
    """Lists the models: `pawl`, which routes each turn, and `pawl/NAME` for each specialist."""
    return {"object": "list", "data": _models(request)}


@router.get("/v1/models/{model:path}")
async def model(model: str, caller: Served, request: Request) -> Json:
    """Describes one of those models."""
    for each in _models(request):
        if each["id"] == model:
            return each
    raise unknown_model(model)


@router.get("/health")
async def health(request: Request) -> Response:
    """Answers 200 while turns are accepted and can be stored, and otherwise 503. It needs no key.

    The body's `status` is one of these. A key with `admin` is also told the cause of a fault.

    - `ok`: The live pair is answering.
    - `stale`: The live pair does not load, so the previous one is still answering. This is a 200.
    - `loading`: The server is starting.
    - `store_failed`: The store cannot be written, as on a full disk. Chat completions are still
      answered, unrecorded. It recovers by itself, so do not restart it.
    """
    if request.app.state.is_loading:
        return JSONResponse({"status": "loading"}, 503, {"Retry-After": "1"})
    follower = request.app.state.service.watcher
    fault, rights = follower.fault, request.state.caller.rights
    told = {"pair": follower.loaded.pair} if rights else {}
    if cause := await asyncio.to_thread(request.app.state.storage.fault):
        told |= {"fault": cause} if "admin" in rights else {}
        return JSONResponse({"status": "store_failed"} | told, 503, {"Retry-After": "1"})
    why = {"live": follower.wanted, "fault": fault} if fault and "admin" in rights else {}
    return JSONResponse({"status": "stale" if fault else "ok"} | told | why)


@router.get("/metrics", dependencies=[Depends(requires("admin"))])
def metrics(request: Request) -> Response:
    """Gives the metrics in Prometheus's text format."""
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


def _models(request: Request) -> list[Json]:
    loaded = request.app.state.service.watcher.loaded
    names = [MODEL, *(f"{MODEL}/{name}" for name in loaded.specialists)]
    return [{"id": n, "object": "model", "created": loaded.time, "owned_by": MODEL} for n in names]
