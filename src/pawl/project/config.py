"""The settings of pawl.toml: their models, the file that `init` writes, and the reading of it.

`[engine]`, `[server]`, `[endpoints]` and `[improve]` are defined in the packages below this one
that use them. contract.toml is read by the same `read_toml`.
"""

import json
import re
from collections.abc import Sequence
from datetime import time
from pathlib import Path
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, model_validator

from pawl.backends.settings import TEMPLATE as SERVER_TEMPLATE
from pawl.backends.settings import EndpointSettings, ServerSettings
from pawl.core.errors import InputError
from pawl.core.record import Record
from pawl.core.toml import line_of_key, load_toml
from pawl.engine.settings import EngineSettings
from pawl.improve.settings import TEMPLATE, ImproveSettings, Stage
from pawl.tasks.checkers.table import JUDGE
from pawl.tasks.readers.files import read_text

_WINDOW = re.compile(r"(\d\d?):(\d\d)\s*[-–]\s*(\d\d?):(\d\d)")

R = TypeVar("R", bound=Record)
CONFIG = "pawl.toml"
CONTRACT = "contract.toml"
HARNESS = "harness"
STORE = ".pawl"
DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_XNLI_LANGUAGES = "ar bg de el en es fr hi ru sw th tr ur vi zh"
EndpointName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class Base(Record):
    """Where the base model is. `pawl init` writes this, and it follows the live pair after a
    rebase."""

    model: str = ""
    """A name on the Hugging Face Hub, or a folder. It is empty if the workspace runs on an
    endpoint."""
    revision: str = ""
    """The revision on the Hub."""


class Data(Record):
    """How task files are read, and how answers are scored. `pawl init` writes this."""

    checker: str
    """What scores an answer: anything that `pawl init --checker` takes, or `environment`."""
    input: str = ""
    """The column that holds the input, in files that you add later."""
    target: str = ""
    """The column that holds the right answer."""
    environment: str = ""
    """The `Scenario` class that tasks are drawn from, as `FILE.py:NAME`."""
    variables: bool | tuple[str, ...] = False
    """The columns that are sent along with a row's input: those that fill a template, or `true` to
    give an application all of them."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables that are named. An application's are not."""
        return () if isinstance(self.variables, bool) else self.variables


class AppSettings(Record):
    """Your own application, in a workspace that was made with `pawl init --app` or
    `--app-command`."""

    folder: str = "."
    """Where the application runs, relative to the workspace. The other paths here are relative to
    it."""
    function: str = ""
    """The function that returns the answer, as `FILE.py:NAME`. Give either this or `command`."""
    command: str = ""
    """A command that reads one line of JSON from standard input and prints the answer. It is
    started for each turn, with no shell."""
    prompts: str = ""
    """The folder that has a file for each prompt."""
    files: tuple[str, ...] = ()
    """Data files and folders that are stored as part of each pair."""
    at_once: int = Field(default=32, ge=1, le=256)
    """The most episodes that run together, each in its own process. Fewer run if memory is
    short."""
    other_routes: str = ""
    """The name of the `[endpoints.NAME]` that gets the application's other requests, such as
    embeddings. If empty, those are refused."""

    @model_validator(mode="after")
    def _has_one_entry(self) -> Self:
        if bool(self.function) == bool(self.command):
            raise ValueError("give either function or command")
        return self


class Entailment(Record):
    """The entailment (NLI) model that finds contradictions between a prose answer and its
    reference. It is downloaded when prose is first scored, and runs locally on the CPU."""

    model: str = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
    """A name on the Hugging Face Hub, a folder, or `""` for none."""
    languages: tuple[str, ...] = tuple(_XNLI_LANGUAGES.split())
    """The ISO 639-1 codes of the languages that the model knows."""


