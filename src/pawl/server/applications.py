"""Defines the routes of a user's own application: its prompts, its episodes and their calls."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from pawl.agent.turns import TurnRequest
from pawl.app.forwarding import refuse
from pawl.core import messages
from pawl.core.errors import StoreError
from pawl.core.prompts import prompt_texts
from pawl.core.record import Json
from pawl.online.episodes import PREFIX, OpenEpisode, read_token
from pawl.online.loop import OnlineLoop
from pawl.openai_api.chat import ChatRequest
from pawl.openai_api.errors import ApiError, invalid
from pawl.openai_api.responses import ResponsesRequest
from pawl.server import routes
from pawl.server.guard import requires
from pawl.server.routes import AppCall, Served
from pawl.tasks.readers.rows import as_field

router = APIRouter()


@router.get("/v1/prompts")
async def prompts(request: Request) -> Json:
    """Gives the live `pair` and its `prompts` by name.

    It needs the right `serve` if the pair is an application's, and otherwise `admin`.
    """
    # An application sends its prompts itself. Any other pair's are kept from its callers.
    is_app = request.app.state.is_loading or request.app.state.service.watcher.loaded.is_app
    await requires("serve" if is_app else "admin")(request)
    loaded = request.app.state.service.watcher.loaded
    return {"object": "prompts", "pair": loaded.pair, "prompts": loaded.prompts}


class EpisodeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    input: str
    """What the user asked the application."""
    fields: Annotated[Json, Field(max_length=1000)] | None = None
    """The application's other inputs. Their values become text."""
    user: str | None = None
    """The user whom the episode is for."""
    store: StrictBool | None = None
    """With `false`, the episode is not recorded and cannot be rated."""


@router.post("/v1/episodes")
def open_episode(body: EpisodeRequest, caller: Served, request: Request) -> Json:
    """Opens an episode of your own application. Feedback on its `id` rates the whole episode.

    The reply has `id`, `pair`, that pair's `prompts` by name, and a `base_url` for the
    application's OpenAI client. That one pair answers all calls to the URL, even through a release
    or a rollback. The URL needs the key that opened it, and works on every server of the workspace
    until it expires.
    """
    learning: OnlineLoop = request.app.state.learning
    if not request.app.state.service.watcher.loaded.is_app:
        message = (
            "Episodes are for a workspace that was made with `pawl init --app`. Here, ask "
            "/v1/chat/completions or /v1/responses, and rate the id of the reply."
        )
        raise ApiError(400, message, code="no_application")
    if not body.input.strip():
        raise invalid("input", "it is empty")
    variables = {name: as_field(value) for name, value in sorted((body.fields or {}).items())}
    order = TurnRequest(
        messages.Request(messages=(messages.user(body.input),), variables=variables),
        user=caller.resolve_user(body.user),
        key=caller.key,
        trusted=caller.trusted,
        recorded=body.store is not False,
    )
    pair, canary = learning.canary_router.assign(order)
    specialist = learning.runtime.pairs.harness(pair).default
    try:
        learning.recorder.record_episode(order, pair, specialist.name, canary)
    except StoreError as error:  # The application still gets its answers.
        request.app.state.storage.lost(order.id, error)
    episode = OpenEpisode(order.id, pair, order.recorded)
    token = episode.token(learning.recorder.traffic.secret, caller.key)
    request.state.logged.update(id=order.id, pair=pair)
    return {
        "object": "episode",
        "id": PREFIX + order.id,
        "pair": pair,
        "prompts": prompt_texts(specialist),
        "base_url": f"{request.base_url}v1/episodes/{token}",
    }


def _call(token: str, caller: Served, request: Request) -> AppCall:
    """Finds the episode that a call's URL names."""
    recorder = request.app.state.learning.recorder
    if (episode := read_token(token, recorder.traffic.secret, caller.key)) is None:
        message = (
            "No episode of this key is open at this URL. Open one with POST /v1/episodes, and "
            "use its base_url for an hour at most."
        )
        raise ApiError(404, message, code="episode_not_found")
    if not (episode.recorded and recorder.settings.record):
        return AppCall(episode.pair, episode.id, recorded=episode.recorded)
    # It may have been erased since, and then nothing more is kept of it.
    stored = recorder.traffic.get(episode.id)
    return AppCall(episode.pair, episode.id, stored is not None, stored.owner if stored else "")


InEpisode = Annotated[AppCall, Depends(_call)]


@router.post("/v1/episodes/{token}/chat/completions")
async def complete_in_episode(body: ChatRequest, caller: Served, call: InEpisode) -> Response:
    """Answers an episode's Chat Completions request, under any model name."""
    return await routes.answer_chat(body, caller, call)


@router.post("/v1/episodes/{token}/responses")
async def respond_in_episode(
    body: ResponsesRequest, caller: Served, call: InEpisode, request: Request
) -> Response:
    """Answers an episode's Responses request, under any model name."""
    return await routes.answer_response(body, caller, call, request.app.state.conversations)


@router.get("/v1/episodes/{token}/models", dependencies=[Depends(_call)])
async def models_in_episode(caller: Served, request: Request) -> Json:
    """Lists the models, as `GET /v1/models` does."""
    return await routes.models(caller, request)


@router.post("/v1/episodes/{token}/embeddings", dependencies=[Depends(_call)])
def embed_in_episode(body: Json, request: Request) -> Response:
    """Passes an episode's request for embeddings to the endpoint `other_routes` of `[app]`."""
    reply = (request.app.state.forwarder or refuse)("embeddings", body)
    return Response(reply.body, reply.status, media_type=reply.content_type)
