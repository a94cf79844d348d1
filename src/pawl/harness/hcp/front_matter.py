"""The YAML at the head of a SKILL.md. Pawl spells it itself, so that its bytes never drift."""

import json
import math
import re

from pawl.core.errors import InputError
from pawl.core.record import Json
from pawl.harness.hcp.text import TOO_DEEP, too_deep

MAX_CHARACTERS = 65_536

_HEAD = re.compile(r"\s*?---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9 _.,;'()/|-]*(?<! )")
_WORDS = {"y", "n", "yes", "no", "true", "false", "on", "off", "null"}
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def write_front_matter(keys: Json) -> str:
    lines = "".join(f"{_scalar(key)}: {_scalar(value)}\n" for key, value in keys.items())
    return f"---\n{lines}---\n"


def read_front_matter(text: str, file: str) -> tuple[Json, str]:
    """Its keys as JSON values, and the text after it."""
    import yaml

    if (head := _HEAD.match(text[:MAX_CHARACTERS])) is None:
        cause = f"it has no front matter within its first {MAX_CHARACTERS:,} characters"
        mend = "Start it with `name:` and `description:` between two lines of `---`."
        raise InputError(cause, file=file, line=1, mend=mend)
    try:
        # An alias lets a few lines stand for more than memory holds.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(head[1])):
            raise ValueError("it uses an alias")
        keys = yaml.safe_load(head[1]) or {}
        if not isinstance(keys, dict) or too_deep(keys):
            raise ValueError(TOO_DEEP if isinstance(keys, dict) else "it is not `key: value` lines")
        text_of_keys = json.dumps(keys, default=str, allow_nan=False, ensure_ascii=False)
        return json.loads(text_of_keys.encode()), text[head.end() :]
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"cannot read its front matter: {getattr(error, 'problem', None) or error}",
            file=file,
            line=text.count("\n", 0, head.start(1)) + 1 + (mark.line if mark else 0),
            mend='Correct it. A value that holds ": " or " #" needs quotes.',
        ) from None


def _scalar(value: object) -> str:
    plain = isinstance(value, str) and _PLAIN.fullmatch(value) and value.lower() not in _WORDS
    return str(value) if plain else _flow(value)


def _flow(value: object) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{_flow(k)}: {_flow(v)}" for k, v in value.items()) + "}"
        case list() | tuple():
            return f"[{', '.join(map(_flow, value))}]"
        case float() if math.isfinite(value) and "." not in repr(value):
            return repr(value).replace("e", ".0e")  # YAML takes 1e+30 for text.
    text = json.dumps(value, ensure_ascii=False, default=str)
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