def _hours(window: str) -> tuple[time, time]:
    found = _WINDOW.fullmatch(window.strip())
    if not found or int(found[1]) > 23 or int(found[3]) > 24:
        raise ValueError('give two local times, as in "22:00-06:00"')
    return time(int(found[1]), int(found[2])), time(int(found[3]) % 24, int(found[4]))


def _window(window: str) -> str:
    return window if not window or _hours(window) else ""


class TrafficSettings(Record):
    """What `pawl serve` records, and how much one user's feedback may count."""

    record: bool = True
    """With `false`, no turn is stored. Feedback, imports, canaries and `--learn` are then
    refused."""
    keep_days: float = Field(default=30, gt=0, le=36_500)
    """How long recorded turns and stored responses are kept. Tasks that were made from them stay,
    and so does feedback that is still waiting."""
    user_share: float = Field(default=0.1, gt=0, le=1)
    """The largest share of a set of tasks that may come from one user's feedback. The rest waits
    until the set has grown. Set it to 1 if you are the only user."""
    new_answer_users: int = Field(default=2, ge=1)
    """How many users must give a new label or tool before it is learnt."""
    ner_models: tuple[str, ...] = ()
    """Named-entity models that replace personal data in feedback, so that feedback from trusted
    keys needs no approval. With none, all of it waits for `pawl traffic approve`."""


class LearnSettings(Record):
    """When `pawl serve --learn` improves the live pair from feedback."""

    fast: bool = True
    """Whether corrections become few-shot examples or skills. Such a change is a fast update."""
    slow: bool = True
    """Whether whole generations run, with training."""
    fast_every: float = Field(default=20, ge=0, allow_inf_nan=False)
    """The fewest seconds between one fast update and the next."""
    slow_after: int = Field(default=200, ge=1)
    """How many turns with feedback start a generation. Drift in the traffic also starts one."""
    idle: float = Field(default=10, ge=0, allow_inf_nan=False)
    """The seconds without a request that must pass before a generation starts."""
    window: Annotated[str, AfterValidator(_window)] = ""
    """The local hours in which a generation may run, as in `"22:00-06:00"`. If empty, any time."""
    tokens: int = Field(default=0, ge=0)
    """Each generation's budget, as for `pawl improve --tokens`. 0 means no limit."""
    skip: tuple[Stage, ...] = ()
    """The stages to leave out, as for `pawl improve --skip`."""

    def is_in_window(self, now: time) -> bool:
        if not self.window:
            return True
        start, end = _hours(self.window)
        return start <= now < end if start < end else not end <= now < start


class ServeSettings(Record):
    """The limits of `pawl serve`. Each process counts for itself, and reads them once at its
    start."""

    at_once: int = Field(default=64, ge=1, le=4096)
    """The most turns that run together. Further ones wait."""
    queue: int = Field(default=256, ge=0, le=100_000)
    """The most turns that may wait. Further ones get 503, with `Retry-After`."""
    tool_calls: int = Field(default=16, ge=1, le=1024)
    """The most calls that go to one MCP server together."""
    body_kb: int = Field(default=2048, ge=1, le=262_144)
    """The largest request body, in kilobytes. A larger one gets 413."""
    context_characters: int = Field(default=500_000, ge=1)
    """The longest conversation. A longer one, or one that exceeds the model's context, gets 400
    `context_length_exceeded`."""
    requests_per_minute: float | None = Field(default=None, ge=0)
    """The rate limit for each API key. Beyond it a request gets 429, with `Retry-After`. 0 means no
    limit. If unset, there is none on loopback, and it is 600 on any other host."""
    drain_seconds: int = Field(default=30, ge=0)
    """How long running requests may take to finish after SIGTERM or Ctrl-C."""
    hosts: tuple[str, ...] = ()
    """The names that a proxy in front of the server sends as `Host`. Setting any requires an API
    key."""


