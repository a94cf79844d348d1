"""The `[endpoints.NAME]` and `[server]` tables of `pawl.toml`. This module is cheap to import."""

import ipaddress
import json
import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from pawl.core.record import Json, Record

_OPENAI = "https://api.openai.com/"
RESERVED_FIELDS = ("model", "messages", "tools", "stream", "n", "best_of")
"""Fields of a request that no setting replaces: the cap counts on one reply to the prompt."""

ProviderName = Literal["openai", "claude", "gemini", "deepseek", "openrouter", "ollama"]
_PROVIDERS: dict[str, ProviderName] = {
    "api.openai.com": "openai",
    "openai.azure.com": "openai",
    "cognitiveservices.azure.com": "openai",
    "api.anthropic.com": "claude",
    "googleapis.com": "gemini",
    "api.deepseek.com": "deepseek",
    "openrouter.ai": "openrouter",
    "ollama.com": "ollama",
}
_OLLAMA_PORT = 11434
_API_VERSION = re.compile(r"\?api-version=[A-Za-z0-9.-]{1,30}\Z")

_AT_ONCE = {"vllm": 64, "llama-server": 4}

TEMPLATE = """\
# To run the base and its adapters on a server instead. See docs/guides/models.md.
# [server]
# kind = "llama-server"  # or "vllm"
# url = ""  # "": Pawl starts llama-server itself
"""


class Price(Record):
    """What one model costs at this endpoint. Pawl needs prices to estimate and cap spending, and to
    recognise a cheaper model at the gate."""

    input: float = Field(ge=0, le=1e6)
    """The price of a million prompt tokens."""
    output: float = Field(ge=0, le=1e6)
    """The price of a million reply tokens."""


