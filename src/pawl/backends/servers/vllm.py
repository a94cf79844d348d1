"""Drives vLLM through its completions API. Prompts go as token ids, so its template is unused."""

import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from pawl.backends.servers.adapters import AdapterDir, adapter_name
from pawl.backends.servers.protocol import (
    Ability,
    BrokenReplyError,
    PartialReply,
    ServerConnection,
    ServerInfo,
    ServerLostError,
    TopLogprobs,
)
from pawl.backends.settings import ServerSettings
from pawl.backends.transport import StatusError
from pawl.core.digests import short
from pawl.core.errors import InputError
from pawl.core.record import Json

GUIDANCE = ("--structured-outputs-config.backend", "guidance")
_LOADING = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
_TOP = 5
# By default vLLM gives a grammar to xgrammar, which takes some of Pawl's and reads them otherwise.
# With this unused rule it refuses them all, and they go to llguidance.
_FOR_GUIDANCE = "\nUNUSED: /a|b/ & /b|c/"
# Whatever is left out comes from the model's generation_config.json.
NEUTRAL = {
    "top_k": 0,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}


class Vllm:
    """An `InferenceServer` for a vLLM that the user runs."""

    def __init__(
        self, settings: ServerSettings, connection: ServerConnection, adapter_dir: AdapterDir
    ) -> None:
        self._title, self._connection, self._adapter_dir = settings.title, connection, adapter_dir
        self._base, self._loads = "", False

    def describe(self) -> ServerInfo:
        with self._connection.parsing():
            version = self._connection.ask("/version")["version"]
            base = next((model for model in self._models() if not model.get("parent")), {})
            self._base, context = base["id"], int(base["max_model_len"])
        self._loads = self._has_loading()
        lacks: dict[Ability, str] = {}
        if not self._loads:
            lacks["load a new adapter"] = f"Start it with --enable-lora and {_LOADING}."
        if not self._has_guidance():
            lacks["enforce a constraint"] = f"Start it with {' '.join(GUIDANCE)}."
        return ServerInfo(f"vllm-{version}", context, lacks)

    def load(self, adapters: Sequence[str]) -> None:
        for digest in adapters:
            if not self._holds(digest):
                self._load(digest, self._adapter_dir.put(digest))
            elif not self._adapter_dir.holds(digest):
                self._adapter_dir.put(
                    digest
                )  # vLLM reads the file again after it has set one aside.

    def top_logprobs(self, ids: list[int], adapter: str | None) -> TopLogprobs:
        body = self._body(ids, adapter, 1) | {"logprobs": _TOP, "cache_salt": secrets.token_hex()}
        with _unknown_model_as_lost():
            answer = self._connection.ask(
                "/v1/completions", body | {"return_tokens_as_token_ids": True}
            )
        with self._connection.parsing():
            self._check_model(answer, body)
            top = answer["choices"][0]["logprobs"]["top_logprobs"][0]
            return {int(name.removeprefix("token_id:")): float(top[name]) for name in top}

    def generate(self, reply: PartialReply) -> None:
        """Asks for any thinking first, and then for the answer, which alone has the grammar."""
        thought = reply.thought
        if not thought.is_over:
            self._continue(reply, min(thought.limit, reply.room), None)
        for token in thought.forced():
            if reply.finish is None:
                reply.append(token, 0.0)
        if reply.finish is None:
            self._continue(reply, reply.room, reply.prompt.grammar)

    def _continue(self, reply: PartialReply, most: int, grammar: str | None) -> None:
        """Streams tokens until the reply ends or, if the model is thinking, until that does."""
        thought, thinks = reply.thought, not reply.thought.is_over
        body = self._body(reply.prompt_ids + reply.tokens, reply.prompt.adapter, most) | {
            "temperature": reply.temperature,
            "top_p": reply.top_p,
            "seed": reply.seed(),
            "stop_token_ids": sorted(reply.chat.stops),
            "logprobs": 0,
            "return_token_ids": True,
        }
        if grammar:
            body["structured_outputs"] = {"grammar": grammar + _FOR_GUIDANCE}
        with (
            _unknown_model_as_lost(),
            closing(self._connection.events("/v1/completions", body)) as events,
        ):
            for event in events:
                self._check_model(event, body)
                for token, logprob in self._tokens_in(event):
                    if thinks and token in reply.chat.stops:
                        thought.close()
                    else:
                        reply.append(token, logprob)
                    if reply.finish or (thinks and (thought.is_over or thought.forced())):
                        return
        raise BrokenReplyError(f"{self._title} broke a reply off")

    def unload(self) -> None:
        """Does nothing: the server may have other clients, so it is never put to sleep."""

    def _body(self, ids: list[int], adapter: str | None, most: int) -> Json:
        model = self._base if adapter is None else adapter_name(adapter)
        asked = {"model": model, "prompt": ids, "max_tokens": most, "temperature": 0, "top_p": 1}
        return asked | NEUTRAL

    def _check_model(self, answer: Json, body: Json) -> None:
        """Refuses a reply that a router in front of vLLM took from another model, or the base."""
        if (named := answer.get("model")) and named != body["model"]:
            asked = body["model"]
            raise ServerLostError(
                f"{self._title} answered with {named!r:.200} in place of {asked!r}"
            )

    def _tokens_in(self, event: Json) -> list[tuple[int, float]]:
        with self._connection.parsing():
            return [
                (int(token), float(logprob))
                for choice in event["choices"]
                if choice["token_ids"] or choice["text"]
                for token, logprob in zip(
                    choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True
                )
            ]

    def _models(self) -> list[Json]:
        return list(self._connection.ask("/v1/models")["data"])

    def _holds(self, digest: str) -> bool:
        with self._connection.parsing():
            return any(model["id"] == adapter_name(digest) for model in self._models())

    def _load(self, digest: str, path: str) -> None:
        if not self._loads:
            raise InputError(
                f"{self._title} does not hold the adapter {short(digest)}, and loads none while "
                "it runs",
                mend=f"Start it with --enable-lora, and with {_LOADING} or --lora-modules "
                f"{adapter_name(digest)}={path}",
            )
        body = {"lora_name": adapter_name(digest), "lora_path": path}
        try:
            self._connection.ask("/v1/load_lora_adapter", body)
        except (StatusError, ServerLostError) as error:
            # Another process may have been first. If the server is down, this says so.
            if not self._holds(digest):
                raise InputError(
                    f"the adapter {short(digest)} did not load from {path}: {error.cause}",
                    mend="The server must be able to read that path: see adapters, adapters_there "
                    "and upload under [server]. It also needs --enable-lora, and a "
                    "--max-lora-rank no lower than the adapter's.",
                ) from error

    def _has_loading(self) -> bool:
        """Says whether adapters can be loaded at run time, by how an empty request is refused."""
        try:
            self._connection.ask("/v1/load_lora_adapter", {"lora_name": "", "lora_path": ""})
        except StatusError as error:
            return error.status not in (404, 405)
        return True

    def _has_guidance(self) -> bool:
        """Says whether grammars are enforced, by trying one that only llguidance takes."""
        grammar = {"grammar": f"start: UNUSED{_FOR_GUIDANCE}"}
        body = self._body([1], None, 4) | {"structured_outputs": grammar}
        try:
            answer = self._connection.ask("/v1/completions", body)
        except StatusError:
            return False
        with self._connection.parsing():
            return bool(answer["choices"][0]["text"] == "b")


def unload_adapters(connection: ServerConnection, adapters: Iterable[str]) -> None:
    """Makes vLLM forget these adapters. One that it does not hold is ignored."""
    for digest in adapters:
        with suppress(StatusError):
            connection.ask("/v1/unload_lora_adapter", {"lora_name": adapter_name(digest)})


@contextmanager
def _unknown_model_as_lost() -> Iterator[None]:
    """Treats a 404 as a restart, after which the adapters must be loaded again."""
    try:
        yield
    except StatusError as error:
        if error.status == 404:  # It has been restarted, and no longer knows the name.
            raise ServerLostError(str(error)) from error
        raise