class RaySettings(Record):
    """The workers that `--ray` asks a cluster for."""

    workers: int = Field(default=0, ge=0, le=4096)
    """How many workers. With 0, as many as fit, so set it on a cluster that autoscales or is
    shared."""
    cpus: int = Field(default=1, ge=1, le=1024)
    """The cores for each worker, which is also its engine's number of threads."""
    gpus: float | None = Field(default=None, ge=0, le=1)
    """The GPUs for each worker. The base must fit on one. If unset, it is 1 where the cluster has
    any."""
    files: tuple[str, ...] = ()
    """Data that your checker or environment reads, as glob patterns relative to the workspace.
    These files are sent to every worker, so do not name one that holds sealed tasks."""
    wait: float = Field(default=300, gt=0, le=86400)
    """The seconds to wait for the cluster to find room for a worker."""


class Config(Record):
    """Says where the models are, and how work is done. An unknown key is an error."""

    version: Literal[1]
    """The version of this file's format."""
    seed: int = 0
    """The random seed for splitting tasks and for training."""
    base: Base = Base()
    data: Data
    specialists: dict[str, Data] = {}
    """The keys of `[data]`, for each specialist after the first. `pawl tasks add --specialist`
    writes them."""
    endpoints: dict[EndpointName, EndpointSettings] = {}
    engine: EngineSettings = EngineSettings()
    server: ServerSettings | None = None
    improve: ImproveSettings = ImproveSettings()
    serve: ServeSettings = ServeSettings()
    traffic: TrafficSettings = TrafficSettings()
    learn: LearnSettings = LearnSettings()
    ray: RaySettings = RaySettings()
    entailment: Entailment = Entailment()
    app: AppSettings | None = None

    def data_of(self, specialist: str) -> Data:
        return self.specialists.get(specialist, self.data)

    def has_judge(self, specialist: str) -> bool:
        """Tells whether a judge scores a specialist's answers, so that they need no reference."""
        return self.data_of(specialist).checker == JUDGE


def read_toml(file: Path, kind: type[R]) -> R:
    return parse_toml(read_text(file), file, kind)


def parse_toml(text: str, file: Path, kind: type[R]) -> R:
    """Validates TOML as a record. An error names the file, the line and the setting."""
    table = load_toml(text, file)
    if isinstance(version := table.get("version"), int) and version > 1:
        cause = f"this file is of version {version}, and this Pawl reads version 1"
        raise InputError(cause, file=file, mend="Upgrade Pawl.")
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        keys = [str(key) for key in fault["loc"][:3] if isinstance(key, str) and key != "[key]"]
        unknown = fault["type"] == "extra_forbidden"
        why = "there is no such setting" if unknown else fault["msg"].removeprefix("Value error, ")
        raise InputError(
            f"{'.'.join(keys)}: {why}" if keys else why,
            file=file,
            line=line_of_key(text, fault["loc"]),
            mend="Fix it. The settings are listed in docs/reference/settings.md.",
        ) from error


TRAFFIC_TEMPLATE = """\
[traffic]
# record = true  # false: no turn is stored, and feedback is refused
# keep_days = 30
# user_share = 0.1  # the most of a set of tasks that one user's feedback may be
# new_answer_users = 2  # how many users must give a label or a tool that is not known yet
# ner_models = []  # With none, feedback waits for your approval. See docs/guides/serving.md.

[learn]  # For `pawl serve --learn`.
# fast = true  # corrections become examples or skills
# slow = true  # generations, with training
# fast_every = 20  # seconds from the end of one fast update to the start of the next, at least
# slow_after = 200  # turns with feedback that start a generation. So does drift.
# idle = 10  # seconds without a request before a generation starts
# window = ""  # as in "22:00-06:00", local time: generations run then, and only then
# tokens = 0  # a generation's budget. 0: none
# skip = []  # stages, as for `pawl improve --skip`
"""

SERVE_TEMPLATE = """\
[serve]
# at_once = 64  # turns that run together
# queue = 256  # turns that may wait beside those
# requests_per_minute = 600  # for each key; by default there is no limit on loopback
# hosts = []  # the names under which a proxy passes requests on
"""

