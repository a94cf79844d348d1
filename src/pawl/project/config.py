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
    """`[base]`: where the base model is."""

    model: str = ""
    """Empty: the workspace runs on an endpoint."""
    revision: str = ""


class Data(Record):
    """`[data]`: how a specialist's task files are read, and how its answers are scored."""

    checker: str
    input: str = ""
    target: str = ""
    environment: str = ""
    variables: bool | tuple[str, ...] = False
    """The columns that go with a row's input: a template's, or with True all, for an app."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables that are named. An application's are not."""
        return () if isinstance(self.variables, bool) else self.variables


class AppSettings(Record):
    """`[app]`: where the user's own application is, and how it is run."""

    folder: str = "."
    """From the workspace. The application runs there, and the other paths are from there."""
    function: str = ""
    command: str = ""
    prompts: str = ""
    files: tuple[str, ...] = ()
    at_once: int = Field(default=32, ge=1, le=256)
    other_routes: str = ""
    """The endpoint that is sent what the pair does not answer, such as embeddings."""

    @model_validator(mode="after")
    def _has_one_entry(self) -> Self:
        if bool(self.function) == bool(self.command):
            raise ValueError("give either function or command")
        return self


class Entailment(Record):
    """`[entailment]`: the model that checks prose for contradictions."""

    model: str = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
    """A name on the hub, or a folder. Empty: none."""
    languages: tuple[str, ...] = tuple(_XNLI_LANGUAGES.split())


def _hours(window: str) -> tuple[time, time]:
    found = _WINDOW.fullmatch(window.strip())
    if not found or int(found[1]) > 23 or int(found[3]) > 24:
        raise ValueError('give two local times, as in "22:00-06:00"')
    return time(int(found[1]), int(found[2])), time(int(found[3]) % 24, int(found[4]))


def _window(window: str) -> str:
    return window if not window or _hours(window) else ""


class TrafficSettings(Record):
    """`[traffic]`: what a server records, and how much one user's feedback may count."""

    record: bool = True
    keep_days: float = Field(default=30, gt=0, le=36_500)
    user_share: float = Field(default=0.1, gt=0, le=1)
    new_answer_users: int = Field(default=2, ge=1)
    ner_models: tuple[str, ...] = ()


class LearnSettings(Record):
    """`[learn]`: when `pawl serve --learn` makes few-shot updates, and when it retrains."""

    fast: bool = True
    slow: bool = True
    fast_every: float = Field(default=20, ge=0, allow_inf_nan=False)
    slow_after: int = Field(default=200, ge=1)
    idle: float = Field(default=10, ge=0, allow_inf_nan=False)
    window: Annotated[str, AfterValidator(_window)] = ""
    tokens: int = Field(default=0, ge=0)
    skip: tuple[Stage, ...] = ()

    def is_in_window(self, now: time) -> bool:
        if not self.window:
            return True
        start, end = _hours(self.window)
        return start <= now < end if start < end else not end <= now < start


class ServeSettings(Record):
    """`[serve]`: the server's limits."""

    at_once: int = Field(default=64, ge=1, le=4096)
    """Turns that run together."""
    queue: int = Field(default=256, ge=0, le=100_000)
    """Turns that may wait beside those."""
    tool_calls: int = Field(default=16, ge=1, le=1024)
    """Calls that go to one MCP server together."""
    body_kb: int = Field(default=2048, ge=1, le=262_144)
    context_characters: int = Field(default=500_000, ge=1)
    """A longer conversation is refused before it is tokenised."""
    requests_per_minute: float | None = Field(default=None, ge=0)
    """For each key. 0: no limit. None: no limit on loopback, and 600 on any other host."""
    drain_seconds: int = Field(default=30, ge=0)
    hosts: tuple[str, ...] = ()
    """The names that a proxy in front passes on as `Host`."""


class RaySettings(Record):
    """`[ray]`: the workers that `--ray` asks for."""

    workers: int = Field(default=0, ge=0, le=4096)
    cpus: int = Field(default=1, ge=1, le=1024)
    gpus: float | None = Field(default=None, ge=0, le=1)
    """The engine runs on one device. None: 1 where the cluster has any."""
    files: tuple[str, ...] = ()
    wait: float = Field(default=300, gt=0, le=86400)


class Config(Record):
    """The whole of pawl.toml."""

    version: Literal[1]
    seed: int = 0
    base: Base = Base()
    data: Data
    specialists: dict[str, Data] = {}
    """For those after the first, in place of `data`."""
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
            mend="Fix it. The settings are listed in docs/workspace.md.",
        ) from error


TRAFFIC_TEMPLATE = """\
[traffic]
# record = true  # false: no turn is stored, and feedback is refused
# keep_days = 30
# user_share = 0.1  # the most of a set of tasks that one user's feedback may be
# new_answer_users = 2  # how many users must give a label or a tool that is not known yet
# ner_models = []  # With none, users' words wait for `pawl traffic approve`. See docs/traffic.md.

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
