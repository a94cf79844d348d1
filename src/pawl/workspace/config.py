"""The files that a person edits: `pawl.toml` and `contract.toml`."""

import json
import re
import tomllib
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import ValidationError

from pawl.core.errors import InputError
from pawl.core.record import Record
from pawl.engine.settings import EngineSettings
from pawl.improve.settings import ImproveSettings
from pawl.tasks.reading.text import read_text

R = TypeVar("R", bound=Record)

CONFIG = "pawl.toml"
CONTRACT = "contract.toml"
HARNESS = "harness"
STORE = ".pawl"
DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Base(Record):
    model: str
    revision: str = ""


class Data(Record):
    checker: str
    input: str = ""
    target: str = ""


class Config(Record):
    version: Literal[1]
    seed: int = 0
    base: Base
    data: Data
    engine: EngineSettings = EngineSettings()
    improve: ImproveSettings = ImproveSettings()


def config_text(config: Config) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    engine, improve = config.engine, config.improve
    return f"""\
# Where things are, and how work is done. A commented line shows a default.
version = {config.version}
seed = {config.seed}

[base]
model = {quoted(config.base.model)}  # a name on the Hugging Face Hub, or a folder
revision = {quoted(config.base.revision)}

[data]
# label, exact, number, regex, json, tool-call, similarity, or FILE.py:NAME
checker = {quoted(config.data.checker)}
input = {quoted(config.data.input)}
target = {quoted(config.data.target)}

[engine]
# device = "{engine.device}"  # cpu, cuda or mps
# dtype = "{engine.dtype}"  # float32, bfloat16 or float16
# threads = {engine.threads}  # 0: one for each core
# cache_mb = {engine.cache_mb}  # for generating; 0: sized from the model
# training_mb = {engine.training_mb}  # for activations while training

[improve]
# rank = {improve.rank}
# learning_rate = {improve.learning_rate}
# batch_size = {improve.batch_size}  # 0: 8, or 4 for a small set
# epochs = {improve.epochs}  # 0: from 2 for a large set to 8 for a small one
# embedder = "{improve.embedder}"  # "": find examples by words alone
"""


def read_toml(file: Path, kind: type[R]) -> R:
    text = read_text(file)
    try:
        table = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        found = re.search(r" \(at line (\d+)", str(error))
        cause = f"not valid TOML: {str(error).partition(' (at ')[0]}"
        line = int(found[1]) if found else None
        raise InputError(cause, file=file, line=line, mend="Mend that line.") from error
    if isinstance(version := table.get("version"), int) and version > 1:
        cause = f"this file is of version {version}, and this Pawl reads version 1"
        raise InputError(cause, file=file, mend="Upgrade Pawl.")
    try:
        return kind.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        keys = [str(key) for key in fault["loc"][:2]]
        unknown = fault["type"] == "extra_forbidden"
        raise InputError(
            f"{'.'.join(keys)}: {'there is no such setting' if unknown else fault['msg']}",
            file=file,
            line=_line_of(keys[-1], text),
            mend="Mend it. The settings are listed in docs/workspace.md.",
        ) from error


def _line_of(key: str, text: str) -> int | None:
    found = re.search(rf"^[ \t]*\[?{re.escape(key)}[ \t]*[=\]]", text, re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else None