class EndpointSettings(Record):
    """A hosted or local model behind an OpenAI-compatible API. Pairs, judges and the settings of
    `[improve]` refer to it by NAME."""

    url: str
    """The base URL, up to and including `/v1`. It may hold no password, and no query other than
    Azure's `api-version`."""
    model: str = ""
    """The model to ask when this endpoint is a judge, writer, reflector or teacher. A pair names
    its own model in its harness."""
    key_env: str = Field(default="", pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$")
    """The environment variable that holds the API key. If empty, no key is sent, except that
    `OPENAI_API_KEY` goes to OpenAI's own host."""
    concurrency: int = Field(default=8, ge=1, le=256)
    """The most requests in flight at once."""
    requests_per_minute: float = Field(default=0, ge=0, allow_inf_nan=False)
    """Spaces each process's requests evenly, retries included. 0 means no limit."""
    timeout: float = Field(default=120, gt=0, le=3600)
    """The seconds of silence after which a request is given up."""
    retries: int = Field(default=4, ge=0, le=20)
    """How often a failed request is sent again, with waits that double."""
    input_price: float | None = Field(default=None, ge=0, le=1e6)
    """The price of a million prompt tokens, for a model that is not under `prices`."""
    output_price: float | None = Field(default=None, ge=0, le=1e6)
    """The same for reply tokens. Give both prices or neither."""
    max_spend: float | None = Field(default=None, ge=0, le=1e9)
    """The most that may be spent at this endpoint over the life of the workspace, in the currency
    of the prices. A command that would exceed it stops, and a model with no price is refused."""
    longest_reply: int = Field(default=32768, ge=1, le=10**7)
    """The reply tokens that are reserved under `max_spend` for a request that has no
    `max_tokens`."""
    extra: Json = {}
    """Fields to add to the body of each request, as in `{ reasoning_effort = "low" }`."""
    omit: tuple[str, ...] = ()
    """Fields that this server is never sent: any of `temperature`, `top_p`, `max_tokens` and
    `stream`."""
    aliases: dict[str, tuple[str, ...]] = {}
    """For each model, other names that its replies may carry, as in `{ prod = ["big-2"] }`. A reply
    under an unknown name is taken for a fallback model's, and is not scored."""
    provider: ProviderName | None = None
    """Whose parameter for thinking the endpoint takes. Set it behind a gateway. If unset, the URL's
    host decides."""
    prices: dict[str, Price] = {}
    """Each model's prices, as in `prices."small" = { input = 0.5, output = 1.5 }`."""

    @field_validator("url")
    @classmethod
    def _plain_url(cls, url: str) -> str:
        version = "".join(_API_VERSION.findall(url := url.strip()))  # Azure's URLs end in one.
        return plain_url(url.removesuffix(version)) + version

    @field_validator("extra")
    @classmethod
    def _only_additions(cls, extra: Json) -> Json:
        if taken := [key for key in RESERVED_FIELDS if key in extra]:
            raise ValueError(f"extra cannot set {', '.join(taken)}")
        try:
            json.dumps(extra, allow_nan=False)
        except TypeError as error:
            raise ValueError("extra holds a date, which JSON cannot") from error
        return extra

    @field_validator("omit")
    @classmethod
    def _only_optional(cls, omit: tuple[str, ...]) -> tuple[str, ...]:
        if set(omit) - {"temperature", "top_p", "max_tokens", "stream"}:
            raise ValueError("omit may name temperature, top_p, max_tokens and stream")
        return omit

    @model_validator(mode="after")
    def _cap_can_hold(self) -> Self:
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both input_price and output_price, or neither")
        if self.max_spend is not None and not (self.priced or self.prices):
            raise ValueError("max_spend needs prices, or input_price and output_price")
        return self

    def for_model(self, model: str) -> Self:
        """Returns these settings with the model's own prices, where it has any."""
        if (price := self.prices.get(model)) is None:
            return self
        return self.model_copy(update={"input_price": price.input, "output_price": price.output})

    @property
    def priced(self) -> bool:
        return self.input_price is not None

    @property
    def key_variable(self) -> str:
        """The variable that holds the key. OPENAI_API_KEY is the default for OpenAI alone."""
        return self.key_env or ("OPENAI_API_KEY" if f"{self.url}/".startswith(_OPENAI) else "")

    @property
    def provider_name(self) -> str:
        """The provider, or an empty string for any other server."""
        parts = urlsplit(self.url)
        host, by_port = f".{parts.hostname}", "ollama" if parts.port == _OLLAMA_PORT else ""
        known = (name for domain, name in _PROVIDERS.items() if host.endswith(f".{domain}"))
        return self.provider or next(known, by_port)

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ipaddress.ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    def cost(self, prompt_tokens: float, reply_tokens: float) -> float:
        spent = prompt_tokens * (self.input_price or 0) + reply_tokens * (self.output_price or 0)
        return spent / 1e6


class ServerSettings(Record):
    """Runs your own base and its adapters on vLLM or llama-server, in place of the embedded engine.
    Training stays in Pawl."""

    kind: Literal["vllm", "llama-server"]
    """Which server it is."""
    url: str = ""
    """The address of a server that you run. If empty, Pawl starts llama-server itself, on
    loopback."""
    key_env: str = Field(default="", pattern=r"^([A-Za-z_][A-Za-z0-9_]*)?$")
    """The environment variable that holds the server's API key."""
    command: tuple[str, ...] = Field(default=("llama-server",), min_length=1)
    """The llama-server that Pawl starts, with any flags of yours, such as `-ngl` or `-c`. Your
    flags override Pawl's."""
    gguf: str = ""
    """The base as a GGUF file, for the llama-server that Pawl starts. If empty, Pawl writes one in
    16 bits."""
    adapters: str = ""
    """The folder to which Pawl writes adapters for the server to load. If empty, it is inside
    `.pawl/scratch/`."""
    adapters_there: str = ""
    """The path of that folder as the server sees it, if that differs."""
    upload: tuple[str, ...] = ()
    """A command that copies one adapter to `adapters_there`, as in `["rsync", "-a", "{}",
    "gpu:/srv/adapters/"]`. `{}` stands for the adapter's local path."""
    concurrency: int = Field(default=0, ge=0, le=1024)
    """The most requests in flight at once, and the number of slots of a llama-server that Pawl
    starts. With 0, it is 64 for vLLM and 4 for llama-server."""
    timeout: float = Field(default=300, gt=0, le=3600)
    """The seconds of silence after which a request is given up."""
    retries: int = Field(default=6, ge=0, le=20)
    """How often a failed request is sent again, with waits that double."""

    @field_validator("url")
    @classmethod
    def _root(cls, url: str) -> str:
        return url and plain_url(url).removesuffix("/v1")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "vllm" and not self.url:
            raise ValueError("vLLM needs its url, as in http://localhost:8000")
        starts = self.model_fields_set & {"command", "gguf"}
        if self.url and starts:
            raise ValueError(f"{min(starts)} is for a llama-server that Pawl starts: leave url out")
        if not self.url and (self.upload or self.adapters_there):
            raise ValueError("upload and adapters_there are for a server that has a url")
        if self.upload and not (self.adapters_there and any("{}" in w for w in self.upload)):
            raise ValueError('upload needs "{}" for the adapter\'s path, and adapters_there')
        return self

    @property
    def at_once(self) -> int:
        return self.concurrency or _AT_ONCE[self.kind]

    @property
    def title(self) -> str:
        name = "vLLM" if self.kind == "vllm" else self.kind
        return f"{name} at {self.url}" if self.url else name

    @property
    def is_local(self) -> bool:
        return not self.url or EndpointSettings(url=self.url).is_local


def plain_url(url: str) -> str:
    """Checks and normalises a base URL. Raises `ValueError` if it could hold a secret."""
    parts = urlsplit(url := url.strip())
    broken = not url.isprintable() or " " in url or parts.port == 0
    if broken or parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("a URL looks like http://localhost:8080/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "a URL holds no password, and no query but an endpoint's api-version: name the key's "
            "variable instead"
        )
    return url.rstrip("/").removesuffix("/chat/completions")