RAY_TEMPLATE = """\
[ray]  # Used with --ray.
# workers = 0  # 0: as many as the cluster has room for
# cpus = 1  # for each worker
# gpus = 1  # for each worker; 0 on a cluster that has none
# files = []  # data that your checker or environment reads, as in "rules/*.json"
# wait = 300  # seconds, for the cluster to find room for a worker
"""


def config_text(config: Config) -> str:
    """Returns the text of a new pawl.toml, with the defaults as comments."""
    head = f"""\
# Where things are, and how work is done. A commented line shows a default.
version = {config.version}
seed = {config.seed}

[data]
# How answers are scored: one of those that `pawl init --help` lists, or "environment".
checker = {quoted(config.data.checker)}
input = {quoted(config.data.input)}
target = {quoted(config.data.target)}
environment = {quoted(config.data.environment)}  # FILE.py:NAME, to draw tasks from
variables = {toml_value(config.data.variables)}  # the columns that go with the input

[entailment]
# Checks prose for contradictions. A name on the Hugging Face Hub, a folder, or "" for none.
# model = {quoted(config.entailment.model)}
# languages = {json.dumps(config.entailment.languages)}
"""
    local = [_engine_text(config.base, config.engine), SERVER_TEMPLATE] if config.base.model else []
    own = [_app_text(config.app)] if config.app else []
    served = [endpoint_text(name, settings) for name, settings in config.endpoints.items()]
    return "\n".join(
        [head, *own, *local, *served, RAY_TEMPLATE, SERVE_TEMPLATE, TRAFFIC_TEMPLATE, TEMPLATE]
    )


def _app_text(app: AppSettings) -> str:
    entry = "function" if app.function else "command"
    return f"""\
[app]  # Your own code. `pawl commit` makes a candidate of it as it is now.
folder = {quoted(app.folder)}  # it runs here, and the paths below are from here
{entry} = {quoted(app.function or app.command)}
prompts = {quoted(app.prompts)}  # a folder with a file for each prompt
files = [{", ".join(map(quoted, app.files))}]  # data files and folders that are part of each pair
# at_once = {app.at_once}  # episodes that run together, each in a process
# other_routes = ""  # the [endpoints.NAME] that is sent embeddings and other such requests
"""


def endpoint_text(name: str, settings: EndpointSettings) -> str:
    return f"""\
[endpoints.{name}]
url = {quoted(settings.url)}
key_env = {quoted(settings.key_variable)}  # the variable that holds the key; "": none is sent
# concurrency = {settings.concurrency}
# requests_per_minute = {settings.requests_per_minute:g}  # 0: no limit
# timeout = {settings.timeout:g}  # seconds
# retries = {settings.retries}
# To be told costs, give each model's prices for a million tokens. max_spend caps them.
# prices."MODEL" = {{ input = 0.5, output = 1.5 }}
"""


def quoted(text: str) -> str:
    """Writes text as a TOML string."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_value(value: str | bool | Sequence[str]) -> str:
    """Writes a text, a truth value or a list of texts as TOML."""
    if isinstance(value, str):
        return quoted(value)
    return json.dumps(value) if isinstance(value, bool) else f"[{', '.join(map(quoted, value))}]"


def _engine_text(base: Base, engine: EngineSettings) -> str:
    return f"""\
[base]
model = {quoted(base.model)}  # a name on the Hugging Face Hub, or a folder
revision = {quoted(base.revision)}

[engine]
# device = "{engine.device}"  # cpu, cuda or mps
# dtype = "{engine.dtype}"  # float32, bfloat16, float16 or int8
allow_int8 = true  # "auto" takes int8 on a processor where that is fastest
# four_bit = false  # the base in a quarter of the memory; needs the extra 4bit
# threads = {engine.threads}  # 0: one for each core
# cache_mb = {engine.cache_mb}  # for generating; 0: sized from the model
# training_mb = {engine.training_mb}  # for activations while training
"""
