"""Mocks of hosted APIs on loopback. Each refuses what its provider is known to refuse.

Each class lists its rules with their source. `docs` is the provider's own documentation or
specification. `seen` is an error that users have recorded from the live API, in public issues or
test fixtures, and that the documentation does not state. Where a provider's models differ, the mock
is as strict as the strictest. No real provider was reached to check any of this.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "key-for-the-mock"
FLAGGED = "forbidden words"
"""A request that holds these trips the provider's content filter."""
CONTEXT = 60_000
"""In characters."""
THINKING_TOKENS = 300
NAME = r"[a-zA-Z0-9_-]{1,64}"


@dataclass
class Reply:
    """What the model behind a mock would say."""

    text: str = ""
    calls: list = field(default_factory=list)
    """Each is a name and arguments."""


class HttpError(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers or {}


def echo(body):
    return Reply(f"You said: {body['messages'][-1]['content']}")


def calls_in(body):
    return [call for message in body["messages"] for call in message.get("tool_calls", ())]


def functions_in(body):
    return [each["function"] for each in (*body.get("tools", ()), *calls_in(body))]


def schemas_in(value):
    if isinstance(value, dict):
        yield value
        inner = [*value.get("properties", {}).values(), value.get("items")]
        for each in inner:
            yield from schemas_in(each)


def this_turn(body):
    """The assistant's messages since the user last spoke."""
    since = itertools.takewhile(lambda m: m["role"] != "user", reversed(body["messages"]))
    return [message for message in since if message["role"] == "assistant"]


def pieces(text, size=5):
    return [text[n : n + size] for n in range(0, len(text), size)]


class Provider(ThreadingHTTPServer):
    """What all of them share. `model(body)` gives a `Reply`.

    - Each call needs a result that follows at once, and each result a call (seen, at all five).
    - Thinking counts against the limit on tokens, and leaves an empty reply if it fills it (docs).
    """

    request_queue_size = 128
    root, query, name = "/v1", "", ""

    def __init__(self, model=echo):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model, self.url = model, f"http://127.0.0.1:{self.server_port}{self.root}{self.query}"
        self.settings = {"key_env": "PROVIDER_KEY"}
        self.accepted, self.refused = [], []
        """The bodies that were answered, and each of the others with its error."""
        self.trouble = []
        """Errors to answer the next requests with."""
        self.issued = {}
        """By a call's id, what must come back with it."""
        self._numbers = itertools.count()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # A client that has given up is gone.

    def error(self, status, message, headers=None, **more):
        fields = {"message": message, "type": "invalid_request_error"}
        return HttpError(status, {"error": fields | more}, headers)

    def require(self, holds, message, status=400, **more):
        if not holds:
            raise self.error(status, message, **more)

    def authorize(self, headers):
        self.require(headers["authorization"] == f"Bearer {KEY}", "Incorrect API key.", 401)

    def check(self, body):
        waiting = []
        for message in (*body["messages"], {"role": "end"}):
            if message["role"] == "tool":
                self.require(message["tool_call_id"] in waiting, "This result follows no call.")
                waiting.remove(message["tool_call_id"])
            else:
                self.require(not waiting, f"These calls have no result: {waiting}")
                waiting = [call["id"] for call in message.get("tool_calls", ())]

    def thinks(self, body):
        return True

    def sign(self, message, number):
        """Adds the provider's own fields to a reply."""

    def answer(self, body):
        if self.trouble:
            raise self.trouble.pop(0)
        self.check(body)
        if len(json.dumps(body["messages"])) > CONTEXT:
            raise self.too_long()
        if FLAGGED in json.dumps(body["messages"]):
            raise self.filtered()
        reply, number = self.model(body), next(self._numbers)
        thought = THINKING_TOKENS * self.thinks(body)
        room = (body.get("max_tokens") or body.get("max_completion_tokens") or 10**6) - thought
        text = reply.text[: max(0, 4 * room)]
        message = {"role": "assistant", "content": text or None}
        if room > 0 and reply.calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{number}_{n}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for n, (name, arguments) in enumerate(reply.calls)
            ]
        if thought:
            self.sign(message, number)
        finish = "length" if room <= 0 or text != reply.text else "stop"
        written = thought + min(room, len(text) // 4 + 1)
        return {
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": self.usage(len(json.dumps(body["messages"])) // 4, written, thought),
        }

    def usage(self, read, written, thought):
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def deltas(self, message):
        for piece in pieces(message.get("content") or ""):
            yield {"content": piece}
        for n, call in enumerate(message.get("tool_calls", ())):
            name, arguments = call["function"].values()
            yield {"tool_calls": [call | {"index": n, "function": {"name": name, "arguments": ""}}]}
            for piece in pieces(arguments):
                delta = {"index": n, "type": "function", "function": {"arguments": piece}}
                yield {"tool_calls": [delta]}

    def chunks(self, completion):
        if "choices" not in completion:
            yield completion | {"choices": [{"delta": {"content": ""}, "finish_reason": "error"}]}
            return
        [choice] = completion["choices"]
        for delta in ({"role": "assistant"}, *self.deltas(choice.get("message", {}))):
            yield {"model": completion["model"], "choices": [{"index": 0, "delta": delta}]}
        yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        yield {"choices": [], "usage": completion.get("usage")}


class OpenAI(Provider):
    """A reasoning model at api.openai.com.

    From the OpenAPI specification, version 2.3.0:
    - A tool's name has 1 to 64 letters, digits, `_` and `-`.
    - `max_tokens` does not work with reasoning models, and neither does `stop`.
    - `reasoning_effort` sets the thinking, and not every model takes every value.

    Seen:
    - `logprobs` gets 403. A temperature other than 1, any `top_p` and unknown parameters get 400.
    - A call's id has at most 40 characters. An object's schema needs `properties`, an array's
      `items`.
    - From gpt-5.5 on, tools work only with `reasoning_effort: "none"`, which is not the default.
    - A limit that the thinking fills may give 400 in place of an empty reply.
    - 429 stands for a rate limit, for an empty account, and for a request over the minute's limit.
    """

    name = "openai"
    PARAMETERS = """model messages tools tool_choice parallel_tool_calls response_format seed stream
        stream_options temperature max_completion_tokens reasoning_effort"""

    def thinks(self, body):
        return body.get("reasoning_effort") != "none"

    def check(self, body):
        self.require(
            "logprobs" not in body, "You are not allowed to request logprobs from this model", 403
        )
        for name in body:
            instead = " Use 'max_completion_tokens' instead." * (name == "max_tokens")
            unsupported = f"Unsupported parameter: '{name}' is not supported with this model."
            self.require(name in self.PARAMETERS.split(), unsupported + instead, param=name)
        self.require(
            body.get("temperature", 1) == 1,
            "Unsupported value: 'temperature' does not support this value with this model.",
        )
        for n, function in enumerate(functions_in(body)):
            self.require(
                re.fullmatch(NAME, function["name"]),
                f"Invalid 'tools[{n}].function.name': string does not match pattern.",
            )
            for schema in schemas_in(function.get("parameters")):
                needed = {"object": "properties", "array": "items"}.get(schema.get("type"))
                invalid = f"Invalid schema for function '{function['name']}': missing {needed}."
                self.require(not needed or needed in schema, invalid)
        self.require(all(len(call["id"]) <= 40 for call in calls_in(body)), "An id is too long.")
        self.require(
            "tools" not in body or not self.thinks(body),
            "Function tools with reasoning_effort are not supported in /v1/chat/completions. To "
            "use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        )
        super().check(body)
        self.require(
            not self.thinks(body) or body.get("max_completion_tokens", 10**6) > 16,
            "Could not finish the message because max_tokens or model output limit was reached.",
        )

    def too_long(self):
        message = "Input tokens exceed the configured limit of 272000 tokens."
        return self.error(400, message, code="context_length_exceeded")

    def filtered(self):
        message = (
            "Invalid prompt: your prompt was flagged as potentially violating our usage policy."
        )
        return self.error(400, message, code="invalid_prompt")

    def rate_limited(self, seconds):
        return self.error(429, "Rate limit reached.", {"retry-after": seconds})

    def out_of_credit(self):
        return self.error(429, "You exceeded your current quota.", code="insufficient_quota")


class Azure(OpenAI):
    """The same model as a deployment at Azure.

    From the source of OpenAI's Python SDK (`lib/azure.py`, `_base_client.py`):
    - The path names the deployment, `api-version` is in the query, and the key is in `api-key`.
    - A wait may come as `retry-after-ms`.

    Seen: a filtered prompt gets 400 with the code `content_filter`. A reply names the model, and
    not the deployment.
    """

    root, query = "/openai/deployments/prod", "?api-version=2025-04-01-preview"

    def answer(self, body):
        return super().answer(body) | {"model": f"gpt-behind-{body['model']}"}

    def authorize(self, headers):
        holds = headers["api-key"] == KEY and "authorization" not in headers
        self.require(holds, "Access denied due to invalid subscription key.", 401)

    def filtered(self):
        return self.error(400, "The response was filtered.", code="content_filter")

    def rate_limited(self, seconds):
        return self.error(429, "Rate limit exceeded.", {"retry-after-ms": 1000 * seconds})


class Claude(Provider):
    """Anthropic's OpenAI-compatible endpoint, with a model that thinks unless it is told not to.

    From platform.claude.com/docs (OpenAI SDK compatibility; extended thinking, troubleshooting):
    - `logprobs`, `seed`, `strict` and `reasoning_effort` are ignored. Thinking is never returned.
    - `thinking` sets it. Its budget is at least 1,024 tokens and less than `max_tokens`. It does
      not go with a forced call. A stop string of white space alone does not work.

    Seen:
    - `temperature` with `top_p` gets 400 from Claude 4.1 to 4.6, and either alone from 4.7 on.
    - No message may be empty, and no two calls may share an id. Tools' names are as at OpenAI.
    - `thinking` has the type `enabled` here even for models whose own API takes only `adaptive`,
      which this endpoint refuses.
    - An empty account gets 400.
    """

    name = "claude"
    takes_sampling = False

    def thinks(self, body):
        return body.get("thinking", {}).get("type") != "disabled"

    def check(self, body):
        self.require(
            not {"temperature", "top_p"} <= body.keys(),
            "`temperature` and `top_p` cannot both be specified for this model.",
        )
        for name in () if self.takes_sampling else ("temperature", "top_p"):
            self.require(name not in body, f"`{name}` is deprecated for this model.")
        thinking = body.get("thinking", {})
        self.require(
            thinking.get("type") != "adaptive",
            "Adaptive thinking is not available via the OpenAI compatibility endpoint.",
        )
        if thinking.get("type") == "enabled":
            self.require(
                1024 <= thinking["budget_tokens"] < body.get("max_tokens", 10**6),
                "`max_tokens` must be greater than `thinking.budget_tokens`, itself 1024 or more.",
            )
            self.require(
                body.get("tool_choice", "auto") in ("auto", "none"),
                "Thinking may not be enabled when tool_choice forces tool use.",
            )
        self.require(
            all(map(str.strip, body.get("stop", ()))),
            "stop_sequences: each stop sequence must contain non-whitespace",
        )
        for n, message in enumerate(body["messages"]):
            self.require(
                message["role"] == "tool"
                or message.get("tool_calls")
                or message["content"].strip(),
                f"messages.{n}: all messages must have non-empty content",
            )
        ids = [call["id"] for call in calls_in(body)]
        self.require(len(set(ids)) == len(ids), "`tool_use` ids must be unique")
        self.require(all(re.fullmatch(NAME, id) for id in ids), "An id does not match the pattern.")
        for n, function in enumerate(functions_in(body)):
            named = re.fullmatch(NAME, function["name"])
            self.require(named, f"tools.{n}.custom.name: String should match pattern")
        super().check(body)

    def too_long(self):
        return self.error(400, "prompt is too long: 250000 tokens > 200000 maximum")

    def filtered(self):
        choice = {
            "message": {"role": "assistant", "content": ""},
            "finish_reason": "content_filter",
        }
        return HttpError(200, {"model": "", "choices": [choice]})

    def rate_limited(self, seconds):
        return self.error(
            429, "This request would exceed the rate limit.", {"retry-after": seconds}
        )

    def out_of_credit(self):
        return self.error(400, "Your credit balance is too low to access the Anthropic API.")


class Claude45(Claude):
    """An older Claude, which takes one sampling parameter and thinks only when it is told to."""

    takes_sampling = True

    def thinks(self, body):
        return body.get("thinking", {}).get("type") == "enabled"


class Gemini(Provider):
    """Gemini 3 at Google's OpenAI-compatible endpoint.

    From ai.google.dev/gemini-api/docs (OpenAI compatibility; thought signatures):
    - The first call of each step carries a signature in `extra_content`. Within the turn it must
      come back, or else the value `skip_thought_signature_validator`.
    - `reasoning_effort` sets the thinking. It cannot be `none`, and on some models not `minimal`.

    Seen:
    - An error comes inside a list. Unknown parameters such as `seed` get 400, and so do `logprobs`
      and a wrong key. Behind gateways, so do keywords outside its subset of JSON Schema.
    - A filtered prompt finishes with `content_filter: REASON` and no message.
    - A wait is in the body as `retryDelay`, where the day's quota is told apart by its `quotaId`.
    - Streamed calls come whole, all at index 0. Thinking is counted in the total alone.
    """

    root, name = "/v1beta/openai", "gemini"
    PARAMETERS = """model messages tools tool_choice response_format stop stream stream_options
        temperature top_p max_tokens max_completion_tokens reasoning_effort"""

    def error(self, status, message, headers=None, **more):
        return HttpError(status, [{"error": {"code": status, "message": message} | more}])

    def authorize(self, headers):
        self.require(headers["authorization"] == f"Bearer {KEY}", "Please pass a valid API key")

    def check(self, body):
        self.require("logprobs" not in body, "Logprobs is not enabled for this model")
        for name in body:
            self.require(
                name in self.PARAMETERS.split(), f'Unknown name "{name}": Cannot find field.'
            )
        self.require(
            body.get("reasoning_effort") not in ("none", "minimal"),
            "This thinking level is not supported for this model.",
        )
        for tool in body.get("tools", ()):
            for schema in schemas_in(tool["function"].get("parameters")):
                for key in schema.keys() & {"$schema", "additionalProperties", "const"}:
                    self.require(
                        False, f"Unknown name \"{key}\" at 'tools[0].function_declarations'"
                    )
        for message in this_turn(body):
            for call in message.get("tool_calls", ())[:1]:
                given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                self.require(given, "Function call is missing a thought_signature in its parts.")
                known = (*self.issued.values(), "skip_thought_signature_validator")
                self.require(given in known, "Corrupted thought signature.")
        super().check(body)

    def sign(self, message, number):
        for call in message.get("tool_calls", ())[:1]:
            self.issued[call["id"]] = f"signature-{number}"
            call["extra_content"] = {"google": {"thought_signature": f"signature-{number}"}}

    def usage(self, read, written, thought):
        return super().usage(read, written, 0) | {"completion_tokens": max(0, written - thought)}

    def deltas(self, message):
        yield from super().deltas({"content": message.get("content")})
        for call in message.get("tool_calls", ()):
            yield {"tool_calls": [call | {"index": 0}]}

    def too_long(self):
        said = "The input token count (2000000) exceeds the maximum number of tokens allowed."
        return self.error(400, said)

    def filtered(self):
        choice = {"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}
        return HttpError(200, {"model": "", "choices": [choice]})

    def rate_limited(self, seconds, period="Minute"):
        quota = {"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}
        said = "You exceeded your current quota, please check your plan and billing details."
        return self.error(429, said, details=[quota, {"retryDelay": f"{seconds}s"}])

    def out_of_credit(self):
        return self.rate_limited(30, "Day")


class DeepSeek(Provider):
    """api.deepseek.com.

    From api-docs.deepseek.com (thinking mode; error codes):
    - It thinks unless `thinking` has the type `disabled`, and then ignores the temperature.
    - The thinking comes as `reasoning_content`, which must be passed back in a tool loop.
    - An empty account gets 402.

    Seen:
    - With tools, every one of the assistant's messages needs `reasoning_content`.
    - While it thinks, it takes no forced call. It never takes a `json_schema` as the format.
    - A filtered prompt gets 400, "Content Exists Risk". Tools' names are as at OpenAI.
    - An overloaded server finishes a reply with `insufficient_system_resource`.
    """

    root, name = "", "deepseek"

    def thinks(self, body):
        return body.get("thinking", {}).get("type") != "disabled"

    def check(self, body):
        if self.thinks(body) and "tools" in body:
            self.require(
                all(
                    m.get("reasoning_content") for m in body["messages"] if m["role"] == "assistant"
                ),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )
            self.require(
                body.get("tool_choice", "auto") in ("auto", "none"),
                "Thinking mode does not support this tool_choice",
            )
        self.require(
            body.get("response_format", {}).get("type") != "json_schema",
            "This response_format type is unavailable now",
        )
        for n, function in enumerate(functions_in(body)):
            named = re.fullmatch(NAME, function["name"])
            self.require(
                named, f"Invalid 'tools[{n}].function.name': it does not match the pattern."
            )
        super().check(body)

    def sign(self, message, number):
        message["reasoning_content"] = f"Thought {number}: aaaaaaaaaaaaaaa."
        for call in message.get("tool_calls", ())[:1]:
            self.issued[call["id"]] = message["reasoning_content"]

    def deltas(self, message):
        for piece in pieces(message.get("reasoning_content", "")):
            yield {"content": None, "reasoning_content": piece}
        yield from (delta | {"reasoning_content": None} for delta in super().deltas(message))

    def too_long(self):
        return self.error(400, "This model's maximum context length is 131072 tokens.")

    def filtered(self):
        return self.error(400, "Content Exists Risk")

    def rate_limited(self, seconds):
        return self.error(429, "Rate limit reached.", {"retry-after": seconds})

    def out_of_credit(self):
        return self.error(402, "Insufficient Balance")


class OpenRouter(Provider):
    """openrouter.ai, in front of a model that must think.

    From openrouter.ai/docs (errors and debugging; reasoning tokens):
    - A flagged input gets 403, which quotes it. So do a guardrail's block and a lack of permission.
    - An error that comes once the model has begun is inside a 200, or is a chunk of the stream.
    - 402 is an empty account, unless it has `Retry-After`: then too much is under way.
    - `reasoning` sets the thinking. `reasoning_details` must come back as they were.

    Seen: some models answer 400 to thinking that is turned off.
    """

    root, name = "/api/v1", "openrouter"

    def error(self, status, message, headers=None, **more):
        return HttpError(status, {"error": {"code": status, "message": message} | more}, headers)

    def inside_200(self, status, message):
        return HttpError(200, self.error(status, message).body)

    def check(self, body):
        self.require(
            body.get("reasoning", {}).get("enabled") is not False,
            "Reasoning is mandatory for this endpoint and cannot be disabled.",
        )
        for message in this_turn(body):
            if "reasoning_details" in message:
                self.require(
                    message["reasoning_details"] in self.issued.values(), "Provider returned error"
                )
        super().check(body)

    def sign(self, message, number):
        message["reasoning"] = thought = f"Thought {number}."
        block = {"format": "anthropic-claude-v1", "index": 0}
        message["reasoning_details"] = [
            block | {"type": "reasoning.text", "text": thought, "signature": f"signature-{number}"},
            block | {"type": "reasoning.encrypted", "data": f"data-{number}", "index": 1},
        ]
        for call in message.get("tool_calls", ())[:1]:
            self.issued[call["id"]] = message["reasoning_details"]

    def deltas(self, message):
        if "reasoning" in message:
            first, *rest = message["reasoning_details"]
            for piece in pieces(message["reasoning"]):
                part = first | {"text": piece, "signature": ""}
                yield {"reasoning": piece, "reasoning_details": [part]}
            yield {"reasoning_details": [first | {"text": ""}, *rest]}
        yield from super().deltas(message)

    def too_long(self):
        return self.inside_200(400, "This endpoint's maximum context length is 200000 tokens.")

    def filtered(self):
        # The quoted words would, as the provider's own, say that the account is empty.
        metadata = {"reasons": ["harassment"], "flagged_input": f"{FLAGGED} insufficient_quota"}
        return self.error(403, "This model requires moderation.", metadata=metadata)

    def rate_limited(self, seconds):
        return self.error(402, "in_flight_budget_exhausted", {"retry-after": seconds})

    def out_of_credit(self):
        return self.error(402, "Insufficient credits.")


class OpenModels(Provider):
    """A server of open models, with the rules of both Mistral and Llama 3.1.

    From the validator of `mistral-common`:
    - A call's id has nine letters and digits, and the user never speaks right after a result.

    Seen: Llama 3.1's chat template refuses a message with several calls.
    """

    def thinks(self, body):
        return False

    def check(self, body):
        for id in (call["id"] for call in calls_in(body)):
            self.require(
                re.fullmatch("[a-zA-Z0-9]{9}", id),
                f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
            )
        for before, message in itertools.pairwise(body["messages"]):
            self.require(
                (before["role"], message["role"]) != ("tool", "user"),
                "Unexpected role 'user' after role 'tool'",
            )
            self.require(
                len(message.get("tool_calls", ())) < 2,
                "This model only supports single tool-calls at once!",
            )
        super().check(body)


PROVIDERS = (OpenAI, Azure, Claude, Claude45, Gemini, DeepSeek, OpenRouter)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, status, headers = self.server, 200, {}
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            path = f"{server.root}/chat/completions{server.query}"
            server.require(self.path == path, "Resource not found", 404)
            server.authorize(self.headers)
            answer = server.answer(body)
            server.accepted.append(body)
        except HttpError as error:
            status, answer, headers = error.status, error.body, error.headers
            server.refused.append((body, answer))
        text = json.dumps(answer)
        if status == 200 and body.get("stream"):
            events = (*map(json.dumps, server.chunks(answer)), "[DONE]")
            text = ": keep-alive\n\n" + "".join(f"data: {event}\n\n" for event in events)
            headers = {"content-type": "text/event-stream"}
        self.send_response(status)
        for name, value in (headers | {"content-length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass
